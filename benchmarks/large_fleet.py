"""A large fleet on Postgres, with a count of what it loses.

Run it as `PYTHONPATH=tests python benchmarks/large_fleet.py [GATEWAYS REGIONS HEARTBEAT_S]`.
The cloud and the regions are real processes. The gateways are simulated: they speak the real
protocol, and keep their own record of what was acknowledged. One in a hundred falls silent after
its first call. The others send an update after their second, and vote on the version that follows.
While the updates flow, a region and the cloud are each killed once. The votes lack held-out
evidence until the last one, so the gate has to count them all. The last line is JSON.
"""

import asyncio
import json
import sys
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from scale import Gateway, fleet_of, usage

from spanwise.errors import NotFound
from spanwise.federation import trends
from spanwise.federation.contact import MISSED_HEARTBEATS
from spanwise.federation.orders.messages import MARK_HEADER
from spanwise.federation.task_store import Definition
from spanwise.federation.update import Base
from spanwise_cli.deploy.stack import Stack
from spanwise_cloud.trends.store import HOUR
from support.servers import Postgres

HOURS, CHANNELS = 2, 8
FIRST_HOUR = int(time.time() // 86_400 - 1) * 24
SILENT_ONE_IN, INCIDENT_ONE_IN, ORDER_ONE_IN = 100, 50, 20
MODEL = {"kind": "vibration", "labels": [f"class-{n}" for n in range(6)], "normal": "class-0"}
LEVELS = ["good", "watch", "warning", "alarm"]

Json = dict[str, Any]


@cache
def hash_of(definition: str) -> str:
    return Definition.model_validate_json(definition).hash


class Site:
    """A gateway that watches one structure: it beats, sends trends, obeys, trains and votes."""

    def __init__(self, gateway: Gateway, pace_s: float, delay_s: float) -> None:
        self.gateway, self.pace_s = gateway, pace_s
        self.structure = f"span-{gateway.number}"
        self.is_silent = gateway.number % SILENT_ONE_IN == 1
        self.delay_s = 0 if self.is_silent else delay_s
        self.beats, self.last_beat, self.version = 0, 0.0, -1
        self.orders: list[str] = []
        self.voted: Json | None = None
        self.stable: Json | None = None
        self._holdings: Json = {}
        self._revision, self._mark = 0, ""

    async def run(self) -> None:
        await asyncio.sleep(self.delay_s)
        due = time.time()
        while not (self.is_silent and self.beats):
            if time.time() >= due:
                due += self.pace_s
                await self._beat()
            else:
                wait_s = max(due - time.time(), 0)
                query = f"after={self._revision}&mark={self._mark}&wait_s={wait_s:.3f}"
                news = json.loads(await self.gateway.call("GET", f"/v1/news?{query}"))
                await self._obey()
                if news["revision"] > self._revision:
                    await self._exchange([])

    async def _beat(self) -> None:
        number, posted = self.gateway.number, []
        if not self.beats:
            roles = [{"name": f"g{n}", "role": "gauge", "judged": True} for n in range(CHANNELS)]
            body = {"state": "normal", "grade": "good", "rank": 0, "levels": LEVELS}
            posted.append(report("structure", self.structure, body | {"channels": roles}))
        if self.beats < HOURS:
            posted.append(self._trend())
        if self.beats == 1 and number % INCIDENT_ONE_IN == 0:
            body = {"structure": self.structure, "kind": "sensor", "opened": time.time()}
            body |= {"status": "open", "active": True, "summary": "a gauge is stuck"}
            posted.append(report("incident", f"incident-{number}", body))
        status = {"version": "0.2.0", "heartbeat_s": self.pace_s, "office": ["orders", "trends"]}
        status |= {"counts": {"readings": self.beats}, "tasks": {"t": {"idle": self.is_silent}}}
        posted.append(report("status", "node", status | {"bytes_up": self.gateway.sequence}))
        await (self._sync(posted, reports_only=True) if self.beats else self._exchange(posted))
        self.beats += 1
        if self.beats == 2:
            await self.gateway.send(self._head)

    def _trend(self) -> Json:
        hour, value = FIRST_HOUR + self.beats, float(self.gateway.number)
        runs = [
            trends.Run(channel=f"g{n}", unit="m", hour=hour, values=[(value,)])
            for n in range(CHANNELS)
        ]
        data = trends.Contents(structures={self.structure: trends.Changes(runs=runs)}).pack()
        batch = {"source": f"{self.gateway.number:012x}", "after": self.beats, "data": data}
        return report(trends.KIND, str(self.beats + 1), batch)

    async def _sync(self, posted: list[Json], **call: object) -> Json:
        body = json.dumps(call | {"reports": posted}).encode()
        answer = json.loads(await self.gateway.call("POST", "/v1/sync", body))
        if posted and posted[-1]["kind"] == "status":
            self.last_beat = answer["now"]
        return answer

    async def _exchange(self, posted: list[Json]) -> None:
        answer = await self._sync(posted, holdings=self._holdings)
        self._revision, offer = answer["revision"], answer["offers"]["t"]
        if offer["definition"]:
            definition = hash_of(json.dumps(offer["definition"]))
            self._holdings = {"t": {"definition": definition, "idle": self.is_silent}}
            await self._sync([], holdings=self._holdings)
        for part in (part for route in offer["routes"].values() for part in route):
            await self.gateway.call("GET", f"/v1/tasks/t/parts/{part}")
        if offer["routes"]:
            heads = offer["standing"]
            self._holdings["t"]["models"] = [
                heads[n]["hash"] for n in ("head", "stable") if heads[n]
            ]
        self._head, self.stable = Base(**offer["standing"]["head"]), offer["standing"]["stable"]
        self.version = self._head.number
        if (candidate := offer["standing"]["candidate"]) and candidate != self.voted:
            await self._sync([vote(candidate, held_out=0)], reports_only=True)
            self.voted = candidate

    async def _obey(self) -> None:
        if (mark := self.gateway.header(MARK_HEADER)) != self._mark:
            self._mark, held = mark, json.dumps({"held": self.orders}).encode()
            waiting = json.loads(await self.gateway.call("POST", "/v1/sync/orders", held))
            if new := [order["id"] for order in waiting["orders"]]:
                self.orders += new
                done = [report("order", each, {"status": "done"}) for each in new]
                await self._sync(done, reports_only=True)


def report(kind: str, key: str, body: Json) -> Json:
    return {"kind": kind, "key": key, "revision": int(time.time() * 1e3), "body": body}


def vote(version: Json, held_out: int) -> Json:
    result = {"held_out": held_out, "detected": held_out, "cases": 20, "right": 20}
    body = {"version": version, "no_worse": True, "score": 1.0}
    return report("vote", "t", body | {"classes": dict.fromkeys(MODEL["labels"], result)})


class Office:
    """The cloud's users: they give orders, watch the fleet, and at the end count what arrived."""

    def __init__(self, stack: Stack, sites: list[Site], pace_s: float) -> None:
        self.stack, self.cloud, self.sites, self.pace_s = stack, stack.client(), sites, pace_s
        self.live = [site for site in sites if not site.is_silent]
        self.given: dict[str, Site] = {}
        self.cpu_s: Counter[str] = Counter()

    def work(self) -> Json:
        start, regions = time.time(), list(self.stack.nodes)[1:]
        ordered = sorted(self.live, key=lambda site: site.delay_s)[::ORDER_ONE_IN]
        victims = {len(ordered) // 3: regions[0], 2 * len(ordered) // 3: "cloud"}
        for index, site in enumerate(ordered):
            self.stack.wait(partial(getattr, site.gateway, "sequence"), "its update", 600)
            self.given[self.stack.wait(partial(self.order, site), "its structure")] = site
            if victim := victims.get(index):
                self.cpu_s[victim] += usage(self.stack, victim)["cpu_s"]
                self.stack.stop(victim, kill=True)
                self.stack.start(victim)
        lapsed: set[str] = set()
        last_word = max(site.last_beat for site in self.sites if site.is_silent)
        while time.time() < last_word + MISSED_HEARTBEATS * self.pace_s:
            time.sleep(self.pace_s / 6)
            lapsed |= {node["name"] for node in self.get("/v1/status")["nodes"] if is_lapsed(node)}
        self.stack.wait(lambda: all(site.version == 1 for site in self.live), "the round", 600)
        self.stack.wait(self.is_drained, "the queues", 600)
        self.stack.wait(self.has_every_vote, "the votes", 600)
        live = {f"gateway-{site.gateway.number + 1}" for site in self.live}
        return {
            "run_s": time.time() - start,
            "merged_s": self.cloud.versions("t", 1, sites=0)[0]["created"] - start,
            "wrongly_lapsed": sum(name.partition("/")[2] in live for name in lapsed),
        }

    def order(self, site: Site) -> str | None:
        """Give an order and return its id, or None if the cloud has not yet heard of the site."""
        route, body = "/v1/structures/{}/conditions", {"condition_class": "2"}
        try:
            return self.cloud.request("POST", route, site.structure, json=body)["id"]
        except NotFound:
            return None

    def is_drained(self) -> bool:
        return not self.sql("SELECT 1 FROM reports WHERE kind IN ('trend', 'order') LIMIT 1")

    def has_every_vote(self) -> bool:
        return self.sql("SELECT count(*) FROM reports WHERE kind = 'vote'") == [(len(self.live),)]

    def promote(self) -> float:
        """Have one gateway bring the evidence, and return how long the gate then takes."""
        site, start = self.live[0], time.time()
        own = Gateway(site.gateway.port, site.gateway.token, site.gateway.number)
        body = json.dumps({"reports": [vote(site.voted, held_out=4)], "reports_only": True})
        asyncio.run(own.call("POST", "/v1/sync", body.encode()))
        self.stack.wait(lambda: self.cloud.task("t")["stable"], "the gate", 600)
        promoted_s = time.time() - start
        self.stack.wait(lambda: all(site.stable for site in self.live), "the news", 600)
        return promoted_s

    def sql(self, query: str) -> list[tuple]:
        url = self.stack.nodes["cloud"].config["database_url"]
        with psycopg.connect(url) as db:
            return db.execute(query).fetchall()

    def losses(self) -> Json:
        """Compare what the cloud holds with what the gateways and the office know they sent."""
        numbers = [site.gateway.number for site in self.live]
        shares = len(list(self.cloud.version_sites("t", 1)))
        gate = self.cloud.versions("t", 1, sites=0)[0]["gate"]
        model = self.cloud.model("t", 1).tensors["w"]
        days = "SELECT structure, data FROM trend_days JOIN trend_channels ON id = channel"
        hours = Counter()
        for structure, data in self.sql(days):
            day = np.frombuffer(data, HOUR)
            hours[structure] += int(((day["mean"] == int(structure[5:])) * day["count"]).sum())
        sent = {site.structure: CHANNELS * min(site.beats, HOURS) for site in self.sites}
        done = {row[0] for row in self.sql("SELECT id FROM orders WHERE status = 'done'")}
        incidents = {f"incident-{n}" for n in numbers if n % INCIDENT_ONE_IN == 0}
        held = {row[0] for row in self.sql("SELECT key FROM reports WHERE kind = 'incident'")}
        rows = {row["structure"]: row for row in self.get("/v1/structures")["structures"]}
        now = time.time()
        lapsed = [s for s in self.sites if now - s.last_beat > MISSED_HEARTBEATS * self.pace_s]
        return {
            "updates": [len(numbers), len(numbers) - shares],
            "votes": [len(numbers), len(numbers) - gate["for"]],
            "models": [len(numbers), sum(site.version != 1 for site in self.live)],
            "hours": [sum(sent.values()), sum(abs(n - hours[name]) for name, n in sent.items())],
            "orders": [
                len(self.given),
                sum(key not in done or site.orders != [key] for key, site in self.given.items()),
            ],
            "incidents": [len(incidents), len(incidents - held)],
            "good": [len(numbers), sum(not rows[site.structure]["grade"] for site in self.live)],
            "lapsed": [len(lapsed), sum(bool(rows[site.structure]["grade"]) for site in lapsed)],
            "mean_error": float(np.abs(model / np.mean(numbers) - 1).max()),
        }

    def get(self, route: str) -> Json:
        return self.cloud.request("GET", route)

    def reads(self) -> Json:
        """Return each list's seconds, the best of three, and its megabytes whole and as sent."""
        routes = ["/v1/status", "/v1/status?limit=100", "/v1/status?limit=100&after=region-1"]
        routes += ["/metrics", "/metrics/cloud", "/metrics/regions/region-1"]
        routes += ["/v1/structures", "/v1/structures?region=region-1", "/v1/structures/span-0"]
        routes += ["/v1/tasks/t", "/v1/tasks/t/versions", "/v1/tasks/t/versions?sites=4"]
        caller, found = self.cloud._caller, {}
        for route in routes:
            best_s = float("inf")
            for _ in range(3):
                started = time.perf_counter()
                answer = caller.call("GET", route)
                best_s = min(best_s, time.perf_counter() - started)
            sizes = len(answer.data), answer.tell()
            found[route] = [round(best_s, 3), *(size / 1e6 for size in sizes)]
        return found

    def costs(self, postgres: Postgres) -> Json:
        used = {name: usage(self.stack, name) for name in self.stack.nodes}
        for name, each in used.items():
            each["cpu_s"] += self.cpu_s[name]
        cloud = used.pop("cloud")
        return {
            "cloud": {name: cloud[name] for name in ("cpu_s", "peak_mb")},
            "region": {name: np.median([each[name] for each in used.values()]) for name in cloud},
            "postgres_cpu_s": family_cpu_s(postgres.process.pid),
            "postgres_mb": self.sql("SELECT pg_database_size(current_database())")[0][0] / 1e6,
            "gateways_cpu_s": time.process_time(),
        }


async def measure(count: int = 10_000, regions: int = 20, pace_s: float = 90) -> Json:
    with (
        Postgres() as postgres,
        fleet_of(regions, count, database_url=postgres.url(), model=MODEL, rule="fedavg") as fleet,
    ):
        stack, gateways = fleet
        for region in list(stack.nodes)[1:]:
            stack.wait(partial(has_model, stack, region), "the first model")
        each = count // regions
        sites = [Site(g, pace_s, g.number % each / each * pace_s) for g in gateways]
        office = Office(stack, sites, pace_s)
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(site.run()) for site in sites]
            found = await asyncio.to_thread(office.work)
            found |= await asyncio.to_thread(office.costs, postgres)
            found["reads_s_mb"] = await asyncio.to_thread(office.reads)
            found["promoted_s"] = await asyncio.to_thread(office.promote)
            found["sent_and_lost"] = await asyncio.to_thread(office.losses)
            for task in running:
                task.cancel()
    return found


def is_lapsed(node: Json) -> bool:
    return node["silent_s"] is not None and not node["in_contact"]


def has_model(stack: Stack, region: str) -> bool:
    return any(task["latest"] is not None for task in stack.client(region).tasks())


def family_cpu_s(pid: int) -> float:
    """Return the CPU time of a process and of its children, living or not."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, ticks)) / 100 + sum(family_cpu_s(int(child)) for child in children)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(*map(int, sys.argv[1:])))))
