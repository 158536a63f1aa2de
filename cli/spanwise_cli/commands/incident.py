"""`spanwise incident` and `spanwise structure`. At the cloud, an action becomes an order."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.connection import connected
from spanwise_cli.options import given
from spanwise_cli.orders import emit_outcome
from spanwise_cli.output import AsJson, emit, table, when

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
incident = typer.Typer(help="See incidents, and act on them.", no_args_is_help=True)
structure = typer.Typer(help="See a structure's state and grade.", no_args_is_help=True)
app.add_typer(incident, name="incident")
app.add_typer(structure, name="structure")

Id = Annotated[str, typer.Argument(metavar="ID")]
Note = Annotated[str, typer.Option(help="Kept at the gateway, with your name.")]


@incident.command("list")
@connected
def list_incidents(
    client: "Client",
    name: Annotated[str | None, typer.Option("--structure")] = None,
    kind: Annotated[str | None, typer.Option(help="structure, sensor or system.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Those closed and gone, too.")] = False,
    limit: int = 100,
    as_json: AsJson = False,
) -> None:
    """List the incidents that have no verdict yet, or whose cause is still there."""
    params = given(structure=name, kind=kind, current=None if every else True, limit=limit)
    found = client.request("GET", "/v1/incidents", params=params)
    rows = [
        [i["id"], _opened(i), i.get("structure"), i.get("kind"), _stage(i), i.get("summary")]
        for i in found["incidents"]
    ]
    header = ["id", "opened", "structure", "kind", "status", "why"]
    emit(found, as_json, table(header, rows) if rows else "No incidents.")


@incident.command("show")
@connected
def show_incident(client: "Client", incident_id: Id, as_json: AsJson = False) -> None:
    """Show an incident's evidence and history."""
    found = client.request("GET", "/v1/incidents/{}", incident_id)
    columns = ("channel", "expected", "observed", "unit", "temperature_c", "model")
    evidence = [
        [f"{item[key]:.5g}" if isinstance(item[key], float) else item[key] for key in columns]
        for item in found["evidence"]
    ]
    parts = [f"{found['structure']}, {_stage(found)}: {found['summary']}"]
    parts += [table(columns, evidence)] if evidence else []
    parts += [found["where"]] if found.get("where") else []
    if found.get("first") != found.get("last"):  # the cloud has neither
        names = {"first": "first", "worst": "worst", "last": "latest"}
        rows = [[name, *_measured(found[key])] for key, name in names.items()]
        if found["episodes"][1:]:
            rows += [["episode", *_measured(each["worst"])] for each in found["episodes"]]
        parts.append(table(["finding", "time", "level", "what was measured"], rows))
    if frames := [[when(f["t"]), f["label"], f["frame"]] for f in found.get("frames", ())]:
        parts.append(table(["time", "shows", "frame"], frames))
    if steps := [[when(s["at"]), s["event"], s["by"], s["note"]] for s in found.get("history", ())]:
        parts.append(table(["time", "event", "by", "note"], steps))
    if "revision" in found and found["status"] != "closed":
        parts.append(f"To give a verdict on this evidence, close with --seen {found['revision']}.")
    emit(found, as_json, "\n\n".join(parts))


@incident.command()
@connected
def acknowledge(
    client: "Client", incident_id: Id, note: Note = "", as_json: AsJson = False
) -> None:
    """Say that someone is looking into it."""
    found = client.request("POST", "/v1/incidents/{}/acknowledge", incident_id, json={"note": note})
    emit_outcome(client, found, as_json, lambda done: f"{incident_id} is {_stage(done)}.")


@incident.command()
@connected
def close(
    client: "Client",
    incident_id: Id,
    verdict: Annotated[
        str, typer.Argument(help="confirmed, false-alarm, sensor-fault or inconclusive.")
    ],
    task: Annotated[str | None, typer.Option(help="The task to label its data for.")] = None,
    label: Annotated[str | None, typer.Option(help="What its data really shows.")] = None,
    seen: Annotated[
        int | None, typer.Option(metavar="REVISION", help="The evidence that `show` gave you.")
    ] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Close an incident with a verdict, which becomes a training label where it can."""
    body: dict[str, Any] = {"verdict": verdict, "task": task, "label": label, "note": note}
    body |= given(seen=seen)  # a 0.1.0 gateway refuses the key
    found = client.request("POST", "/v1/incidents/{}/close", incident_id, json=body)
    emit_outcome(client, found, as_json, _closed)


@incident.command()
@connected
def withdraw(client: "Client", incident_id: Id, note: Note = "", as_json: AsJson = False) -> None:
    """Take back a verdict and its label."""
    found = client.request("POST", "/v1/incidents/{}/withdraw", incident_id, json={"note": note})
    emit_outcome(client, found, as_json, lambda done: f"{incident_id} is {_stage(done)}.")


@structure.command("list")
@connected
def list_structures(client: "Client", as_json: AsJson = False) -> None:
    """List each structure's state, advisory grade and inspector's condition class."""
    found = client.request("GET", "/v1/structures")
    emit(found, as_json, _structures(found["structures"]))


@structure.command("show")
@connected
def show_structure(client: "Client", name: str, as_json: AsJson = False) -> None:
    """Show a structure's state and grade, with the reasons."""
    found = client.request("GET", "/v1/structures/{}", name)
    parts = [_structures([found])]
    if reasons := [[r["level"], r["incident"], r["text"]] for r in found["reasons"]]:
        parts.append(table(["level", "incident", "reason"], reasons))
    if (baseline := found["baseline"]).get("to") is not None:
        span = f"{when(baseline['from'])} to {when(baseline['to'])}"
        parts.append(f"Baseline {baseline['version']}: {span}.")
    if baseline.get("unread_import"):
        parts.append("History was imported after it: rebaseline with --from to learn from that.")
    emit(found, as_json, "\n\n".join(parts))


@structure.command()
@connected
def rebaseline(
    client: "Client",
    name: str,
    reason: Annotated[str, typer.Option(help="Kept at the gateway, with your name.")],
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Else now.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME")] = None,
    as_json: AsJson = False,
) -> None:
    """Learn a new baseline, from a time when the structure was sound."""
    body = {"reason": reason, "from": _time(start), "to": _time(end)}
    found = client.request("POST", "/v1/structures/{}/baselines", name, json=body)
    emit_outcome(
        client, found, as_json, lambda done: f"{name} moves to baseline {done['version']}."
    )


@structure.command()
@connected
def condition(
    client: "Client",
    name: str,
    condition_class: Annotated[str, typer.Argument(metavar="CLASS")],
    inspected: Annotated[str | None, typer.Option(metavar="DATE")] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Store an inspector's condition class, as it is given."""
    body = {"condition_class": condition_class, "inspected": inspected, "note": note}
    found = client.request("POST", "/v1/structures/{}/conditions", name, json=body)
    emit_outcome(
        client, found, as_json, lambda _: f"{name} has the condition class {condition_class}."
    )


@structure.command()
@connected
def retire(
    client: "Client",
    name: str,
    reason: Annotated[str, typer.Option(help="Kept with your name.")],
    as_json: AsJson = False,
) -> None:
    """Stop monitoring a structure. If its gateway is gone too, the cloud just stops listing it."""
    found = client.request("POST", "/v1/structures/{}/retire", name, json={"reason": reason})
    emit_outcome(client, found, as_json, lambda _: f"{name} is retired, until it is heard again.")


@structure.command()
@connected
def remove_sensor(client: "Client", name: str, sensor: str, as_json: AsJson = False) -> None:
    """Take a sensor off the lists, until it sends again. Its stored data stays."""
    found = client.request("DELETE", "/v1/structures/{}/sensors/{}", name, sensor)
    emit_outcome(client, found, as_json, lambda _: f"{sensor} is removed from {name}.")


@structure.command()
@connected
def label(
    client: "Client",
    name: str,
    task: str,
    label: str,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME")] = None,
    frame: Annotated[str | None, typer.Option(metavar="SHA256", help="In place of times.")] = None,
    as_json: AsJson = False,
) -> None:
    """Label a range of time or a frame, for a task to train on."""
    body = {"task": task, "label": label, "from": _time(start), "to": _time(end), "frame": frame}
    found = client.request("POST", "/v1/structures/{}/labels", name, json=body)
    emit_outcome(client, found, as_json, lambda done: f"Stored as label {done['id']}.")


def _closed(found: dict[str, Any]) -> str:
    taught = "Its data is labelled" if found.get("label_id") else "No training label was made"
    return f"{found['id']} is {_stage(found)}. {taught}."


def _structures(found: list[dict[str, Any]]) -> str:
    """Return a table of structures.

    The cloud relays gateways' reports, so any field may be absent.
    """
    keys = ("structure", "state", "grade", "incidents", "condition_class")
    rows = [list(map((s | {"grade": s.get("grade") or "unknown"}).get, keys)) for s in found]
    return table(["structure", "state", "grade", "incidents", "condition class"], rows)


def _measured(found: dict[str, Any]) -> list[str]:
    return [when(found["t"]), found["level"], found["summary"]]


def _opened(found: dict[str, Any]) -> str:
    return when(found.get("opened") or found["received"])


def _stage(found: dict[str, Any]) -> str:
    verdict = f" as {found['verdict']}" if found.get("verdict") else ""
    return f"{found.get('status')}{verdict} (cause {'present' if found.get('active') else 'gone'})"


def _time(text: str | None) -> float | None:
    from spanwise.signals.values import unix_seconds

    return None if text is None else unix_seconds(text)
