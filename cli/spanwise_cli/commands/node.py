"""The commands for nodes and users: accounts, the audit log, suspects and quarantine."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli.connection import connected
from spanwise_cli.output import AsJson, emit, table, when

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
group = typer.Typer(help="Add and revoke nodes and users.", no_args_is_help=True)
app.add_typer(group, name="node")
_ALSO_IN_CONFIG = "If the config's [[credentials]] list it, delete it there too."


@group.command("list")
@connected
def list_accounts(client: "Client", as_json: AsJson = False) -> None:
    """List the nodes and users that a service knows."""
    found = client.request("GET", "/v1/accounts")
    marks = dict.fromkeys(found.get("suspended", ()), "suspended by a restore")
    rows = [
        [a["name"], a["role"], a["owner"], marks.get(a["name"], "revoked" * a["revoked"])]
        for a in found["accounts"]
    ]
    emit(found, as_json, table(["name", "role", "owner", ""], rows))


@group.command()
@connected
def add(
    client: "Client",
    name: str,
    role: Annotated[
        str, typer.Option(help="gateway, region, peer, camera, reader, engineer or admin.")
    ] = "gateway",
    owner: Annotated[str | None, typer.Option(help="Confine the user to this owner.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a node or user, and print its token this once."""
    token = client.add_account(name, role, owner)
    emit({"name": name, "role": role, "token": token}, as_json, token)


@group.command()
@connected
def invite(
    client: "Client",
    name: str,
    address: Annotated[str | None, typer.Option(help="Its parent's URL, as it sees it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a one-time code with which a new gateway joins the service that --node names."""
    from spanwise_cli.deploy.enrolment import Code

    known = {a["name"]: a["role"] for a in client.request("GET", "/v1/accounts")["accounts"]}
    role = "region" if known.get(name) == "region" else "gateway"
    token = client.request("POST", "/v1/invitations", json={"name": name, "role": role})["token"]
    ca = client.ca_file.read_text() if client.ca_file else None
    code = Code(name=name, url=address or client.public_url, token=token, ca=ca).text()
    text = f"Within a day, on the {role}, run:\n\nspanwise join {code}"
    if name in known:
        again = f"spanwise rotate CONFIG.toml --code {code}"
        afresh = f"{text}\n\nor, if it has its config already:" if role == "gateway" else "Run:"
        text = f"The old token of {name} no longer works. {afresh}\n\n{again}"
    emit({"code": code}, as_json, text)


@group.command()
@connected
def own(
    client: "Client",
    site: Annotated[str, typer.Argument(help="A gateway or a whole region, as `status` names it.")],
    owner: Annotated[str | None, typer.Argument(help="Leave it out to clear it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whose a site is."""
    found = client.request("PUT", "/v1/owners", json={"node": site, "owner": owner})
    emit(found, as_json, table(["site", "owner"], found["owners"].items()))


@group.command()
@connected
def revoke(client: "Client", name: str, as_json: AsJson = False) -> None:
    """Stop a token working, and drop what its node had sent."""
    client.revoke(name)
    emit({"revoked": name}, as_json, f"Revoked {name}. {_ALSO_IN_CONFIG}")


@group.command()
@connected
def resume(client: "Client", names: list[str], as_json: AsJson = False) -> None:
    """Let tokens work again that a restore suspended."""
    for name in names:
        client.request("POST", "/v1/accounts/{}/resume", name)
    emit({"resumed": names}, as_json, f"Resumed {', '.join(names)}")


@app.command()
@connected
def audit(client: "Client", limit: int = 50, as_json: AsJson = False) -> None:
    """Show who changed what, newest first."""
    found = client.request("GET", "/v1/audit?limit={}", limit)
    rows = [
        [
            when(entry["t"]),
            *(entry[name] for name in ("who", "action", "subject")),
            json.dumps(entry["detail"], ensure_ascii=False)[:80] if entry["detail"] else "",
        ]
        for entry in found["entries"]
    ]
    emit(found, as_json, table(["time", "who", "action", "subject", ""], rows))


@app.command()
@connected
def suspects(client: "Client", as_json: AsJson = False) -> None:
    """Show the sites whose updates look wrong, and those in quarantine."""
    found = client.request("GET", "/v1/suspects")
    rows = [[s["site"], s["task"], s["times"], s["reason"]] for s in found["suspects"]]
    held = [[site, order["by"], order["reason"]] for site, order in found["quarantine"].items()]
    parts = [table(["suspect", "task", "times", "reason"], rows) if rows else "No suspects"]
    parts += [table(["in quarantine", "by", "reason"], held)] if held else []
    emit(found, as_json, "\n\n".join(parts))


@app.command()
@connected
def quarantine(
    client: "Client",
    site: Annotated[str, typer.Argument(help="As `status` shows it, such as north/gateway-3.")],
    reason: Annotated[str | None, typer.Option(help="For the audit log.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Let it count again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop a site's updates and votes counting. It still gets models and reports incidents."""
    if release:
        emit(client.request("DELETE", "/v1/quarantine/{}", site), as_json, f"Released {site}")
        return
    order = {"reason": reason} if reason else {}
    done = client.request("PUT", "/v1/quarantine/{}", site, json=order)
    effect = (
        "A solved task's next version leaves it out: see `spanwise status`.\n"
        "A task that trains by gradients keeps what it has put in, until you roll that back."
    )
    emit(done, as_json, f"{site} is in quarantine.\n{effect}")
