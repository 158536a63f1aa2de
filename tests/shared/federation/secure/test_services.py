"""A cloud, three regions and a key holder as processes. Members restart before every exchange."""

from contextlib import closing, suppress

import numpy as np
import pytest

from spanwise.client import Client
from spanwise.errors import Forbidden, Unavailable
from spanwise.federation import task_store
from spanwise.federation.update import Update
from spanwise.federation.uplink.http import HttpParent
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.access.accounts import hash_token, new_token
from spanwise.settings import read_toml
from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink
from support.fleet import zeros

SIZE = 70_000
UPDATES = {"a": (1.0, 1), "b": (2.0, 1), "c": (4.0, 2), "d": (-3.0, 4)}


class Member:
    def __init__(self, stack, name):
        self.name, self.path = name, stack.folder / f"{name}.db"
        self.url = stack.nodes["region-1"].url
        self.token = stack.client("region-1").add_account(name, "gateway")

    def exchange(self, queued=None):
        """Returns the tasks that it has a model of. `queued` names one to send an update of."""
        parent = HttpParent(self.url, self.token)
        with closing(open_database(self.path)) as database, closing(parent.caller):
            if queued:
                with database.write() as db:
                    state, (value, weight) = task_store.get(db, queued), UPDATES[self.name]
                    update = Update(base=state.head, weight=weight)
                    Outbox(db, state).put(update, np.full(SIZE, value, "f4"))
            with suppress(Unavailable):
                gateway_uplink(database, parent).exchange()
            with database.read() as db:
                return [state.name for state in task_store.every(db) if state.progress.head]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, ports, token = tmp_path_factory.mktemp("secure"), iter(free_ports(5)), new_token()
    nodes = plan.tiers(3, [], ports, 1)
    nodes.append(plan.Node("key-holder", "keys", next(ports)))
    for region in nodes[1:4]:
        region.config = {"parent": {"every_s": 0, "max_retry_s": 0.5}}
    addresses = [{"url": node.url, "token": token} for node in nodes[2:]]
    nodes[1].config["secure"] = {"peers": addresses[:2], "key_holder": addresses[2]}
    provision.write_folder(folder, nodes)
    for node in nodes[2:]:
        config = read_toml(folder / f"{node.name}.toml")
        peer = {"name": "region-1", "role": "peer", "token_sha256": hash_token(token)}
        config["credentials"].append(peer)
        provision.write_toml(folder, {f"{node.name}.toml": config})
    with Stack(folder, nodes) as stack:
        stack.start()
        stack.members = [Member(stack, name) for name in UPDATES]
        yield stack


def begin(stack, scheme, step_s=60):
    """Every member has joined a cohort of a new task, named for its scheme."""
    settings = {"name": scheme, "model": {"kind": "tensors"}, "merge": {"rule": "fedavg"}}
    secure = {"secure": {"scheme": scheme, "step_s": step_s}, "cloud_merge": {"quorum": 1}}
    stack.client().create_task(settings | secure, zeros(SIZE).to_bytes())
    stack.wait(lambda: all(scheme in m.exchange() for m in stack.members), "the task to arrive")
    for member in stack.members:
        member.exchange(queued=scheme)


def until(stack, task, text, members=()):
    def check():
        waiting_for = stack.client("region-1").task(task)["waiting_for"]
        if text not in waiting_for:
            for member in members:
                member.exchange()
        return text in waiting_for

    stack.wait(check, f"the region to wait for {text!r}", 60)


def result(stack, task, members=()):
    def check():
        for member in members:
            member.exchange()
        return stack.client().task(task)["latest"]

    stack.wait(check, "a version", 60)
    return stack.client().model(task, 1).tensors["w"]


def test_masks_outlast_a_killed_region_and_a_member_that_never_uploads(stack):
    a, b, c, d = stack.members
    begin(stack, "masks", step_s=15)
    until(stack, "masks", "a, b, c, d to deal")
    for member in (d, c, b, a):
        member.exchange()
    until(stack, "masks", "b, c, d to upload", [a])
    stack.stop("region-1", kill=True)
    stack.start("region-1")
    assert result(stack, "masks", [a, b, c]) == pytest.approx(np.full(SIZE, 11 / 4))
    assert stack.client().versions("masks")[1]["shares"].keys() == {f"region-1/{n}" for n in "abc"}
    with Client(a.url, a.token) as client, pytest.raises(Forbidden, match="no plain update"):
        client.send_update(stack.client().model("masks", 1), {"w": np.ones(SIZE)}, 1)


def test_shamir_waits_with_one_server_of_three_and_opens_with_two(stack):
    begin(stack, "shamir")
    until(stack, "shamir", "to upload")
    stack.stop("region-2", kill=True)
    stack.stop("region-3", kill=True)
    until(stack, "shamir", "needs 2 holders, and 1 answer", stack.members)
    stack.start("region-3")
    assert result(stack, "shamir") == pytest.approx(np.full(SIZE, -1 / 8))


def test_ckks_waits_for_its_key_holder_which_keeps_its_key_through_a_restart(stack):
    begin(stack, "ckks")
    until(stack, "ckks", "to upload")
    stack.stop("keys", kill=True)
    until(stack, "ckks", "gave no key", stack.members)
    stack.start("keys")
    assert result(stack, "ckks") == pytest.approx(np.full(SIZE, -1 / 8))


def test_only_peers_reach_a_holder_and_no_aggregator_holds_a_ckks_key(stack):
    member = stack.members[0]
    with Client(member.url, member.token) as client:
        with pytest.raises(Forbidden, match="peer"):
            client.request("GET", "/v1/holders/shamir/key")
        with pytest.raises(Unavailable, match="404"):
            client.request("GET", "/v1/holders/ckks/key")
