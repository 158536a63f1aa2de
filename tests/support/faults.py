"""Seeded sequences of faults and damage, played on a gateway's archive, monitor and incidents.

`python -m support.faults FIRST COUNT CPU_S`, run in tests/, plays many. The data is simulated.
"""

import logging
import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from unittest.mock import patch

import numpy as np

from spanwise.monitoring import detectors
from spanwise.monitoring.findings import Cause
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive import Archive
from support.sensors import T0
from support.watching import RATE_HZ, Rig, ambient

SETTINGS = {"learn_s": 720, "survey_s": 480, "stale_s": 120}
LEARNED = 15
FAULTY_MINUTES = 12
DETECTION_MINUTES = 10
"""How long, in all, a damaged structure may be shown as good before an incident opens."""
RECOVERY_MINUTES = 12
SENSORS = ("a1", "a2", "stay", "crack")
SEEN_BY = {"deck": {"a1", "a2"}, "stay": {"stay"}, "crack": {"crack"}}
SIZES = {
    "clock": (-400 * 86_400, -3600, -200, -45, 45, 200, 800, 21_600, 2.3e9),
    "stopped clock": (None,),
    "rate": (0.5, 25, 100, 1e5, 1e6),
    "unit": ("V", "degC", "Hz", "deg"),
    "value": (0.0, np.nan, -9999.0),
    "silence": (None,),
    "backlog": (None,),
    "flood": (None,),
    "restart": (None,),
    "raises": ("observe", "arrive", "tick"),
    "stalls": ("step", "listen"),
}
WHOLE_GATEWAY = {"raises", "stalls"}


@dataclass(frozen=True)
class Fault:
    kind: str
    size: object
    sensors: tuple[str, ...]
    minutes: range


def draw(seed):
    """Return the faults, the damaged part and the minute of the damage. Some have neither."""
    rng, faults = random.Random(seed), []
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 2, 3, 3, 4))):
        kind, first = rng.choice(list(SIZES)), LEARNED + rng.randrange(6)
        sensors = tuple(rng.sample(SENSORS, rng.choice((1, 1, 1, 2, 4))))
        length = 1 if kind == "flood" else rng.choice((1, 2, 3, 5, FAULTY_MINUTES))
        faults.append(Fault(kind, rng.choice(SIZES[kind]), sensors, range(first, first + length)))
    return faults, rng.choice((None, *SEEN_BY)), LEARNED + rng.randrange(6)


@cache
def measured(sensor, take, damaged):
    """Return one minute of a sensor, from the `take`th recording of its structure."""
    rng, factor = np.random.default_rng([take, sensor in ("a1", "a2")]), 0.92 if damaged else 1
    if sensor == "crack":
        return 1 + 0.002 * rng.standard_normal() + damaged
    if sensor == "stay":
        return ambient(rng, (2.2 * factor,), 1, damping=0.005)
    return ambient(rng, (3.1 * factor, 8.4 * factor), 2)[[sensor == "a2", sensor == "a1"]]


def healthy(sensor, minute, take, damaged=False):
    values, t = measured(sensor, take, damaged), T0 + 60 * minute
    if sensor == "crack":
        return Reading(t + 60, values, "mm")
    return Record(t, RATE_HZ, ("z",), ("m/s2",), values)


def spoiled(value, fault, minute):
    """Return the messages that a sensor with this fault sends in place of `value`."""
    fast, size = isinstance(value, Record), fault.size
    t = value.start if fast else value.t
    if fault.kind in ("clock", "stopped clock"):
        t += size or -60 * (minute - fault.minutes.start)
        return [replace(value, **{"start" if fast else "t": t})]
    if fault.kind == "rate" and fast:
        return [
            replace(value, rate_hz=size, samples=value.samples[:, : 100 if size > 1e3 else None])
        ]
    if fault.kind == "unit":
        return [replace(value, units=(size,)) if fast else replace(value, unit=size)]
    if fault.kind == "value":
        filled = {"samples": np.full_like(value.samples, size)} if fast else {"value": size}
        return [replace(value, **filled)]
    if fault.kind == "flood":  # the last half hour's worth of times, over and over
        earlier = [t - 60 * (number % 30) - number / 100 for number in range(40 if fast else 200)]
        return [replace(value, **{"start" if fast else "t": at}) for at in earlier]
    return [] if fault.kind == "silence" else [value]


def _bug(*_):
    raise KeyError("a bug")


class Gateway:
    """A rig with a baseline, which is put back as it was for each sequence."""

    def __init__(self):
        self.rig, self._learned = Rig(**SETTINGS), sqlite3.connect(":memory:")
        self.rig.allows_errors = True
        for minute in range(LEARNED):
            values = [Measurement("bridge", s, healthy(s, minute, minute)) for s in SENSORS]
            self.rig.arrive(60 * minute + 60, *values)
        with self.rig.monitor.runner("bridge") as runner:
            self.rig.monitor.save(runner)
        self._connection().backup(self._learned)

    def _connection(self):
        with self.rig.archive.database.read() as db:
            return db.connection.driver_connection

    def play(self, seed):
        """Play one sequence, assert the rules, and return how it ended."""
        rig, (faults, part, onset) = self.rig, draw(seed)
        self._learned.backup(self._connection())
        rig.now, rig.archive = T0 + 60 * LEARNED, Archive(rig.archive.database, lambda: rig.now)
        rig.restart()
        rig.wait(0)
        story = f"seed {seed}: {part} at minute {onset}, {faults}"
        takes, held, green = random.Random(seed).sample(range(100, 160), 60), [], 0
        calm = max([onset, *(fault.minutes.stop for fault in faults)])
        for minute in range(LEARNED, calm + RECOVERY_MINUTES + DETECTION_MINUTES):
            damaged = SEEN_BY[part] if part and minute >= onset else set()
            self._minute(minute, takes[minute], damaged, faults, held)
            status = rig.status()
            opened = {Cause(each.cause) for each in rig.incidents.listed(kind="structure")}
            if damaged and any(_names(cause, part) for cause in opened):
                assert status["grade"] != "good", story
                return "incident"
            green += bool(damaged) and status["grade"] == "good"
            assert green <= DETECTION_MINUTES, f"good while damaged, {story}"
            if not faults and not damaged:
                assert status["grade"] == "good", f"{status['reasons']}, {story}"
            if damaged and minute > onset + DETECTION_MINUTES:
                stopped = any(f.kind in WHOLE_GATEWAY or damaged & set(f.sensors) for f in faults)
                assert stopped, f"another sensor's fault hid the damage, {story}"
            if not part and minute >= calm and (opened or status["grade"] == "good"):
                return "a fault passed for damage" if opened else "good"
        # A block at half a hertz lasts 100 minutes, and lies over the sound data that follows.
        overlaid = any(fault.size == 0.5 for fault in faults)
        assert overlaid, f"still {status['reasons']} long after the faults, {story}"
        return "not good"

    def _minute(self, minute, take, damaged, faults, held):
        rig, now = self.rig, [fault for fault in faults if minute in fault.minutes]
        kinds = {fault.kind for fault in now}
        for sensor in SENSORS:
            values = [healthy(sensor, minute, take, sensor in damaged)]
            for fault in (fault for fault in now if sensor in fault.sensors):
                values = [new for value in values for new in spoiled(value, fault, minute)]
            held += [Measurement("bridge", sensor, value) for value in values]
        away = {sensor for fault in now if fault.kind == "backlog" for sensor in fault.sensors}
        items = [item for item in held if item.sensor not in away]
        held[:] = [item for item in held if item.sensor in away]
        if "restart" in kinds:
            rig.restart()
        with ExitStack() as stack:
            for fault in now:
                if fault.kind == "stalls":
                    stack.enter_context(patch.object(rig.monitor, fault.size, lambda *_: 1))
                for detector in detectors.DETECTORS if fault.kind == "raises" else ():
                    stack.enter_context(patch.object(detector, fault.size, _bug))
            rig.arrive(60 * minute + 60, *items)


def _names(cause, part):
    return cause.subject == {"deck": "modes", "stay": "modes:stay/z", "crack": "crack"}[part]


def main(first, count, cpu_s):
    logging.disable(logging.ERROR)
    gateway, ends = Gateway(), Counter()
    for seed in range(first, first + count):
        try:
            ends[gateway.play(seed)] += 1
        except AssertionError as error:
            ends["FAILED"] += 1
            print(error, flush=True)
        if time.process_time() > cpu_s:
            break
    print(f"{ends.total()} in {time.process_time():.0f} CPU s: {dict(ends)}")
    return ends["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
