"""Which services there are, and who calls whom."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.settings import Name, Settings

OPERATOR = "operator"
SERVERS = ("postgres", "redis", "mosquitto", "prometheus", "grafana", "simulator")
SPANWISE_UID = 10001
"""The user of every image that the Dockerfile builds."""

Host = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Relay(Settings):
    host: Host
    port: Port


class PlannedNode(Settings):
    role: Literal["cloud", "region", "gateway"]
    port: Port = 8000
    parent: Host | None = None
    via: Relay | None = None
    """Passes its calls on to the parent, still encrypted."""
    public_host: Host | None = None
    """Where those outside the plan reach it."""
    structures: tuple[Name, ...] = ()
    config: dict[str, Any] = {}
    """Laid over its generated config."""


class Server(Settings):
    uid: int = Field(ge=1)


class Store(Server):
    port: Port


class PlannedSensor(Settings):
    structure: Name
    sensor: Name

    @property
    def account(self) -> str:
        return f"{self.structure}/{self.sensor}"

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if ":" in self.account:
            raise ValueError(f"Mosquitto allows no colon in an account's name: {self.account}")
        return self


class Mosquitto(Server):
    sensor_port: Port
    gateway_port: Port
    public_host: Host | None = None
    sensors: tuple[PlannedSensor, ...] = ()
    acl: str = ""
    """Further lines for its access list."""


class DeploymentPlan(Settings):
    """A service's name is its host name, and the name of its folder."""

    nodes: dict[Host, PlannedNode]
    postgres: Store | None = None
    redis: Store | None = None
    mosquitto: Mosquitto | None = None
    prometheus: Server | None = None
    grafana: Server | None = None
    simulator: dict[str, Any] | None = None
    """Its config, but for `[broker]`."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if [name for name, node in self.nodes.items() if node.role == "cloud"] != ["cloud"]:
            raise ValueError('there must be one node with role = "cloud", named cloud')
        if self.simulator is not None and self.mosquitto is None:
            raise ValueError("[simulator] needs [mosquitto]")
        for name, node in self.nodes.items():
            if name in (OPERATOR, "health", *SERVERS):
                raise ValueError(f"the name {name} is taken: call the node something else")
            if node.role == "gateway" and self.mosquitto and not node.structures:
                raise ValueError(f"{name} needs `structures`: the broker lets it read only those")
            if node.parent not in (parents := self._parents_of(node)):
                choices = ", ".join(parent or "none" for parent in parents)
                raise ValueError(f"the parent of {name} must be one of: {choices}")
        return self

    def _parents_of(self, node: PlannedNode) -> list[str | None]:
        if node.role == "gateway":
            return [None, *(name for name, other in self.nodes.items() if other.role != "gateway")]
        return ["cloud" if node.role == "region" else None]
