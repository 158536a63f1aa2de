"""Every fault, and a seeded order to inject them in."""

import resource
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np
import redis

from chaos.arena import QUOTA_BYTES, REPLICA
from spanwise.mqtt import Broker, new_client
from spanwise_edge.archive import Archive
from support.disks import fill
from support.proxy import FAULTS
from support.sensors import block, reading
from support.servers import eventually


class Faults:
    def __init__(self, arena, work, random):
        self._arena, self._work, self._random = arena, work, random
        self.done = Counter()
        self.readings = Counter()
        """How many old readings each gateway was given, which its quota must spare."""
        self.untimed = Counter()
        """How many readings with no time the broker took for each gateway."""

    def deck(self):
        """One of each."""
        arena = self._arena
        cards = [(f"kill -9 {name}", partial(self._kill, name)) for name in arena.stack.processes]
        cards += [(fault, partial(self._break_call, fault)) for fault in FAULTS]
        cards += [
            ("outage", self._outage),
            ("full disk", self._fill_disk),
            ("another file fills the disk", self._crowd_out),
            ("full quota", self._fill_quota),
            ("broker restart", self._restart_broker),
            ("kill -9 the broker, with a gateway away", self._kill_broker),
            ("a backlog of untimed readings at QoS 0", self._queue_untimed),
            ("the webhook refuses", self._refuse_events),
            ("duplicate samples", self._repeat_samples),
        ]
        if arena.postgres:
            cards += [
                ("Postgres crash", arena.crash_postgres),
                ("frozen replica", self._freeze_replica),
                ("Redis flush", self._flush_redis),
                ("Redis restart", self._restart_redis),
            ]
        self._random.shuffle(cards)
        return cards

    def inject(self, count):
        """Whole decks, until at least `count` faults have struck."""
        while self.done.total() < count:
            for name, strike in self.deck():
                time.sleep(self._random.uniform(0, 0.2))
                strike()
                self.done[name] += 1

    def _pause(self):
        time.sleep(self._random.uniform(0.2, 1.2))

    def sabotage(self):
        """Break durability on purpose, to show that the audit notices."""
        for name in (self._arena.named("region")[0], self._arena.named("gateway")[0]):
            self._kill_on_a_lying_disk(name)
            self._arena.start(name)
            self.done["lying disk"] += 1

    def _kill(self, name):
        self._arena.stack.stop(name, kill=True)
        self._arena.start(name)

    def _kill_on_a_lying_disk(self, name):
        """The last commits before the kill never reach the disk, as with fsync turned off."""
        arena = self._arena
        with (
            closing(sqlite3.connect(arena.file(name), timeout=60)) as live,
            closing(sqlite3.connect(":memory:")) as synced,
        ):
            live.backup(synced)
            acknowledged = self._acknowledged(name)
            eventually(lambda: self._acknowledged(name) > acknowledged + 4)
            arena.stack.stop(name, kill=True)
            synced.backup(live)

    def _acknowledged(self, name):
        if name in self._arena.named("gateway"):
            return self._arena.stack.client(name).status()["counts"]["blocks"]
        return len(self._arena.receipts_from(name))

    def _break_call(self, fault):
        proxy = self._proxy()
        proxy.arm(fault, self._random.uniform(0.05, 0.95))
        eventually(lambda: not proxy.armed)

    def _outage(self):
        proxy = self._proxy()
        proxy.up = False
        self._pause()
        self._pause()
        proxy.up = True

    def _fill_disk(self):
        """A file size limit of nothing makes every write of that process fail."""
        arena = self._arena
        name = self._random.choice([n for n, db in arena.databases.items() if db.is_sqlite])
        process = arena.stack.processes[name].pid
        limits = resource.prlimit(process, resource.RLIMIT_FSIZE)
        resource.prlimit(process, resource.RLIMIT_FSIZE, (0, limits[1]))
        self._pause()
        resource.prlimit(process, resource.RLIMIT_FSIZE, limits)

    def _crowd_out(self):
        """The gateway must say that its disk is full, and go on storing all the while."""
        arena, name = self._arena, self._arena.named("gateway")[-1]
        if arena.disk is None:
            return self._fill_disk()

        def problem():
            return arena.stack.client(name).request("GET", "/v1/ingest")["disk_problem"]

        filler = fill(arena.disk)
        eventually(problem)
        stored = self._acknowledged(name)
        eventually(lambda: self._acknowledged(name) > stored)
        filler.unlink()
        return eventually(lambda: not problem())

    def _fill_quota(self):
        """Import an older reading than any other, then a quota's worth of old and future data."""
        name = self._random.choice(self._arena.named("gateway"))
        archive = Archive(self._arena.databases[name])
        self.readings[name] += 1
        at_s = 1000 * self.readings[name]
        archive.add([reading(at_s - 2e6, 2.5, "crack", "mm")])
        noise = np.random.default_rng(0).normal(size=QUOTA_BYTES // 100)
        for start_s in (at_s + 2.3e9, at_s - 1e6):
            for piece in range(16):
                archive.add([block(start_s + 20 * piece, noise, 10_000, "flood")])
        eventually(lambda: archive.counts()["used_bytes"] <= QUOTA_BYTES)

    def _restart_broker(self):
        self._arena.broker.stop()
        self._arena.broker.start()

    def _send_untimed(self, name, sensor, payloads):
        """The last goes at QoS 1, so its acknowledgement shows that the broker has them all."""
        client = new_client(Broker(port=self._arena.broker.port))
        client.connect("127.0.0.1", self._arena.broker.port)
        client.loop_start()
        for left, payload in zip(reversed(range(len(payloads))), payloads, strict=True):
            topic = f"plant/{self._arena.structure(name)}/{sensor}"
            sent = client.publish(topic, payload, qos=int(not left))
        sent.wait_for_publish(60)
        client.disconnect()
        client.loop_stop()
        self.untimed[name] += len(payloads)

    def _refuse_events(self):
        webhook, name = self._arena.webhook, self._random.choice(self._arena.named("gateway"))
        refused, webhook.status = len(webhook.refused), 400
        self._send_untimed(name, f"tilt-{self.done.total()}", [b"9"])
        eventually(lambda: len(webhook.refused) > refused)
        self._pause()
        webhook.status = 200

    def _freeze_replica(self):
        process = self._arena.stack.processes[self._random.choice(["cloud", REPLICA])]
        process.send_signal(signal.SIGSTOP)
        self._pause()
        process.send_signal(signal.SIGCONT)

    def _queue_untimed(self):
        """They come while the gateway is frozen, and it is killed as it catches up."""
        name = self._random.choice(self._arena.named("gateway"))
        process = self._arena.stack.processes[name]
        process.send_signal(signal.SIGSTOP)
        self._send_untimed(name, "tilt", [b"0.5"] * 600)
        process.send_signal(signal.SIGCONT)
        time.sleep(self._random.uniform(0, 0.2))
        self._kill(name)

    def _kill_broker(self):
        """It is killed with a queue for one gateway, and messages in flight to any others."""
        arena, name = self._arena, self._random.choice(self._arena.named("gateway"))
        arena.stack.stop(name, kill=True)
        self._pause()
        arena.broker.process.kill()
        self._restart_broker()
        arena.start(name)

    def _repeat_samples(self):
        self._work.repeats = self._random.randint(1, 3)
        eventually(lambda: not self._work.repeats)

    def _flush_redis(self):
        with redis.Redis.from_url(self._arena.redis.url) as client:
            client.flushall()

    def _restart_redis(self):
        self._arena.redis.process.kill()
        self._arena.redis.process.wait()
        self._arena.redis.start()

    def _proxy(self):
        return self._random.choice(list(self._arena.proxies.values()))
