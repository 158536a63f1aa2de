"""What each release stored still opens, and gives the answers that it gave then."""

import hashlib
import json
import shutil
import tarfile
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import tomli_w

from spanwise import settings
from spanwise.signals.files import write_csv
from spanwise_cloud import service as cloud_service
from spanwise_cloud.config import CloudConfig
from spanwise_edge import Predictor
from spanwise_edge import service as gateway_service
from spanwise_edge.config import GatewayConfig
from spanwise_region import service as region_service
from spanwise_region.config import RegionConfig
from support import pictures
from support.command import spanwise
from support.ringing import ringing
from support.served import serving
from support.servers import eventually, free_port

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/stores.tar.xz"))
NODES = {
    "cloud": ("cloud", cloud_service, CloudConfig),
    "region-1": ("region", region_service, RegionConfig),
    "gateway-1": ("gateway", gateway_service, GatewayConfig),
}
NOT_STORED = {"seen", "link", "used_bytes", "waiting_for", "state"}
"""Keys that describe the running process or the present time, and not what was stored."""


class Release:
    """A release's fleet in a folder of its own, moved to free ports."""

    def __init__(self, source, folder):
        self.folder = folder
        self.answers = json.loads((source / "answers.json").read_text())
        with tarfile.open(source / "stores.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        ports = {name: free_port() for name in NODES}
        for name, parent in zip(NODES, [None, *NODES], strict=False):
            config = tomllib.loads((source / f"{name}.toml").read_text())
            config["listen"]["port"] = ports[name]
            if parent:
                config["parent"]["url"] = f"http://127.0.0.1:{ports[parent]}"
            if "ingest" in config:
                config["ingest"]["broker"]["port"] = free_port()
            self.config(name).write_text(tomli_w.dumps(config))

    def config(self, name):
        return self.folder / f"{name}.toml"

    @contextmanager
    def running(self, name):
        _, service, kind = NODES[name]
        token = (self.folder / f"secrets/{name}-admin.token").read_text().strip()
        config = settings.load(kind, self.config(name))
        with serving(service.running, config) as served, served.http(token) as http:
            yield http

    def differences(self, name):
        with self.running(name) as http:
            return [
                difference
                for route, then in self.answers[name].items()
                for difference in differences(then, answer(http, route), route)
            ]


def answer(http, route):
    reply = http.get(route).raise_for_status()
    if reply.headers["content-type"] == "application/json":
        return reply.json()
    return {"sha256": hashlib.sha256(reply.content).hexdigest()}


def differences(then, now, where):
    """Yield what `now` lacks of `then`. It may have further keys, and further items in a list."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - NOT_STORED:
            yield from differences(then[key], now.get(key, "absent"), f"{where} {key}")
    elif isinstance(then, list) and isinstance(now, list):
        for index, item in enumerate(then):
            if all(any(differences(item, other, where)) for other in now[index:] + now[:index]):
                same_place = now[index] if index < len(now) else "absent"
                yield from differences(item, same_place, f"{where} {index}")
    elif now != (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then):
        yield f"{where}: was {then!r}, is {now!r}"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return Release(request.param, tmp_path)


def test_a_changed_or_lost_value_is_a_difference_and_a_new_one_is_not():
    then = {"a": [{"x": 1.0}, {"x": 2.0}], "b": "text"}
    assert not any(differences(then, {"a": [{"x": 0}, *then["a"]], "b": "text", "c": 1}, ""))
    assert len(list(differences(then, {"a": [{"x": 1.0}]}, ""))) == 2


@pytest.mark.parametrize("name", NODES)
def test_a_node_opens_its_store_whole(release, name):
    assert release.differences(name) == []


@pytest.mark.parametrize("name", NODES)
def test_a_backup_restores_whole(release, name):
    shutil.rmtree(release.folder / "data")
    spanwise("restore", NODES[name][0], release.config(name), release.folder / f"{name}.backup")
    assert release.differences(name) == []


def test_a_clouds_backup_restores_into_postgres(release, postgres):
    config = release.config("cloud")
    config.write_text(f'database_url = "{postgres.new_database()}"\n{config.read_text()}')
    spanwise("restore", "cloud", config, release.folder / "cloud.backup")
    assert release.differences("cloud") == []


def test_an_update_that_was_not_sent_is_delivered(release):
    assert release.answers["gateway-1"]["/v1/status"]["tasks"]["state"]["unsent"] == 1
    with ExitStack() as stack:
        cloud, _, gateway = (stack.enter_context(release.running(name)) for name in NODES)
        eventually(lambda: answer(gateway, "/v1/status")["tasks"]["state"]["unsent"] == 0)
        stored = release.answers["cloud"]["/v1/tasks/state"]["latest"]
        eventually(lambda: answer(cloud, "/v1/tasks/state")["latest"] > stored)


def test_its_models_still_predict(release):
    with release.running("gateway-1") as http:
        served = {
            task: Predictor(http.get(f"/v1/tasks/{task}/served").content)
            for task in ("state", "lining", "sway", "safety")
        }
    record, photo = release.folder / "loose.csv", release.folder / "crack.jpg"
    write_csv(record, ringing(8.0, seed=100))
    photo.write_bytes(pictures.photo(1, cracked=True))
    assert served["state"].predict(record).label == "loose"
    assert served["lining"].predict(photo).scores.keys() == {"sound", "crack"}
