"""Plots a file's signals beside their spectra."""

from datetime import UTC, datetime
from pathlib import Path
from textwrap import shorten

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spanwise.errors import BadInput
from spanwise.signals.files.writing import UNIX_TIMES_FROM
from spanwise.signals.inspection import Inspection
from spanwise.signals.modes import Mode
from spanwise.signals.spectra import cross_spectrum
from spanwise.signals.types import Record

MAX_CHANNELS = 16
POINTS = 2000
MODE_COLOUR, TONE_COLOUR = "#c0392b", "#7f8c8d"


def plot(found: Inspection, title: str, path: Path) -> None:
    rows = [(record, row) for record in found.excerpts for row in range(len(record.channels))]
    if len(found.channels) > len(rows := rows[:MAX_CHANNELS]):
        title += f" (the first {len(rows)} of {len(found.channels)} channels)"
    if sum(r.samples.size for r in found.excerpts) < sum(
        c.samples for c in found.channels.values()
    ):
        title += ", an excerpt"
    with rc_context({"text.parse_math": False, "font.size": 8}):  # names are text, even with a $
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
        if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise BadInput(f"--plot needs a file name that ends in .png, .svg or .pdf, not {path}")
        figure.savefig(path, dpi=110)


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
    values = np.interp(np.arange(len(values)), known, values[known])
    length = int(np.clip(2 ** int(np.log2(len(values) / 6)), 16, 8192))
    spectrum = cross_spectrum(values[None], record.rate_hz, length)
    hz = np.arange(len(spectrum.first)) * spectrum.bin_hz
    density = 2 * spectrum.first / (record.rate_hz * 0.375 * length)  # Hann's mean square is 3/8
    shown = slice(max(2, int(modes[0].hz / 5 / spectrum.bin_hz)) if modes else 2, -1)
    axes.plot(hz[shown], 10 * np.log10(density[shown]), linewidth=0.7, zorder=3)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set_ylabel("density, dB")
    axes.set_xlabel("Hz" if last else "")
    for mode in modes:
        colour = TONE_COLOUR if mode.tone else MODE_COLOUR
        axes.axvline(mode.hz, color=colour, linewidth=0.6, linestyle=":" if mode.tone else "-")
