"""Two cloud processes on one Postgres, under load, with one killed."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import safetensors.numpy

from spanwise import Client
from spanwise.errors import Unavailable
from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports
from support.served import credentials

SITES = [f"site-{n}" for n in range(6)]
TASK = {
    "name": "t",
    "model": {"kind": "tensors"},
    "merge": {"rule": "fedavg", "quorum": 1},
    "keep_versions": 100_000,
}


class Site:
    """Sends updates to the replicas in turn, and repeats a call elsewhere if it fails."""

    def __init__(self, name, clients):
        self._name = name
        self._clients = itertools.cycle(clients)
        self.acknowledged = []
        self.failures = 0

    def work(self, stopping):
        for count in itertools.count(1):
            if stopping.is_set():
                return
            base = self._call(lambda client: client.model("t", "latest"))
            trained = {"w": base.tensors["w"] + 1}
            # The weight makes each of its updates distinct.
            send = partial(Client.send_update, base=base, trained=trained, weight=count)
            self.acknowledged.append((self._name, self._call(send)["id"]))
            # A newer update would replace one that has not been merged yet.
            while not (self._call(self._is_merged) or stopping.wait(0.02)):
                pass

    def _is_merged(self, client):
        with Client(client.url, "reader") as reader:
            return self.acknowledged[-1] in merged(reader.versions("t", 50))

    def _call(self, call):
        for client in itertools.islice(self._clients, 100):
            with suppress(Unavailable):
                return call(client)
            self.failures += 1
        raise AssertionError("no replica answers")


def merged(versions):
    return [(c["name"], c["update"]) for version in versions for c in version["contributors"]]


def test_no_version_is_lost_or_doubled_when_a_replica_is_killed(tmp_path, postgres, redis):
    shared = {"database_url": postgres.new_database(), "redis_url": redis.url, "tasks": [TASK]}
    shared["credentials"] = credentials(**dict.fromkeys(SITES, "gateway"))
    nodes = [plan.Node("cloud", n, port) for n, port in zip("ab", free_ports(2), strict=True)]
    configs = {f"{node.name}.toml": shared | {"listen": {"port": node.port}} for node in nodes}
    operator = {node.name: {"url": node.url, "token": "admin"} for node in nodes}
    provision.write_toml(tmp_path, configs | {"operator.toml": operator})
    stopping = threading.Event()
    with Stack(tmp_path, nodes) as stack, ExitStack() as exits:
        stack.start()  # together, so both try to create the tables, the accounts and the task
        stack.client("a").seed("t", safetensors.numpy.save({"w": np.zeros(20_000, np.float32)}))
        sites = [Site(s, [exits.enter_context(Client(n.url, s)) for n in nodes]) for s in SITES]
        pool = exits.enter_context(ThreadPoolExecutor(len(sites)))
        exits.callback(stopping.set)
        working = [pool.submit(site.work, stopping) for site in sites]

        def after_more_versions(replica):
            goal = stack.client(replica).task("t")["latest"] + 10
            while stack.client(replica).task("t")["latest"] < goal:
                for ended in wait(working, 0.1).done:
                    ended.result()
            return stack.client(replica).versions("t")

        seen = after_more_versions("a")
        stack.stop("a", kill=True)
        after_more_versions("b")
        stack.start("a")
        after_more_versions("a")
        stopping.set()
        for each in working:
            each.result()
        sent = sorted(update for site in sites for update in site.acknowledged)
        stack.wait(lambda: set(sent) <= set(merged(stack.client("b").versions("t"))), "merges", 60)
        versions = stack.client("b").versions("t")
        assert sum(site.failures for site in sites) > 0
        assert sorted(merged(versions)) == sent
        lineage = [(version["number"], version["parent"]) for version in versions[1:]]
        assert lineage == [(number + 1, number) for number in range(len(versions) - 1)]
        assert [v["hash"] for v in versions[: len(seen)]] == [v["hash"] for v in seen]
        assert stack.client("a").fetch("t", "latest") == stack.client("b").fetch("t", "latest")
