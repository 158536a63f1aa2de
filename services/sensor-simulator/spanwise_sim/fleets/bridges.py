"""Bridges that differ in type, size, sensors and climate. docs/simulator.md gives each range.

The ranges here are engineering judgement.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spanwise.signals.types import Record
from spanwise_sim.fleets import Example, Rng, SimulatedSite, labels_of, log_uniform
from spanwise_sim.physics.structure import DECK_ZONES, HEALTHY, Structure, Thermal, deck
from spanwise_sim.physics.vibration import Exposure
from spanwise_sim.physics.weather import Climate

KINDS = ("girder", "continuous", "cable-stayed")
_LOSS = {"moderate": (0.15, 0.25), "severe": (0.35, 0.5)}
_SHARE_WITHOUT_DAMAGE_LABELS = 0.4


def bridge(kind: str, rng: Rng) -> SimulatedSite:
    thermal = Thermal(rng.uniform(-0.004, -0.001), rng.uniform(0.005, 0.025), rng.uniform(-1, 1))
    climate = Climate(
        mean_c=rng.uniform(4, 14),
        seasons_c=rng.uniform(8, 14),
        days_c=rng.uniform(2, 5),
        spells_c=rng.uniform(2, 4),
        seed=int(rng.integers(2**32)),
    )
    exposure = Exposure(
        log_uniform(rng, 1e-4, 5e-4), log_uniform(rng, 1, 12), log_uniform(rng, 2e-5, 2.5e-4)
    )
    rate_hz = float(rng.choice([20, 25] if kind == "cable-stayed" else [50, 64, 100]))
    return SimulatedSite(
        replace(_structure(kind, rng), thermal=thermal), climate, exposure, rate_hz
    )


def _structure(kind: str, rng: Rng) -> Structure:
    channels = rng.integers(2, 7)
    sensors_at = (np.arange(channels) + rng.uniform(0.25, 0.75, channels)) / channels
    kg_per_m = rng.uniform(8e3, 2e4)
    if kind == "cable-stayed":
        return _cable_stayed(kg_per_m, sensors_at, rng)
    span_m = rng.uniform(25, 50) if kind == "girder" else rng.uniform(30, 70)
    # The band of EN 1991-2 figure 6.10, for the longest span on simple supports.
    first_hz = log_uniform(rng, 23.58 * span_m**-0.592, 94.76 * span_m**-0.748)
    bending_nm2 = kg_per_m * (2 * first_hz * span_m**2 / np.pi) ** 2
    left_m, right_m = span_m * rng.uniform(0.6, 0.85, 2)
    layout_m = [span_m] if kind == "girder" else [left_m, span_m, right_m]
    return deck(layout_m, bending_nm2, kg_per_m, sensors_at, damping=rng.uniform(0.01, 0.025))


def _cable_stayed(kg_per_m: float, sensors_at: np.ndarray, rng: Rng) -> Structure:
    span_m = rng.uniform(150, 350)
    layout_m = [0.42 * span_m, span_m, 0.42 * span_m]
    # The stays, spread along the main span, are several times as stiff as the deck alone.
    stay_per_bending = rng.uniform(3, 12) * (np.pi / span_m) ** 4 * span_m / 7
    unit_hz = deck(layout_m, 1, kg_per_m, sensors_at, stay_per_bending).modes().hz[0]
    bending_nm2 = (rng.uniform(90, 130) / span_m / unit_hz) ** 2
    stay_n_per_m = stay_per_bending * bending_nm2
    return deck(
        layout_m, bending_nm2, kg_per_m, sensors_at, stay_n_per_m, rng.uniform(0.005, 0.012)
    )


def bridges(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    """Yield a bridge's records from any hour of the year.

    The label is the severity, wherever the damage is.
    """
    kind = KINDS[index % len(KINDS)]
    site = bridge(kind, rng)
    train = {HEALTHY: int(rng.integers(12, 31))}
    if rng.random() > _SHARE_WITHOUT_DAMAGE_LABELS:
        shares = rng.dirichlet([0.5, 0.5])
        train |= zip(_LOSS, rng.multinomial(rng.integers(2, 25), shares), strict=True)
    duration_s = 120 if kind == "cable-stayed" else 40
    for split, label in labels_of(train, {HEALTHY: 8} | dict.fromkeys(_LOSS, 4)):
        zone = str(rng.choice(DECK_ZONES))
        damage = {} if label == HEALTHY else {zone: rng.uniform(*_LOSS[label])}
        record = site.record(duration_s, site.any_temperature_c(rng), damage, rng)
        yield Example(split, label, (record,))


_START = 1_735_689_600  # 2025-01-01T00:00Z
_PERIOD_HOURS = 48
_PERIODS = 180
_MODES = 3
_OWNERS_LOSS = (0.05, 0.12)
_PEAK_TRAFFIC = 0.06
"""The mass of a busy hour's traffic, as a share of the deck's."""
_IDENTIFICATION_ERROR = 0.004
_OUTAGES = 0.08


@dataclass(frozen=True)
class LabelledPeriod:
    start: float
    end: float
    label: str


def three_owners(seed: int) -> tuple[dict[str, Record], list[LabelledPeriod]]:
    """Return three owners' records of a bridge, and its labelled periods.

    In half of the two-day periods one zone has lost stiffness. Each owner misses some hours.
    """
    rng = np.random.default_rng(seed)
    site = bridge("girder", rng)
    hours = np.arange(_PERIODS * _PERIOD_HOURS)
    t = _START + 3600.0 * hours
    temperature_c = site.climate.temperature_c(t)
    busy = (0.55 - 0.45 * np.cos(2 * np.pi * (hours % 24 - 2) / 24)) * rng.lognormal(0, 0.3, len(t))
    hz, periods = [], []
    for first in hours[::_PERIOD_HOURS]:
        damaged = rng.random() < 0.5
        damage = (
            {rng.choice(list(site.structure.zones)): rng.uniform(*_OWNERS_LOSS)} if damaged else {}
        )
        during = temperature_c[first : first + _PERIOD_HOURS]
        hz += [site.structure.modes(c, damage).hz[:_MODES] for c in during]
        periods.append(
            LabelledPeriod(
                t[first], t[first] + 3600 * _PERIOD_HOURS, "damaged" if damaged else HEALTHY
            )
        )
    response = np.array(hz).T / np.sqrt(1 + _PEAK_TRAFFIC * busy)
    response *= 1 + _IDENTIFICATION_ERROR * rng.standard_normal(response.shape)

    def record(channels: tuple[str, ...], unit: str, values: np.ndarray) -> Record:
        samples = np.where(rng.random(len(t)) < _OUTAGES, np.nan, np.atleast_2d(values)).round(5)
        return Record(_START, 1 / 3600, channels, (unit,) * len(channels), samples)

    return {
        "response": record(tuple(f"f{n + 1}" for n in range(_MODES)), "Hz", response),
        "environment": record(("air",), "degC", temperature_c + rng.normal(0, 0.3, len(t))),
        "traffic": record(("lorries",), "1/h", rng.poisson(200 * busy)),
    }, periods
