"""The Python client of a Spanwise service."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spanwise.errors import Unavailable
from spanwise.node.web.address import Address
from spanwise.node.web.caller import Caller, path
from spanwise.settings import parse

if TYPE_CHECKING:
    import numpy as np

    from spanwise.federation.model_file import ModelFile

Json = dict[str, Any]
_PAGE_ROWS = 1000


def _given(**query: object) -> Json:
    return {key: value for key, value in query.items() if value is not None}


class Client:
    """A connection to a cloud, a region or a gateway.

    It raises the errors of `spanwise.errors`. A version is a number, "latest" or "stable".
    Off loopback the URL must be https, unless `plaintext` says that something else protects it.
    """

    def __init__(
        self, url: str, token: str, ca_file: Path | None = None, plaintext: bool = False
    ) -> None:
        parse(Address, {"url": url, "token": token, "plaintext": plaintext}, "the service's URL")
        self.url = url
        self.public_url = url
        """Where other machines reach the service, if that is not where this one does."""
        self.ca_file = ca_file
        self._caller = Caller(url, token, ca_file)

    @classmethod
    def at(cls, address: Address, token: str | None = None) -> Self:
        """Connect as a config file's table says, with its own token unless another is given."""
        token = token or address.token.get_secret_value()
        return cls(address.url, token, address.ca_file, address.plaintext)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._caller.close()

    def request(self, method: str, template: str, *names: object, **options: Any) -> Json:
        """Call any route: `request("GET", "/v1/tasks/{}", name)`.

        The options are `json`, `content`, `params`, `headers` and `timeout`.
        """
        reply = self._caller.call(method, path(template, *names), **options)
        if reply.status == 204:
            return {}
        try:
            return reply.json()
        except ValueError:
            raise Unavailable(f"{self.url} did not answer in JSON: is it Spanwise?") from None

    def status(
        self, region: str | None = None, limit: int | None = None, after: str | None = None
    ) -> Json:
        """Return the status. An aggregator lists all its nodes, unless it is asked for fewer."""
        query = _given(region=region, limit=limit, after=after)
        return self.request("GET", "/v1/status", params=query)

    def nodes(self, region: str | None = None) -> Iterator[Json]:
        """Yield the nodes below an aggregator, or below one region, fetching them by pages."""
        return self._paged("nodes", "/v1/status", **_given(region=region))

    def _paged(self, key: str, template: str, *names: object, **query: Any) -> Iterator[Json]:
        query |= {"limit": _PAGE_ROWS, "after": ""}
        while query["after"] is not None:
            page = self.request("GET", template, *names, params=query)
            yield from page.get(key, ())
            query["after"] = page.get("next")

    def order_record(self, order_id: str) -> bytes:
        """Return the waveform, as CSV, or the frame, as JPEG, that an order has brought."""
        return self._caller.call("GET", path("/v1/orders/{}/record", order_id)).data

    def owner_report(self, asked: dict[str, str | None]) -> bytes:
        """Return the owner's report as HTML. `asked` is the query of `GET /v1/report`."""
        return self._caller.call("GET", "/v1/report", params=_given(**asked), timeout=600).data

    def tasks(self) -> list[Json]:
        return self.request("GET", "/v1/tasks")["tasks"]

    def task(self, name: str) -> Json:
        return self.request("GET", "/v1/tasks/{}", name)

    def create_task(self, settings: Mapping[str, Any], first_model: bytes | None = None) -> Json:
        """Create a task. Without `first_model`, the first gateway that has data makes one."""
        created = self.request("POST", "/v1/tasks", json=settings)
        if first_model is None:
            return created
        self.seed(created["name"], first_model)
        return self.task(created["name"])

    def update_task(self, settings: Mapping[str, Any]) -> Json:
        return self.request("PUT", "/v1/tasks/{}", settings["name"], json=settings)

    def delete_task(self, name: str) -> None:
        self.request("DELETE", "/v1/tasks/{}", name)

    def seed(self, task: str, first_model: bytes) -> None:
        self.request("PUT", "/v1/tasks/{}/models/0", task, content=first_model)

    def versions(self, task: str, limit: int = 1000, sites: int | None = None) -> list[Json]:
        """Return the newest versions. With `sites`, each names only so many, the largest shares."""
        query = _given(limit=limit, sites=sites)
        return self.request("GET", "/v1/tasks/{}/versions", task, params=query)["versions"]

    def version_sites(self, task: str, number: int) -> Iterator[Json]:
        """Yield the `name`, `share` and `score` of a version's sites, fetching them by pages."""
        return self._paged("sites", "/v1/tasks/{}/versions/{}/sites", task, number)

    def fetch(self, task: str, version: int | str = "stable") -> bytes:
        """Return the version's safetensors file, checked against its hash."""
        response = self._caller.call("GET", path("/v1/tasks/{}/models/{}", task, version))
        if hashlib.sha256(response.data).hexdigest() not in response.headers.get("etag", ""):
            raise Unavailable("the model arrived damaged: fetch it again")
        return response.data

    def fetch_served(self, task: str) -> bytes:
        """Return the model that a gateway assesses with, with what it has learned of its site."""
        return self._caller.call("GET", path("/v1/tasks/{}/served", task)).data

    def fetch_waveform(self, event: str) -> bytes:
        """Return the vibration of one of a gateway's events, as CSV."""
        return self._caller.call("GET", path("/v1/events/{}/waveform", event)).data

    def model(self, task: str, version: int | str = "stable") -> "ModelFile":
        from spanwise.federation.model_file import ModelFile  # NumPy is slow to import

        return ModelFile.from_bytes(self.fetch(task, version))

    def send_update(
        self, base: "ModelFile", trained: Mapping[str, "np.ndarray"], weight: float
    ) -> Json:
        """Send, as a node, what `base` became when it was trained on `weight` examples."""
        about = base.description
        body = base.update_to(trained, weight)
        return self.request("POST", "/v1/tasks/{}/updates", about.task, content=body)

    def promote(self, task: str, version: int | str, pin: bool = False) -> Json:
        body = {"version": str(version), "pin": pin}
        return self.request("PUT", "/v1/tasks/{}/stable", task, json=body)

    def unpin(self, task: str) -> Json:
        return self.request("DELETE", "/v1/tasks/{}/pin", task)

    def roll_back(self, task: str, version: int | str) -> Json:
        return self.request("POST", "/v1/tasks/{}/rollback", task, json={"version": str(version)})

    def prune(self, task: str, keep: int) -> list[int]:
        return self.request("POST", "/v1/tasks/{}/prune", task, json={"keep": keep})["pruned"]

    def add_account(self, name: str, role: str, owner: str | None = None) -> str:
        """Add an account and return its token, which cannot be read again."""
        account = {"name": name, "role": role, "owner": owner}
        return self.request("POST", "/v1/accounts", json=account)["token"]

    def revoke(self, name: str) -> None:
        self.request("DELETE", "/v1/accounts/{}", name)
