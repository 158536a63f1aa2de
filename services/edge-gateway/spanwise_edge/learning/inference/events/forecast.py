"""A served model's forecast of the response to a motion, and how far it can be trusted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from spanwise.federation.tasks.response import ResponseModel
from spanwise.signals.types import Record
from spanwise_edge.learning.inference.served_models import Loaded
from spanwise_edge.learning.models.response.events import octaves_of, peaks

if TYPE_CHECKING:
    from spanwise_edge.learning.models.response.kind import ResponseKind
    from spanwise_edge.learning.models.response.linear import History

_LEAST_TRIALS = 3
_SPREADS = 3 * 1.4826
"""Three standard deviations, in median absolute deviations."""
_LEAST_RISE = 1.25
_PEAK_SLACK = 1.001
_OCTAVE_SLACK = 4.0
"""In energy, so twice the amplitude."""
_OCTAVE_SHARE = 0.05


@dataclass(frozen=True)
class Forecast:
    settings: ResponseModel
    version: int
    history: "History"
    drive: np.ndarray
    """The inputs, in multiples of their scales."""
    response: np.ndarray
    """The response, shaped (outputs, time), in the outputs' units."""

    @classmethod
    def of(cls, loaded: Loaded, structure: str, record: Record) -> "Forecast":
        kind = cast("ResponseKind", loaded.predictor.kind)
        with loaded.lock:
            history, drive = kind.history(structure), kind.drive(record)
            response = loaded.predictor.predict(record, structure).response.samples
        return cls(
            kind.settings, loaded.about.version, history, drive, response[:, : drive.shape[1]]
        )

    def beyond_training(self) -> list[str]:
        """Return each way in which this is more than the structure has been seen to take."""
        settings, history, reasons = self.settings, self.history, []
        scaled = peaks(self.response) / [channel.scale for channel in settings.outputs]
        for group, now, before in (
            (settings.inputs, peaks(self.drive), history.input_peaks),
            (settings.outputs, scaled, history.output_peaks),
        ):
            reasons += [
                f"{c.name} reaches {peak * c.scale:.3g} {c.unit}, and the most that was "
                f"trained on is {most * c.scale:.3g}"
                for c, peak, most in zip(group, now, before.max(axis=0), strict=True)
                if peak > _PEAK_SLACK * most
            ]
        if reasons:
            return reasons
        energy = octaves_of(self.drive)
        novel = energy > _OCTAVE_SLACK * history.octaves.max(axis=0)
        return [
            f"{settings.inputs[row].name} is stronger just under "
            f"{settings.rate_hz / 2 ** (octave + 1):.2g} Hz than anything that was trained on"
            for row, octave in np.argwhere(novel & (energy > _OCTAVE_SHARE * energy.sum()))
        ]

    def usual_misfit(self) -> np.ndarray | None:
        """Return each output's largest likely misfit, or None while past events are too few."""
        misfits = self.history.misfits
        if len(misfits) < _LEAST_TRIALS:
            return None
        middle = np.median(misfits, axis=0)
        spread = middle + _SPREADS * np.median(np.abs(misfits - middle), axis=0)
        return np.maximum(spread, _LEAST_RISE * middle).clip(min=self.settings.departure)

    def describe(self) -> dict[str, Any]:
        history, reasons, outputs = self.history, self.beyond_training(), {}
        for index, channel in enumerate(self.settings.outputs):
            values = np.abs(self.response[index])
            peak, ratios = float(values.max()), history.peak_ratios[:, index]
            outputs[channel.name] = {
                "peak": peak,
                "unit": channel.unit,
                "at_s": int(values.argmax()) / self.settings.rate_hz,
                "limit": channel.limit,
                "margin": channel.limit and channel.limit - peak,
                "margin_share": channel.limit and 1 - peak / channel.limit,
                "peak_range": (peak * np.quantile(ratios, [0.1, 0.9])).tolist()
                if len(ratios) >= _LEAST_TRIALS
                else None,
            }
        return {
            "version": self.version,
            "outputs": outputs,
            "beyond_training": bool(reasons),
            "reasons": reasons,
            **learned(self.settings, history),
        }


def learned(settings: ResponseModel, history: "History") -> dict[str, Any]:
    """Return how well past events predict each other, and what each input adds to that."""
    tried = len(history.misfits) > 0
    return {
        "events": len(history.marks),
        "r2": float(np.median(1 - np.square(history.misfits).mean(axis=1))) if tried else None,
        "sensors": [
            {"name": settings.inputs[index].name, "r2_added": float(history.worth[index])}
            for index in np.argsort(-history.worth)
        ],
    }
