from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli.file_options import reads_files
from spanwise_cli.output import AsJson, emit, progress

if TYPE_CHECKING:
    from spanwise.signals.files import Options

app = typer.Typer()


@app.command()
@reads_files
def predict(
    options: "Options",
    model: Annotated[Path, typer.Argument(help="A fetched model.", exists=True, dir_okay=False)],
    paths: Annotated[
        list[Path], typer.Argument(help="Images, logger files or folders.", exists=True)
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
    from spanwise_cli.prediction import Run, parse_region, summary
    from spanwise_edge.learning.predictor import Predictor

    run = Run(Predictor(model), options, structure, parse_region(region), out)
    results = list(run.over(paths))
    answered = [result for result in results if "error" not in result]
    refused = [result for result in results if "error" in result]
    emit({"predictions": answered, "refused": refused}, as_json, summary(answered))
    for result in refused:
        progress(f"spanwise: {result['file']}: {result['error']}")
    if refused:
        raise typer.Exit(1)
