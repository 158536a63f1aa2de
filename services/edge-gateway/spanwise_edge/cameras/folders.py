"""Takes the images that a camera leaves in a folder, each once, across restarts."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from spanwise.errors import BadInput
from spanwise.monitoring.findings import Cause, Finding
from spanwise.signals import frames
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import counters
from spanwise_edge.cameras.settings import CameraSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest import scanning
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.schema import metadata

watched_files = sa.Table(
    "watched_files",
    metadata,
    sa.Column("camera", sa.Text, primary_key=True),
    sa.Column("mark", sa.LargeBinary, primary_key=True),
    sqlite_with_rowid=False,
)

_WRITING_S = 10.0
_BATCH_BYTES = 16 << 20
_BATCH_FILES = 200

Listing = dict[bytes, tuple[str, float]]
"""Each file's path and time, by a mark that changes when the file does."""


class WatchedFolder:
    """The reader of one camera's folder."""

    def __init__(self, camera: CameraSettings, ingest: Ingest, incidents: Incidents) -> None:
        self._camera = camera
        self._ingest = ingest
        self._incidents = incidents
        self._database = ingest.archive.database
        self._name = f"{camera.structure}/{camera.sensor}"
        self._waiting: dict[bytes, float] = {}
        with self._database.read() as db:
            marks = sa.select(watched_files.c.mark).filter_by(camera=self._name)
            self._taken: set[bytes] = set(db.scalars(marks))

    def step(self) -> float:
        """Read the files that are unchanged since the last look, and return the pause."""
        started = time.monotonic()
        listing = self._list()
        pause_s = scanning.pause_after(started)
        if listing is None:
            return pause_s
        self._remember(set(), self._taken - listing.keys())
        settled = sorted(listing.keys() & self._waiting.keys(), key=lambda m: listing[m][::-1])
        self._waiting = {m: self._waiting.get(m, started) for m in listing.keys() - self._taken}
        batch: dict[bytes, Frame] = {}
        for mark in settled:
            if self._ingest.is_behind:  # a frame that is stored but never assessed raises no alarm
                break
            if mark in self._waiting and (frame := self._read(mark, *listing[mark])):
                batch[mark] = frame
                size = sum(len(each.data) for each in batch.values())
                if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
                    self._store(batch, listing)
        self._store(batch, listing)
        return pause_s

    def _list(self) -> Listing | None:
        camera = self._camera
        cause = Cause("camera-folder", camera.sensor)
        try:
            listing = dict(_images_in(str(camera.folder)))
        except OSError as error:
            summary = f"the folder of {camera.sensor} cannot be read: {error.strerror}"
            now = self._ingest.archive.clock()
            self._incidents.raise_cause(Finding(camera.structure, cause, "sensor", now, summary))
            return None
        self._incidents.clear_cause(camera.structure, cause)
        return listing

    def _read(self, mark: bytes, path: str, t: float) -> Frame | None:
        now, data = self._ingest.archive.clock(), b""
        try:
            data = frames.read_frame(Path(path)).data
            frames.check_image(data)
            return Frame(min(t, now), data)
        except BadInput as error:
            if time.monotonic() - self._waiting[mark] >= _WRITING_S:  # else a slow copy, maybe
                name = scanning.printable(path)
                with self._database.write() as db:
                    counters.add_rejects(db, [counters.Reject.of(name, data, str(error), now)])
                self._remember({mark}, set())
            return None

    def _store(self, batch: dict[bytes, Frame], listing: Listing) -> None:
        if not batch:
            return
        camera = self._camera
        self._ingest.add([Measurement(camera.structure, camera.sensor, f) for f in batch.values()])
        self._remember(set(batch), set())
        for mark in batch if camera.delete else ():
            path = Path(listing[mark][0])
            with suppress(OSError):
                if _mark(str(path), path.stat()) == mark:  # not overwritten meanwhile
                    path.unlink()
        batch.clear()

    def _remember(self, new: set[bytes], gone: set[bytes]) -> None:
        if new or gone:
            own = watched_files.delete().filter_by(camera=self._name, mark=sa.bindparam("gone"))
            with self._database.write() as db:
                if new:
                    db.execute(
                        watched_files.insert(), [{"camera": self._name, "mark": m} for m in new]
                    )
                if gone:
                    db.execute(own, [{"gone": mark} for mark in gone])
            self._taken |= new
            self._taken -= gone


def _images_in(folder: str) -> Iterator[tuple[bytes, tuple[str, float]]]:
    found = scanning.files_in(folder, lambda name: name.lower().endswith(frames.SUFFIXES))
    for path, facts in found:
        yield _mark(path, facts), (path, facts.st_mtime)


def _mark(path: str, facts: os.stat_result) -> bytes:
    text = f"{path}\0{facts.st_size}\0{facts.st_mtime_ns}"
    return hashlib.blake2b(os.fsencode(text), digest_size=12).digest()
