"""A structure's healthy record, as its gateway keeps it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields, replace

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals.types import Record
from spanwise.signals.units import in_si
from spanwise_edge.kinds.relative import resonances
from spanwise_edge.kinds.relative.departures import departures
from spanwise_edge.kinds.relative.resonances import Lines, Measured

FEWEST_RECORDS = 3
USABLE_BAND = 0.4
"""Of the sampling rate: above it, a logger's anti-alias filter shapes the spectrum."""

_MOST_MISSING = 0.1
_FEWEST_SAMPLES = 64
_MEASURES = [field.name for field in fields(Measured)]


@dataclass(frozen=True)
class Reference:
    channels: tuple[str, ...]
    axis: np.ndarray
    template: np.ndarray
    peaks: np.ndarray
    healthy: Measured

    @classmethod
    def learn(cls, records: Sequence[Record], max_hz: float) -> "Reference":
        """From the records in which the most usual set of channels is sound."""
        sound = [sound_channels(record) for record in records]
        channels = Counter(filter(None, sound)).most_common(1)[0][0] if any(sound) else ()
        whole = [r for r, has in zip(records, sound, strict=True) if has and {*channels} <= {*has}]
        if len(whole) < FEWEST_RECORDS:
            raise BadInput(f"it needs {FEWEST_RECORDS} sound healthy records, and has {len(whole)}")
        top_hz = min(max_hz, USABLE_BAND * min(record.rate_hz for record in whole))
        axis = resonances.axis_for(float(np.median([r.duration_s for r in whole])), top_hz)
        lines = [lines_of(record, channels) for record in whole]
        template = resonances.template_of([one.outline(axis) for one in lines])
        peaks = resonances.peaks_of(template, axis)
        each = [astuple(resonances.measure(one, axis, template, peaks)) for one in lines]
        healthy = Measured(*map(np.stack, zip(*each, strict=True)))
        return cls(channels, axis, template, peaks, healthy)

    def features(self, record: Record) -> np.ndarray:
        """A record that is part of the reference is compared with the others only."""
        if record.rate_hz < 2 * np.exp(self.axis[-1]):
            raise BadInput(f"its rate, {record.rate_hz:g} Hz, is below that of the healthy record")
        lines = lines_of(record, self.channels)
        live = np.asarray(lines.values.any(axis=1))
        if not live.any():
            raise BadInput("it has no sound channel among those of the healthy record")
        found = resonances.measure(lines, self.axis, self.template, self.peaks)
        count = len(self.healthy.misfit)
        others = np.ones(count, bool)
        others[np.flatnonzero(self.healthy.misfit == found.misfit)[:1]] = False
        if others.all():  # the healthy records fit the template better for having shaped it
            found = replace(found, misfit=found.misfit * np.sqrt((count - 1) / (count + 1)))
        rest = Measured(*(getattr(self.healthy, name)[others] for name in _MEASURES))
        return departures(found, rest, live)

    def arrays(self) -> dict[str, np.ndarray]:
        names = np.frombuffer(json.dumps(self.channels).encode(), np.uint8)
        own = {"channels": names, "axis": self.axis, "template": self.template, "peaks": self.peaks}
        return own | {name: getattr(self.healthy, name) for name in _MEASURES}

    @classmethod
    def from_arrays(cls, named: Callable[[str], np.ndarray]) -> "Reference":
        channels = tuple(json.loads(named("channels").tobytes()))
        healthy = Measured(*map(named, _MEASURES))
        return cls(channels, named("axis"), named("template"), named("peaks"), healthy)


def sound_channels(record: Record) -> tuple[str, ...]:
    present = np.isfinite(record.samples)
    if present.shape[1] < _FEWEST_SAMPLES:
        return ()
    highest = record.samples.max(axis=1, where=present, initial=-np.inf)
    moves = highest > record.samples.min(axis=1, where=present, initial=np.inf)
    is_sound = moves & (present.mean(axis=1) >= 1 - _MOST_MISSING)
    return tuple(sorted(name for name, ok in zip(record.channels, is_sound, strict=True) if ok))


def lines_of(record: Record, channels: Sequence[str]) -> Lines:
    from scipy.signal.windows import tukey  # slow to import, and only relative features need it

    sound, samples = sound_channels(record), in_si(record).samples
    signals = np.zeros((len(channels), samples.shape[1]))
    for signal, name in zip(signals, channels, strict=True):
        if name in sound:
            values = samples[record.channels.index(name)].astype(float)
            known = np.isfinite(values)
            signal[known] = values[known] - values[known].mean()
    length = signals.shape[1]
    values = np.fft.rfft(signals * tukey(length, 0.2))
    return Lines(np.fft.rfftfreq(length, 1 / record.rate_hz), values)
