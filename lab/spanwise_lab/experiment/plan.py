"""An experiment's settings, from a TOML file, the command line or both."""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.errors import BadInput
from spanwise.settings import LocalPath, Settings, overlay, parse, read_toml

MOST_RUNS = 1000


class Simulated(Settings):
    fleet: str
    sites: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0)
    """The seed of the fleet itself, which stays the same as the experiment's seed varies."""

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"fleet": value} if isinstance(value, str) else value


class Plan(Settings):
    data: LocalPath | None = None
    simulate: Simulated | None = None
    validation: bool = False
    """Whether to score on groups set aside from training, and leave the test split unread."""
    sites: int | None = Field(None, ge=1, le=10_000)
    """The number of sites: by default the data set's own, or 4."""
    regions: int = Field(2, ge=0)
    """The number of regions. With 0, gateways talk to the cloud."""
    skew: float | None = Field(None, gt=0)
    rounds: int = Field(30, ge=1)
    """The number of rounds. If it is not given, the model's recipe may ask for another."""
    seed: int = Field(0, ge=0, lt=2**32)
    baselines: bool = True
    offline: tuple[str, ...] = ()
    """Sites or regions that connect only once in `connect_every` rounds."""
    connect_every: int = Field(7, ge=1)
    attackers: int = Field(0, ge=0)
    attack: Literal["sign-flip", "scaling", "label-flip", "little"] = "sign-flip"
    newcomers: int = Field(0, ge=0)
    """The data set's last so many sites take no part, and then join with few labels."""
    task: dict[str, Any] = {}
    """Task settings, over those that the data suggests."""

    seeds: int = Field(1, ge=1)
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """The values to try, by dotted key. Every combination is run."""

    @model_validator(mode="before")
    @classmethod
    def _dotted_sweep(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("sweep"), dict):
            return value | {"sweep": dict(_flattened(value["sweep"]))}
        return value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.data is None) == (self.simulate is None):
            raise ValueError("give either `data`, a folder, or `simulate`, a simulated fleet")
        if self.seeds * math.prod(map(len, self.sweep.values())) > MOST_RUNS:
            raise ValueError(f"the sweep and its seeds come to more than {MOST_RUNS} runs")
        return self

    def variants(self) -> Iterator[tuple[dict[str, Any], list["Plan"]]]:
        """Return each combination of the swept settings, with its plan for each seed."""
        own = self.model_dump(exclude_unset=True, exclude={"seeds", "sweep"})
        for values in itertools.product(*self.sweep.values()):
            setting = dict(zip(self.sweep, values, strict=True))
            first = parse(Plan, changed(own, setting), "sweep")
            seeds = range(first.seed, first.seed + self.seeds)
            yield setting, [first.model_copy(update={"seed": seed % 2**32}) for seed in seeds]


def plan_from(source: Path, options: Mapping[str, Any]) -> Plan:
    """Return the plan of a data set's folder or a TOML file. `options` have dotted keys."""
    settings = {"data": source.resolve()} if source.is_dir() else read_toml(source)
    given = {key: value for key, value in options.items() if value is not None}
    return parse(Plan, changed(settings, given), str(source), source.resolve().parent)


def assignment(text: str, many: bool = False) -> tuple[str, Any]:
    """Parse `KEY=VALUE`, or `KEY=VALUE,VALUE` if `many`, as TOML. A word needs no quotes."""
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise BadInput(f"{text!r} is not KEY=VALUE, as in task.method.proximal=0.1")
    try:
        return key, tomllib.loads(f"v = [{value}]" if many else f"v = {value}")["v"]
    except tomllib.TOMLDecodeError:
        return key, [assignment(f"{key}={v}")[1] for v in value.split(",")] if many else value


def changed(settings: Mapping[str, Any], dotted: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = overlay(settings, value)
    return dict(settings)


def _flattened(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted dotted key as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", values) for inner, values in _flattened(value))
        else:
            yield key, value
