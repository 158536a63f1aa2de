"""`spanwise site`: a gateway's site settings, at the gateway or through the cloud."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise.errors import BadInput
from spanwise_cli import orders
from spanwise_cli.connection import connected
from spanwise_cli.options import given
from spanwise_cli.orders import Json, emit_outcome
from spanwise_cli.output import AsJson, emit, table, when
from spanwise_cli.pipes import piped_in

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
group = typer.Typer(
    help="Change a gateway's limits, roles, mappings and titles as it runs.", no_args_is_help=True
)
app.add_typer(group, name="site")

Gateway = Annotated[str | None, typer.Option(help="At the cloud: the gateway.")]
Structure = Annotated[str | None, typer.Option(help="At the cloud: or one of its structures.")]
File = Annotated[Path, typer.Argument(help="TOML, as `site show` prints it.", callback=piped_in)]
Note = Annotated[str, typer.Option(help="Kept with the version and your name.")]

_WHOLE = "whole = true  # these are all the settings: a section that you delete is emptied\n"


@group.command()
@connected
def show(
    client: "Client", gateway: Gateway = None, structure: Structure = None, as_json: AsJson = False
) -> None:
    """Print the site settings as TOML, to edit and give to `site apply`."""
    import tomli_w

    found = client.request("GET", "/v1/site", params=given(gateway=gateway, structure=structure))
    parts = [_WHOLE + tomli_w.dumps({"base": found["version"]})]
    for name, section in found["settings"].items():
        if isinstance(section, list):  # TOML could not add [[limits]] after `limits = [...]`
            entries = (tomli_w.dumps({name: entry}) for entry in section)
            parts += [entry.replace(f"[{name}]", f"[[{name}]]", 1) for entry in entries]
        elif section:
            parts.append(tomli_w.dumps({name: section}))
    emit(found, as_json, "\n".join(parts))


@group.command()
@connected
def apply(
    client: "Client",
    file: File,
    note: Note = "",
    gateway: Gateway = None,
    structure: Structure = None,
    as_json: AsJson = False,
) -> None:
    """Replace the sections that the file holds and, if it says `whole = true`, empty the rest."""
    from spanwise.settings import read_toml

    sections, params = read_toml(file), given(gateway=gateway, structure=structure)
    base, whole = sections.pop("base", None), sections.pop("whole", False)
    if not isinstance(whole, bool):
        raise BadInput(f"{file}: `whole` must be true or false")
    if whole:
        in_force = client.request("GET", "/v1/site", params=params)["settings"]
        sections = {name: type(value)() for name, value in in_force.items() if value} | sections
    body = {"base": base, "settings": _checked(sections, file), "note": note}
    found = client.request("PATCH", "/v1/site", json=body, params=params)
    emit_outcome(client, found, as_json, _in_force)


@group.command()
@connected
def preview(
    client: "Client",
    file: File,
    gateway: Gateway = None,
    structure: Structure = None,
    as_json: AsJson = False,
) -> None:
    """Count how often the file's limits would have fired on the stored history."""
    from spanwise.settings import read_toml

    body = _checked({"limits": read_toml(file).get("limits", [])}, file)
    if not body["limits"]:
        raise BadInput(f"{file} has no [[limits]]")
    params = given(gateway=gateway, structure=structure)
    found = client.request("POST", "/v1/site/preview", json=body, params=params)
    if orders.is_order(found):
        found = orders.awaited(client, found)
        if found["status"] == "waiting":
            emit(found, as_json, orders.described(found))
            return
        found = found["result"]
    rows = [
        [row["limit"] + 1, *map(row.get, ("rule", "structure", "channel", "episodes"))]
        + [row[key] and when(row[key]) for key in ("last", "from", "to")]
        for row in found["channels"]
    ]
    header = ["limit", "rule", "structure", "channel", "fired", "last", "history from", "to"]
    idle = set(range(len(body["limits"]))) - {row["limit"] for row in found["channels"]}
    notes = [f"Limit {n + 1} fits no stored channel: check its names and unit." for n in idle]
    emit(found, as_json, "\n".join([table(header, rows), *notes]))


@group.command()
@connected
def versions(
    client: "Client", gateway: Gateway = None, structure: Structure = None, as_json: AsJson = False
) -> None:
    """List who changed the site settings, and when."""
    params = given(gateway=gateway, structure=structure)
    found = client.request("GET", "/v1/site/versions", params=params)
    rows = [
        [v["version"], when(v["at"]), v["by"], ", ".join(v["changed"]), v.get("note")]
        for v in found["versions"]
    ]
    emit(found, as_json, table(["version", "time", "by", "changed", "note"], rows))


@group.command()
@connected
def rollback(
    client: "Client",
    version: int,
    note: Note = "",
    gateway: Gateway = None,
    structure: Structure = None,
    as_json: AsJson = False,
) -> None:
    """Put an earlier version's settings in force again."""
    body, params = {"version": version, "note": note}, given(gateway=gateway, structure=structure)
    found = client.request("POST", "/v1/site/rollback", json=body, params=params)
    emit_outcome(client, found, as_json, _in_force)


def _checked(sections: Json, file: Path) -> Json:
    from spanwise.federation.orders.site import SiteSettings
    from spanwise.settings import parse

    return parse(SiteSettings, sections, str(file)).model_dump(mode="json", exclude_unset=True)


def _in_force(found: Json) -> str:
    return f"Version {found['version']} is in force."
