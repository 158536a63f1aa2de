"""What a restore must not undo, and who may use a node's data."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tomli_w

from spanwise import errors
from spanwise.federation import reports
from spanwise.node.access.accounts import hash_token
from spanwise.node.service import guard_revocations
from spanwise.node.store import locks
from spanwise.node.store.database import Database
from spanwise.node.store.scratch import scratch_folder
from spanwise.settings import load
from spanwise_cloud import service
from spanwise_cloud.config import CloudConfig
from support.command import spanwise, spanwise_json
from support.fleet import zeros
from support.served import credentials, served_cloud, serving
from support.servers import eventually, free_port
from support.stack import running_stack

SPANWISE = [sys.executable, "-m", "spanwise_cli"]


@pytest.fixture
def config(tmp_path):
    settings = {
        "listen": {"port": free_port()},
        "credentials": credentials(a="gateway", b="reader"),
    }
    (tmp_path / "cloud.toml").write_text(tomli_w.dumps(settings))
    return tmp_path / "cloud.toml"


@contextmanager
def running(config):
    @contextmanager
    def guarded(settings):
        with service.running(settings) as app:
            guard_revocations(app, config)
            yield app

    with serving(guarded, load(CloudConfig, config)) as cloud:
        yield cloud


def works(cloud, token):
    with cloud.http(token) as http:
        return http.get("/v1/token").status_code == 200


def test_a_restore_keeps_later_revocations_and_later_accounts(config, tmp_path):
    with running(config) as cloud, cloud.client() as admin:
        stolen, kept = (admin.add_account(name, "reader") for name in ("stolen", "kept"))
        spanwise("backup", "cloud", config, tmp_path / "backup")
        admin.revoke("stolen")
        admin.revoke("a")
        later = admin.add_account("later", "gateway")
    spanwise("restore", "cloud", config, tmp_path / "backup", "--replace")
    with running(config) as cloud:
        found = [works(cloud, token) for token in (stolen, "a", kept, later)]
    assert found == [False, False, True, True]


def test_with_the_database_lost_only_the_configs_tokens_work_until_they_are_resumed(
    config, tmp_path
):
    with running(config) as cloud, cloud.client() as admin:
        stolen, kept, _ = (admin.add_account(name, "reader") for name in ("stolen", "kept", "old"))
        admin.revoke("old")
        spanwise("backup", "cloud", config, tmp_path / "backup")
        admin.revoke("stolen")
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "cloud.revoked").unlink()
    answer = spanwise_json("restore", "cloud", config, tmp_path / "backup")
    assert answer["suspended"] == ["kept", "stolen"]
    with running(config) as cloud:
        assert [works(cloud, token) for token in (stolen, kept, "a")] == [False, False, True]
        spanwise("node", "resume", "kept", "--url", cloud.url, "--token", "admin")
        assert [works(cloud, token) for token in (stolen, kept)] == [False, True]
        with pytest.raises(errors.Conflict, match="not suspended"):
            spanwise("node", "resume", "old", "--url", cloud.url, "--token", "admin")


@pytest.mark.parametrize("restored", [True, False])
def test_a_new_database_takes_no_ended_token_from_the_config(config, tmp_path, restored):
    with running(config) as cloud, cloud.client() as admin:
        spanwise("backup", "cloud", config, tmp_path / "backup")
        admin.revoke("a")
        with cloud.http("b") as http:
            http.put("/v1/token", json={"token_sha256": hash_token("new")}).raise_for_status()
    shutil.rmtree(tmp_path / "data")
    if restored:
        spanwise("restore", "cloud", config, tmp_path / "backup")
    with running(config) as cloud:
        assert [works(cloud, token) for token in ("a", "b", "admin")] == [False, False, True]


def publish(node, value):
    before = node.task("t")["latest"]
    node.send_update(node.model("t", "latest"), {"w": np.full(4, value, np.float32)}, 1)
    eventually(lambda: node.task("t")["latest"] > before)
    return node.task("t")["latest"]


@pytest.mark.parametrize("lost", [False, True])
def test_no_node_keeps_an_older_model_under_a_restored_clouds_number(tmp_path, lost):
    def model(node, number):
        with suppress(errors.NotFound):  # the region may not have heard of the task yet
            with_number = [task["latest"] for task in stack.client(node).tasks()] == [number]
            return with_number and stack.client(node).model("t", number).tensors["w"][0]
        return None

    files = "cloud", tmp_path / "cloud.toml", tmp_path / "backup"
    with running_stack(tmp_path, regions=1) as stack:
        cloud = stack.client()
        task = {"name": "t", "model": {"kind": "tensors"}, "merge": {"quorum": 1, "clip": 0}}
        cloud.create_task(task, zeros().to_bytes())
        site = type(cloud)(cloud.url, cloud.add_account("site", "gateway"))
        spanwise("backup", *files)
        assert publish(site, 1) == 1
        eventually(lambda: model("region-1", 1) == 1)
        stack.stop("cloud")
        if lost:
            shutil.rmtree(tmp_path / "data" / "cloud")
        spanwise("restore", *files, "--replace")
        stack.start("cloud")
        if lost:
            cloud.request("POST", "/v1/accounts/site/resume")
        number = publish(site, 7)
        assert number == (1 if lost else 2)
        eventually(lambda: model("region-1", number) == 7)


def test_a_restored_node_reports_its_incidents_again_as_they_now_stand(config, tmp_path):
    database = Database(tmp_path / "data" / "cloud.db")
    with database.write() as db:
        reports.post(db, reports.URGENT, "tilt", {"status": "open"})
        reports.mark_sent(db, reports.unsent(db))
    spanwise("backup", "cloud", config, tmp_path / "backup")
    with database.write() as db:
        reports.post(db, reports.URGENT, "tilt", {"status": "closed"})
        [later] = reports.unsent(db)
    spanwise("restore", "cloud", config, tmp_path / "backup", "--replace")
    with database.read() as db:
        [again] = reports.unsent(db)
    assert again.body == {"status": "open"} and again.revision > later.revision


def test_a_backup_travels_through_pipes(config, tmp_path):
    with running(config) as cloud:
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}})
    piped = subprocess.check_output([*SPANWISE, "backup", "cloud", config, "-"], cwd=tmp_path)
    shutil.rmtree(tmp_path / "data")
    subprocess.run([*SPANWISE, "restore", "cloud", config, "-"], input=piped, check=True)
    with running(config) as cloud:
        assert [task["name"] for task in cloud.client().tasks()] == ["t"]
    assert not [*tmp_path.rglob("-"), *tmp_path.rglob(".spanwise-scratch-*")]


def test_a_second_node_and_a_restore_are_refused_on_another_port_until_a_kill(tmp_path):
    with running_stack(tmp_path, regions=1) as stack:
        port, other = stack.nodes["region-1"].port, tmp_path / "other.toml"
        text = (tmp_path / "region-1.toml").read_text()
        other.write_text(text.replace(f"port = {port}", f"port = {free_port()}"))
        second = subprocess.run([*SPANWISE, "region", other], capture_output=True, text=True)
        assert second.returncode == 1 and "a running node" in second.stderr
        spanwise("backup", "region", other, tmp_path / "backup")
        with pytest.raises(errors.Conflict, match="stop the node first"):
            spanwise("restore", "region", other, tmp_path / "backup", "--replace")
        stack.stop("region-1", kill=True)
        spanwise("restore", "region", other, tmp_path / "backup", "--replace")


def refused(lock):
    with pytest.raises(errors.Conflict), lock:
        pass


def test_replicas_share_their_data_and_a_restore_shares_it_with_none(database_url):
    with locks.holding(database_url, shared=True), locks.holding(database_url, shared=True):
        refused(locks.holding(database_url))
    with locks.holding(database_url):
        refused(locks.holding(database_url, shared=True))


def test_a_cloud_is_not_ready_while_a_frozen_replica_blocks_it(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "BLOCKED_S", 0.2)
    url = postgres.new_database()
    with served_cloud(tmp_path, database_url=url) as cloud, cloud.http() as http:
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}})
        stopping = threading.Thread(target=cloud.http().post, args=["/v1/tasks/t/stop"])
        with Database(url).write() as frozen:
            frozen.exec_driver_sql("SELECT * FROM tasks FOR UPDATE")
            stopping.start()
            eventually(lambda: http.get("/readyz").status_code == 503)
        stopping.join()
        eventually(lambda: http.get("/readyz").status_code == 200)


def test_scratch_files_go_after_a_kill_and_after_a_power_cut(tmp_path):
    (tmp_path / ".spanwise-scratch-cut").mkdir()
    with scratch_folder(tmp_path) as kept:
        script = (
            "import os, pathlib, sys; from spanwise.node.store.scratch import scratch_folder\n"
            "with scratch_folder(pathlib.Path(sys.argv[1])) as folder:\n"
            "    (folder / 'draft').touch(); os.kill(os.getpid(), 9)"
        )
        assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
        eventually(lambda: list(tmp_path.iterdir()) == [kept])
    assert not list(tmp_path.iterdir())


def test_postgres_ends_a_frozen_replicas_transaction(postgres):
    url = postgres.new_database()
    with Database(url).read() as db:
        assert db.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "1min"
    impatient = Database(f"{url}?options=-c%20idle_in_transaction_session_timeout%3D1s")
    with pytest.raises(errors.Unavailable), impatient.write() as frozen:
        frozen.exec_driver_sql("LOCK TABLE tasks")
        with Database(url).write() as other:
            other.exec_driver_sql("LOCK TABLE tasks")
