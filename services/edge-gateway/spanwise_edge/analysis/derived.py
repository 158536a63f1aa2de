"""Keeps a calibrated channel or a formula up to date, and rewrites it when its settings change."""

import math
from collections.abc import Sequence

import numpy as np

from spanwise.analysis.calibration import SETTLING_S, Calibration
from spanwise.analysis.derived import Channels, Derived
from spanwise.analysis.formulas import Formula
from spanwise.errors import BadInput, NotFound
from spanwise.signals.types import Measurement, Reading, Record
from spanwise.signals.units import in_si
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.job import Job, Progress, Turn
from spanwise_edge.analysis.stored import ChannelReader, StoredChannel
from spanwise_edge.archive.chunks import chunk_of
from spanwise_edge.monitoring.channels import DERIVED

_PIECE_VALUES = 1 << 16
_HELD_STEPS = 2.5
"""A slower input counts until it is this many of its intervals old."""
_MOST_AHEAD_S = 60
"""An input that is read this soon after another counts as read with it, as by a multiplexer."""


class DerivedProgress(Progress):
    offsets: list[float] | None = None
    gauges: int = 0
    """How many gauges had begun when the offsets were found."""


class DerivedChannel(Job[DerivedProgress]):
    """A formula. It has a value at each time of its fastest input, in blocks if that sends them."""

    kind = "formula"

    def __init__(self, name: str, settings: Calibration | Formula, recipe: str) -> None:
        table = "formulas" if isinstance(settings, Formula) else "calibrations"
        self._alone = Derived.model_validate({table: {name: settings}})
        self._unit = settings.unit
        super().__init__(name, self._alone.needs()[name], recipe, DerivedProgress())

    def rewind(self, t: float) -> None:
        if (until := self.saved.until) is not None and t < until:
            self.saved.history_until = max(self.saved.history_until or until, until)
            self.saved.until = t

    def advance(self, reader: ChannelReader, sources: Sequence[StoredChannel]) -> Turn | None:
        pace = self._pace(sources)
        if self.saved.recipe != self.recipe:
            return self._start_over(pace)
        complete = min([pace.end, *(_complete(each) for each in sources if each is not pace)])
        start = pace.first if self.saved.until is None else self.saved.until
        if start >= complete or (start := reader.next_time(pace, start)) >= complete:
            if self.saved.until is None:
                raise NotFound("its inputs have no readings from the same time")
            return None
        end = min(complete, start + _PIECE_VALUES * (pace.mean_step_s or 1))
        if not self._prepare(reader, sources, end):
            return self._start_over(pace)
        t, inputs = self._inputs(reader, sources, start, end)
        values = self._alone.apply(t, inputs, self._offsets())[self.name][0] if len(t) else t
        turn = Turn(behind=end < complete)
        if len(t):
            self._fill(turn, reader, pace, t, values, end)
        if not (turn.chunks or turn.behind or reader.source(self.name)):
            raise NotFound("none of its inputs' readings has given a number")
        self.saved.until = end
        return turn

    def _pace(self, sources: Sequence[StoredChannel]) -> StoredChannel:
        return min(sources, key=lambda source: source.step_s or math.inf)

    def _prepare(self, reader: ChannelReader, sources: Sequence[StoredChannel], end: float) -> bool:
        """Get ready for the values before `end`, and return whether those stored still hold."""
        return True

    def _offsets(self) -> dict[str, list[float]]:
        return {self.name: self.saved.offsets} if self.saved.offsets else {}

    def _start_over(self, pace: StoredChannel) -> Turn:
        newest = pace.end - 2 * stored.TICK_S - (1 if pace.rate_hz else 0)
        self.saved = DerivedProgress(recipe=self.recipe, history_until=newest)
        return Turn(erase=True, behind=True)

    def _inputs(
        self, reader: ChannelReader, sources: Sequence[StoredChannel], start: float, end: float
    ) -> tuple[np.ndarray, Channels]:
        pace = self._pace(sources)
        t, own = reader.values(pace, start, end)
        return t, {
            name: (own if source is pace else _held(reader, source, t), source.unit)
            for name, source in zip(self.sources, sources, strict=True)
        }

    def _fill(
        self,
        turn: Turn,
        reader: ChannelReader,
        pace: StoredChannel,
        t: np.ndarray,
        values: np.ndarray,
        end: float,
    ) -> None:
        structure, news_from = reader.structure, self.saved.history_until or -math.inf
        wanted = np.isfinite(values)
        if t[0] < news_from:  # late data may lie among values that are stored already
            wanted &= ~self._is_stored(reader, t, end)
        if not wanted.any():
            return
        if pace.rate_hz is None:
            t, values = t[wanted], values[wanted]
            turn.chunks.append(stored.results(structure, self.name, self._unit, t, values))
            recent = np.c_[t, values][t >= news_from].tolist()
            readings = (in_si(Reading(at, value, self._unit)) for at, value in recent)
            turn.news += [Measurement(structure, self.name, each) for each in readings]
            return
        rate_hz = round((len(t) - 1) / (t[-1] - t[0]), 4) if len(t) > 1000 else pace.rate_hz
        for first, last in np.flatnonzero(np.diff(np.r_[False, wanted, False])).reshape(-1, 2):
            samples = values[None, first:last]
            record = Record(float(t[first]), rate_hz, DERIVED, (self._unit,), samples)
            turn.chunks.append(chunk_of(Measurement(structure, self.name, record)))
            if record.end > news_from:
                turn.news.append(Measurement(structure, self.name, in_si(record)))

    def _is_stored(self, reader: ChannelReader, t: np.ndarray, end: float) -> np.ndarray:
        if (own := reader.source(self.name)) is None:
            return np.zeros(len(t), bool)
        known, values = reader.values(own, t[0], end)
        scale = own.rate_hz or 1 / stored.TICK_S
        ticks = (np.rint((each - t[0]) * scale) for each in (t, known[np.isfinite(values)]))
        return np.isin(*ticks)


class CalibratedChannel(DerivedChannel):
    """A calibration. It has a value at each time of its source."""

    kind = "calibration"

    def __init__(self, name: str, settings: Calibration, recipe: str) -> None:
        super().__init__(name, settings, recipe)
        self._changes = [gauge.since.timestamp() for gauge in settings.gauges if gauge.since]
        self._zero = [settings.zero_at.timestamp()] if settings.zero_at else []

    def _pace(self, sources: Sequence[StoredChannel]) -> StoredChannel:
        return sources[0]

    def _prepare(self, reader: ChannelReader, sources: Sequence[StoredChannel], end: float) -> bool:
        saved, source = self.saved, sources[0]
        if saved.offsets is not None and sum(t < end for t in self._changes) < saved.gauges:
            return True
        t, inputs = self._around_dates(reader, sources)
        found: dict[str, list[float]] = {}
        values = self._alone.apply(t, inputs, found)[self.name][0]
        if not np.isfinite(offsets := found[self.name]).all():
            raise BadInput("it has no reading yet from its `zero_at` on")
        if saved.offsets is not None and source.first <= min(self._changes + self._zero):
            if not np.allclose(offsets[: saved.gauges], saved.offsets[: saved.gauges], 1e-9, 0):
                return False
        elif saved.offsets is not None:  # the quota took readings that the old offsets came from
            shift = saved.offsets[saved.gauges - 1] - offsets[saved.gauges - 1]
            offsets = [
                *saved.offsets[: saved.gauges],
                *(x + shift for x in offsets[saved.gauges :]),
            ]
        latest = t[np.isfinite(values)].max(initial=-math.inf)
        saved.offsets, saved.gauges = offsets, 1 + int(sum(at <= latest for at in self._changes))
        return True

    def _around_dates(
        self, reader: ChannelReader, sources: Sequence[StoredChannel]
    ) -> tuple[np.ndarray, Channels]:
        """Return the inputs next to each replacement and the zero, wherever there are values."""
        pieces = [self._inputs(reader, sources, 0, 0)]
        for date in self._changes + self._zero:
            pieces += [self._nearest(reader, sources, date, side) for side in (-1, 1)]
        t, first = np.unique(np.concatenate([t for t, _ in pieces]), return_index=True)
        return t, {
            name: (np.concatenate([inputs[name][0] for _, inputs in pieces])[first], unit)
            for name, (_, unit) in pieces[0][1].items()
        }

    def _nearest(
        self, reader: ChannelReader, sources: Sequence[StoredChannel], date: float, side: int
    ) -> tuple[np.ndarray, Channels]:
        """Return the first usable inputs on one side of a date. A gauge may be dead for months."""
        source, unset = sources[0], {self.name: [0.0] * (len(self._changes) + 1)}
        near = min(max(date, source.first), source.end) if source.first < source.end else date
        span_s = max(_PIECE_VALUES * source.mean_step_s, 2 * SETTLING_S)
        while True:
            far = near + side * span_s
            t, inputs = self._inputs(reader, sources, *sorted((near, far + side * SETTLING_S)))
            is_last = not source.first < far < source.end
            if is_last or np.isfinite(self._alone.apply(t, inputs, unset)[self.name][0]).any():
                return t, inputs
            near = far


def _ahead_s(source: StoredChannel) -> float:
    return min(_MOST_AHEAD_S, source.step_s / 2) if source.step_s else _MOST_AHEAD_S


def _complete(source: StoredChannel) -> float:
    """Return the time before which the source's next value would change nothing."""
    if source.rate_hz:
        return source.end
    return source.end + max(source.step_s - 1.1 * _ahead_s(source), 0)


def _held(reader: ChannelReader, source: StoredChannel, t: np.ndarray) -> np.ndarray:
    """Return a source's latest value at each time, or NaN where that is too old."""
    if not len(t):
        return t
    ahead_s = _ahead_s(source)
    oldest_s = max(_HELD_STEPS * max(source.step_s, source.mean_step_s), ahead_s)
    known, values = reader.values(source, t[0] - oldest_s, t[-1] + ahead_s)
    known, values = np.r_[-math.inf, known], np.r_[np.nan, values]
    index = np.searchsorted(known, t + ahead_s) - 1
    return np.where(t - known[index] <= oldest_s, values[index], np.nan)
