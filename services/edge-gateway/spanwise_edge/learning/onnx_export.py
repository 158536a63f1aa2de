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
from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.predictor import Predictor

TOLERANCE = 0.01
"""The largest relative difference in a probability between torch and ONNX Runtime."""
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
    if not (sample := predictor.kind.export_sample(torch.Generator().manual_seed(0), 5)):
        kind = predictor.description.model.kind
        raise BadInput(f"only image and vibration classifiers export, and this is {kind!r}")
    rows, meaning = sample
    traced, trial = rows[:2], rows[2:]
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
