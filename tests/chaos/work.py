"""What the fleet does meanwhile: sensors publish, and gateways make updates."""

import time
from contextlib import ExitStack

import numpy as np

from spanwise.federation import task_store, versions
from spanwise.federation.update import Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.mqtt import Broker, Publisher
from spanwise.node.loops import Loop
from spanwise.signals import wire
from support.fleet import tensor_task, zeros
from support.sensors import block

TASKS = {"plain": ("none", 20_000), "packed": ("top-k", 270_000)}
"""A codec and a size for each. The larger is past the size at which SQLite keeps blobs as files."""
BLOCK_SAMPLES = 10
_MOST_VALUES = max(size for _, size in TASKS.values())
_ALONE_S = 1.0


def samples(number):
    """Every sample of a run is different, and exact in float32."""
    return np.arange(number * BLOCK_SAMPLES, (number + 1) * BLOCK_SAMPLES) / 2**20


class Work(ExitStack):
    """Updates are queued as the training process queues them, through the gateway's database.
    Each takes the model halfway to a point of that gateway's own."""

    def __init__(self, arena, seed):
        super().__init__()
        self._arena = arena
        self._targets = {
            name: np.random.default_rng([seed, place]).standard_normal(_MOST_VALUES, np.float32)
            for place, name in enumerate(arena.named("gateway"))
        }
        self._last = {}
        self.blocks = 0
        self.repeats = 0
        """How many of the next blocks are published twice."""

    def __enter__(self):
        super().__enter__()
        for name, (codec, size) in TASKS.items():
            settings = {"merge": {"deadline_s": 0.5}, "compression": {"codec": codec}}
            task = tensor_task(name=name, keep_versions=20, **settings)
            self._arena.stack.client().create_task(
                task.model_dump(mode="json"), zeros(size).to_bytes()
            )
        self._publisher = self.enter_context(Publisher(Broker(port=self._arena.broker.port)))
        self.enter_context(Loop("sensors", self._publish))
        self.enter_context(Loop("training", self._train))
        return self

    def _publish(self):
        for place in range(len(self._targets)):
            at_s = self.blocks * BLOCK_SAMPLES / 100
            item = block(at_s, samples(self.blocks), structure=f"site-{place + 1}")
            for _ in range(2 if self.repeats else 1):
                self._publisher.publish(*wire.encode(item, packed=True))
        self.blocks, self.repeats = self.blocks + 1, max(0, self.repeats - 1)
        return 0.1

    def _train(self):
        for gateway in self._targets:
            database = self._arena.databases[gateway]
            with database.read() as db:
                due = [s.name for s in task_store.every(db) if self._is_due(gateway, s)]
            for name in due:
                with database.write() as db:
                    self._queue(db, gateway, task_store.lock(db, name))
        return 0.2

    def _is_due(self, gateway, state):
        base, at = self._last.get((gateway, state.name), (None, 0))
        head = state.progress.head
        return head and (head != base or time.monotonic() - at > _ALONE_S)

    def _queue(self, db, gateway, state):
        model = versions.vector(db, state.name, state.head.hash)
        Outbox(db, state).put(
            Update(base=state.head, weight=1), (self._targets[gateway][: len(model)] - model) / 2
        )
        self._last[gateway, state.name] = state.head, time.monotonic()
