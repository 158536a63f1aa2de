"""What the learned models say, as findings. A frame counts alone; vibration must persist."""

import math

from pydantic import BaseModel

from spanwise_edge.assessment import Assessment
from spanwise_edge.incidents.finding import Change, Cleared, Evidence, Finding
from spanwise_edge.monitoring.recent import State

_KEPT, _TO_RAISE = 5, 3


class Alarm(BaseModel):
    """One task's view through one sensor."""

    state: State = "learning"
    recent: list[tuple[float, bool]] = []
    raised: bool = False

    def add(self, cause: str, said: Assessment) -> list[Change]:
        if not said.scores or not all(map(math.isfinite, said.scores.values())):
            self.state = "outside learned conditions"
            return []
        self.state = "normal"
        self.recent = [*self.recent, (said.t, said.normal)][-_KEPT:]
        odd = [t for t, normal in self.recent if not normal]
        if said.normal:
            if self.raised and not odd:
                self.raised = False
                return [Cleared(said.structure, cause, said.t)]
            return []
        if said.frame is None and len(odd) < _TO_RAISE:
            return []
        self.raised = True
        score = said.scores.get(said.label)
        model = f"{said.task} version {said.version}"
        return [
            Finding(
                said.structure,
                cause,
                "structure",
                said.t if said.end is None else said.end,
                f"{said.sensor} shows {said.label}, says {model}",
                (Evidence(said.sensor, None, score, f"score of {said.label}", model=model),),
                source="vibration" if said.frame is None else "camera",
                since=min(odd) if said.frame is None else said.t,
                task=said.task,
                frame=said.frame,
                label=said.label,
            )
        ]
