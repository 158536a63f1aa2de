"""`spanwise inspect`: what is in a logger file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, progress, table, when
from spanwise_cli.pipes import piped_in, piped_png

if TYPE_CHECKING:
    from spanwise.signals.files import Options

app = typer.Typer()


@app.command()
@reads_files
def inspect(
    options: "Options",
    file: Annotated[
        Path, typer.Argument(help="CSV, Excel, or a logger's own file.", callback=piped_in)
    ],
    plot: Annotated[
        Path | None,
        typer.Option(metavar="PNG", help="Draw the signals and their spectra.", callback=piped_png),
    ] = None,
    plot_modes: Annotated[
        Path | None,
        typer.Option(
            metavar="PNG",
            help="Draw the stabilisation diagram and the mode shapes.",
            callback=piped_png,
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a logger file's channels and modes, in the file's own units."""
    from spanwise.signals.files import read_blocks
    from spanwise.signals.inspection import inspect_blocks

    notices: list[str] = []

    def notify(message: str) -> None:
        notices.append(message)
        progress(message)

    found = inspect_blocks(read_blocks(file, options, notify))
    if plot or plot_modes:
        from spanwise.signals import inspection_plot

        if plot:
            inspection_plot.plot(found, file.name, plot)
        if plot_modes:
            inspection_plot.plot_modes(found, file.name, plot_modes)
    result = found.summary() | {"notices": notices}
    emit(result, as_json, "" if as_json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    header = ["channel", "unit", "rate", "samples", "missing", "gaps", "start", "mean", "std"]
    channels = table(header, map(_channel_row, result["channels"]))
    if not result["peaks"]:
        return f"{channels}\n\nNo mode stands out from the noise."
    peaks = [
        [
            f"{peak['hz']:.5g} ± {peak['hz_std']:.2g}",
            "steady tone" if peak["tone"] else "mode",
            f"{peak['damping']:.2%} ± {peak['damping_std']:.2%}"
            if peak["resolved"] and not peak["tone"]
            else None,
            f"{peak['prominence_db']:.0f} dB",
            max(peak["shape"], key=peak["shape"].get),
        ]
        for peak in result["peaks"]
    ]
    return f"{channels}\n\n{table(['Hz', 'peak', 'damping', 'prominence', 'largest at'], peaks)}"


def _channel_row(channel: dict[str, Any]) -> list[object]:
    rate_hz, start = channel["rate_hz"], channel["start"]
    return [
        channel["name"],
        channel["unit"],
        f"{rate_hz:.6g} Hz" if rate_hz >= 1 else f"every {1 / rate_hz:.6g} s",
        channel["samples"],
        channel["missing"],
        channel["gaps"],
        when(start) if channel["dated"] else f"{start:g} s",
        *(None if channel[key] is None else f"{channel[key]:.5g}" for key in ("mean", "std")),
    ]
