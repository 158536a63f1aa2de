"""`spanwise vertical`: owners with different data on one structure train one model."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from spanwise_cli.output import AsJson, emit, progress, table

app = typer.Typer()
group = typer.Typer(help="Owners with different data on one structure.", no_args_is_help=True)
app.add_typer(group, name="vertical")

Config = Annotated[Path, typer.Argument(help="This owner's TOML config file.")]


@group.command()
def example(
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
    port: Annotated[int, typer.Option(min=1, max=65534)] = 8200,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: AsJson = False,
) -> None:
    """Write three owners' config files, with simulated data."""
    from spanwise_cli.deploy.vertical import write_example

    names = [node.name for node in write_example(folder, count(port), seed)]
    commands = [f"spanwise vertical serve {name}.toml &" for name in names]
    text = "\n  ".join(
        [f"Wrote {folder}. In it:", *commands, "spanwise vertical train response.toml"]
    )
    emit({"dir": str(folder), "simulated": True}, as_json, text)


@group.command()
def serve(config: Config) -> None:
    """Run an owner that holds no labels."""
    from spanwise.node.service import run
    from spanwise_edge.vertical.config import PartyConfig
    from spanwise_edge.vertical.party import running

    run(PartyConfig, config, running)


@group.command()
def train(
    config: Config,
    afresh: Annotated[bool, typer.Option("--afresh", help="Discard the model so far.")] = False,
    as_json: AsJson = False,
) -> None:
    """As the label holder: align the rows and train, or go on from where training stopped."""
    from spanwise_cli.deploy.vertical import open_holder

    with open_holder(config) as (holder, _):
        holder.train(afresh, lambda step: None if step % 100 else progress(f"step {step}"))
        result = holder.score()
    tested = result["test_periods"] and f" {result['accuracy']:.1%} of the test periods are right."
    emit(result, as_json, f"Trained.{tested or ''}")


@group.command()
def predict(
    config: Config,
    last: Annotated[int, typer.Option(min=1, help="How many of the latest periods.")] = 24,
    as_json: AsJson = False,
) -> None:
    """As the label holder: classify the latest periods that every owner has."""
    from spanwise_cli.deploy.vertical import iso, open_holder

    with open_holder(config) as (holder, rows):
        times = holder.align(rows.times[-last:])
        labels, probabilities = holder.predict(times)
    found = [
        {"time": iso(t), "label": labels[row.argmax()], "probability": round(float(row.max()), 4)}
        for t, row in zip(times.tolist(), probabilities, strict=True)
    ]
    text = table(["time", "label", "probability"], (list(row.values()) for row in found))
    emit({"predictions": found}, as_json, text)
