"""What a task's model made of one frame or record."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Assessment:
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
