"""The commands that back up, restore and migrate a node's database."""

import shutil
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from spanwise_cli.output import AsJson, emit, progress
from spanwise_cli.pipes import PIPE

app = typer.Typer()

Role = Annotated[
    str, typer.Argument(help="cloud, region, gateway, key-holder, party or label-holder.")
]
Config = Annotated[Path, typer.Argument(help="The node's config file.")]
File = Annotated[Path, typer.Argument(help="The backup, or - for standard output or input.")]


@app.command()
def backup(role: Role, config: Config, file: File, as_json: AsJson = False) -> None:
    """Copy a node's whole state to one file. The node may be running."""
    from spanwise.node.store.backup import back_up, scratch_parent
    from spanwise.node.store.scratch import scratch_folder
    from spanwise_cli.deploy import roles

    with closing(roles.find(role, config).open(create=False)) as database:
        if file == PIPE:
            with scratch_folder(scratch_parent(database)) as folder:
                back_up(database, folder / "backup", role)
                with (folder / "backup").open("rb") as written:
                    shutil.copyfileobj(written, sys.stdout.buffer)
                    progress(f"Wrote {written.tell():,} bytes")
            return
        back_up(database, file, role)
    size = file.stat().st_size
    emit({"file": str(file), "bytes": size}, as_json, f"Wrote {file}, {size:,} bytes")


@app.command()
def restore(
    role: Role,
    config: Config,
    file: File,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the node's data.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put a backup into a node that is stopped."""
    from spanwise.federation.restoring import carried_over
    from spanwise.node.access import accounts
    from spanwise.node.access.revocations import Revocations
    from spanwise.node.store import backup, locks
    from spanwise.node.store.scratch import scratch_folder
    from spanwise_cli.deploy import roles

    node, source = roles.find(role, config), file
    with locks.holding(node.location), closing(node.open()) as database, ExitStack() as stack:
        if file == PIPE:
            source = stack.enter_context(scratch_folder(backup.scratch_parent(database))) / "input"
            with source.open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        keep = partial(carried_over, configured=node.credentials)
        backup.restore(source, database, role, node.migrations, replace, keep)
        with database.write() as db:
            Revocations(config).enforce(db)
            suspended = accounts.suspended(db)
    text = f"Restored {file}"
    if suspended:
        text += (
            f". Nothing here shows whether these were revoked since, so they are suspended: "
            f"{', '.join(suspended)}. Start the node, and run `spanwise node resume NAME…` for "
            "those that you still trust."
        )
    emit({"restored": str(file), "suspended": suspended}, as_json, text)


@app.command()
def migrate(role: Role, config: Config) -> None:
    """Bring a node's database up to date and exit. A node also does this when it starts."""
    from spanwise_cli.deploy import roles

    roles.find(role, config).open().close()
