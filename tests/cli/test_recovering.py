"""An operator's mistakes, and the ways back from them."""

import shutil
from contextlib import closing

import pytest

from spanwise import Client, errors
from spanwise.node.store import blobs
from spanwise.node.store.database import Database
from spanwise.settings import load
from spanwise_cli.commands.task import _problems
from spanwise_cloud import service
from spanwise_cloud.config import CloudConfig
from spanwise_region.config import RegionConfig
from support.command import spanwise, spanwise_json
from support.served import served_cloud, serving
from support.servers import free_port


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--url", "http://hq.invalid"], "in the clear"),
        (["--url", "http://127.0.0.1:eighty"], "Port"),
        (["--url", "http://127.0.0.1:1", "--node", "region-1"], "not both"),
    ],
)
def test_a_doubtful_url_is_refused_before_a_token_is_sent(options, cause, monkeypatch):
    monkeypatch.setattr(Client, "request", lambda *_: pytest.fail("it called"))
    with pytest.raises(errors.BadInput, match=cause):
        spanwise("status", "--token", "secret", *options)


@pytest.mark.parametrize(
    ("role", "file", "settings"),
    [
        ("key-holder", "key-holder.db", ""),
        ("party", "party.db", 'name = "a"\ntable = "a.csv"'),
        ("label-holder", "holder.db", 'table = "a.csv"\nlabels = "b.csv"\nparties = {}'),
    ],
)
def test_every_role_is_backed_up_but_only_where_it_has_run(tmp_path, role, file, settings):
    listen = "" if role == "label-holder" else f"\nlisten.port = {free_port()}"
    (tmp_path / "node.toml").write_text(settings + listen)
    arguments, key = [role, tmp_path / "node.toml", tmp_path / "backup"], b"k" * (2 << 20)
    with pytest.raises(errors.BadInput, match="has this node run here"):
        spanwise("backup", *arguments)
    with closing(Database(tmp_path / "data" / file)) as database, database.write() as db:
        blobs.put(db, "key", key)
    spanwise("backup", *arguments)
    shutil.move(tmp_path / "data", tmp_path / "old")
    with pytest.raises(errors.BadInput, match="own database"):
        spanwise("restore", *arguments[:2], tmp_path / "old" / file)
    spanwise("restore", *arguments)
    with closing(Database(tmp_path / "data" / file)) as database, database.read() as db:
        assert blobs.read(db, "key") == key


def test_a_damaged_database_or_a_mistyped_url_is_named(tmp_path):
    (tmp_path / "node.db").write_bytes(b"x" * 50_000)
    with pytest.raises(errors.Unavailable, match="not a database"):
        Database(tmp_path / "node.db")
    with pytest.raises(errors.BadInput, match="HOST:PORT"):
        Database("postgresql://user:secret/name@127.0.0.1:port/name")


def test_a_node_that_is_locked_out_comes_back_with_its_config(tmp_path):
    spanwise("init", tmp_path, "--regions", 1, "--gateways", 1, "--port", free_port())
    with serving(service.running, load(CloudConfig, tmp_path / "cloud.toml")):
        spanwise("node", "revoke", "region-1", "--dir", tmp_path)
        code = spanwise_json("node", "invite", "region-1", "--dir", tmp_path)["code"]
        spanwise("rotate", tmp_path / "region-1.toml", "--code", code)
        parent = load(RegionConfig, tmp_path / "region-1.toml").parent
        with Client(parent.url, parent.token.get_secret_value()) as client:
            assert client.request("GET", "/v1/token")["role"] == "region"


def test_a_peer_rotates_its_token_and_a_task_is_deleted_by_an_admin_alone(tmp_path):
    with served_cloud(tmp_path) as cloud:
        admin = cloud.client()
        peer = cloud.client(admin.add_account("p", "peer"))
        assert peer.request("PUT", "/v1/token", json={"token_sha256": "0" * 64})["name"] == "p"
        admin.create_task({"name": "t", "model": {"kind": "tensors"}})
        with pytest.raises(errors.Forbidden):
            cloud.client("reader").delete_task("t")
        admin.delete_task("t")
        assert admin.tasks() == []


def test_status_shows_why_a_node_sends_nothing_whatever_else_it_reports():
    tasks = {"a": {"not_sharing": "its budget is spent"}, "b": 7}
    shown = _problems({"tasks": tasks, "refused": {"c": "too\nlarge"}})
    assert shown == "a: its budget is spent; c: refused: too large"
    both = {"a": {"notice": "a label is unknown", "not_sharing": "its budget is spent"}}
    assert _problems({"tasks": both}) == "a: a label is unknown; its budget is spent"
    assert _problems({"tasks": [], "refused": "x"}) == ""
