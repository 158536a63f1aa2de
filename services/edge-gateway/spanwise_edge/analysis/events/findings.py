"""What people and the cloud are told of an event."""

from spanwise.analysis.changes import FrequencyChange, largest_fall
from spanwise.federation.event_report import EventReport
from spanwise.monitoring.findings import Evidence, Finding
from spanwise.signals import display, units
from spanwise_edge.analysis.events.store import CLEAR_OFFSET, Event, Offset

_MOST_NAMED, _MOST_REPORTED = 3, 20
_TIE_BREAK = 1e-6
"""An incident shows its worst finding, so each later one is this much worse: too little to page."""


def finding(event: Event, is_news: bool = False) -> Finding:
    """Return an extreme event as a finding, with all that has been measured so far."""
    assert event.extreme_at is not None
    texts, evidence = [], []
    for hardest in event.channels[:1]:
        text = f"extreme shaking: {display.amount(hardest.peak, hardest.unit)}"
        if hardest.acceleration_ms2 and units.find(hardest.unit) != units.find("g"):
            text += f" ({hardest.acceleration_ms2 / units.GRAVITY:.2g} g)"
        texts.append(f"{text} on {hardest.name}" + ("" if event.measured else " so far"))
    speed, hz = event.peaks["velocity_mm_s"], event.peaks["dominant_hz"]
    if speed and hz:
        texts.append(f"peak velocity {speed:.0f} mm/s at {hz:.3g} Hz")
    for each in event.channels[:_MOST_NAMED]:
        evidence.append(Evidence(each.name, None, each.peak, each.unit, model="event trigger"))
    fall = largest_fall(event.frequencies)
    if fall:
        texts.append(f"the mode at {fall.before_hz:.4g} Hz fell by {-fall.change:.1%}")
        evidence.append(_frequency(fall))
    elif event.frequencies:
        texts.append(f"no frequency has clearly fallen, of {len(event.frequencies)} compared")
    elif event.complete:
        texts.append("the frequencies before and after could not be compared")
    for gauge in (each for each in _clearest(event) if each.clearness >= CLEAR_OFFSET):
        texts.append(f"{gauge.name} moved by {display.amount(gauge.offset, gauge.unit)}")
        evidence.append(Evidence(gauge.name, 0, gauge.offset, gauge.unit, model="residual offset"))
    return Finding(
        event.structure,
        event.cause,
        "structure",
        event.extreme_at,
        "; ".join(texts) or "extreme shaking",
        tuple(evidence),
        "vibration",
        since=event.start,
        worse=is_news,
        severity=event.strength * (1 + _TIE_BREAK * event.reports),
    )


def report(event: Event) -> EventReport:
    """Return an event's peaks and comparison, for the cloud."""
    shown = event.to_json()
    shown["offsets"] = [each.model_dump(exclude={"scatter"}) for each in _clearest(event)]
    shown["frequencies"] = shown["frequencies"][:_MOST_REPORTED]
    return EventReport.model_validate(shown)


def _frequency(change: FrequencyChange) -> Evidence:
    name = f"mode at {change.before_hz:.3g} Hz"
    return Evidence(name, change.before_hz, change.after_hz, "Hz", model="before and after")


def _clearest(event: Event) -> list[Offset]:
    """Return the largest offsets, measured in scatters so that their units do not matter."""
    ordered = sorted(event.offsets, key=lambda each: (-each.clearness, -abs(each.offset)))
    return ordered[:_MOST_NAMED]
