"""How pages write times and figures, and colour a structure's grade."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from spanwise.node.pages.language import _, translated
from spanwise.signals.display import amount, duration, number

DASH = "–"

Tone = Literal["alarm", "warning", "watch", "unknown", "good"]
TONES: tuple[Tone, ...] = get_args(Tone)
"""From the worst to the best."""

_STORED_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC")
_OWN_NAME = re.compile(r"modes|(.+ )?mode \d+")
_zone: ContextVar[tzinfo] = ContextVar("time zone", default=UTC)


@contextmanager
def in_zone(name: str | None) -> Iterator[None]:
    """Write times in a zone such as Asia/Shanghai, or in UTC if it is None."""
    token = _zone.set(ZoneInfo(name) if name else UTC)
    try:
        yield
    finally:
        _zone.reset(token)


def current_zone() -> tzinfo:
    return _zone.get()


def when(t: float | None, pattern: str = "%Y-%m-%d %H:%M %Z", zone: str | None = None) -> str:
    """Return a time in `zone`, or in the current one. `%Z` is its offset, which is unambiguous.

    >>> when(0, zone="Asia/Kolkata")
    '1970-01-01 05:30 UTC+5:30'
    """
    if t is None:
        return DASH
    try:
        moment = datetime.fromtimestamp(t, ZoneInfo(zone) if zone else current_zone())
        return moment.strftime(pattern.replace("%Z", _offset(moment.utcoffset() or timedelta())))
    except (OverflowError, ValueError, OSError):  # a device's clock can say anything
        return f"{t:.3g} s"


def _offset(offset: timedelta) -> str:
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    size = f"{hours}:{minutes:02}" if minutes else str(hours)
    return f"UTC{'+' if offset > timedelta() else '−'}{size}" if offset else "UTC"


def to_the_second(t: float | None) -> str:
    return when(t, "%Y-%m-%d %H:%M:%S %Z")


def local(text: object, zone: str | None = None) -> str:
    """Return a stored word or sentence in the reader's language, with its times in the zone."""

    def moved(match: re.Match[str]) -> str:
        try:
            return when(datetime.fromisoformat(match[0][:-4] + "Z").timestamp(), zone=zone)
        except ValueError:
            return match[0]

    return _STORED_TIME.sub(moved, translated(str(text)))


def channel(name: str) -> str:
    """Return a channel's name, which is translated only if the monitor gave it, as to a mode."""
    return translated(name) if _OWN_NAME.fullmatch(name) else name


def ago(seconds: float | None) -> str:
    return "never" if seconds is None else f"{duration(seconds)} ago"


def figure(value: float | None) -> str:
    return DASH if value is None else number(value)


def percent(share: float | None) -> str:
    return DASH if share is None else f"{share:.1%}"


def or_dash(value: object) -> object:
    return DASH if value is None else value


def measure(value: float | None, unit: str = "") -> str:
    return DASH if value is None else amount(value, unit)


def sentence(text: object) -> str:
    """Return an error's message, which starts in lower case, as a sentence."""
    if (own := translated(str(text))) != str(text):
        return _("{sentence}.", sentence=own)
    return f"{own[:1].upper()}{own[1:]}."


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (when, to_the_second, local, channel, figure, measure, percent, or_dash, sentence)
} | {"ago": lambda s: translated(ago(s)), "duration": lambda s: translated(duration(s))}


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
