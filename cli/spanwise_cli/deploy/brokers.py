"""The configs of a site's broker: that of `spanwise broker`, and one for an owner's Mosquitto."""

import base64
import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from spanwise_cli.deploy.plan import Toml
from spanwise_cli.deploy.provision import write_toml

BROKER_FILE = "broker.toml"
_PBKDF2_ROUNDS = 101
"""This is Mosquitto's default. The passwords are 256 random bits, so they need no stretching."""
_MOSQUITTO = """\
# For your own Mosquitto, in place of `spanwise broker`: copy this to /etc/mosquitto/conf.d/.
per_listener_settings true

# Keep what a gateway misses. By default, Mosquitto drops QoS 0, and all but 1,000 other messages.
queue_qos0_messages true
upgrade_outgoing_qos true
max_queued_messages 0
max_queued_bytes 1073741824

# Each save rewrites the whole queue, so frequent saves wear flash. A kill loses what came since.
persistence true
autosave_interval 60

# A gateway acknowledges a whole batch after one commit.
max_inflight_messages 1000
set_tcp_nodelay true
# The largest payload that a gateway takes, 32 MiB, and room for its topic.
max_packet_size 33620000

# The gateway. With no access list, it gets every topic that it maps.
listener {port} 127.0.0.1
allow_anonymous true

# Sensors on other machines. Make the password file with mosquitto_passwd.
#listener 8883
#certfile /etc/mosquitto/certs/broker.pem
#keyfile /etc/mosquitto/certs/broker.key
#password_file /etc/mosquitto/passwords
# A sensor that could choose its client id could take the gateway's, and so erase its queue.
#use_username_as_clientid true
"""


@dataclass(frozen=True)
class BrokerAccount:
    """An account at a broker, and the topics that it may read and write."""

    name: str
    password: str
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


def write_broker_configs(folder: Path, port: int) -> None:
    config = {"data_dir": f"data/broker-{port}", "listeners": [{"port": port}]}
    write_toml(folder, {BROKER_FILE: config})
    (folder / "mosquitto.conf").write_text(_MOSQUITTO.format(port=port))


def guarded_config(data_dir: str, port: int, accounts: Iterable[BrokerAccount]) -> Toml:
    """Return the config of a broker in a container, which all reach with TLS and a password."""
    listener = {"host": "0.0.0.0", "port": port, "cert_file": "tls.pem", "key_file": "tls.key"}
    return {"data_dir": data_dir, "listeners": [listener], "accounts": list(map(asdict, accounts))}


def password_file(accounts: Iterable[BrokerAccount]) -> str:
    """Return Mosquitto's `password_file`."""
    return "".join(f"{account.name}:{_hashed(account.password)}\n" for account in accounts)


def access_list(accounts: Iterable[BrokerAccount]) -> str:
    """Return Mosquitto's `acl_file`."""
    lines = []
    for account in accounts:
        lines.append(f"user {account.name}")
        lines += [f"topic read {topic}" for topic in account.reads]
        lines += [f"topic write {topic}" for topic in account.writes]
    return "".join(f"{line}\n" for line in lines)


def _hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _PBKDF2_ROUNDS)
    encoded = "$".join(base64.b64encode(part).decode() for part in (salt, digest))
    return f"$7${_PBKDF2_ROUNDS}${encoded}"
