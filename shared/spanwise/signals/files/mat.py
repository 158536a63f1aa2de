"""Reads MATLAB vectors and matrices, also inside structs, with a rate or a time vector."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from spanwise.signals.files.block import Block, even_blocks
from spanwise.signals.files.clock import NumericClock, usual_rate
from spanwise.signals.files.source import Source

RATES = {"fs", "fsamp", "sr", "rate", "ratehz", "samplerate", "samplingrate", "samplingfrequency"}
STEPS = {"dt", "ts", "deltat", "timestep"}
TIMES = {"t", "time", "tt", "times", "timestamp", "timestamps"}
MAX_DEPTH = 8
MAX_CHANNELS = 10_000
DATENUM_UNIX_DAY = 719_529


def blocks(source: Source) -> Iterator[Block]:
    arrays = _load(source)
    stated_hz, times, signals = None, {}, {}
    for name, array in arrays.items():
        word = name.rpartition(".")[2].lower().replace("_", "")
        if array.size == 1 and word in RATES | STEPS and (value := float(array.item())) > 0:
            stated_hz = value if word in RATES else 1 / value
        elif array.ndim == 1 and word in TIMES and (np.diff(array) > 0).mean() > 0.9:
            times[len(array)] = array.astype(np.float64)
        elif array.ndim in (1, 2) and array.size > 1:
            signals[name] = np.atleast_2d(array.T if len(array) >= array.shape[-1] else array)
    longest = max((samples.shape[1] for samples in signals.values()), default=0)
    for name, samples in signals.items():
        count, length = samples.shape
        if count > MAX_CHANNELS or (length < longest / 10 and length not in times):
            source.notice(f"{name!r} is left out: {count} by {length} is not a record's shape")
            continue
        names = tuple(f"{name}({i + 1})" for i in range(count)) if count > 1 else (name,)
        if length in times:
            t, dated = _seconds(times[length], source)
            rate_hz = usual_rate(t)
            if stated_hz and rate_hz and math.isclose(stated_hz, rate_hz, rel_tol=0.01):
                rate_hz = stated_hz
            samples = np.array(samples, dtype=np.float64)
            yield Block(t, dated, source.rate(rate_hz), names, ("",) * count, samples)
        else:
            yield from even_blocks(0.0, False, source.rate(stated_hz), names, [""] * count, samples)


def _seconds(t: np.ndarray, source: Source) -> tuple[np.ndarray, bool]:
    if not 726_000 < t[0] < 767_000:  # MATLAB's day numbers for 1987 to 2099
        clock = NumericClock(source, "time", "" if t[0] > 1e8 else "s", t)
        return clock.seconds(t, -np.inf), clock.dated
    from spanwise.signals.files.stamps import to_utc

    source.notice("its times are read as MATLAB day numbers")
    return to_utc(np.round((t - DATENUM_UNIX_DAY) * 86400, 4), source), True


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
