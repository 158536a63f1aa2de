"""The table of detectors. Live monitoring, replay, restart and rebaselining all read it."""

from spanwise.monitoring.detectors.base import Context, Detector, Stage
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.detectors.movement import MovementDetector
from spanwise.monitoring.detectors.novelty import NoveltyDetector
from spanwise.monitoring.detectors.sensor_faults import SensorFaults
from spanwise.monitoring.detectors.silence import SilenceDetector
from spanwise.monitoring.detectors.spikes import Spikes
from spanwise.monitoring.findings import Cause

DETECTORS: list[type[Detector]] = [
    SilenceDetector,
    Limits,
    Spikes,
    SensorFaults,
    NoveltyDetector,
    MovementDetector,
]


def start(stage: Stage, context: Context) -> list[Detector]:
    """Return one of each detector of a stage, for one structure."""
    return [detector(context) for detector in DETECTORS if detector.stage == stage]


def ends_with_baseline(cause: Cause) -> bool:
    """Return whether a new baseline clears this cause."""
    return any(cause.type in detector.causes for detector in DETECTORS)
