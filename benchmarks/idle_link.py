"""Counts the bytes and connections of an idle gateway's link, through a relay, with TLS on.

The heartbeat and the long poll run 100 times faster than by default, and the count is scaled to a
day. Run it as `PYTHONPATH=tests python benchmarks/idle_link.py`.
"""

import select
import socket
import socketserver
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from spanwise import Client
from spanwise.federation.uplink import http
from spanwise.federation.uplink.link import ParentSettings
from spanwise_cli.deploy import certificates
from spanwise_edge import service
from spanwise_edge.config import GatewayConfig
from support.fleet import zeros
from support.served import served_cloud
from support.servers import free_port

SPEED, HOURS = 100, 2
counts = Counter()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        counts["connections"] += 1
        upstream = socket.create_connection(("127.0.0.1", self.server.upstream))
        with upstream, suppress(ConnectionError):
            other = {self.request: upstream, upstream: self.request}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                counts["bytes"] += len(data)
                other[source].sendall(data)


def measure(folder):
    authority, port = certificates.new_authority(), free_port()
    identity = certificates.issue(authority, ["127.0.0.1"])
    files = {name: folder / name for name in ("ca_file", "cert_file", "key_file")}
    texts = authority.certificate_pem, identity.certificate_pem, identity.key_pem
    for file, text in zip(files.values(), texts, strict=True):
        file.write_text(text)
    ca_file = files.pop("ca_file")
    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.upstream, relay.daemon_threads = port, True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    http.WATCH_S /= SPEED
    parent = {"url": f"https://127.0.0.1:{relay.server_address[1]}", "token": "site"}
    parent |= {"heartbeat_s": ParentSettings.model_fields["heartbeat_s"].default / SPEED}
    config = GatewayConfig(
        name="site",
        data_dir=folder / "site",
        parent=parent | {"ca_file": ca_file},
        ingest={"broker": {"port": free_port()}},
    )
    with served_cloud(folder, ["site"], listen={"port": port} | files):
        with Client(f"https://127.0.0.1:{port}", "admin", ca_file) as admin:
            admin.create_task({"name": "t", "model": {"kind": "tensors"}}, zeros().to_bytes())
        with service.running(config):
            time.sleep(10)
            counts.clear()
            time.sleep(HOURS * 3600 / SPEED)
            return {name: counts[name] * 24 / HOURS for name in ("bytes", "connections")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        day = measure(Path(scratch))
    print(f"{day['bytes'] / 1e6:.2f} MB and {day['connections']:.0f} new connections a day")
