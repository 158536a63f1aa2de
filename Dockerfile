# Targets: cloud, region, simulator and edge. See docs/deployment.md.
ARG BASE=python:3.11.17-slim-bookworm

FROM ${BASE} AS base
ENV PATH=/opt/spanwise/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    HOME=/var/lib/spanwise \
    SPANWISE_DIR=/etc/spanwise \
    SPANWISE_CONFIG=/etc/spanwise/config.toml
RUN useradd --uid 10001 --user-group --no-create-home --home-dir "$HOME" spanwise \
    && install --directory --owner spanwise --group spanwise --mode 700 "$HOME" "$SPANWISE_DIR"
WORKDIR /etc/spanwise
ENTRYPOINT ["spanwise"]

FROM base AS venv
COPY pyproject.toml deploy/images.lock deploy/requirements.py /src/
RUN python3 -m venv /opt/spanwise

FROM venv AS wheel
COPY . /src/
RUN pip wheel --no-deps --wheel-dir /wheel /src

FROM venv AS aggregator-venv
ARG EXTRAS=""
RUN cd /src \
    && python requirements.py --aggregator $EXTRAS > requirements.txt \
    && pip install --no-compile --constraint images.lock --requirement requirements.txt
COPY --from=wheel /wheel /wheel
# Babel only reads the catalogues, and needs only English. zstandard's cffi half is for PyPy.
# No aggregator uses those parts of SciPy.
# The last steps check that nothing is missing, and compile what a start imports.
RUN pip install --no-deps /wheel/*.whl \
    && pip uninstall --yes pip setuptools \
    && cd /opt/spanwise/lib/python3*/site-packages \
    && find . -type d \( -name tests -o -name SelfTest \) -prune -exec rm -r {} + \
    && find . -type f -regex '.*\.\(c\|h\|pxd\|pyi\|pyx\)' -delete \
    && find babel/locale-data -name '*.dat' ! -name root.dat ! -name en.dat -delete \
    && rm zstandard/_cffi.* \
    && rm -r scipy/integrate scipy/interpolate scipy/optimize scipy/signal scipy/spatial scipy/stats \
    && python -c "from spanwise.node.pages.language import catalogues; assert catalogues('zh')" \
    && python -c "import spanwise_cli.main, spanwise_cloud.service, spanwise_region.service"

FROM base AS aggregator
COPY --from=aggregator-venv /opt/spanwise /opt/spanwise
USER 10001:10001
HEALTHCHECK --timeout=10s --start-period=60s CMD ["spanwise", "ready"]

FROM aggregator AS cloud
CMD ["cloud"]

FROM aggregator AS region
CMD ["region"]

FROM venv AS dependencies
ARG EXTRAS=""
RUN cd /src \
    && python requirements.py $EXTRAS > requirements.txt \
    && pip install --constraint images.lock --requirement requirements.txt

# Every command that needs no torch: the simulator, the broker, and the operator's.
FROM dependencies AS simulator
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001:10001
CMD ["simulate", "config.toml"]

# This index has the CPU build for amd64 and arm64. PyPI's would bring gigabytes of CUDA.
FROM dependencies AS edge
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EDGE_EXTRAS="privacy"
RUN cd /src \
    && pip install --constraint images.lock --no-deps --index-url "$TORCH_INDEX" torch \
    && pip install --constraint images.lock torch $(python requirements.py $EDGE_EXTRAS) \
    && python -c "import torch; assert torch.version.cuda is None"
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001:10001
HEALTHCHECK --timeout=10s --start-period=60s CMD ["spanwise", "ready"]
CMD ["gateway"]
