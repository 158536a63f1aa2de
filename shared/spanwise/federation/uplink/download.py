"""Fetches versions from the parent, resuming at the byte and checking every hash."""

import time
from contextlib import suppress

import numpy as np

from spanwise.errors import BadInput, NotFound, TooFast, Unavailable
from spanwise.federation import task_store, versions
from spanwise.federation.layout import digest
from spanwise.federation.sync import Offer
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Base
from spanwise.federation.uplink.pace import Pace
from spanwise.federation.uplink.parent import Parent
from spanwise.node.store import blobs, state
from spanwise.node.store.database import Connection, Database

SAVE_EVERY_S = 5.0


def interrupted(db: Connection, task: str) -> Offer | None:
    """Return the offer whose download was cut.

    It is finished before a newer one is begun, or a slow link would chase the head for ever.
    """
    stored = state.get(db, _offer_key(task))
    return Offer(**stored) if stored else None


def forget_interrupted(db: Connection, task: str) -> None:
    if state.get(db, _offer_key(task)):
        state.put(db, _offer_key(task), {})
        _forget_part(db, task)


class Downloader:
    """Downloads the versions of one offer."""

    def __init__(
        self, database: Database, parent: Parent, pace: Pace, task: TaskState, offer: Offer
    ) -> None:
        self._database = database
        self._parent = parent
        self._pace = pace
        self._task = task
        self._offer = offer
        self._fetched: tuple[Base, np.ndarray] | None = None

    def fetch(self) -> None:
        """Fetch every version that the offer names. The last is stored only by `store`."""
        task = self._task
        if task.progress.anchor is None and not self._holds(versions.FIXED):
            fixed = self._part(versions.FIXED, task.definition.fixed_bytes)
            if digest(fixed) != task.definition.fixed_hash:
                raise Unavailable("the fixed tensors arrived damaged")
            with self._database.write() as db:
                blobs.put(db, versions.part_blob(task.name, versions.FIXED), fixed)
        for version in self._offer.standing.versions():
            if self._fetched:  # the next may be a step from it
                with self._database.write(durable=False) as db:
                    self.store(db)
            if not self._holds(version.hash):
                self._fetched = version, self._version(version.hash)

    def store(self, db: Connection) -> None:
        """Store the version that was fetched last, if there is one."""
        if self._fetched:
            (version, weights), self._fetched = self._fetched, None
            versions.store(db, self._task.name, version.hash, weights)
            versions.add(db, task_store.lock(db, self._task.name), version, {})

    def _holds(self, part: str) -> bool:
        with self._database.read() as db:
            return blobs.size(db, versions.part_blob(self._task.name, part)) > 0

    def _version(self, target: str) -> np.ndarray:
        route = self._offer.routes.get(target)
        if route and target not in route:
            with suppress(BadInput, NotFound):  # a pruned or damaged step: take the whole vector
                weights = self._follow(route)
                if digest(weights) == target:
                    return weights
        # A version from before the task gained a class is smaller than its layout.
        data = self._part(target, (route or {}).get(target, 4 * self._task.layout.size))
        if digest(data) != target:
            raise Unavailable("the model arrived damaged")
        return np.frombuffer(data, "<f4")

    def _follow(self, route: dict[str, int]) -> np.ndarray:
        task = self._task
        with self._database.read() as db:
            weights = versions.vector(db, task.name, next(iter(route)).split("-")[0])
        for part, size in route.items():
            with self._database.read() as db:
                step = blobs.read(db, versions.part_blob(task.name, part))
            if len(step) != size:
                step = bytes(self._part(part, size))
                # Kept, both to resume after a cut and to serve this node's own children.
                with self._database.write(durable=False) as db:
                    source, target = part.split("-")
                    versions.add_step(db, task, source, target, step)
            weights = versions.apply_step(weights, step, task.layout)
        return weights

    def _part(self, part: str, size: int) -> memoryview:
        if enclosed := self._offer.enclosed.get(part):
            self._pace.traffic.down += len(enclosed)
            return memoryview(enclosed)
        task = self._task.name
        name, data = _partial(task), np.empty(size, np.uint8).data
        with self._database.read() as db:
            begun = blobs.read(db, name)[:size] if state.get(db, name) == part else b""
        held = saved = len(begun)
        data[:held], saved_at = begun, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            with self._database.write() as db:
                if not saved:
                    blobs.delete(db, name)
                    state.put(db, name, part)
                blobs.append(db, name, saved, data[saved:held])
                offer = self._offer.model_dump(include={"standing", "routes", "invited"})
                state.put(db, _offer_key(task), offer)
                self._pace.save(db)
            saved, saved_at = held, time.monotonic()

        try:
            while (before := held) < size:
                for chunk in self._parent.download(task, part, before):
                    self._pace.traffic.down += len(chunk)
                    if held + len(chunk) > size:
                        raise Unavailable("the parent sent more than the part holds")
                    data[held : held + len(chunk)] = chunk
                    held += len(chunk)
                    if time.monotonic() - saved_at > SAVE_EVERY_S:
                        save()
                if held == before:
                    raise Unavailable("the parent sent none of the model")
        except (TooFast, Unavailable):
            if held > saved:
                save()
            raise
        if saved:
            with self._database.write() as db:
                _forget_part(db, task)
        return data


def _forget_part(db: Connection, task: str) -> None:
    blobs.delete(db, _partial(task))
    state.put(db, _partial(task), "")


def _partial(task: str) -> str:
    return f"download/{task}"


def _offer_key(task: str) -> str:
    return f"interrupted/{task}"
