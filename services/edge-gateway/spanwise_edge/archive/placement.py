"""Which sensor, channel and unit each column of an imported file becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.files import Block
from spanwise.signals.values import unix_seconds
from spanwise_edge.archive.chunks import SLOW_HZ, reading_name

_SLOW_QUANTITIES = ("temperature", "humidity", "frequency")
_NOT_IN_NAMES = str.maketrans("/\\+#", "____")


class Column(NamedTuple):
    row: int
    sensor: str
    channel: str | None
    """None for a slow channel, which is a sensor of its own."""
    unit: str


@dataclass(frozen=True)
class Placement:
    structure: str
    sensor: str | None = None
    kind: str | None = None
    start: float | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    """By column. The key "" is for every column that states none."""
    names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def written(
        cls,
        structure: str,
        sensor: str | None,
        kind: str | None,
        unit_pairs: Sequence[str],
        name_pairs: Sequence[str],
        start: str | None,
        time_zone: str | None,
    ) -> Self:
        """From a command's options, where a pair is `COLUMN=VALUE`."""
        if kind not in (None, "vibration", "reading"):
            raise BadInput("--kind must be vibration or reading")
        given = {column: units.require(unit) for column, unit in _pairs(unit_pairs).items()}
        if "" in (names := _pairs(name_pairs)):
            raise BadInput("write --name COLUMN=NAME")
        t = None if start is None else unix_seconds(start, ZoneInfo(time_zone or "UTC"))
        return cls(wire.name(structure), sensor and wire.name(sensor), kind, t, given, names)

    def columns(self, block: Block) -> list[Column]:
        found = [self._column(block, row) for row in range(len(block.channels))]
        if len({(column.sensor, column.channel) for column in found}) < len(found):
            raise BadInput("two columns would get one name: part them with --name COLUMN=NAME")
        return found

    def _column(self, block: Block, row: int) -> Column:
        title = block.channels[row]
        unit = self.units.get(title) or block.units[row] or self.units.get("")
        if not unit:
            raise BadInput(
                f"the column {title!r} has no unit: give --unit UNIT for all such columns, "
                "or --unit COLUMN=UNIT; `raw` stores the values unconverted"
            )
        sensor, channel = self.sensor, self.names.get(title) or title.removeprefix("'")
        if channel.count("/") == 1 and (title in self.names or sensor is None):
            sensor, channel = channel.split("/")
        if self.kind == "reading" or (self.kind is None and is_slow(block, row, unit)):
            return Column(
                row, _name(reading_name(sensor, channel) if sensor else channel), None, unit
            )
        return Column(row, _name(sensor or "logger"), _name(channel), unit)


def is_slow(block: Block, row: int, unit: str) -> bool:
    """By the column's own values, since sensors with different clocks may share a file."""
    slow_hz = 1.05 * SLOW_HZ  # a rate that is measured from timestamps is never exact
    if block.rate_hz <= slow_hz or units.quantity(unit) in _SLOW_QUANTITIES:
        return True
    present = ~np.isnan(block.samples[row])
    if present.all() or present.sum() < 2:
        return False
    return bool(np.median(np.abs(np.diff(block.t[present]))) >= 1 / slow_hz)


def _pairs(pairs: Sequence[str]) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (p.rpartition("=") for p in pairs)}


def _name(text: str) -> str:
    return wire.name(" ".join(text.translate(_NOT_IN_NAMES).split()))
