"""A gateway's `[office]` switches: what it accepts from the cloud, and what more it shares.

They are set only in the gateway's own config file. Its heartbeat lists those that are on.
"""

from typing import Literal, get_args

from spanwise.federation import heartbeats, reports
from spanwise.node.store.database import Connection
from spanwise.settings import Settings

Switch = Literal["orders", "trends", "records"]
SWITCHES: tuple[Switch, ...] = get_args(Switch)


class OfficeSettings(Settings):
    """All are off by default, since the cloud may be someone else's."""

    orders: bool = False
    """The cloud's users may act on incidents, labels, baselines and site settings."""
    trends: bool = False
    """Each channel's hourly minimum, mean, maximum and expected band go to the cloud."""
    records: bool = False
    """A waveform, a frame or why data was rejected goes to the cloud when a person asks."""

    @property
    def on(self) -> list[Switch]:
        return [switch for switch in SWITCHES if getattr(self, switch)]


def how_to_turn_on(gateway: str, switch: Switch) -> str:
    return (
        f"`{switch}` is off at the gateway {gateway}: "
        f"set `{switch} = true` under [office] in its config file, and restart it"
    )


def why_off(db: Connection, gateway: str, switch: Switch) -> str | None:
    """Return why a gateway does not do what `switch` allows, and the remedy, or None if it does.

    `gateway` is named as in its reports. One that has sent no heartbeat is not known to be off.
    """
    if (heartbeat := _heartbeat(db, gateway)) is None:
        return None
    if not isinstance(on := heartbeat.get("office"), list):
        return (
            f"the gateway {gateway} runs Spanwise 0.1.0, which has no `{switch}`: "
            f"upgrade it, and set `{switch} = true` under [office] in its config file"
        )
    if switch not in on:
        return how_to_turn_on(gateway, switch)
    region, _, below = gateway.partition("/")
    relay = _heartbeat(db, region) if below and switch != "trends" else None
    if relay is not None and "version" not in relay:
        return f"the region {region} runs Spanwise 0.1.0, which passes no orders on: upgrade it"
    return None


def _heartbeat(db: Connection, node: str) -> dict[str, object] | None:
    return reports.body_of(db, reports.STATUS, node, heartbeats.KEY)
