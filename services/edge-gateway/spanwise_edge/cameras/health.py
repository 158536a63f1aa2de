"""Dark, glaring, blurred and frozen cameras, as sensor incidents."""

import statistics
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.signals.frames import DARK_LEVEL, GLARE_LEVEL, FrameQuality
from spanwise_edge.cameras.settings import CameraSettings, Fault

TO_RAISE: dict[Fault, int] = {"dark": 3, "glare": 3, "blurred": 5, "frozen": 5}
"""Frames in a row, so that a passing train or its headlight is no fault."""
_TO_CLEAR = 3
_BLURRED_SHARE = 0.4
_FIRST_FRAMES = 5
_KEPT_FRAMES = 200
_SUMMARIES: dict[Fault, str] = {
    "dark": "is dark: check its light and its lens",
    "glare": "is washed out by light",
    "blurred": "has lost its sharpness: check its focus, and clean its lens",
    "frozen": "sends the same picture again and again",
}


class CameraHealth:
    """The health of one camera. `sharpness` holds that of its latest sound frames."""

    def __init__(self, camera: CameraSettings, sharpness: Iterable[float] = ()) -> None:
        self.camera = camera
        self.sharpness = deque(sharpness, _KEPT_FRAMES)
        self._last: FrameQuality | None = None
        self._runs: Counter[Fault] = Counter()
        """Frames in a row with the fault, or if negative, without it."""
        self._since: dict[Fault, float] = {}

    def see(self, t: float, quality: FrameQuality) -> Iterator[Change]:
        found = self._faults(quality)
        self._last = quality
        if not any(found.values()):
            self.sharpness.append(quality.sharpness)
        for fault, evidence in found.items():
            before = self._runs[fault]
            run = self._runs[fault] = max(before, 0) + 1 if evidence else min(before, 0) - 1
            cause = Cause(f"camera-{fault}", self.camera.sensor)
            if run == 1:
                self._since[fault] = t
            # The cause may have been raised before a restart, so every sound run clears it once.
            debounce = Debounce(TO_RAISE[fault], _TO_CLEAR)
            outcome = debounce.step(before > -_TO_CLEAR, max(run, 0), -run)
            if evidence and outcome and fault in self.camera.faults:
                yield Finding(
                    self.camera.structure,
                    cause,
                    "sensor",
                    t,
                    f"{self.camera.sensor} {_SUMMARIES[fault]}",
                    (evidence,),
                    since=self._since[fault],
                )
            elif outcome == "cleared":
                yield Cleared(self.camera.structure, cause, t)

    def _faults(self, quality: FrameQuality) -> dict[Fault, Evidence | None]:
        """Return the evidence of each fault, or None where the frame rules it out.

        A blank frame says nothing of blur or freezing, so those are left out.
        """
        sensor = self.camera.sensor
        dark = Evidence(sensor, DARK_LEVEL, quality.brightest, "grey level")
        glare = Evidence(sensor, GLARE_LEVEL, quality.darkest, "grey level")
        found: dict[Fault, Evidence | None] = {
            "dark": dark if quality.is_dark else None,
            "glare": glare if quality.is_glaring else None,
        }
        if quality.is_blank:
            return found
        if self._last:
            found["frozen"] = Evidence(sensor) if quality.repeats(self._last) else None
        if len(self.sharpness) >= _FIRST_FRAMES:
            sharpness = statistics.median(self.sharpness)
            blurred = Evidence(sensor, sharpness, quality.sharpness, "sharpness")
            found["blurred"] = blurred if quality.sharpness < _BLURRED_SHARE * sharpness else None
        return found
