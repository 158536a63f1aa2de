"""`spanwise monitor`: the gateway's label-free pipeline, on logger files."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spanwise.errors import BadInput
from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, progress, table, when
from spanwise_cli.pipes import each_piped_in, piped_in, piped_out

if TYPE_CHECKING:
    from spanwise.monitoring.findings import Change, Episode
    from spanwise.monitoring.outlook import Outlook
    from spanwise.signals.files import Options
    from spanwise_edge.analysis.events.store import Event
    from spanwise_edge.archive import Archive

app = typer.Typer()


@app.command()
@reads_files
def monitor(
    options: "Options",
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="One structure's files.", callback=each_piped_in),
    ],
    baseline: Annotated[
        float, typer.Option(metavar="FRACTION", help="The share of the time to learn from.")
    ],
    record_s: Annotated[
        float | None, typer.Option(metavar="S", help="The length of a record. [default: 60]")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A TOML file with a [monitoring] table.", callback=piped_in
        ),
    ] = None,
    structure: Annotated[
        str, typer.Option(metavar="NAME", help="Whose limits in --config apply.")
    ] = "structure",
    role: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CHANNEL=ROLE",
            help="A column's role, in place of the one that its unit gives it: vibration, member, "
            "mode, gauge, temperature, load or other. CHANNEL may hold * and ?. Repeat for more.",
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the owner's report, as HTML.",
            dir_okay=False,
            callback=piped_out,
        ),
    ] = None,
    language: Annotated[Literal["en", "zh"], typer.Option(help="Of the report.")] = "en",
    as_json: AsJson = False,
) -> None:
    """Learn a structure from the first part of its history, and list the incidents in the rest.

    Columns in Hz are tracked frequencies, and columns in degC are temperatures.
    """
    from spanwise.monitoring.channels import names_channel
    from spanwise.monitoring.findings import episodes
    from spanwise.monitoring.settings import MonitorSettings, with_roles
    from spanwise.settings import parse, read_toml
    from spanwise_edge.analysis.events.findings import finding
    from spanwise_edge.analysis.events.history import find_events
    from spanwise_edge.monitoring.replay import replay

    tables = read_toml(config) if config else {}
    values = tables.get("monitoring", {})
    settings = parse(MonitorSettings, values, str(config))
    if record_s is not None:
        settings = parse(MonitorSettings, values | {"record_s": record_s}, "--record-s")
    roles = dict(map(_role, role or ()))
    settings, events = with_roles(settings, roles), []

    writer = None
    if report:
        from spanwise_edge.file_report import FileReport

        writer = FileReport(report, files, options, structure, tables)

    def extreme_events(archive: "Archive") -> "list[Change]":
        if writer:
            writer.read(archive)
        events.extend(find_events(archive.database, settings))
        return [finding(event) for event in events if event.extreme]

    replayed = replay(files, baseline, settings, options, progress, structure, extreme_events)
    names, monitor = [channel.name for channel in replayed.channels], replayed.monitor
    for pattern in roles:
        if not any(names_channel(pattern, name) for name in names):
            raise BadInput(f"--role: no column is named {pattern!r}. They are {', '.join(names)}")
    result: dict[str, Any] = {
        "incidents": [_incident(each, replayed.start) for each in episodes(replayed.changes)],
        "events": [_event(each, replayed.start) for each in events],
        "state": replayed.state,
        "baseline_s": round(replayed.baseline_end - replayed.start, 3),
        "modes_hz": [track.hz for track in monitor.memory.vibration.tracks],
        "member_modes_hz": {
            name: [track.hz for track in tracks]
            for name, tracks in monitor.memory.vibration.members.items()
        },
        "channels": [
            {"name": each.name, "role": each.role, "judged": each.judged, "reason": each.reason}
            | _trend(monitor.outlook(each.name), each.unit)
            for each in replayed.channels
        ],
    }
    if writer:
        writer.write(replayed, events, settings, language)
        result["report"] = str(report)
    text = _text(result, replayed.start if replayed.dated else None)
    emit(result, as_json, f"{text}\n\nWrote {report}" if report else text)


def _role(given: str) -> tuple[str, str]:
    channel, _, role = given.rpartition("=")
    if not channel.strip():
        raise BadInput(f"--role takes CHANNEL=ROLE, such as tide=load, and not {given!r}")
    return channel.strip(), role.strip().lower()


def _trend(outlook: "Outlook | None", unit: str) -> dict[str, Any]:
    """A gauge's rate, in the unit of its column, and the notes on its baseline."""
    from spanwise.signals import units

    if outlook is None or (known := units.find(unit)) is None:
        return {"rate_per_day": None, "notes": []}
    return {"rate_per_day": outlook.rate_per_day / known.scale, "notes": outlook.notes}


def _incident(episode: "Episode", start: float) -> dict[str, Any]:
    """Describe one episode by its worst finding, with times counted from `start`."""
    worst, cleared = episode.worst, episode.cleared
    return {
        "kind": worst.kind,
        "opened_s": round(episode.first.t - start, 3),
        "worst_s": round(worst.t - start, 3),
        "cleared_s": None if cleared is None else round(cleared - start, 3),
        "channels": list(dict.fromkeys(episode.first.channels + worst.channels)),
        "cause": worst.cause,
        "summary": worst.summary,
        "evidence": list(map(asdict, worst.evidence)),
    }


def _event(event: "Event", start: float) -> dict[str, Any]:
    """Describe one event as a gateway does, and also with times counted from `start`."""
    live = ("id", "structure", "kept", "complete", "incident")
    shown = {key: value for key, value in event.to_json().items() if key not in live}
    return {"start_s": round(event.start - start, 3), "end_s": round(event.end - start, 3)} | shown


def _text(result: dict[str, Any], start: float | None) -> str:
    """Return the result in words. Its times are dates if the files give their `start`."""

    def time(seconds: float | None) -> str:
        if seconds is None:
            return ""
        return f"{seconds:.0f}" if start is None else when(start + seconds)

    learned = time(result["baseline_s"])
    if start is None:
        lines, times = [f"Learned from the first {learned} s."], ("opened (s)", "cleared (s)")
    else:
        lines, times = [f"Learned until {learned}."], ("opened", "cleared")
    own = {f"Modes of {name}": modes for name, modes in result["member_modes_hz"].items()}
    for title, modes in ({"Modes": result["modes_hz"]} | own).items():
        lines += [f"{title}: {', '.join(f'{hz:.4g}' for hz in modes)} Hz."] if modes else []
    if events := result["events"]:
        extreme = sum(event["extreme"] for event in events)
        lines.append(f"Events: {len(events) - extreme} ordinary and {extreme} extreme.")
    lines.append(f"State at the end: {result['state']}.")
    lines += [f"{c['name']}: {note}." for c in result["channels"] for note in c["notes"]]
    channels = [
        (each["name"], each["role"], "yes" if each["judged"] else f"no: {each['reason']}")
        for each in result["channels"]
    ]
    rows = [
        (time(each["opened_s"]), time(each["cleared_s"]), each["kind"], each["summary"])
        for each in result["incidents"]
    ]
    incidents = table((*times, "kind", "why"), rows) if rows else None
    parts = ["\n".join(lines), table(("channel", "role", "judged"), channels), incidents]
    return "\n\n".join(part or "No incidents." for part in parts)
