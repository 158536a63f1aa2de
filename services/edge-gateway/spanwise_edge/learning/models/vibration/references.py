"""Each structure's healthy reference, which is kept at its gateway and served with its model."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors
from spanwise.signals import spectra
from spanwise.signals.types import Record
from spanwise.signals.units import in_si
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kind import PRIVATE, Baselines
from spanwise_edge.learning.models.vibration import resonances
from spanwise_edge.learning.models.vibration.resonances import Lines, Measured, departures

FEWEST_RECORDS = 3
USABLE_BAND = 0.4
"""The usable share of the sampling rate. Above it, the anti-alias filter shapes the spectrum."""

_MOST_MISSING = 0.1
_FEWEST_SAMPLES = 64
_STORED_AS = ("log_hz", "wobble", "shapes", "blur", "misfit")
"""The names that the fields of `Measured` have in a served model's file."""

log = logging.getLogger(__name__)
_PREFIX = f"{PRIVATE}reference/"
MOST_RECORDS = 64
FEWEST_FOR_ALARMS = 8


@dataclass(frozen=True)
class Reference:
    """A structure's healthy resonances, against which its records are measured."""

    channels: tuple[str, ...]
    axis: np.ndarray
    template: np.ndarray
    peaks: np.ndarray
    healthy: Measured

    @classmethod
    def learn(cls, records: Sequence[Record], max_hz: float) -> "Reference":
        """Learn a reference from the records in which the most usual set of channels is sound."""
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
        each = [resonances.measure(one, axis, template, peaks) for one in lines]
        healthy = Measured(*map(np.stack, zip(*each, strict=True)))
        return cls(channels, axis, template, peaks, healthy)

    def features(self, record: Record) -> np.ndarray:
        """Return a record's departures. One that is part of the reference is left out of it."""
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
            found = found._replace(misfit=found.misfit * np.sqrt((count - 1) / (count + 1)))
        rest = Measured(*(values[others] for values in self.healthy))
        return departures(found, rest, live)

    def arrays(self) -> dict[str, np.ndarray]:
        names = np.frombuffer(json.dumps(self.channels).encode(), np.uint8)
        own = {"channels": names, "axis": self.axis, "template": self.template, "peaks": self.peaks}
        return own | dict(zip(_STORED_AS, self.healthy, strict=True))

    @classmethod
    def from_arrays(cls, named: Callable[[str], np.ndarray]) -> "Reference":
        channels = tuple(json.loads(named("channels").tobytes()))
        healthy = Measured(*map(named, _STORED_AS))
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
    sound, samples = sound_channels(record), in_si(record).samples
    signals = np.zeros((len(channels), samples.shape[1]))
    for signal, name in zip(signals, channels, strict=True):
        if name in sound:
            values = samples[record.channels.index(name)].astype(float)
            known = np.isfinite(values)
            signal[known] = values[known] - values[known].mean()
    length = signals.shape[1]
    values = spectra.transform(signals, spectra.tukey)
    return Lines(np.fft.rfftfreq(length, 1 / record.rate_hz), values)


@dataclass(frozen=True)
class ReferencedRecord:
    structure: str
    record: Record


class References:
    """Keeps each structure's reference in step with its healthy records."""

    def __init__(self, max_hz: float) -> None:
        self._max_hz = max_hz
        self._learned: dict[str, Tensors] = {}
        self._complete: dict[str, list[Hashable]] = {}
        """The cases behind each reference, if all of their data had arrived."""

    def arrays(self) -> Tensors:
        return {
            f"{_PREFIX}{structure}/{name}": values
            for structure, arrays in self._learned.items()
            for name, values in arrays.items()
        }

    def update(self, healthy: Sequence[Case], baselines: Baselines) -> set[str]:
        """Learn the references again, and return the structures whose reference changed.

        A structure with too few windows labelled healthy takes those of its baseline.
        """
        by_structure = defaultdict(list)
        for case in healthy:
            by_structure[case.structure].append(case)
        for structure, windows in baselines.items():
            if len(by_structure.get(structure, ())) < FEWEST_FOR_ALARMS <= len(windows):
                by_structure[structure] = list(windows)
        changed = self._learned.keys() - by_structure.keys()
        for structure in changed:
            del self._learned[structure]
            self._complete.pop(structure, None)
        for structure, cases in by_structure.items():
            # Spread over all that there are, so as to span the seasons.
            places = np.linspace(0, len(cases) - 1, min(len(cases), MOST_RECORDS)).round()
            chosen = [cases[int(place)] for place in places]
            if [case.key for case in chosen] != self._complete.get(structure):
                self._learn(structure, chosen)
                changed.add(structure)
        return changed

    def _learn(self, structure: str, cases: Sequence[Case]) -> None:
        records: list[Record] = []
        for case in cases:
            with suppress(BadInput):  # it is reported when it is read for training
                records += filter(None, [case.read()])
        is_complete = len(records) == len(cases) and all(
            np.isfinite(record.samples).all() for record in records
        )
        self._complete[structure] = [case.key for case in cases] if is_complete else []
        try:
            self._learned[structure] = Reference.learn(records, self._max_hz).arrays()
        except BadInput as error:
            self._learned[structure] = {}
            log.warning("%s has no healthy reference yet: %s", structure, error)


def can_raise_alarms(private: Mapping[str, np.ndarray], structure: str) -> bool:
    """Return whether the structure has a reference that will do for alarms, not only training."""
    return len(private.get(f"{_PREFIX}{structure}/misfit", ())) >= FEWEST_FOR_ALARMS


def find(private: Mapping[str, np.ndarray], structure: str) -> Reference:
    """Return a structure's reference. With no structure named, the model must hold just one."""
    if not structure:
        held = {name[len(_PREFIX) :].rpartition("/")[0] for name in private if _PREFIX in name}
        if len(held) != 1:
            raise BadInput(
                "this model compares a record with its structure's own healthy ones, "
                "so only that structure's gateway can run it"
            )
        (structure,) = held
    prefix = f"{_PREFIX}{structure}/"
    if f"{prefix}axis" not in private:
        raise BadInput(
            f"{structure} has no healthy reference yet: it needs a learned baseline, "
            f"or {FEWEST_RECORDS} records that are labelled healthy"
        )
    return Reference.from_arrays(lambda name: private[prefix + name])
