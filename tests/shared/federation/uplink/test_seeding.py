"""A task's first model, on its way from a gateway to the cloud."""

from contextlib import closing

import numpy as np
import pytest

from spanwise.errors import BadInput, Conflict, Restart, Unavailable
from spanwise.federation.layout import digest
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.uplink.http import HttpParent
from spanwise.federation.uplink.sending import seed_blob
from spanwise.node.store import blobs
from spanwise.node.store.database import Database
from spanwise_cloud import registry
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink
from spanwise_region import service
from spanwise_region.config import RegionConfig
from support.fleet import gateway, head, play, tensor_fleet, tensor_task
from support.proxy import Proxy
from support.served import credentials, served_cloud, serving
from support.servers import eventually, free_port

WEIGHTS = np.random.default_rng(0).standard_normal(300_000, np.float32)
FIRST = ModelFile(ModelDescription(), {"w": WEIGHTS}).to_bytes()


def make_first_model(database, task):
    with database.write() as db:
        blobs.put(db, seed_blob(task), FIRST)


@pytest.fixture
def half_sent(tmp_path, database_url):
    port = free_port()
    with (
        served_cloud(tmp_path, listen={"port": port}, database_url=database_url) as cloud,
        Proxy(port) as proxy,
    ):
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}})
        uplink = gateway_uplink(open_database(None), HttpParent(proxy.url, "a"))
        make_first_model(uplink.database, "t")
        proxy.arm("cut upload")
        with pytest.raises(Unavailable):
            uplink.exchange()
        eventually(lambda: uplink.parent.uploaded("t", digest(FIRST)) == len(FIRST) // 2)
        yield cloud, proxy, uplink


def test_a_first_model_resumes_at_the_byte(half_sent):
    cloud, proxy, uplink = half_sent
    uplink.exchange()
    assert sum(call.sent for call in proxy.calls if call.is_upload) == len(FIRST)
    assert np.array_equal(cloud.client().model("t", 0).tensors["w"], WEIGHTS)


def test_a_first_model_that_is_damaged_on_the_way_is_sent_again(half_sent):
    cloud, proxy, uplink = half_sent
    proxy.arm("damaged upload")
    with pytest.raises(Restart):
        uplink.exchange()
    uplink.exchange()
    assert np.array_equal(cloud.client().model("t", 0).tensors["w"], WEIGHTS)


def test_a_first_model_that_is_overtaken_leaves_nothing_behind(half_sent, database_url):
    cloud, _, uplink = half_sent
    cloud.client("b").seed("t", FIRST)
    uplink.exchange()
    with closing(Database(database_url)) as database, database.read() as db:
        assert blobs.size(db, "upload/t/a") == 0
    with uplink.database.read() as db:
        assert blobs.size(db, seed_blob("t")) == 0


def test_a_running_region_passes_a_first_model_on_across_a_cut(tmp_path):
    port = free_port()
    with (
        served_cloud(tmp_path, listen={"port": port}, credentials=credentials(r="region")) as cloud,
        Proxy(port) as proxy,
    ):
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}})
        config = RegionConfig(
            name="r",
            data_dir=tmp_path,
            listen={"port": free_port()},
            credentials=credentials(a="gateway"),
            parent={"url": proxy.url, "token": "r"},
        )
        with serving(service.running, config) as region:
            eventually(region.client().tasks)
            proxy.arm("cut upload")
            region.client("a").seed("t", FIRST)
            eventually(lambda: region.client().task("t")["latest"] == 0)
        assert proxy.fired["cut upload"] == 1
        assert np.array_equal(cloud.client().model("t", 0).tensors["w"], WEIGHTS)


@pytest.fixture
def cut_off():
    """A region that has heard of a new task, and then lost the cloud."""
    fleet = tensor_fleet("a", regions=1)
    with fleet.cloud.database.write() as db:
        registry.create(db, tensor_task(name="new"), "ann")
    fleet.regions[0].uplink.exchange()
    fleet.links["region-1"].up = False
    return fleet


def test_a_region_keeps_a_first_model_for_the_cloud_and_other_tasks_go_on(cut_off):
    make_first_model(gateway(cut_off, "a").database, "new")
    play(cut_off, {"a": (2, 1)}, cut=["region-1"])
    assert head(cut_off.regions[0].database).tolist() == [2] * 4
    play(cut_off, {})
    assert np.array_equal(head(cut_off.cloud.database, "new"), WEIGHTS)


def test_a_region_refuses_what_the_cloud_would(cut_off):
    [region] = cut_off.regions
    with pytest.raises(BadInput, match="NaN"):
        region.seed("new", ModelFile(ModelDescription(), {"w": WEIGHTS * np.nan}).to_bytes(), "a")
    region.seed("new", FIRST, "a")
    with pytest.raises(Conflict, match="on its way"):
        region.seed("new", FIRST, "b")
