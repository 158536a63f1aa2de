"""`spanwise event`: the events that a gateway has captured, or that the cloud has heard of."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.connection import connected
from spanwise_cli.options import given
from spanwise_cli.output import AsJson, emit, frequency_changes, progress, table, when
from spanwise_cli.pipes import piped_out

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
event = typer.Typer(help="See what shook a structure, and how hard.", no_args_is_help=True)
app.add_typer(event, name="event")

Id = Annotated[str, typer.Argument(metavar="ID")]
_PEAKS = {"acceleration_ms2": "m/s²", "velocity_mm_s": "mm/s", "dominant_hz": "Hz"}


@event.command("list")
@connected
def list_events(
    client: "Client",
    structure: str | None = None,
    extreme: Annotated[bool, typer.Option("--extreme", help="Leave out ordinary ones.")] = False,
    limit: int = 100,
    as_json: AsJson = False,
) -> None:
    """List events, newest first. The cloud lists those that coincide in the order to inspect."""
    params = given(structure=structure, extreme=extreme or None, limit=limit)
    found = client.request("GET", "/v1/events", params=params)
    rows = [
        [each["id"], when(each["start"]), each["structure"], _kind(each), *_peaks(each)]
        for group in found["events"]
        for each in group.get("structures", [group])
    ]
    header = ["id", "start", "structure", "event", *_PEAKS.values()]
    emit(found, as_json, table(header, rows) if rows else "No events.")


@event.command("show")
@connected
def show_event(client: "Client", event_id: Id, as_json: AsJson = False) -> None:
    """Show an event's peaks, and what it left changed. At a gateway."""
    found = client.request("GET", "/v1/events/{}", event_id)
    peaks = [[c["name"], f"{c['peak']:.4g} {c['unit']}", *_peaks(c)] for c in found["channels"]]
    offsets = [[c["name"], f"{c['offset']:+.4g} {c['unit']}"] for c in found["offsets"]]
    lasted = f"{found['end'] - found['start']:g} s from {when(found['start'])}"
    parts = [f"{found['structure']}: {_kind(found)}, {lasted}."]
    parts += [table(["channel", "peak", *_PEAKS.values()], peaks)] if peaks else []
    parts += [table(["gauge", "residual offset"], offsets)] if offsets else []
    parts += [frequency_changes(found["frequencies"])] if found["frequencies"] else []
    parts += [] if found["complete"] else ["More measures follow when there is data for them."]
    emit(found, as_json, "\n\n".join(parts))


@event.command()
@connected
def waveform(
    client: "Client",
    event_id: Id,
    out: Annotated[
        Path, typer.Option(metavar="CSV", help="Where to write it.", callback=piped_out)
    ],
) -> None:
    """Save an event's vibration, from 30 s before it to 30 s after. At a gateway."""
    out.write_bytes(client.fetch_waveform(event_id))
    progress(f"wrote {out}")


def _kind(found: dict[str, Any]) -> str:
    fall = found.get("frequency_fall")
    kind = "EXTREME" if found["extreme"] else "ordinary"
    return f"{kind}, a frequency fell {fall:.1%}" if fall else kind


def _peaks(found: dict[str, Any]) -> list[str | None]:
    return [None if found[key] is None else f"{found[key]:.4g}" for key in _PEAKS]
