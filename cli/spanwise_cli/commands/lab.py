"""The commands that run the demo, experiments and their reports."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.connection import connected
from spanwise_cli.output import AsJson, emit, progress, table

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()


@app.command()
def demo(
    data: Annotated[
        Path | None, typer.Option(help="A data set; by default, simulated ones.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="15, or 30 with --data.")] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up until Ctrl-C, with a simulated fleet.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run the cloud, 2 regions, 4 gateways and a broker here, and train across them."""
    from spanwise_cli.deploy.stack import demo_stack
    from spanwise_lab.demo import running_demo

    rounds = rounds or (30 if data else 15)
    with running_demo(data, rounds, demo_stack, progress, keep and not data) as result:
        emit(result, as_json, _demo_summary(result, keep))
        if keep:
            progress("the stack is up; Ctrl-C stops it")
            try:
                signal.pause()
            except KeyboardInterrupt:
                progress("stopping")


def _demo_summary(result: dict[str, Any], keep: bool) -> str:
    rows = [
        [task["task"] + " (simulated)" * task["simulated"], task["version"]]
        + [f"{task[name]:.1%}" for name in ("accuracy", "local_accuracy", "pooled_accuracy")]
        for task in result["tasks"]
    ]
    text = table(["test accuracy", "version", "federated", "a gateway alone", "pooled"], rows)
    if not keep:
        return text
    return (
        f"{text}\n\nOpen {result['cloud_url']} and sign in with {result['token']}\n"
        f"Try: spanwise status --dir {result['dir']}"
    )


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, show_default=False, **more)


@app.command()
def experiment(
    source: Annotated[
        Path, typer.Argument(help="A data set's folder, or a TOML file.", exists=True)
    ],
    sites: Annotated[int | None, _option("Partition the data among this many sites.")] = None,
    regions: Annotated[int | None, _option("Regions between them and the cloud (2).")] = None,
    skew: Annotated[float | None, _option("Dirichlet label skew; smaller is more.")] = None,
    rounds: Annotated[int | None, _option("Rounds of training (30 for most models).")] = None,
    seed: Annotated[int | None, _option("The same seed gives the same numbers.")] = None,
    seeds: Annotated[int | None, _option("Repeat with this many seeds.")] = None,
    train: Annotated[
        str | None, _option("solve or gradient; for images, solve, head, later or full.")
    ] = None,
    rule: Annotated[str | None, _option("The merge rule (slots).")] = None,
    codec: Annotated[str | None, _option("How updates are compressed (auto).")] = None,
    epsilon: Annotated[float | None, _option("Each site's differential privacy budget.")] = None,
    secure: Annotated[str | None, _option("Hide updates: masks, shamir or ckks.")] = None,
    attackers: Annotated[int | None, _option("This many sites poison their updates.")] = None,
    attack: Annotated[str | None, _option("sign-flip, scaling, label-flip or little.")] = None,
    offline: Annotated[str | None, _option("Sites or regions that are mostly offline.")] = None,
    connect_every: Annotated[int | None, _option("They connect once in this many rounds.")] = None,
    changes: Annotated[
        list[str] | None, _option("Any setting of the file.", "--set", metavar="KEY=VALUE")
    ] = None,
    sweep: Annotated[
        list[str] | None, _option("Run with each of these values.", metavar="KEY=VALUE,VALUE")
    ] = None,
    validation: Annotated[
        bool, _option("Score on part of the training split, to choose settings.", "--validation")
    ] = False,
    no_baselines: Annotated[bool, _option("Skip local-only and pooled.", "--no-baselines")] = False,
    report: Annotated[
        Path | None, _option("Write a page, plots and tables to this folder.", file_okay=False)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare federated with local-only and pooled training on a data set."""
    from spanwise_lab.experiment.plan import assignment, plan_from

    options = {
        "sites": sites,
        "regions": regions,
        "skew": skew,
        "rounds": rounds,
        "seed": seed,
        "seeds": seeds,
        "validation": validation or None,
        "baselines": False if no_baselines else None,
        "attackers": attackers,
        "attack": attack,
        "offline": [name.strip() for name in offline.split(",")] if offline else None,
        "connect_every": connect_every,
        "sweep": dict(assignment(text, many=True) for text in sweep) if sweep else None,
        "task.model.train": train,
        "task.merge.rule": rule,
        "task.compression.codec": codec,
        "task.privacy.epsilon": epsilon,
        "task.secure.scheme": secure,
    }
    plan = plan_from(source, options | dict(map(assignment, changes or ())))
    if report:
        report.mkdir(parents=True, exist_ok=True)  # now, so that no work is lost to a bad path

    from spanwise_lab.experiment.run import sweep as run
    from spanwise_lab.report.tables import summary

    result = run(plan, progress, history=report is not None)
    if report:
        from spanwise_lab.report.page import write

        result["report"] = str(write(result, report))
    emit(result, as_json, summary(result, table))


@app.command()
def canaries(
    epsilon: Annotated[float, typer.Option(help="The budget to audit.")] = 1.0,
    runs: Annotated[int, typer.Option(min=1, max=10_000, help="Of 512 canaries each.")] = 40,
    as_json: AsJson = False,
) -> None:
    """Audit differential privacy: plant files, train, and try to tell which were there."""
    from spanwise_lab.experiment.canaries import audit

    found = audit(epsilon, runs)
    text = (
        "Stated ε = {epsilon:g}. Over {canaries:,} canaries the attack guessed {guessed_right:.1%} "
        "right, which is ε = {measured:.2f} ({at_least:.2f} to {at_most:.2f})."
    )
    emit(found, as_json, text.format(**found))
    if not found["holds"]:
        raise typer.Exit(1)


@app.command()
@connected
def report(
    client: "Client",
    task: Annotated[str, typer.Argument(help="A task of the running cloud.")],
    out: Annotated[Path, typer.Argument(help="The folder to write to.", file_okay=False)],
    data: Annotated[
        Path | None,
        typer.Option(help="Also score the latest version on this data set's test split."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a page, plots and tables of how a task has gone."""
    from spanwise_lab.report import live, page, tables

    result = live.result_of(client, task)
    if data:
        result["federated"] = live.score_on(data, client, result)
    result["report"] = str(page.write(result, out))
    emit(result, as_json, tables.summary(result, table))
