"""A service in this process, on a real socket: quicker to start than support.stack."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from spanwise import Client
from spanwise.node.access.accounts import hash_token
from spanwise.node.web.server import bind, server_of
from spanwise_cloud import service
from spanwise_cloud.config import CloudConfig
from support.servers import eventually, free_port


@dataclass
class Served:
    """Each account's token is its name."""

    url: str

    def client(self, name="admin"):
        return Client(self.url, name)

    def http(self, name="admin"):
        headers = {"Authorization": f"Bearer {name}"} if name else {}
        return httpx.Client(base_url=self.url, headers=headers, verify=False, timeout=60)


def credentials(**roles):
    roles = {"admin": "admin", "reader": "reader"} | roles
    return [{"name": n, "role": role, "token_sha256": hash_token(n)} for n, role in roles.items()]


@contextmanager
def serving(running, config):
    with bind(config.listen) as listener, running(config) as app:
        server = server_of(app, config.listen)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield Served(f"http://127.0.0.1:{config.listen.port}")
        finally:
            server.should_exit = True
            thread.join()


def served_cloud(folder, gateways="ab", **settings):
    config = {"data_dir": folder, "listen": {"port": free_port()}}
    config["credentials"] = credentials(**dict.fromkeys(gateways, "gateway"))
    return serving(service.running, CloudConfig.model_validate(config | settings))
