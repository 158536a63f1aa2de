"""A real uplink and a real cloud, with a faulty proxy between them."""

import time
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy

from spanwise import Client
from spanwise.durations import DAY_S
from spanwise.errors import BadInput, Unavailable
from spanwise.federation import deletion, payload, reports, task_store
from spanwise.federation.sync import Call, ChildState, EnclosedUpdate, pack_call
from spanwise.federation.update import Update
from spanwise.federation.uplink import http
from spanwise.federation.uplink.link import Link, ParentSettings
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.pace import Pace
from spanwise.node.store.database import Database
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink
from support.fleet import head
from support.proxy import Proxy
from support.served import served_cloud
from support.servers import eventually, free_port

SIZE = 100_000
NOISE = np.random.default_rng(0).standard_normal(SIZE, np.float32)


class Pair(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._port = folder, free_port()
        self.proxy = self.enter_context(Proxy(self._port))
        self._ends = self.enter_context(ExitStack())
        self.pacing = {"every_s": 0}
        self.restart()

    def restart(self):
        self._ends.close()
        cloud = served_cloud(self._folder, "a", listen={"port": self._port})
        self.admin = self._ends.enter_context(self._ends.enter_context(cloud).client())
        self.database = self._ends.enter_context(closing(open_database(self._folder / "a.db")))
        self.settings = ParentSettings(url=self.proxy.url, token="a", **self.pacing)
        self.uplink = gateway_uplink(self.database, self.settings.connect())
        self.uplink.keep_pace(self.settings)

    def create(self, codec="none", size=SIZE):
        task = {"name": "t", "model": {"kind": "tensors"}, "compression": {"codec": codec}}
        self.admin.create_task(task, safetensors.numpy.save({"w": NOISE[:size]}))

    def queue(self, delta=NOISE):
        with self.database.write() as db:
            state = task_store.get(db, "t")
            Outbox(db, state).put(Update(base=state.head, weight=1), delta)

    def merged(self, number=1):
        eventually(lambda: self.admin.task("t")["latest"] == number)
        return self.admin.model("t", number).tensors["w"]

    def link(self):
        return Link(self.settings, self.uplink, dict, lambda: None)

    def uploads(self):
        return [call for call in self.proxy.calls if call.is_upload]

    def downloads(self):
        return [call for call in self.proxy.calls if call.is_download and "fixed" not in call.path]

    def fails(self, fault):
        self.proxy.arm(fault)
        with pytest.raises(Unavailable):
            self.uplink.exchange()


@pytest.fixture
def pair(tmp_path):
    with Pair(tmp_path) as pair:
        yield pair


@pytest.fixture
def joined(pair):
    pair.create()
    pair.uplink.exchange()
    pair.proxy.calls.clear()
    return pair


def test_an_upload_resumes_at_the_byte_after_both_ends_restart(joined):
    joined.queue()
    joined.fails("cut upload")
    [cut] = joined.uploads()
    eventually(lambda: joined.uplink.parent.uploaded("t", cut.path.split("/")[-1][:64]) == cut.sent)
    joined.restart()
    joined.uplink.exchange()
    assert cut.sent + joined.uploads()[1].sent == len(cut.body) == joined.uplink.traffic.up
    assert np.array_equal(joined.merged(), 2 * NOISE)


def test_a_download_resumes_at_the_byte_after_both_ends_restart_though_the_head_has_moved(joined):
    with Client(joined.proxy.url, "a") as other:
        first = other.model("t", 0)
        other.send_update(first, {"w": 2 * NOISE}, 1)
        joined.merged(1)
        joined.fails("cut download")
        other.send_update(other.model("t", 1), {"w": 4 * NOISE}, 1)
    joined.merged(2)
    joined.restart()
    joined.uplink.exchange()
    assert [len(call.reply) for call in joined.downloads()] == [2 * SIZE, 2 * SIZE]
    assert np.array_equal(head(joined.database), 2 * NOISE)
    joined.uplink.exchange()
    assert np.array_equal(head(joined.database), 4 * NOISE)


def test_a_damaged_step_fails_its_hash_and_the_whole_version_is_fetched(pair):
    pair.create("int8")
    pair.uplink.exchange()
    pair.queue()
    pair.uplink.exchange()
    expected = pair.merged()
    pair.proxy.arm("damaged download")
    pair.uplink.exchange()
    assert len(pair.downloads()[-1].reply) == 4 * SIZE
    assert np.array_equal(head(pair.database), expected)


def test_transfers_stop_at_the_budget_and_go_on_the_next_day(joined):
    joined.pacing["daily_budget_mb"] = 0.3
    joined.restart()
    joined.uplink.pace.ledger.day -= 1  # the first model came yesterday
    joined.queue()
    for _ in range(2):
        joined.uplink.exchange()
    assert [call.sent for call in joined.uploads()] == [240_000]
    assert not joined.uplink.has_news() and joined.uplink.failure is None
    joined.uplink.pace.ledger.day -= 1
    joined.uplink.exchange()
    joined.merged()
    joined.uplink.exchange()
    second_day = joined.uploads()[1].sent + sum(len(call.reply) for call in joined.downloads())
    assert second_day == 240_000 < joined.uplink.pace.status()["bytes_today"] < 300_000


def test_under_a_small_budget_routine_calls_are_spaced_but_an_incident_goes_at_once(pair):
    pair.pacing |= {"daily_budget_mb": 0.1, "heartbeat_s": 0.01, "every_s": DAY_S}
    pair.restart()
    with pair.link():
        eventually(lambda: not pair.uplink.pace.may_call)
        time.sleep(0.7)
        assert len(pair.proxy.calls) == 1
        with pair.database.write() as db:
            reports.post(db, reports.URGENT, "tilt", {})
        eventually(lambda: pair.admin.request("GET", "/v1/incidents")["incidents"])


def test_a_change_in_a_task_or_in_the_bytes_sent_brings_the_heartbeat_forward(joined, monkeypatch):
    monkeypatch.setattr("spanwise.federation.uplink.link._LOOK_EVERY_S", 0.01)
    status = {"tasks": {}, "counts": {"frames": 1}}

    def told():
        return joined.admin.status()["nodes"][0]["status"]

    with Link(joined.settings, joined.uplink, lambda: status, lambda: None) as link:
        assert eventually(told)["bytes_up"] == 0
        status = status | {"tasks": {"t": {"not_sharing": "its privacy budget is spent"}}}
        eventually(lambda: "budget is spent" in joined.admin.task("t")["waiting_for"])
        joined.queue()
        link.wake()
        eventually(lambda: told()["bytes_up"] > 0)
    status = status | {"counts": {"frames": 2}}
    link._step()  # it may have the last bytes to tell of
    status = status | {"counts": {"frames": 3}}
    time.sleep(0.02)
    link._step()
    assert told()["counts"]["frames"] < 3


def test_an_incident_overtakes_a_long_upload(joined):
    joined.proxy.bytes_per_s = 10_000
    joined.queue()
    with joined.link():
        [upload] = eventually(joined.uploads)
        with joined.database.write() as db:
            reports.post(db, reports.URGENT, "tilt", {})
        eventually(lambda: joined.admin.request("GET", "/v1/incidents")["incidents"])
        assert upload.sent < len(upload.body)
        joined.proxy.up = False


@pytest.mark.parametrize(
    ("size", "bytes_per_s", "codec"), [(SIZE, 150_000, "tight"), (9000, None, "none")]
)
def test_auto_compresses_both_ways_only_when_the_link_is_slow(pair, size, bytes_per_s, codec):
    pair.proxy.bytes_per_s = bytes_per_s
    pair.create("auto", size)
    pair.uplink.exchange()
    pair.queue(NOISE[:size])
    pair.uplink.exchange()
    merged = pair.merged()
    pair.uplink.exchange()
    assert payload.read_header(Update, pair.uploads()[0].body).codec == codec
    assert (len(pair.downloads()[-1].reply) < size) == (codec != "none")
    assert np.array_equal(merged, 2 * NOISE[:size]) == (codec == "none")
    assert np.array_equal(head(pair.database), merged)


def test_the_heartbeat_carries_the_traffic(joined):
    joined.restart()
    with joined.link():
        status = eventually(lambda: joined.admin.status()["nodes"][0]["status"])
    assert status["bytes_down"] >= 4 * SIZE and status["down_bytes_per_s"] > 0


def test_retries_back_off_with_jitter_up_to_a_limit(pair, monkeypatch):
    pair.proxy.up = False
    link, now = pair.link(), [0.0]
    monkeypatch.setattr(
        "spanwise.federation.uplink.link.time", type("Time", (), {"monotonic": lambda: now[0]})
    )
    for _ in range(14):
        link._step()
        now.insert(0, now[0] + link._step())
    pauses = [later - earlier for later, earlier in pairwise(now)][::-1]
    longest = [min(60, 0.2 * 2**attempt) for attempt in range(14)]
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, longest, strict=True))
    assert len(set(pauses[-5:])) == 5


@pytest.fixture
def small(pair, monkeypatch):
    """A joined pair whose model fits within a sync call, with an update waiting."""
    monkeypatch.setattr("spanwise.federation.aggregator.child_routes._LINGER_S", 30)
    pair.create(size=300)
    pair.uplink.exchange()
    pair.proxy.calls.clear()
    pair.queue(NOISE[:300])
    return pair


def test_a_small_round_is_one_call_with_the_update_and_the_version_inside(small):
    small.uplink.exchange(is_current=True)
    [call] = small.proxy.calls
    assert [receipt["outcome"] for receipt in call.receipts] == ["merged"]
    assert np.array_equal(head(small.database), 2 * NOISE[:300])
    assert small.uplink.traffic.down > 2 * 4 * 300 and small.uplink.traffic.up > 4 * 300
    assert not small.uplink.has_news()


def test_a_parent_of_release_0_1_is_sent_its_update_alone(small, monkeypatch):
    sync = small.uplink.parent.sync
    with monkeypatch.context() as patch:
        old = {"takes_updates": False}
        patch.setattr(small.uplink.parent, "sync", lambda call: sync(call).model_copy(update=old))
        patch.setattr(Pace, "may_send", lambda *_: False)
        small.uplink.exchange()
    small.uplink.exchange(is_current=True)
    assert [call.is_upload for call in small.proxy.calls] == [False, True, False]
    assert np.array_equal(head(small.database), 2 * NOISE[:300])


def test_an_enclosed_update_whose_answer_is_lost_is_not_sent_again(small):
    small.proxy.arm("lost receipt")
    with pytest.raises(Unavailable):
        small.uplink.exchange(is_current=True)
    small.uplink.exchange()
    assert not small.uploads() and not small.uplink.has_news()
    assert np.array_equal(head(small.database), 2 * NOISE[:300])


def test_an_enclosed_update_that_arrives_damaged_is_sent_again_alone(small, monkeypatch):
    monkeypatch.setattr("spanwise.federation.aggregator.child_routes._LINGER_S", 0)
    monkeypatch.setattr(http, "pack_call", lambda *call: pack_call(*call)[:-2] + b"\0\0")
    small.uplink.exchange(is_current=True)
    assert small.proxy.calls[0].receipts == [] and len(small.uploads()) == 1
    assert np.array_equal(small.merged(), 2 * NOISE[:300])


def test_the_enclosed_update_that_finishes_a_task_leaves_the_outbox(small):
    small.admin.update_task(small.admin.task("t")["settings"] | {"stop": {"rounds": 1}})
    small.uplink.revision += 1
    small.uplink.exchange(is_current=True)
    with small.database.read() as db:
        state = task_store.get(db, "t")
        assert state.progress.finished and not Outbox(db, state).unsent


@pytest.mark.parametrize("names", [["other/1"], ["t/1", "t/2"]])
def test_a_call_may_enclose_only_one_update_of_each_task_that_it_holds(pair, names):
    call = Call(holdings={"t": ChildState(definition="0" * 64)})
    body = pack_call(call, [EnclosedUpdate(*name.split("/"), b"x") for name in names])
    with Client(pair.proxy.url, "a") as node, pytest.raises(BadInput, match="one update of each"):
        node.request("POST", "/v1/sync/updates", content=body)


def test_under_a_budget_a_version_is_never_enclosed(pair, monkeypatch):
    monkeypatch.setattr("spanwise.federation.aggregator.child_routes._LINGER_S", 30)
    pair.pacing["daily_budget_mb"] = 1000
    pair.restart()
    pair.create(size=400)
    pair.uplink.exchange()
    pair.queue(NOISE[:400])
    pair.uplink.exchange(is_current=True)
    assert [len(call.reply) for call in pair.downloads()] == [1600, 1600]


def test_an_incident_goes_before_an_update_even_when_the_parent_has_no_news(joined):
    joined.queue()
    with joined.database.write() as db:
        reports.post(db, reports.URGENT, "tilt", {})
    joined.uplink.exchange(is_current=True)
    assert b"tilt" in joined.proxy.calls[0].body and joined.proxy.calls[1].is_upload


def test_a_lost_task_that_is_made_again_may_have_larger_updates(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(payload, "MAX_HEADER_BYTES", 2000)
    for size in (4, SIZE):
        with closing(Database(tmp_path / "cloud.db")) as cloud, cloud.write() as db:
            deletion.erase(db, "t")
        pair.create(size=size)
        pair.uplink.exchange()
        pair.queue(NOISE[:size])
        pair.uplink.exchange()
        assert pair.uplink.refusals() == {}
        assert np.array_equal(pair.merged(), 2 * NOISE[:size])
