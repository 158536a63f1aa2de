"""The plan of a deployment: which nodes there are, and who calls whom.

`tiers` makes the usual list of nodes from counts. `DeploymentPlan` is a plan file, which states the
nodes one by one, with the servers that run beside them. `provision.py` writes either list.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.errors import BadInput
from spanwise.federation.office import SWITCHES
from spanwise.federation.tasks.privacy import LEAST_SITES
from spanwise.settings import Name, Settings, is_loopback

LOOPBACK = "127.0.0.1"
OPERATOR = "operator"
ADMIN = "admin"
SERVERS = ("postgres", "redis", "broker", "mosquitto", "prometheus", "grafana", "simulator")

Toml = dict[str, Any]
Host = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
Topic = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
Port = Annotated[int, Field(ge=1, le=65535)]


class Outages(Settings):
    up_s: float = Field(gt=0)
    down_s: float = Field(gt=0)


class Relay(Settings):
    """A TCP relay that passes a node's calls on to its parent, still encrypted."""

    host: Host
    port: Port
    simulated: Outages | None = None
    """With this, Compose runs the relay itself, as a link that comes and goes."""


@dataclass
class Node:
    """One Spanwise service of a deployment."""

    role: str
    name: str
    port: int
    parent: "Node | None" = None
    config: Toml = field(default_factory=dict)
    """These settings are laid over its generated config."""
    host: str = LOOPBACK
    """Other nodes reach it here. Any host but loopback gets a certificate."""
    public_host: str | None = None
    """Callers outside the deployment reach it here."""
    via: Relay | None = None
    """It calls its parent through this relay."""
    holders: list["Node"] = field(default_factory=list)
    """These nodes hold shares or the key of its secure sums."""

    @property
    def uses_tls(self) -> bool:
        return not is_loopback(self.host)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.uses_tls else 'http'}://{host}:{self.port}"


def tiers(
    regions: int, structures: Sequence[Sequence[str]], ports: Iterator[int], broker_port: int
) -> list[Node]:
    """Return the cloud, its regions, and a gateway for each list of structures."""
    cloud = Node("cloud", "cloud", next(ports))
    middle = [Node("region", f"region-{n + 1}", next(ports), cloud) for n in range(regions)]
    parents = middle or [cloud]
    gateways = [
        Node(
            "gateway",
            f"gateway-{n + 1}",
            next(ports),
            parents[n * len(parents) // len(structures)],
            {"ingest": {"structures": list(own), "broker": {"port": broker_port}}},
        )
        for n, own in enumerate(structures)
    ]
    return [cloud, *middle, *gateways]


def open_to_office(nodes: list[Node]) -> None:
    """Turn on every `[office]` switch of these nodes' gateways."""
    for node in nodes:
        if node.role == "gateway":
            node.config["office"] = dict.fromkeys(SWITCHES, True)


def add_holders(nodes: list[Node], scheme: str) -> None:
    """Give each aggregator of gateways what a scheme of secure aggregation needs."""
    aggregators = [node for node in reversed(nodes) if node.role != "gateway"]
    sites = Counter(n.parent.name for n in nodes if n.parent and n.role == "gateway")
    if min(sites.values(), default=LEAST_SITES) < LEAST_SITES:
        raise BadInput(f"a secure sum needs {LEAST_SITES} gateways at each region: add gateways")
    if scheme == "shamir" and len(aggregators) < 2:
        raise BadInput("shamir shares updates among aggregators: add regions")
    if scheme == "ckks":
        nodes.append(Node("key-holder", "key-holder", nodes[-1].port + 1))
    for parent in (node for node in aggregators if node.name in sites):
        others = [node for node in aggregators if node is not parent][:2]
        parent.holders = {"masks": [], "shamir": others, "ckks": nodes[-1:]}[scheme]


class PlannedNode(Settings):
    """A `Node` as a plan file states it, with its parent given by name."""

    role: Literal["cloud", "region", "gateway"]
    port: Port = 8000
    parent: Host | None = None
    via: Relay | None = None
    public_host: Host | None = None
    structures: tuple[Name, ...] = ()
    topics: tuple[Topic, ...] = ()
    """A gateway may also read these, as it must for a mapping that the office gives it."""
    config: dict[str, Any] = {}


class Server(Settings):
    uid: int = Field(ge=1)


class Grafana(Server):
    public_host: Host | None = None


class Store(Server):
    port: Port


class PlannedSensor(Settings):
    structure: Name
    sensor: Name
    topics: tuple[Topic, ...] = ()
    """It may also publish to these, which a gateway maps."""

    @property
    def account(self) -> str:
        return f"{self.structure}/{self.sensor}"

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if ":" in self.account:
            raise ValueError(f"an account's name may hold no colon: {self.account}")
        return self


class PlannedBroker(Settings):
    port: Port = 8883
    public_host: Host | None = None
    sensors: tuple[PlannedSensor, ...] = ()


class Mosquitto(Server):
    """An owner's own Mosquitto, in place of `spanwise broker`."""

    sensor_port: Port
    gateway_port: Port
    public_host: Host | None = None
    sensors: tuple[PlannedSensor, ...] = ()
    acl: str = ""
    """These lines are added to its access list."""


class DeploymentPlan(Settings):
    """A plan file. A service's name is its host name, and the name of its folder."""

    nodes: dict[Host, PlannedNode]
    postgres: Store | None = None
    redis: Store | None = None
    broker: PlannedBroker | None = None
    mosquitto: Mosquitto | None = None
    prometheus: Server | None = None
    grafana: Grafana | None = None
    simulator: dict[str, Any] | None = None
    """This is the simulator's config, except `[broker]`, which is generated."""

    def to_nodes(self) -> list[Node]:
        """Return the planned nodes, each linked to its parent."""
        nodes = {
            name: Node(n.role, name, n.port, None, n.config, name, n.public_host, n.via)
            for name, n in self.nodes.items()
        }
        for name, planned in self.nodes.items():
            nodes[name].parent = nodes[planned.parent] if planned.parent else None
        return list(nodes.values())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [name for name, node in self.nodes.items() if node.role == "cloud"] != ["cloud"]:
            raise ValueError('there must be one node with role = "cloud", named cloud')
        if self.broker and self.mosquitto:
            raise ValueError("give [broker] or [mosquitto], not both")
        has_broker = self.broker or self.mosquitto
        if self.simulator is not None and not has_broker:
            raise ValueError("[simulator] needs [broker]")
        for name, node in self.nodes.items():
            if name in (OPERATOR, ADMIN, "health", "setup", *SERVERS):
                raise ValueError(f"the name {name} is taken: call the node something else")
            if node.role == "gateway" and has_broker and not node.structures:
                raise ValueError(f"{name} needs `structures`: the broker lets it read only those")
            if node.parent not in (parents := self._parents_of(node)):
                choices = ", ".join(parent or "none" for parent in parents)
                raise ValueError(f"the parent of {name} must be one of: {choices}")
        return self

    def _parents_of(self, node: PlannedNode) -> list[str | None]:
        if node.role == "gateway":
            return [None, *(name for name, other in self.nodes.items() if other.role != "gateway")]
        return ["cloud" if node.role == "region" else None]
