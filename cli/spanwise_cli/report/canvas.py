"""What every plot is drawn with: its size, its colours, and names that fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "federated": "#0072B2",
    "served": "#009E73",
    "fine_tuned": "#009E73",
    "local": "#D55E00",
    "pooled": "#555555",
}
_MOST_NAMED = 100
_MOST_NUMBERED_CELLS = 240
_LONGEST_NAME = 28


def panels(count: int = 1, rows: int = 0) -> tuple[Figure, list[Axes]]:
    height = max(3.6, 1.2 + 0.2 * min(rows, _MOST_NAMED))
    figure = Figure((8, height), dpi=110, layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def grid(
    axes: Axes,
    shades: np.ndarray,
    numbers: np.ndarray,
    columns: Sequence[str],
    rows: Sequence[str],
    title: str,
) -> None:
    image = axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.figure.colorbar(image, label=title, aspect=40)
    name_columns(axes, np.arange(len(columns)), [short(name) for name in columns])
    name_rows(axes, rows)
    for (row, column), number in np.ndenumerate(numbers):
        if numbers.size <= _MOST_NUMBERED_CELLS and not np.isnan(number):
            text = f"{number:.2f}" if numbers.dtype.kind == "f" else str(number)
            ink = "white" if shades[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)


def name_columns(axes: Axes, places: np.ndarray, names: Sequence[str]) -> None:
    is_crowded = sum(map(len, names)) > 70
    tilt: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
    shown = len(names) if len(names) <= _MOST_NAMED else 0
    axes.set_xticks(places[:shown], names[:shown], **tilt)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    names = names if len(names) <= _MOST_NAMED else []
    axes.set_yticks(range(len(names)), [short(name) for name in names], fontsize=8)


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:13]}…{name[-14:]}"
