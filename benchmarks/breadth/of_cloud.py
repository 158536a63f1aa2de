"""A cloud with a fleet's reports, a task's versions and a model to fetch."""

import time

import numpy as np
import safetensors.numpy
from pages import fill
from stopwatch import settle, start_and_stop

from spanwise.node.store.database import Database
from spanwise_cloud.config import CloudConfig
from support.served import served_cloud
from support.servers import eventually
from support.stack import running_stack
from support.visiting import sign_in

PAGES = ("/tasks", "/tasks/{task}", "/tasks/{task}/versions/50")


def create(admin, name, size):
    settings = {"name": name, "model": {"kind": "tensors"}, "merge": {"quorum": 1}}
    admin.create_task(settings, safetensors.numpy.save({"w": np.zeros(size, np.float32)}))


def train(site, task, rounds):
    for _ in range(rounds):
        base = site.model(task, "latest")
        site.send_update(base, {"w": base.tensors["w"] + 1}, weight=10)
        while site.task(task)["latest"] == base.description.version:
            time.sleep(0.005)


def measure(watch, folder, scale):
    watch.command("`--help`", "--help")
    watch.command("`init`, 10 gateways", "init", folder / "fleet", "--gateways", 10 * scale)
    with served_cloud(folder) as served:
        admin, site = served.client(), served.client("a")
        create(admin, "long", 1000)
        create(admin, "large", 1_000_000 * scale)
        job = "100 rounds of `model` and `send_update`"
        watch.time("Python", job, lambda: train(site, "long", 100 * scale))
        watch.time("Python", "One such round, with 1M parameters", lambda: train(site, "large", 1))
        for number in range(100 * scale):
            admin.add_account(f"gateway-{number}", "gateway")
        database = Database(CloudConfig(data_dir=folder).database_location)
        with database.write() as db:
            fill(db, 100 * scale, time.time())
        database.close()
        eventually(lambda: admin.task("large")["stable"])
        settle()
        http = sign_in(served.http(), "admin")
        names = {"task": "long", "which": "stable", "structure": "span-0"}
        watch.routes("cloud", http, PAGES, but=["/metrics"], **names)  # pages.py times the rest
        address = ("--url", served.url, "--token", "admin")
        for job, *arguments in [
            ("`status`, 100 gateways", "status"),
            ("`structure list`", "structure", "list"),
            ("`incident list`, of 2,000", "incident", "list"),
            ("`model list`, of 100", "model", "list", "long"),
            ("`model fetch`, 1M parameters", "model", "fetch", "large", "-o", folder / "model"),
            ("`model rollback`", "model", "rollback", "large", 0),
            ("`report`, 100 versions", "report", "long", folder / "report"),
        ]:
            watch.command(job, *arguments, *address)
    stored = {"cloud": {"data_dir": str(folder)}}
    with running_stack(folder / "stack", 0, 0, extra=stored, start=False) as stack:
        watch.time("CLI", "`cloud`: start and stop", lambda: start_and_stop(stack, "cloud"))
