"""A classifier as ONNX: from the rows that `Kind.inputs` gives to each row's probabilities."""

import copy
import logging
import os
import warnings
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation.tasks.images import ImageModel
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.predictor import Predictor

TOLERANCE = 0.01
"""Between torch and ONNX Runtime, as a share of each probability: random rows give tiny ones."""
_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime is imported


@dataclass(frozen=True)
class Exported:
    data: bytes
    input: str
    error: float
    """The largest relative difference in a probability, on random rows."""


class _Whole(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(self.network.embed(inputs)).softmax(1)


def to_onnx(predictor: Predictor) -> Exported:
    if not all(map(find_spec, _PACKAGES)):
        raise BadInput("ONNX needs an extra: pip install 'spanwise[onnx]'")
    traced, trial, meaning = _samples(predictor)
    whole = _Whole(predictor.network).eval()
    with network.float32(), torch.no_grad():
        program, expected = _trace(whole, traced), whole(trial).numpy()
    program.model.metadata_props["spanwise"] = predictor.description.model.model_dump_json()
    data = program.model_proto.SerializeToString()
    error = float((np.abs(run_onnx(data, trial) - expected) / (expected + 1e-30)).max())
    if not error <= TOLERANCE:
        raise BadInput(
            f"the ONNX model's probabilities differ by {error:.1%}, so it is not written"
        )
    return Exported(data, meaning, error)


def run_onnx(data: bytes, inputs: Tensor) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return session.run(["probabilities"], {"inputs": inputs.float().numpy()})[0]


def _samples(predictor: Predictor) -> tuple[Tensor, Tensor, str]:
    """Two rows to trace with, three to check with, and what a row is."""
    model, random = predictor.description.model, torch.Generator().manual_seed(0)
    if isinstance(model, ImageModel):
        side = model.size_px
        rows = torch.randint(256, (5, 3, side, side), generator=random).float()
        meaning = f"float32 (tiles, 3, {side}, {side}): RGB from 0 to 255"
    elif isinstance(model, VibrationModel):
        first = next(m for m in predictor.network.modules() if isinstance(m, nn.Linear))
        rows = torch.randn(5, first.in_features, generator=random)
        meaning = f"float32 (windows, {first.in_features}): the features of Predictor.inputs"
    else:
        raise BadInput(f"only image and vibration classifiers export, and this is {model.kind!r}")
    return rows[:2], rows[2:], meaning


def _trace(whole: _Whole, sample: Tensor) -> torch.onnx.ONNXProgram:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (sample,),
                input_names=["inputs"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise BadInput(f"this network cannot be exported: {repr(error.__cause__)[:300]}") from None
    assert program is not None
    return program
