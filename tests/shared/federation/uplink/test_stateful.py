"""The real cloud, region and uplinks under any order of work, faults, restarts and rollbacks."""

from collections import Counter
from contextlib import suppress

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from spanwise.errors import SpanwiseError, Unavailable
from spanwise.federation import task_store, versions
from spanwise.federation.aggregator import intake, slots, status
from spanwise.federation.layout import digest
from spanwise.federation.uplink.outbox import Outbox
from spanwise_cloud import registry
from spanwise_edge.uplink import gateway_uplink
from spanwise_lab.experiment.fleet import DEADLINE_S
from spanwise_region.region import Region
from support.fleet import gateway, head, queue, tensor_fleet

SIZE = 8
gateways = st.sampled_from(["a", "b"])
faults = st.sampled_from([None, None, "down", "cut upload", "lost receipt", "cut download"])


class FaultyParent:
    def __init__(self, parent):
        self._parent = parent
        self.fault = None
        self.sent = []

    def __getattr__(self, name):
        if self.fault == "down":
            raise Unavailable("down")
        return getattr(self._parent, name)

    def upload(self, task, update_id, payload, offset):
        self.sent.append(payload)
        if self.fault == "cut upload":
            child, piece = self._parent.connect().name, payload[offset:][: len(payload) // 3]
            with self._parent.aggregator.database.write() as db:
                intake.extend_upload(db, task, child, update_id, offset, piece)
            raise Unavailable("cut")
        receipt = self._parent.upload(task, update_id, payload, offset)
        if self.fault == "lost receipt":
            raise Unavailable("lost")
        return receipt

    def sync_with(self, call, updates):
        self.sent += [update.payload for update in updates]
        if self.fault in ("down", "cut upload"):
            raise Unavailable("cut")
        answer = self._parent.sync_with(call, updates)
        if self.fault:
            raise Unavailable("lost")
        return answer

    def download(self, task, part, offset):
        data = b"".join(self._parent.download(task, part, offset))
        if self.fault == "cut download":
            yield data[: len(data) // 2]
            raise Unavailable("cut")
        yield data


class Federation(RuleBasedStateMachine):
    """Each gateway trains towards a point of its own, so the fleet must end at their mean."""

    @initialize(
        regions=st.integers(0, 2),
        codec=st.sampled_from(["none", "int8", "top-k"]),
        quorum=st.sampled_from(["all", 1]),
    )
    def start(self, regions, codec, quorum):
        compression = {"codec": codec, "keep": 0.5}
        self.fleet = tensor_fleet(
            "ab", regions, SIZE, merge={"quorum": quorum}, compression=compression, keep_versions=2
        )
        self.targets = dict(zip("ab", np.random.default_rng(0).normal(size=(2, SIZE)), strict=True))
        self.parents = {name: FaultyParent(link) for name, link in self.fleet.links.items()}
        for name, node in self.nodes().items():
            node.uplink.parent = self.parents[name]

    def nodes(self):
        return {node.name: node for node in (*self.fleet.regions, *self.fleet.gateways)}

    def pick(self, data):
        return data.draw(st.sampled_from(sorted(self.parents)))

    @rule(name=gateways, fault=faults, is_current=st.booleans())
    def train_and_call(self, name, fault, is_current):
        """A child may be wrong to think that it has heard everything."""
        self.train(name)
        self.call(name, fault, is_current)

    @rule(name=gateways)
    def train(self, name):
        queue(self.fleet, name, (self.targets[name] - head(gateway(self.fleet, name).database)) / 2)

    @rule(data=st.data(), fault=faults)
    def exchange(self, data, fault):
        self.call(self.pick(data), fault)

    def call(self, name, fault, is_current=False):
        self.parents[name].fault = fault
        with suppress(Unavailable):
            self.nodes()[name].uplink.exchange(is_current)
        self.parents[name].fault = None

    @rule(wait_s=st.sampled_from([0, DEADLINE_S, 4 * DEADLINE_S]), fault=faults)
    def merge(self, wait_s, fault):
        self.fleet.now += wait_s
        for region in self.fleet.regions:
            region.tick()
            self.call(region.name, fault)
        self.fleet.cloud.tick()

    @rule(data=st.data())
    def deliver_an_old_copy(self, data):
        parent = self.parents[self.pick(data)]
        if parent.sent:
            with suppress(SpanwiseError):
                parent.aggregator.accept(
                    parent.connect(), "t", data.draw(st.sampled_from(parent.sent))
                )

    @rule(data=st.data())
    def restart(self, data):
        name = self.pick(data)
        node, parent = self.nodes()[name], self.parents[name]
        if isinstance(node, Region):
            node.uplink = Region(name, node.database, node.clock, parent).uplink
        else:
            node.uplink = gateway_uplink(node.database, parent)

    @rule()
    def roll_back(self):
        with self.fleet.cloud.database.write() as db:
            registry.roll_back(db, "t", "latest", "ann", self.fleet.now)

    @invariant()
    def versions_have_no_gaps_and_no_update_is_fresh_in_two(self):
        with self.fleet.cloud.database.read() as db:
            listed = status.version_history(db, "t", "cloud", 1000)
        assert [version["number"] for version in listed] == list(range(len(listed)))
        fresh = Counter(c["update"] for v in listed for c in v["contributors"] if c["fresh"])
        assert set(fresh.values()) <= {1}

    @invariant()
    def every_node_holds_the_versions_that_it_names(self):
        for node in (self.fleet.cloud, *self.nodes().values()):
            with node.database.read() as db:
                for version in task_store.get(db, "t").progress.versions():
                    assert digest(versions.vector(db, "t", version.hash)) == version.hash

    def teardown(self):
        if not hasattr(self, "fleet"):
            return
        fleet = self.fleet
        for _ in range(3):
            fleet.round()
        for name, node in self.nodes().items():
            self.is_delivered(name, node)
            assert fleet.state(node.database).head == fleet.state().head
        for node in fleet.gateways:
            node.work = lambda _, name=node.name: self.train(name)
        for _ in range(8):
            fleet.round()
        mean = (self.targets["a"] + self.targets["b"]) / 2
        assert np.linalg.norm(head(fleet.cloud.database) - mean) < 0.3 * np.linalg.norm(mean)

    def is_delivered(self, name, node):
        with node.database.read() as db:
            box = Outbox(db, task_store.get(db, "t"))
        with self.parents[name].aggregator.database.read() as db:
            slot = slots.find(db, "t", name)
        assert not box.unsent and not box.state.unmerged
        assert slot is None or (slot.sequence, slot.fresh_since) == (box.state.sequence, None)
        assert slot or not box.state.acknowledged


TestFederation = Federation.TestCase
TestFederation.settings = settings(max_examples=20, stateful_step_count=25)
