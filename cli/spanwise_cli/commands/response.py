"""`spanwise response`: ask a gateway what a motion would do, and choose the events it learns."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.connection import connected
from spanwise_cli.options import given, reads_files
from spanwise_cli.output import AsJson, emit, table, when
from spanwise_cli.pipes import piped_in, piped_out

if TYPE_CHECKING:
    from spanwise.client import Client
    from spanwise.signals.files import Options

app = typer.Typer()
response = typer.Typer(help="Response tasks, at a gateway (--node).", no_args_is_help=True)
app.add_typer(response, name="response")

Structure = Annotated[str | None, typer.Option(help="Needed if the gateway has several.")]


@response.command("what-if")
@connected
@reads_files
def what_if(
    client: "Client",
    options: "Options",
    task: str,
    file: Annotated[
        Path, typer.Argument(help="Ground motion or load, as any logger file.", callback=piped_in)
    ],
    structure: Structure = None,
    scale: Annotated[float, typer.Option(help="Multiply the motion by this.")] = 1.0,
    unit: Annotated[str | None, typer.Option(help="For a file that names none.")] = None,
    channel: Annotated[str | None, typer.Option(help="Use only this one of the file's.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the response to this CSV file.", callback=piped_out)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Predict the response to a motion, and the margin to each limit."""
    import numpy as np

    from spanwise.signals.files import write_csv
    from spanwise.signals.types import Record

    body = _motion(file, options, unit, channel)
    body |= {"structure": structure, "scale": scale, "waveform": out is not None}
    answer = _ask(client, "POST", "what-if", task, json=body)
    if out:
        wave = answer.pop("waveform")
        names, samples = tuple(wave["channels"]), np.array(list(wave["channels"].values()))
        units = tuple(answer["outputs"][name]["unit"] for name in names)
        write_csv(out, Record(0.0, wave["rate_hz"], names, units, samples))
    rows = [
        [name, _size(o["peak"], o), _range(o), _size(o["limit"], o), _margin(o)]
        for name, o in answer["outputs"].items()
    ]
    lines = [table(["output", "peak", "likely range", "limit", "margin"], rows)]
    lines += [f"BEYOND TRAINING: {reason}" for reason in answer["reasons"]]
    emit(answer, as_json, "\n".join([*lines, _learned(answer)]))


@response.command()
@connected
def sensors(
    client: "Client", task: str, structure: Structure = None, as_json: AsJson = False
) -> None:
    """Rank the input sensors by how much each adds to the prediction."""
    answer = _ask(client, "GET", "sensors", task, params=given(structure=structure))
    emit(answer, as_json, _learned(answer))


@response.command()
@connected
def events(
    client: "Client",
    task: str,
    structure: Structure = None,
    limit: int = 100,
    as_json: AsJson = False,
) -> None:
    """List the captured events, newest first."""
    answer = _ask(client, "GET", "events", task, params=given(structure=structure, limit=limit))
    emit(answer, as_json, _events(answer["events"]))


@response.command()
@connected
def use(
    client: "Client",
    task: str,
    event: int,
    train: Annotated[bool, typer.Option("--train/--set-aside")] = True,
    as_json: AsJson = False,
) -> None:
    """Train on an event, or set it aside."""
    answer = _ask(client, "PUT", f"events/{event}", task, json={"train": train})
    emit(answer, as_json, _events([answer]))


def _ask(client: "Client", method: str, what: str, task: str, **options: Any) -> dict[str, Any]:
    from spanwise.errors import Unavailable

    try:
        return client.request(method, f"/v1/tasks/{{}}/{what}", task, **options)
    except Unavailable as error:  # the cloud has no such route
        raise Unavailable(f"{error} (these commands call a gateway: name it with --node)") from None


def _motion(file: Path, options: "Options", unit: str | None, only: str | None) -> dict[str, Any]:
    from spanwise.errors import BadInput
    from spanwise.signals.files import read_record

    record = read_record(file, options=options)
    if only is not None and only not in record.channels:
        raise BadInput(f"{file} has no channel {only!r}: it has {', '.join(record.channels)}")
    units, channels = {}, {}
    for name, own, values in zip(record.channels, record.units, record.samples, strict=True):
        if only in (None, name):
            units[name] = own or unit or "raw"
            channels[name] = [value if math.isfinite(value) else None for value in values.tolist()]
    return {"rate_hz": record.rate_hz, "unit": units, "channels": channels}


def _size(value: float | None, output: dict[str, Any]) -> str:
    return "none" if value is None else f"{value:.3g} {output['unit']}"


def _range(output: dict[str, Any]) -> str:
    return "{:.3g} to {:.3g}".format(*output["peak_range"]) if output["peak_range"] else "unknown"


def _margin(output: dict[str, Any]) -> str:
    if output["margin"] is None:
        return ""
    over = ", OVER THE LIMIT" if output["margin"] < 0 else ""
    return f"{_size(output['margin'], output)} ({output['margin_share']:.0%}){over}"


def _learned(answer: dict[str, Any]) -> str:
    if answer["r2"] is None:
        return f"{answer['structure']} has only one event so far, so its accuracy is unknown"
    rows = [[sensor["name"], f"{sensor['r2_added']:.3f}"] for sensor in answer["sensors"]]
    return (
        f"{answer['structure']}: {answer['events']} events, which predict each other with "
        f"R² {answer['r2']:.2f}\n{table(['sensor', 'R² added'], rows)}"
    )


def _events(found: list[dict[str, Any]]) -> str:
    rows = [
        [
            event["id"],
            event["structure"],
            when(event["start"]),
            f"{event['end'] - event['start']:.0f} s",
            event["state"],
        ]
        for event in found
    ]
    return table(["id", "structure", "start", "lasts", "state"], rows)
