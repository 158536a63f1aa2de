"""What a task's model made of a frame or record, and the alarms that follow from it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding, State

WINDOW, TO_RAISE = 5, 3
"""A model raises a cause when this many of its latest assessments agree."""


@dataclass(frozen=True)
class Assessment:
    """A model's label and scores for one frame or record."""

    structure: str
    sensor: str
    t: float
    task: str
    version: int
    label: str
    normal: bool
    scores: dict[str, float]
    frame: str | None = None
    """The frame's SHA-256, for an image."""
    end: float | None = None
    """The end of the record that starts at `t`, for vibration."""
    missing: tuple[str, ...] = ()
    """The modalities that a fused model had to do without."""
    heard: tuple[str, ...] = ()
    """Each channel, gauge and camera that a fused model did use, as `modality:name`."""


class ModelAlarm(BaseModel):
    """The saved state of one task's alarm on one sensor."""

    state: State = "learning"
    recent: list[tuple[float, bool]] = []
    raised: bool = False
    assessed_at: float = 0
    """When its latest assessment came, by the gateway's clock."""

    def add(self, cause: str, said: Assessment) -> list[Change]:
        if not said.scores or not all(map(math.isfinite, said.scores.values())):
            self.state = "outside learned conditions"
            return []
        self.state = "normal"
        self.recent = [*self.recent, (said.t, said.normal)][-WINDOW:]
        odd = [t for t, normal in self.recent if not normal]
        debounce = Debounce(TO_RAISE if said.frame is None else 1, to_clear=len(self.recent))
        outcome = debounce.vote(self.raised, [not normal for _, normal in self.recent])
        if outcome is None:
            return []
        self.raised = outcome != "cleared"
        if not self.raised:
            return [Cleared(said.structure, cause, said.t)]
        score = said.scores.get(said.label)
        model = f"{said.task} version {said.version}"
        return [
            Finding(
                said.structure,
                cause,
                "structure",
                said.t if said.end is None else said.end,
                f"{said.sensor or 'The vibration'} shows {said.label}, says {model}",
                (Evidence(said.sensor, None, score, f"score of {said.label}", model=model),),
                source="vibration" if said.frame is None else "camera",
                since=min(odd) if said.frame is None else said.t,
                task=said.task,
                frame=said.frame,
                label=said.label,
                severity=score,
            )
        ]


class ModelAlarms(Detector):
    """The detector of learned models' alarms. Only a gateway has models, so it adds this itself."""

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._alarms = context.saved.part("alarms", dict[str, ModelAlarm])
        self._raised_at_start: Collection[Cause] = ()

    def assessed(self, said: Assessment, now: float) -> list[Change]:
        cause = Cause("model", said.task, said.sensor)
        new = ModelAlarm(raised=cause in self._raised_at_start)
        alarm = self._alarms.setdefault(cause, new)
        alarm.assessed_at = now
        return alarm.add(cause, said)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        self._raised_at_start = raised
        for cause, alarm in self._alarms.items():
            alarm.raised = cause in raised

    def stop_waiting(self, now: float) -> list[Change]:
        for cause in [cause for cause, alarm in self._alarms.items() if not alarm.raised]:
            del self._alarms[cause]
        return []

    def alarms(self) -> Iterator[tuple[str, str, ModelAlarm]]:
        """Yield each alarm with its name, `task:sensor`, and its sensor."""
        for cause, alarm in self._alarms.items():
            name = Cause(cause).subject
            yield name, name.partition(":")[2], alarm
