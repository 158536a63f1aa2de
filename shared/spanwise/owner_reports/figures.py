"""The figures of one channel over a period: its gaps, its trend, and its distance from a limit."""

from dataclasses import dataclass

import numpy as np

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.settings import Limit
from spanwise.signals import display
from spanwise.structure_pages.channel_chart import STEPS, History

_MOST_STEPS = 9000
"""A year is read hour by hour."""
_GAP_SPACINGS = 2.5
"""One missed reading is no gap, and two in a row are."""
_RARE_SPACINGS = 1.5
_FEWEST_FOR_TREND = 10
_MOST_CORRELATION = 0.9
"""Where temperature follows time more closely than this, their effects cannot be told apart."""


def steps(start: float, end: float) -> int:
    """Return how many steps of history a period is read in."""
    return int(np.clip((end - start) / HOUR_S, STEPS, _MOST_STEPS))


def spacing_s(t: np.ndarray) -> float:
    return float(np.median(np.diff(t))) if len(t) > 1 else 0


def gaps(
    t: np.ndarray, start: float, end: float, longest_s: float = DAY_S
) -> list[tuple[float, float]]:
    """Return the stretches of a period in which a channel's steps at `t` left it unmeasured.

    A step stands for the channel's usual spacing, but for `longest_s` at most.

    >>> gaps(np.array([0.0, 10, 20, 30, 80, 90]), 0, 100)
    [(40.0, 80.0)]
    """
    usual_s = max(min(spacing_s(t), longest_s), (end - start) / steps(start, end))
    edges = np.r_[start - usual_s, t, end]
    spacings = _RARE_SPACINGS if is_rare(t, usual_s) else _GAP_SPACINGS
    at = np.flatnonzero(np.diff(edges) > spacings * usual_s)
    return list(zip((edges[at] + usual_s).tolist(), edges[at + 1].tolist(), strict=True))


def is_rare(t: np.ndarray, longest_s: float) -> bool:
    """Return whether a channel's usual spacing itself leaves gaps."""
    return spacing_s(t) > _RARE_SPACINGS * longest_s


@dataclass(frozen=True)
class Trend:
    """The change along a fitted straight line, from a channel's first step to its last."""

    change: float
    allows_for_temperature: bool


def trend(history: History, temperature: History | None) -> Trend | None:
    """Fit a line to the steps' means, and to the temperature too if that is known throughout."""
    t = history.t
    if len(t) < _FEWEST_FOR_TREND:
        return None
    terms = [np.ones(len(t)), (t - t[0]) / (t[-1] - t[0])]
    if temperature is not None and len(temperature.t) and not gaps(temperature.t, t[0], t[-1]):
        degrees = np.interp(t, temperature.t, temperature.mean)
        if np.ptp(degrees) and abs(np.corrcoef(terms[1], degrees)[0, 1]) < _MOST_CORRELATION:
            terms.append(degrees)
    weights = np.sqrt(np.minimum(np.gradient(t), DAY_S))  # a dense spell counts only for its time
    fitted = np.linalg.lstsq(np.transpose(np.array(terms) * weights), history.mean * weights)[0]
    return Trend(float(fitted[1]), len(terms) > 2)


def margin(history: History, limit: Limit) -> float | None:
    """Return how far the values stayed inside a limit's `above` and `below`; negative if beyond.

    It is None for a limit that has neither, since steps cannot show a `peak` or a `change`.
    """
    sides = ((limit.above, np.max(history.max), 1), (limit.below, np.min(history.min), -1))
    margins = []
    for bound, extreme, sign in sides:
        if bound is not None:
            level = display.convert(bound, limit.unit, history.unit)[0]
            is_on_it = np.isclose(level, extreme, rtol=1e-9, atol=0)
            margins.append(0.0 if is_on_it else sign * float(level - extreme))
    return min(margins, default=None)
