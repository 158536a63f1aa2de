"""Installs users' own networks, and gives the manual's example of one with data for it."""

import re
import tomllib
from pathlib import Path

import numpy as np

from spanwise.signals.types import Measurement, Reading

DAY_S = 86_400
_MANUAL = (Path(__file__).parents[2] / "docs/own-networks.md").read_text()
_ENTRY_POINTS, BEARING_TASK = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", _MANUAL, re.S))


def install(folder, module, source, entry_points):
    """Write a package into `folder`, which the caller puts on the path."""
    (folder / f"{module}.py").write_text(source)
    (info := folder / f"{module}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in entry_points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[spanwise.networks]", *lines]))


def install_bearing(folder):
    [source] = re.findall(r"```python\n(.*?)```", _MANUAL, re.S)
    names = _ENTRY_POINTS["project"]["entry-points"]["spanwise.networks"]
    install(folder, "bearings", source, names)


def bearing_day(structure, start, label):
    """A simulated day of hourly readings. A seized joint no longer follows the air."""
    random, hours = np.random.default_rng(int(start)), np.arange(24)
    air = 12 + random.uniform(3, 6) * np.sin(2 * np.pi * hours / 24)
    joint_m = (40 + (label == "sliding") * (air - 12) + random.normal(0, 0.1, 24)) / 1000
    return [
        Measurement(structure, sensor, Reading(start + 3600 * hour, values[hour], unit))
        for hour in hours.tolist()
        for sensor, values, unit in (
            ("air", air.tolist(), "degC"),
            ("joint", joint_m.tolist(), "m"),
        )
    ]
