"""The commands that back up, restore and migrate a node's database."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from spanwise_cli.output import AsJson, emit

app = typer.Typer()

Role = Annotated[
    str, typer.Argument(help="cloud, region, gateway, key-holder, party or label-holder.")
]
Config = Annotated[Path, typer.Argument(help="The node's config file.")]


@app.command()
def backup(role: Role, config: Config, file: Path, as_json: AsJson = False) -> None:
    """Copy a node's whole state to one file. The node may be running."""
    from spanwise.node.store.backup import back_up
    from spanwise_cli.deploy import roles

    with closing(roles.find(role, config).open(create=False)) as database:
        back_up(database, file, role)
    size = file.stat().st_size
    emit({"file": str(file), "bytes": size}, as_json, f"Wrote {file}, {size:,} bytes")


@app.command()
def restore(
    role: Role,
    config: Config,
    file: Path,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the node's data.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put a backup into a node that is stopped."""
    from spanwise.errors import BadInput, Conflict
    from spanwise.node.store.backup import restore as restore_backup
    from spanwise.node.web.server import bind
    from spanwise_cli.deploy import roles

    node = roles.find(role, config)
    with ExitStack() as stack:
        try:
            if node.listen:  # the port is held meanwhile, so that the node cannot start
                stack.enter_context(bind(node.listen))
        except BadInput as error:
            raise Conflict(f"stop the node first: {error}") from None
        database = stack.enter_context(closing(node.open()))
        restore_backup(file, database, role, node.migrations, replace)
    emit({"restored": str(file)}, as_json, f"Restored {file}")


@app.command()
def migrate(role: Role, config: Config) -> None:
    """Bring a node's database up to date and exit. A node also does this when it starts."""
    from spanwise_cli.deploy import roles

    roles.find(role, config).open().close()
