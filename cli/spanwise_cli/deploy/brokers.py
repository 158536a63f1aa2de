"""The configs of a site's broker: that of `spanwise broker`, and one for an owner's Mosquitto."""

from pathlib import Path

from spanwise_cli.deploy.provision import write_toml

BROKER_FILE = "broker.toml"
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


def write_broker_configs(folder: Path, port: int) -> None:
    config = {"data_dir": f"data/broker-{port}", "listeners": [{"port": port}]}
    write_toml(folder, {BROKER_FILE: config})
    (folder / "mosquitto.conf").write_text(_MOSQUITTO.format(port=port))
