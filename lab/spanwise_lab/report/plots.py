"""The plots of a result.

Each function draws one, or returns None if the result has nothing for it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from spanwise_lab.report import tables
from spanwise_lab.result import ARMS, Result, headline, measure, text_of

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


def new_panels(count: int = 1, rows: int = 0) -> tuple[Figure, list[Axes]]:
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


def history(result: Result) -> Figure | None:
    if not result.get("history"):
        return None
    figure, (scores, losses) = new_panels(2)
    runs = (tables.by_setting(result) or [[result]])[0]
    for axes, key in ((scores, "score"), (losses, "loss")):
        for run in runs:
            points = [(p["round"], p[key]) for p in run["history"] if p[key] is not None]
            style: dict[str, Any] = {
                "color": COLOURS["federated"],
                "marker": "." * (len(points) < 20),
            }
            label = "federated" if run is runs[0] else None
            axes.plot(*zip(*points, strict=True), label=label, alpha=len(runs) ** -0.5, **style)
        axes.set_xlabel("round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for arm in ("local", "pooled"):
        if result.get(arm):
            scores.axhline(headline(result[arm]), color=COLOURS[arm], linestyle="--", label=arm)
    scores.set_ylabel(_measure(result))
    losses.set_ylabel("training loss")
    scores.legend()
    return figure


def spread(result: Result) -> Figure | None:
    rows = tables.sites(result)
    values = {arm: [r[arm] for r in rows if r.get(arm) is not None] for arm in ARMS}
    if not (values := {arm: found for arm, found in values.items() if found}):
        return None
    figure, (axes,) = new_panels()
    axes.boxplot(
        list(values.values()),
        tick_labels=list(values),
        showfliers=False,
        widths=0.5,
        medianprops={"color": "black"},
    )
    for place, (arm, found) in enumerate(values.items(), 1):
        across = np.linspace(-0.2, 0.2, len(found) + 2)[1:-1]
        axes.scatter(place + across, found, color=COLOURS[arm], s=18, zorder=3)
    axes.set_ylabel(f"{_measure(result)} at each site")
    return figure


def heat_map(result: Result) -> Figure | None:
    rows = tables.sites(result)
    arms = [arm for arm in ARMS if arm in tables.columns(rows)]
    if not arms:
        return None
    figure, (axes,) = new_panels(rows=len(rows))
    values = np.array([[row[arm] for arm in arms] for row in rows], float)
    grid(axes, values, values, arms, [row["site"] for row in rows], _measure(result))
    return figure


def confusion(result: Result) -> Figure | None:
    counts = np.array((result.get("federated") or {}).get("confusion", ()), float)
    if not counts.size:
        return None
    figure, (axes,) = new_panels(rows=len(counts))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = result["labels"]
    grid(axes, shares, counts.round().astype(int), labels, labels, "share of the true label")
    axes.set(xlabel="called", ylabel="true label")
    return figure


def contributions(result: Result) -> Figure | None:
    rows = tables.sites(result)
    titles = {"share": "share of the merges", "gain": f"gain in {_measure(result)} from joining"}
    keys = [key for key in titles if key in tables.columns(rows)]
    if not keys:
        return None
    figure, panels = new_panels(len(keys), len(rows))
    for axes, key in zip(panels, keys, strict=True):
        values = [row[key] or 0.0 for row in rows]
        colours = [COLOURS["local" if value < 0 else "federated"] for value in values]
        axes.barh(range(len(rows)), values, color=colours)
        axes.set(xlabel=titles[key], ylim=(len(rows) - 0.5, -0.5))
        name_rows(axes, [row["site"] for row in rows] if axes is panels[0] else [])
    return figure


def traffic(result: Result) -> Figure | None:
    points = [point for point in result.get("history", ()) if point.get("bytes_up")]
    if not points:
        return None
    figure, (axes,) = new_panels()
    for key, style in (("bytes_up", "-"), ("bytes_down", "--")):
        if sent := [(p["round"], p[key]) for p in points if p.get(key) is not None]:
            axes.plot(*zip(*sent, strict=True), style, label=key.removeprefix("bytes_"))
    axes.set(xlabel="round", ylabel="sent so far", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(EngFormatter("B"))
    axes.legend()
    return figure


def sweep(result: Result) -> Figure | None:
    groups = tables.by_setting(result)
    if not groups:
        return None
    settings = [group[0]["setting"] for group in groups]
    places, is_scale = _places(settings)
    figure, (axes,) = new_panels()
    for number, arm in enumerate(arm for arm in ARMS if result.get(arm)):
        values = np.array([[headline(run[arm]) for run in group] for group in groups], float)
        at = places if is_scale else places + 0.12 * (number - 1.5)
        style = "os^x"[number] + "-" * is_scale  # arms often coincide, so each has its own mark
        axes.plot(at, values.mean(1), style, color=COLOURS[arm], label=arm, fillstyle="none")
        axes.plot(at, values, "_", color=COLOURS[arm], alpha=0.5, markersize=16)
    if is_scale and 0 < 8 * places.min() <= places.max():
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    names = ["\n".join(short(text_of(value)) for value in one.values()) for one in settings]
    name_columns(axes, places, names)
    axes.set(xlabel=", ".join(settings[0]), ylabel=f"{_measure(result)}: mean, and each seed")
    axes.legend()
    return figure


def newcomers(result: Result) -> Figure | None:
    if not (curve := result.get("newcomers")):
        return None
    figure, (axes,) = new_panels()
    for arm in ("federated", "fine_tuned", "local"):
        points = [(point["labels"], point[arm]) for point in curve]
        name = arm.replace("_", "-")
        axes.plot(*zip(*points, strict=True), "o-", color=COLOURS[arm], label=name)
    axes.set(xlabel="labels at a new site", ylabel=_measure(result), xlim=(0, None))
    axes.legend()
    return figure


PLOTS: dict[str, tuple[str, Callable[[Result], Figure | None]]] = {
    "sweep": ("Settings and seeds", sweep),
    "history": ("Training history", history),
    "spread": ("How the sites fare", spread),
    "heat-map": ("Each site", heat_map),
    "confusion": ("What the federated model confuses", confusion),
    "contributions": ("What each site gives and gains", contributions),
    "newcomers": ("A new site's first labels", newcomers),
    "bytes": ("Traffic", traffic),
}


def _measure(result: Result) -> str:
    if "split" not in result:
        return "held-out score"
    return {"accuracy": "accuracy", "r2": "R²"}[measure(result["federated"])]


def _places(settings: list[dict[str, Any]]) -> tuple[np.ndarray, bool]:
    """Return the values of one numeric setting, or else 0, 1, 2, …"""
    values = [value for setting in settings for value in setting.values()]
    if len(values) == len(settings) > 1 and all(type(v) in (int, float) for v in values):
        return np.array(values, float), True
    return np.arange(len(settings), dtype=float), False
