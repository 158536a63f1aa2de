"""`spanwise cable`, `fatigue`, `events`, `compare` and `derive`: the analyses, on logger files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from spanwise.errors import BadInput
from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, frequency_changes, progress, table, when
from spanwise_cli.pipes import piped_in, piped_out

if TYPE_CHECKING:
    from spanwise.signals.files import Options

app = typer.Typer()

File = Annotated[Path, Argument(help="CSV, Excel, or a logger's own file.", callback=piped_in)]
Channels = Annotated[
    list[str] | None, Option(metavar="NAME", help="Only this channel. May be repeated.")
]


@app.command()
@reads_files
def cable(
    options: "Options",
    file: File,
    length_m: Annotated[float, Option(help="The free length.")],
    mass_kg_m: Annotated[float, Option(help="The mass of a metre.")],
    ends: Annotated[str, Option(metavar="pinned|clamped", help="How it is held.")] = "pinned",
    channel: Channels = None,
    as_json: AsJson = False,
) -> None:
    """Find the tension of a stay or hanger from its vibration."""
    from spanwise.analysis import cables, reports
    from spanwise.settings import parse
    from spanwise.signals.files import read_record

    stay = parse(
        cables.Cable, {"length_m": length_m, "mass_kg_m": mass_kg_m, "ends": ends}, "cable"
    )
    record = read_record(file, options=options, notify=progress)
    rows = reports.tensions(record, stay, channel or [])
    header = ["channel", "tension (kN)", "fundamental (Hz)", "bending (kN·m²)", "harmonics"]
    lines = [
        [
            row["name"],
            *(_figure(row[key]) for key in ("tension_kn", "fundamental_hz", "bending_knm2")),
            " ".join(map(str, row["harmonics"] or ["none found"])),
        ]
        for row in rows
    ]
    emit({"channels": rows}, as_json, table(header, lines))


@app.command()
@reads_files
def fatigue(
    options: "Options",
    file: File,
    category: Annotated[
        float | None, Option(metavar="MPA", help="The detail category of EN 1993-1-9, such as 71.")
    ] = None,
    modulus_gpa: Annotated[float, Option(help="Turns strain into stress.")] = 210,
    partial_factor: Annotated[float, Option(help="The product of γFf and γMf.")] = 1,
    bin_width: Annotated[
        float | None, Option(min=0, help="Group the ranges into bins, in the file's unit.")
    ] = None,
    channel: Channels = None,
    as_json: AsJson = False,
) -> None:
    """Count rainflow cycles, and sum the fatigue damage of strain and stress."""
    from spanwise.analysis import reports
    from spanwise.analysis.fatigue import Detail
    from spanwise.settings import parse
    from spanwise.signals.files import read_blocks

    given = {"category_mpa": category, "modulus_gpa": modulus_gpa, "partial_factor": partial_factor}
    detail = None if category is None else parse(Detail, given, "fatigue")
    rows = reports.fatigue(read_blocks(file, options, progress), detail, bin_width, channel or [])
    lines = [
        [
            row["name"],
            row["unit"],
            sum(count for _, count in row["cycles"]),
            _figure(row["cycles"][-1][0] if row["cycles"] else None),
            _figure(row["damage"]),
        ]
        for row in rows
    ]
    header = ["channel", "unit", "cycles", "largest range", "Miner's sum" if detail else ""]
    emit({"channels": rows}, as_json, table(header, lines))


@app.command()
@reads_files
def events(options: "Options", file: File, as_json: AsJson = False) -> None:
    """List a file's events, with their peaks and what they left changed."""
    from spanwise.analysis import reports
    from spanwise.signals.files import read_record

    found = reports.events(read_record(file, options=options, notify=progress))
    header = ["start", "seconds", "event", "channel", "peak", "mm/s", "Hz", "offset"]
    lines = [
        [
            _time(event["start"]),
            f"{event['end'] - event['start']:g}",
            "EXTREME" if event["extreme"] else "ordinary",
            row["name"],
            f"{row['peak']:.5g} {row['unit']}",
            *(_figure(row[key]) for key in ("velocity_mm_s", "dominant_hz", "residual_offset")),
        ]
        for event in found
        for row in event["channels"]
    ]
    text = [table(header, lines) if found else "No event stands out."]
    text += [
        f"\nAround {_time(event['start'])}:\n{frequency_changes(event['frequencies'])}"
        for event in found
        if event["frequencies"]
    ]
    emit({"events": found}, as_json, "\n".join(text))


@app.command()
@reads_files
def compare(
    options: "Options",
    before: File,
    after: File,
    layout: Annotated[
        Path | None,
        Option(
            metavar="TOML", help="Where the supports, sensors and zones are.", callback=piped_in
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the modes in two files, and say where the structure changed."""
    from spanwise.analysis import reports
    from spanwise.analysis.layouts import Layout
    from spanwise.settings import load
    from spanwise.signals.files import read_record

    old, new = (read_record(file, options=options, notify=progress) for file in (before, after))
    result = reports.comparison(old, new, load(Layout, layout) if layout else None)
    text = [frequency_changes(result["frequencies"]), ""] if result["frequencies"] else []
    if result["sensors"]:
        text.append(f"The shapes changed most at {', '.join(result['sensors'])}.")
    if result["zone"]:
        text.append(f"The likeliest zone is {result['zone']}, about {result['loss']:.0%} weaker.")
    else:
        text.append(f"No zone can be named: {result['reason']}.")
    emit(result, as_json, "\n".join(text))


@app.command()
@reads_files
def derive(
    options: "Options",
    file: File,
    settings: Annotated[
        Path, Argument(help="A TOML file of calibrations and formulas.", callback=piped_in)
    ],
    out: Annotated[
        Path,
        Option(metavar="CSV", help="Where to write the raw and new channels.", callback=piped_out),
    ],
) -> None:
    """Apply calibrations and formulas to a file's channels."""
    from spanwise.analysis import reports
    from spanwise.analysis.derived import Derived
    from spanwise.settings import load
    from spanwise.signals.files import read_blocks

    if out.exists() and (out.samefile(file) or out.samefile(settings)):
        raise BadInput(f"--out would overwrite {out}: give it another name")
    derived = load(Derived, settings)
    out.write_bytes(reports.derived_csv(list(read_blocks(file, options, progress)), derived))
    progress(f"wrote {', '.join(derived.needs())} to {out}")


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.5g}"


def _time(t: float) -> str:
    from spanwise.signals.files.writing import UNIX_TIMES_FROM

    return when(t) if t >= UNIX_TIMES_FROM else f"{t:g} s"
