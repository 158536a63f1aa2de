"""`spanwise task` and `spanwise status`."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise.errors import BadInput
from spanwise_cli.connection import connected
from spanwise_cli.output import AsJson, emit, progress, table
from spanwise_cli.pipes import piped_in

if TYPE_CHECKING:
    from spanwise.client import Client
    from spanwise.federation.model_file import ModelFile
    from spanwise.federation.tasks.task import Task

app = typer.Typer()
group = typer.Typer(help="Create and change tasks.", no_args_is_help=True)
app.add_typer(group, name="task")

_READY = "railway-intrusion, lining-cracks or water-leakage"
File = Annotated[
    Path, typer.Argument(help=f"The task's TOML file, or {_READY}.", callback=piped_in)
]
Recall = Annotated[
    float | None, typer.Option(help="The share of defects that must raise an alarm.")
]


@app.command()
@connected
def status(
    client: "Client",
    region: Annotated[str | None, typer.Option(help="List only this region's gateways.")] = None,
    limit: Annotated[int | None, typer.Option(help="List at most so many nodes.")] = None,
    after: Annotated[str | None, typer.Option(help="List the nodes after this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each task, what it is waiting for, and the nodes."""
    now = client.status(region, limit, after)
    if "nodes" in now:
        emit(now, as_json, _aggregator_status(now))
    else:
        now["ingest_problem"] = client.request("GET", "/v1/ingest")["problem"]
        emit(now, as_json, _gateway_status(now))


def task_table(tasks: list[dict[str, Any]]) -> str:
    columns = ["name", "kind", "rounds", "latest", "stable", "waiting_for"]
    rows = [[task[column] for column in columns] for task in tasks]
    header = ["task", *columns[1:-1], "waiting for"]
    return table(header, rows) if tasks else "No tasks: add one with `spanwise task create`."


def _aggregator_status(now: dict[str, Any]) -> str:
    rows = [[n["name"], n["role"], _heard(n), _problems(n["status"])] for n in now["nodes"]]
    parts = [task_table(now["tasks"]), table(["node", "role", "heard", ""], rows)]
    if now.get("next") and "regions" in now:
        counts = [[name or now["name"], *own.values()] for name, own in now["regions"].items()]
        parts.append(table(["below", "in contact", "out of contact", "overdue", "revoked"], counts))
    if now.get("next"):
        parts.append(f"There are more nodes: go on with --after {shlex.quote(now['next'])}")
    return "\n\n".join(parts)


def _gateway_status(now: dict[str, Any]) -> str:
    rows = [
        [name, task["serving"], task["unsent"], "no" if task["idle"] else "yes", _problem(task)]
        for name, task in now["tasks"].items()
    ]
    counts = ", ".join(f"{name} {count}" for name, count in now["counts"].items() if count)
    header = ["task", "serving", "unsent", "trains", ""]
    problem = now["ingest_problem"]
    broker = f"NOT RECEIVING from its sensors: {problem}" if problem else "broker connected"
    tasks = table(header, rows) if rows else "No tasks."
    return f"{now['name']}, link {now['link']}, {broker}\n{counts}\n\n{tasks}"


def _heard(node: dict[str, Any]) -> str:
    if node["revoked"]:
        return "revoked"
    return "never" if node["silent_s"] is None else f"{node['silent_s']:.0f} s ago"


def _problems(status: dict[str, Any]) -> str:
    """Return a node's problems as printable text, since a node may report anything."""
    found = [
        (name, _problem(_as_dict(task))) for name, task in _as_dict(status.get("tasks")).items()
    ]
    found += [(name, f"refused: {why}") for name, why in _as_dict(status.get("refused")).items()]
    text = "; ".join(f"{name}: {problem}" for name, problem in found if problem)
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _problem(task: dict[str, Any]) -> str:
    return "; ".join(str(task[k]) for k in ("problem", "notice", "not_sharing") if task.get(k))


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


@group.command("list")
@connected
def list_tasks(client: "Client", as_json: AsJson = False) -> None:
    """List the tasks."""
    tasks = client.tasks()
    emit({"tasks": tasks}, as_json, task_table(tasks))


@group.command()
@connected
def show(client: "Client", task: str, as_json: AsJson = False) -> None:
    """Print a task's settings, in the form that `update` takes."""
    import tomli_w

    found = client.task(task)
    emit(found, as_json, tomli_w.dumps(_without_none(found["settings"])))


@group.command()
@connected
def create(
    client: "Client",
    file: File,
    model: Annotated[
        Path | None,
        typer.Option(
            help="Start from this model file. A solved one can start `later` or `full`.",
            callback=piped_in,
        ),
    ] = None,
    recall: Recall = None,
    as_json: AsJson = False,
) -> None:
    """Create a task. Its first model is made here if it can be, and otherwise by a gateway."""
    from spanwise.federation.model_file import ModelFile
    from spanwise.federation.tasks import defaults

    task, first = read_task(file, recall), model.read_bytes() if model else None
    if first:
        given = ModelFile.from_bytes(first)
        task = defaults.following(task, given.description.model)
        if given.description.model.is_solved and not task.model.is_solved:
            first = _from_solved(task, given)
    else:
        task = defaults.for_new_task(task)
        first = first_model_bytes(task)
    if task.privacy.by_record:
        progress(f"a site spends nothing until it has {task.privacy.fewest_text}")
    emit_task(client.create_task(task.model_dump(mode="json", exclude_unset=True), first), as_json)


@group.command()
@connected
def update(client: "Client", file: File, recall: Recall = None, as_json: AsJson = False) -> None:
    """Replace a task's settings."""
    settings = read_task(file, recall).model_dump(mode="json", exclude_unset=True)
    emit_task(client.update_task(settings), as_json)


@group.command()
@connected
def seed(
    client: "Client",
    task: str,
    model: Annotated[Path, typer.Argument(help="A model file.", callback=piped_in)],
    as_json: AsJson = False,
) -> None:
    """Give a task that has none its first model, from a safetensors file."""
    client.seed(task, model.read_bytes())
    emit_task(client.task(task), as_json)


@group.command()
@connected
def stop(client: "Client", task: str, as_json: AsJson = False) -> None:
    """Stop training. Gateways go on assessing."""
    emit_task(client.request("POST", "/v1/tasks/{}/stop", task), as_json)


@group.command()
@connected
def resume(client: "Client", task: str, as_json: AsJson = False) -> None:
    """Train again."""
    emit_task(client.request("POST", "/v1/tasks/{}/resume", task), as_json)


@group.command()
@connected
def delete(client: "Client", task: str, as_json: AsJson = False) -> None:
    """Remove a stopped task and all its versions, at every node, for good."""
    client.delete_task(task)
    emit({"deleted": task}, as_json, f"Deleted {task}")


def read_task(file: Path, recall: float | None = None) -> "Task":
    """Return the task in a TOML file.

    `file` may be a ready task's name, or build on one with `ready = "NAME"`.
    """
    from spanwise.federation.tasks.images import READY
    from spanwise.federation.tasks.task import Task
    from spanwise.settings import overlay, parse, read_toml

    named = str(file) in READY and not file.is_file()
    settings = {"ready": str(file)} if named else read_toml(file)
    if (ready := settings.pop("ready", None)) is not None:
        if not isinstance(ready, str) or ready not in READY:
            raise BadInput(f"{file}: no ready task {ready!r}: choose from {', '.join(READY)}")
        settings = overlay({"name": ready} | READY[ready], settings)
    if recall is not None:
        settings = overlay(settings, {"alarms": {"recall": recall}})
    return parse(Task, settings, str(file), file.resolve().parent)


def first_model_bytes(task: "Task") -> bytes | None:
    """Return a task's first model, or None if it cannot be made here.

    Torch, the weights or a plug-in may be only on gateways.
    """
    if not task.model.trained_by_gateways or not find_spec("torch"):
        return None
    from spanwise_edge.learning.training.first_model import first_model

    try:
        return first_model(task).to_bytes()
    except BadInput as error:
        progress(f"a gateway will make the first model, since this machine cannot: {error}")
        return None


def _from_solved(task: "Task", solved: "ModelFile") -> bytes:
    if getattr(task.model, "first_head", None) != "solved":
        raise BadInput('a solved model can start only a task with train = "later" or "full"')
    if not find_spec("torch"):
        raise BadInput("starting from a solved model needs PyTorch: run this at a gateway")
    from spanwise_edge.learning.training.first_model import first_model

    return first_model(task, solved).to_bytes()


def emit_task(task: dict[str, Any], as_json: bool) -> None:
    emit(task, as_json, task_table([task]))


def _without_none(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_none(value) for key, value in settings.items() if value is not None}
