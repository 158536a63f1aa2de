"""`spanwise monitor`: the gateway's label-free pipeline, on logger files."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, progress, table

if TYPE_CHECKING:
    from spanwise.signals.files import Options

app = typer.Typer()


@app.command()
@reads_files
def monitor(
    options: "Options",
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One structure's files.")],
    baseline: Annotated[
        float, typer.Option(metavar="FRACTION", help="The share of the time to learn from.")
    ],
    record_s: Annotated[
        float | None, typer.Option(metavar="S", help="The length of a record. [default: 60]")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file with a [monitoring] table.")
    ] = None,
    structure: Annotated[
        str, typer.Option(metavar="NAME", help="Whose limits in --config apply.")
    ] = "structure",
    as_json: AsJson = False,
) -> None:
    """Learn a structure from the first part of its history, and list the incidents in the rest.

    Columns in Hz are tracked frequencies, and columns in degC are temperatures.
    """
    from spanwise.monitoring.settings import MonitorSettings
    from spanwise.settings import parse, read_toml
    from spanwise_edge.monitoring.replay import replay

    values = read_toml(config).get("monitoring", {}) if config else {}
    settings = parse(MonitorSettings, values, str(config))
    if record_s is not None:
        settings = parse(MonitorSettings, values | {"record_s": record_s}, "--record-s")
    replayed = replay(files, baseline, settings, options, progress, structure)
    incidents: list[dict[str, Any]] = [
        {
            "kind": finding.kind,
            "opened_s": round(finding.t - replayed.start, 3),
            "channels": finding.channels,
            "cause": finding.cause,
            "summary": finding.summary,
            "evidence": list(map(asdict, finding.evidence)),
        }
        for finding in replayed.incidents()
    ]
    result: dict[str, Any] = {
        "incidents": incidents,
        "state": replayed.monitor.state,
        "baseline_s": round(replayed.baseline_end - replayed.start, 3),
        "modes_hz": [track.hz for track in replayed.monitor.memory.vibration.tracks],
    }
    lines = [f"Learned from the first {result['baseline_s']:.0f} s."]
    if result["modes_hz"]:
        lines.append("Modes: " + ", ".join(f"{hz:.4g}" for hz in result["modes_hz"]) + " Hz.")
    lines.append(f"State at the end: {result['state']}.")
    rows = [(f"{each['opened_s']:.0f}", each["kind"], each["summary"]) for each in incidents]
    lines.append(table(("opened (s)", "kind", "why"), rows) if rows else "No incidents.")
    emit(result, as_json, "\n".join(lines))
