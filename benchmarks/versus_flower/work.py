"""The work that both sides are given. It needs only NumPy, so it runs in Flower's venv too."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

RULE_SITES = 10
NEIGHBOURS = 9
TRIM = 0.2


def shapes(size: str) -> list[tuple[int, ...]]:
    """Return a model's tensor shapes.

    `large` is a ResNet-18, 11.3M parameters; `small` is an MLP of 50k.
    """
    if size == "small":
        return [(192, 256), (192,), (4, 192), (4,)]
    found: list[tuple[int, ...]] = [(64, 3, 7, 7), (64,), (64,)]
    before = 64
    for width in (64, 128, 256, 512):
        for width_in in (before, width, width, width):
            found += [(width, width_in, 3, 3), (width,), (width,)]
        if width != before:
            found += [(width, before, 1, 1), (width,), (width,)]
        before = width
    return [*found, (240, 512), (240,)]


def random_tensors(size: str, seed: int, scale: float = 1.0) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    return [scale * random.standard_normal(shape, np.float32) for shape in shapes(size)]


def median_s(job: Callable[[], object], repeats: int = 7) -> float:
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def peak_rss_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6
