"""Plots a file's signals beside their spectra, and its modes."""

from datetime import UTC, datetime
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from spanwise.errors import BadInput
from spanwise.signals.files.writing import UNIX_TIMES_FROM
from spanwise.signals.inspection import Inspection
from spanwise.signals.modes import MAX_DAMPING, Identification, Mode
from spanwise.signals.spectra import bridged, welch
from spanwise.signals.types import Record

MAX_CHANNELS = 16
MAX_SHAPES = 12
POINTS = 2000
STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 8}  # names are text, even with a $
MODE_COLOUR, TONE_COLOUR = "#c0392b", "#7f8c8d"


def plot(found: Inspection, title: str, path: Path) -> None:
    rows = [(record, row) for record in found.excerpts for row in range(len(record.channels))]
    if len(found.channels) > len(rows := rows[:MAX_CHANNELS]):
        title += f" (the first {len(rows)} of {len(found.channels)} channels)"
    if sum(r.samples.size for r in found.excerpts) < sum(
        c.samples for c in found.channels.values()
    ):
        title += ", an excerpt"
    with rc_context(STYLE):
        figure = Figure(figsize=(13, 1.2 + 1.3 * len(rows)), layout="constrained")
        for tone, kind in ((False, "modes (red)"), (True, "steady tones (dotted)")):
            if hz := [f"{mode.hz:.4g}" for mode, _ in found.modes if mode.tone == tone]:
                title += f"\n{kind}: {shorten(', '.join(hz), 120)} Hz"
        figure.suptitle(title, fontsize=10)
        axes = figure.subplots(len(rows), 2, squeeze=False)
        for index, (record, row) in enumerate(rows):
            modes = [mode for mode, names in found.modes if record.channels[row] in names]
            last = index == len(rows) - 1 or row == len(record.channels) - 1
            _signal(axes[index, 0], record, row, last)
            _spectrum(axes[index, 1], record, row, modes, last)
        _save(figure, path)


def plot_modes(found: Inspection, title: str, path: Path) -> None:
    """Draw the stabilisation diagram and mode shapes of the excerpt with the most modes."""
    if not found.identified:
        raise BadInput(f"{title} has no vibration channel, so there are no modes to draw")
    record, identified = max(found.identified, key=lambda pair: len(pair[1].modes))
    modes = [mode for mode in identified.modes if not mode.tone][:MAX_SHAPES]
    rows = -(-len(modes) // 4)
    with rc_context(STYLE):
        figure = Figure(figsize=(13, 4.5 + 2 * rows), layout="constrained")
        figure.suptitle(title, fontsize=10)
        grid = figure.add_gridspec(1 + rows, 4, height_ratios=[2.2] + [1] * rows)
        _stabilisation(figure.add_subplot(grid[0, :]), record, identified)
        for index, mode in enumerate(modes):
            _shape(figure.add_subplot(grid[1 + index // 4, index % 4]), mode, record.channels)
        _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise BadInput(f"a plot needs a file name that ends in .png, .svg or .pdf, not {path}")
    figure.savefig(path, dpi=110)


def _stabilisation(axes: Axes, record: Record, identified: Identification) -> None:
    order, hz, damping = np.reshape(identified.poles, (-1, 3)).T
    physical = (damping > 0) & (damping < MAX_DAMPING)
    axes.plot(hz[~physical], order[~physical], "x", color="0.75", ms=3, label="other pole")
    axes.plot(hz[physical], order[physical], "o", ms=3, label=f"damped under {MAX_DAMPING:.0%}")
    _mark(axes, identified.modes)
    lowest_hz = min([record.rate_hz / 20, *(mode.hz / 2 for mode in identified.modes)])
    axes.set(xlim=(lowest_hz, record.rate_hz / 2), xlabel="Hz", ylabel="model order in its octave")
    axes.set_title("Stabilisation diagram, with modes in red and steady tones dotted")
    axes.legend(loc="upper left")


def _shape(axes: Axes, mode: Mode, channels: tuple[str, ...]) -> None:
    places, step = np.arange(len(channels)), -(-len(channels) // 8)
    axes.axhline(0, color="0.75", linewidth=0.6)
    axes.errorbar(places, mode.shape, 2 * np.array(mode.shape_std), fmt="o-", ms=3, capsize=2)
    axes.set_xticks(places[::step], [name[:10] for name in channels[::step]])
    axes.set_ylim(-1.25, 1.25)
    axes.set_title(
        f"{mode.hz:.5g} ± {mode.hz_std:.2g} Hz, {mode.damping:.2%} ± {mode.damping_std:.2%}"
    )


def _signal(axes: Axes, record: Record, row: int, labelled: bool) -> None:
    values = record.samples[row]
    scales = [(86400, "days"), (3600, "hours"), (60, "minutes")]
    scale, unit = next((s for s in scales if record.duration_s > 3 * s[0]), (1, "seconds"))
    t = np.arange(len(values)) / record.rate_hz / scale
    if len(values) > 2 * POINTS:  # the envelope keeps every spike that thinning would lose
        edges = np.linspace(0, len(values), POINTS, endpoint=False).astype(int)
        low, high = np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)
        axes.fill_between(t[edges], low, high, linewidth=0.5, color="C0")
    else:
        axes.plot(t, values, linewidth=0.7, marker=".", markersize=1.5)
    axes.set_xlim(0, record.duration_s / scale)
    axes.set_ylabel(f"{record.channels[row][:22]}\n{record.units[row]}".strip())
    if labelled and record.start >= UNIX_TIMES_FROM:
        unit += f" from {datetime.fromtimestamp(record.start, UTC):%Y-%m-%d %H:%M:%S} UTC"
    axes.set_xlabel(unit if labelled else "")


def _spectrum(axes: Axes, record: Record, row: int, modes: list[Mode], last: bool) -> None:
    values = record.samples[row]
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < 32 or np.ptp(values[known]) == 0:
        axes.text(0.5, 0.5, "too few values, or constant", ha="center")
        axes.set_axis_off()
        return
    values = bridged(values)
    length = int(np.clip(2 ** int(np.log2(len(values) / 6)), 16, 8192))
    hz, density = welch(values, record.rate_hz, length)
    shown = slice(max(2, int(modes[0].hz / 5 / hz[1])) if modes else 2, -1)
    axes.plot(hz[shown], 10 * np.log10(density[shown] + 1e-300), linewidth=0.7, zorder=3)
    axes.set_ylabel("density, dB")
    axes.set_xlabel("Hz" if last else "")
    _mark(axes, modes)


def _mark(axes: Axes, modes: list[Mode]) -> None:
    """Mark the modes and tones on a logarithmic axis of frequency."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    for mode in modes:
        colour = TONE_COLOUR if mode.tone else MODE_COLOUR
        axes.axvline(mode.hz, color=colour, linewidth=0.6, linestyle=":" if mode.tone else "-")
