"""`spanwise import` and `export`, which use a gateway's archive whether or not it is running."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli.options import reads_files
from spanwise_cli.output import AsJson, emit, progress, when
from spanwise_cli.pipes import PIPE, each_piped_in

if TYPE_CHECKING:
    from spanwise.signals.files import Options
    from spanwise_edge.archive import Archive
    from spanwise_edge.ingest.settings import IngestSettings

app = typer.Typer()

Config = Annotated[Path, typer.Argument(help="The gateway's TOML file.")]
Structure = Annotated[str, typer.Option(metavar="NAME", help="The structure that was measured.")]


class DataKind(StrEnum):
    vibration = "vibration"
    reading = "reading"
    image = "image"


@app.command("import")
@reads_files
def import_history(
    options: "Options",
    config: Config,
    files: Annotated[
        list[Path], typer.Argument(help="Logger files of any format.", callback=each_piped_in)
    ],
    structure: Structure,
    sensor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sensor that the columns belong to.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=NAME", help="Store a column as CHANNEL or SENSOR/CHANNEL."),
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="[COLUMN=]UNIT", help="For one column, or for all that state none."),
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="When a file with no dates began.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(metavar="vibration|reading", help="Overrides the choice by rate.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace an earlier import of the same files.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store history in a gateway. It opens no incident, and can safely be repeated."""
    from spanwise.errors import BadInput
    from spanwise_edge.archive import importing, quota

    place = importing.Placement.written(
        structure, sensor, kind, unit or [], name or [], start, options.time_zone
    )
    if start is not None and len(files) > 1:
        raise BadInput("--start is the start of one file: import files with no dates one at a time")
    results, lines = [], []
    with _archive(config, create=True) as (archive, settings):
        if not settings.takes(structure):
            raise BadInput(f"this gateway takes only {', '.join(settings.structures)}")
        limit = quota.limit_bytes(archive.database, settings.quota_gb)
        for path in files:
            done = importing.import_file(archive, path, place, options, limit, progress, replace)
            results.append({"file": str(path)} | vars(done) | {"sensors": sorted(done.sensors)})
            lines.append(
                f"{path}: {done.new_samples:,} of {done.samples:,} samples were new, "
                f"{when(done.start)} to {when(done.end)}: {', '.join(sorted(done.sensors))}"
            )
    emit({"structure": structure, "files": results}, as_json, "\n".join(lines))


@app.command()
def export(
    config: Config,
    structure: Structure,
    out: Annotated[
        Path | None, typer.Option(help="A new CSV file, or a folder for images; else printed.")
    ] = None,
    sensor: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these sensors.")
    ] = None,
    kind: Annotated[
        DataKind | None, typer.Option(help="By default vibration, if there is any.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME")] = None,
    as_json: AsJson = False,
) -> None:
    """Write stored data as CSV in SI units, or stored images as files."""
    from spanwise.errors import BadInput
    from spanwise.signals.values import time_span
    from spanwise_edge.archive import export as exporting

    span, out = time_span(start, end), None if out == PIPE else out
    if out is None and (as_json or kind == DataKind.image):
        raise BadInput("give --out")
    with _archive(config, create=False) as (archive, _):
        if out is not None and kind == DataKind.image:
            count = exporting.save_frames(archive, structure, sensor, *span, out)
            emit({"folder": str(out), "frames": count}, as_json, f"{count:,} frames in {out}")
            return
        lines = exporting.as_csv(archive, structure, kind, sensor, *span)
        if out is None:
            sys.stdout.buffer.writelines(lines)
            return
        with out.open("xb") as file:
            size = sum(map(file.write, lines))
    emit({"file": str(out), "bytes": size}, as_json, f"{size:,} bytes in {out}")


@contextmanager
def _archive(path: Path, create: bool) -> Iterator[tuple["Archive", "IngestSettings"]]:
    from spanwise.errors import NotFound
    from spanwise.settings import load
    from spanwise_edge.archive import Archive
    from spanwise_edge.config import GatewayConfig
    from spanwise_edge.schema import open_database

    config = load(GatewayConfig, path)
    file = config.database_path
    if not create and not file.exists():
        raise NotFound(f"the gateway has stored nothing yet: there is no {file}")
    with closing(open_database(file)) as database:
        yield Archive(database), config.ingest
