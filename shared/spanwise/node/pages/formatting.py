"""How pages write times and figures, and colour a structure's grade."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from spanwise.signals.display import duration, number

DASH = "–"

Tone = Literal["alarm", "warning", "watch", "unknown", "good"]
TONES: tuple[Tone, ...] = get_args(Tone)
"""From the worst to the best."""


def when(t: float | None, pattern: str = "%Y-%m-%d %H:%M UTC") -> str:
    try:
        return DASH if t is None else datetime.fromtimestamp(t, UTC).strftime(pattern)
    except (OverflowError, ValueError, OSError):  # a device's clock can say anything
        return f"{t:.3g} s"


def ago(seconds: float | None) -> str:
    return "never" if seconds is None else f"{duration(seconds)} ago"


def figure(value: float | None) -> str:
    return DASH if value is None else number(value)


def percent(share: float | None) -> str:
    return DASH if share is None else f"{share:.1%}"


def or_dash(value: object) -> object:
    return DASH if value is None else value


def sentence(text: object) -> str:
    """Return an error's message, which starts in lower case, as a sentence."""
    return f"{str(text)[:1].upper()}{str(text)[1:]}."


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (when, duration, ago, figure, percent, or_dash, sentence)
}


def tone(state: str, rank: int | None, levels: Sequence[str]) -> Tone:
    """Return a structure's colour.

    `rank` is the grade's place in `levels`. Only a normal state with the best grade is good.
    """
    if not rank:
        if state == "changed":
            return "watch"
        return "good" if (state, rank) == ("normal", 0) else "unknown"
    if rank >= len(levels) - 1:
        return "alarm"
    return "warning" if rank == len(levels) - 2 else "watch"
