PYTHON ?= python3
BIN := .venv/bin
# PyPI's torch brings gigabytes of CUDA, which Spanwise never uses. Empty means PyPI's.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# The measured vibration that `bench` stores, if it is there. Otherwise it is simulated.
RECORD ?= $(wildcard $(SPANWISE_DATA)/records/timber-building-100hz.csv)
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint chaos bench lock compose-file

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt | .venv/torch
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/torch:
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	$(INSTALL) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch 2>/dev/null || \
	  echo "No CPU build of torch at $(TORCH_INDEX), so pip takes it from its usual index."
endif
	touch $@

.venv/demo: pyproject.toml constraints.txt | .venv/torch
	$(INSTALL) --editable .
	touch $@

demo: .venv/demo
	$(BIN)/spanwise demo

lock: install
	$(BIN)/python deploy/lock.py > deploy/images.lock

compose-file: install
	$(BIN)/spanwise compose deploy/compose/plan.toml --plan-at ./deploy/compose/plan.toml \
	  > docker-compose.yml

# Three workers keep two cores busy, since many tests wait for a server.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: install
	PYTHONPATH=tests $(BIN)/python -m chaos

bench: install .venv-flower/installed
	$(BIN)/python benchmarks/versus_flower .venv-flower/bin/python
	$(BIN)/python benchmarks/versus_influxdb.py $(RECORD)

.venv-flower/installed:
	$(PYTHON) -m venv .venv-flower
	.venv-flower/bin/pip install --quiet 'flwr==1.42.*'
	touch $@
