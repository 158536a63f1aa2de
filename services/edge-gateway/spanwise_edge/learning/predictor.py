"""Runs a model on records and frames, with no service behind it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.model_file import ModelFile
from spanwise.federation.sums import BIAS
from spanwise.signals.files import read_record
from spanwise.signals.frames import read_frame
from spanwise.signals.types import Frame
from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.images.heat import heat_map
from spanwise_edge.learning.models.images.kind import ImageKind, ImagePrediction
from spanwise_edge.learning.models.images.tiling import FrameRegion
from spanwise_edge.learning.models.kinds import network_of
from spanwise_edge.learning.models.network import embed, outputs_of


class Predictor:
    """A model that is loaded to predict with."""

    def __init__(self, model: ModelFile | bytes | Path | str, exact: bool = True) -> None:
        """Load a fetched model, given parsed, as bytes, or as a file's path.

        Unless `exact`, convolutions run in bfloat16 where the hardware has it.
        """
        if isinstance(model, Path | str):
            model = _read_model(Path(model))
        elif isinstance(model, bytes):
            model = ModelFile.from_bytes(model)
        self.description = model.description
        self.kind, self.network = network_of(model)
        self._exact = exact
        if isinstance(self.kind, Classification) and BIAS in model.description.fixed:
            raise BadInput(
                "this task has personal heads, so the fleet's model holds an untrained one: fetch "
                "a gateway's own, with `spanwise model fetch TASK --served --node GATEWAY`"
            )

    def predict(self, value: Any, structure: str = "") -> Any:
        """Return the answer for a Record, a Frame or a file. A classifier's is a Prediction."""
        [outputs] = self.outputs([self.inputs(value, structure)])
        return self.kind.answer(outputs)

    def inputs(self, value: Any, structure: str = "") -> Tensor:
        if isinstance(value, Path | str):
            read = read_record if self.description.model.takes_records else read_frame
            value = read(Path(value))
        return self.kind.inputs(self.kind.attach_reference(value, structure))

    def outputs(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the outputs for `kind.answer`. Inputs with like rows go faster together."""
        with network.float32(self._exact):
            outputs = outputs_of(self.network, embed(self.network, torch.cat(list(inputs))))
        return outputs.split([len(rows) for rows in inputs])

    def heat_map(
        self, frame: Frame | FrameRegion, answer: ImagePrediction, label: str
    ) -> np.ndarray:
        """Return where an image model sees `label`: a square over the upright frame, 0 to 1."""
        kind = self.kind
        if not isinstance(kind, ImageKind):
            raise BadInput("only a model of images has heat maps")
        runner_up = max(
            answer.scores.keys() - {label}, key=lambda k: (k == kind.normal, answer.scores[k])
        )
        indices = kind.labels.index(label), kind.labels.index(runner_up)
        return heat_map(self.network, kind.tiles(frame), answer.tiles, *indices)


def _read_model(path: Path) -> ModelFile:
    try:
        return ModelFile.from_bytes(path.read_bytes())
    except BadInput as error:
        raise BadInput(f"{path} is not a model from `spanwise model fetch`: {error}") from None
