"""Reads MATLAB vectors and matrices, also inside structs, with a rate or a time vector."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from spanwise.signals.files.block import Block, even_blocks
from spanwise.signals.files.clock import MATLAB_YEARS_DAYS, NumericClock, usual_rate
from spanwise.signals.files.source import NONE, Source

RATES = {"fs", "fsamp", "sr", "rate", "ratehz", "samplerate", "samplingrate", "samplingfrequency"}
STEPS = {"dt", "ts", "deltat", "timestep"}
_TIME = re.compile(r"(?:^|(?<=[._]))(?:t|tt|times?|timestamps?)(?=$|_|\d+$)", re.IGNORECASE)
MAX_DEPTH = 8
MAX_CHANNELS = 10_000


def blocks(source: Source) -> Iterator[Block]:
    arrays = _load(source)
    stated_hz, times, signals = None, {}, {}
    for name, array in arrays.items():
        word = name.rpartition(".")[2].lower().replace("_", "")
        if array.size == 1 and word in RATES | STEPS and (value := float(array.item())) > 0:
            stated_hz = value if word in RATES else 1 / value
        elif array.ndim == 1 and _is_time(name, array, source):
            times[name] = array.astype(np.float64)
        elif array.ndim in (1, 2) and array.size > 1:
            signals[name] = np.atleast_2d(array.T if len(array) >= array.shape[-1] else array)
    unused = set(times)
    longest = max((samples.shape[1] for samples in signals.values()), default=0)
    for name, samples in signals.items():
        count, length = samples.shape
        clock = _clock_of(name, {n: t for n, t in times.items() if len(t) == length}, source)
        unused.discard(clock)
        if count > MAX_CHANNELS or (length < longest / 10 and not clock):
            source.notice(f"{name!r} is left out: {count} by {length} is not a record's shape")
            continue
        names = tuple(f"{name}({i + 1})" for i in range(count)) if count > 1 else (name,)
        if clock and source.options.time_column != NONE:
            t, dated = _seconds(clock, times[clock], source)
            rate_hz = usual_rate(t)
            if stated_hz and rate_hz and math.isclose(stated_hz, rate_hz, rel_tol=0.01):
                rate_hz = stated_hz
            samples = np.array(samples, dtype=np.float64)
            yield Block(t, dated, source.rate(rate_hz), names, ("",) * count, samples)
        else:
            yield from even_blocks(0.0, False, source.rate(stated_hz), names, [""] * count, samples)
    for name in sorted(unused):
        source.notice(f"{name!r} is left out: it holds times; --time-column chooses the clock")


def _is_time(name: str, array: np.ndarray, source: Source) -> bool:
    if (wanted := source.options.time_column) not in (None, NONE):
        return name == wanted
    return bool(_TIME.search(name) and len(array) > 1 and np.mean(array[1:] > array[:-1]) > 0.9)


def _clock_of(name: str, times: dict[str, np.ndarray], source: Source) -> str:
    """Return the time vector of a signal's length whose name is most like the signal's, if any."""
    likeness = {n: SequenceMatcher(None, name, _TIME.sub("", n)).ratio() for n in times}
    best = [n for n in times if likeness[n] == max(likeness.values())]
    if any(not np.array_equal(times[best[0]], times[other]) for other in best[1:]):
        raise source.error(f"{name!r} may be timed by any of {best}: give --time-column NAME")
    return best[0] if best else ""


def _seconds(name: str, t: np.ndarray, source: Source) -> tuple[np.ndarray, bool]:
    if MATLAB_YEARS_DAYS[0] < t[0] < MATLAB_YEARS_DAYS[1] and not source.options.time_unit:
        source.notice("its times are read as MATLAB day numbers; --time-unit says otherwise")
        source = replace(source, options=replace(source.options, time_unit="matlab"))
    clock = NumericClock(source, name, "" if t[0] > 1e8 or source.known_hz else "s", t)
    return clock.seconds(t), clock.dated


def _load(source: Source) -> dict[str, np.ndarray]:
    with source.path.open("rb") as file:
        is_hdf5 = file.read(10) == b"MATLAB 7.3"
    if is_hdf5:
        with source.library("h5py").File(source.path, "r") as file:
            return dict(_numeric(file, "", 0))
    from scipy.io import loadmat

    return dict(_numeric(loadmat(source.path, simplify_cells=True, appendmat=False), "", 0))


def _numeric(value: Any, name: str, depth: int) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping):
        for key in value if depth < MAX_DEPTH else ():
            if not key.startswith(("__", "#")):
                yield from _numeric(value[key], f"{name}.{key}" if name else key, depth + 1)
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        for index, cell in enumerate(value if depth < MAX_DEPTH else (), 1):
            yield from _numeric(cell, f"{name}{{{index}}}", depth + 1)
    elif getattr(value, "attrs", {}).get("MATLAB_class") != b"char":
        array = np.squeeze(value)
        if array.dtype.kind in "fiu":
            yield name, array
