"""The commands for a task's versions, and `spanwise predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise.errors import BadInput
from spanwise_cli.commands.task import emit_task
from spanwise_cli.connection import connected
from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, progress, table
from spanwise_cli.pipes import STDIN, each_piped_in, piped_in, piped_out

if TYPE_CHECKING:
    from spanwise.client import Client
    from spanwise.signals.files import Options

app = typer.Typer()
group = typer.Typer(
    help="List, fetch, export, promote and roll back versions.", no_args_is_help=True
)
app.add_typer(group, name="model")

_SHARES_SHOWN = 4
Version = Annotated[str, typer.Argument(help="A number, `latest` or `stable`.")]


@group.command("list")
@connected
def list_versions(
    client: "Client",
    task: str,
    limit: int = 30,
    sites: Annotated[
        int | None, typer.Option(help="With --json, name only so many sites of each version.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a task's newest versions."""
    versions = client.versions(task, limit, sites if as_json else _SHARES_SHOWN)
    header = ["version", "parent", "loss", "held-out", "gate", "largest shares"]
    emit({"versions": versions}, as_json, table(header, map(_row, versions)))


@group.command()
@connected
def fetch(
    client: "Client",
    task: str,
    version: Version = "stable",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="TASK.safetensors", callback=piped_out)
    ] = None,
    served: Annotated[
        bool, typer.Option("--served", help="From a gateway (--node): the model that it uses.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Download a version as one self-describing file."""
    out = out or Path(f"{task}.safetensors")
    size = out.write_bytes(client.fetch_served(task) if served else client.fetch(task, version))
    emit({"file": str(out), "bytes": size}, as_json, f"Wrote {out}, {size:,} bytes")


@group.command()
def export(
    model: Annotated[
        Path,
        typer.Argument(
            help="A fetched model.", exists=True, dir_okay=False, callback=piped_in, allow_dash=True
        ),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="MODEL.onnx", callback=piped_out)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a classifier as ONNX, having checked that its outputs match."""
    from spanwise_edge.learning.onnx_export import to_onnx
    from spanwise_edge.learning.predictor import Predictor

    if out is None and model.name == STDIN:
        raise BadInput("give --out for a model that comes from standard input")
    out = out or model.with_suffix(".onnx")
    if out.exists() and out.samefile(model):
        raise BadInput(f"{out} is the model itself: give another --out")
    exported = to_onnx(Predictor(model))
    size = out.write_bytes(exported.data)
    result = {"file": str(out), "bytes": size, "input": exported.input, "error": exported.error}
    emit(result, as_json, f"Wrote {out}, {size:,} bytes. It takes {exported.input}")


@group.command()
@connected
def promote(client: "Client", task: str, version: Version, as_json: AsJson = False) -> None:
    """Make a version stable without a vote. This lifts a pin: `pin` moves one."""
    promoted = client.promote(task, version)
    emit_task(promoted, as_json)
    if promoted.get("lifted_pin"):
        progress(
            "the pin was lifted, so votes move `stable` again; to keep this version, run "
            f"`spanwise model pin {task} {promoted['stable']}`"
        )


@group.command()
@connected
def pin(client: "Client", task: str, version: Version, as_json: AsJson = False) -> None:
    """Make a version stable, and keep it so while training goes on."""
    emit_task(client.promote(task, version, pin=True), as_json)


@group.command()
@connected
def unpin(client: "Client", task: str, as_json: AsJson = False) -> None:
    """Let votes move `stable` again."""
    emit_task(client.unpin(task), as_json)


@group.command()
@connected
def rollback(client: "Client", task: str, version: Version, as_json: AsJson = False) -> None:
    """Go back to a version, and discard what was learned since."""
    emit_task(client.roll_back(task, version), as_json)


@group.command()
@connected
def prune(
    client: "Client",
    task: str,
    keep: Annotated[int, typer.Option(min=0, help="How many of the newest to keep.")],
    as_json: AsJson = False,
) -> None:
    """Delete the weights of old versions that nothing uses. Their records stay."""
    pruned = client.prune(task, keep)
    emit({"pruned": pruned}, as_json, f"Pruned {len(pruned)} versions")


def _row(version: dict[str, Any]) -> list[object]:
    gate = version.get("gate", {})
    figures = [version["metrics"].get("loss"), gate.get("score")]
    shares = sorted(version["shares"].items(), key=lambda share: -share[1])[:_SHARES_SHOWN]
    return [
        f"{version['number']}{' stable' * version['stable']}{' pruned' * (not version['stored'])}",
        version["parent"],
        *(None if figure is None else f"{figure:.3f}" for figure in figures),
        f"restores {version['restores']}" if "restores" in version else gate.get("verdict"),
        ", ".join(f"{site} {share:.0%}" for site, share in shares),
    ]


@app.command()
@reads_files
def predict(
    options: "Options",
    model: Annotated[
        Path,
        typer.Argument(
            help="A fetched model.", exists=True, dir_okay=False, callback=piped_in, allow_dash=True
        ),
    ],
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Images, logger files or folders.",
            exists=True,
            callback=each_piped_in,
            allow_dash=True,
        ),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A folder for heat maps or responses.")
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="L,T,R,B", help="The part of each image, in shares.")
    ] = None,
    structure: Annotated[str, typer.Option(help="For a model that holds a structure's own.")] = "",
    as_json: AsJson = False,
) -> None:
    """Run a model on files. One that cannot be used is named, and the rest are still assessed."""
    from spanwise_cli.prediction import PredictionRun, parse_region, summary
    from spanwise_edge.learning.predictor import Predictor

    run = PredictionRun(Predictor(model), options, structure, parse_region(region), out)
    results = list(run.over(paths))
    answered = [result for result in results if "error" not in result]
    refused = [result for result in results if "error" in result]
    emit({"predictions": answered, "refused": refused}, as_json, summary(answered))
    for result in refused:
        progress(f"spanwise: {result['file']}: {result['error']}")
    if refused:
        raise typer.Exit(1)
