"""Takes the rows that loggers leave in a folder as live data, each once, across restarts."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from spanwise.errors import BadInput, TooLarge
from spanwise.node.store import schema, state
from spanwise.node.store.database import Connection
from spanwise.signals.files import Block
from spanwise.signals.types import Measurement, Reading
from spanwise_edge.archive import Archive
from spanwise_edge.archive.importing import Placement
from spanwise_edge.ingest.admission import Objection, clock_objection
from spanwise_edge.ingest.growing import SETTLED_S, Cursor, GrowingFile, Piece
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.refusals import Origin, Outcome, Refusals
from spanwise_edge.ingest.scanning import files_in, pause_after, printable
from spanwise_edge.ingest.settings import FolderSettings

log = logging.getLogger(__name__)

_UPLOADING = (".part", ".filepart", ".partial", ".tmp", ".crdownload", "~")
_REPORT_AFTER_S = 10.0
"""How long a file may be unreadable, as it is during a slow copy, before that is an incident."""
_RETRY_S = 60.0
_GONE_KEPT_S = 3600.0
_GONE_TRIED = 100
_ITEMS_IN_A_COMMIT = 10_000
_SETTING_OF_OPTION = {"rate": "rate_hz", "name": "names"}

Version = tuple[int, int]
"""A file's size and time of change."""


@dataclass
class TrackedFile:
    """A file and how much of it is stored. It keeps its key when it is renamed."""

    key: str
    cursor: Cursor = field(default_factory=Cursor)
    version: Version = (0, 0)
    changed: float = 0.0
    """When its version was first seen, or when it went."""
    finished: bool = False
    failing_since: float | None = None
    problem: str = ""
    retry_at: float = 0.0


class LoggerFolder:
    """The reader of one of `[[ingest.folders]]`. It stores through `ingest`."""

    def __init__(self, settings: FolderSettings, ingest: "Sink") -> None:
        self._settings = settings
        self._ingest = ingest
        self._folder = str(settings.path.absolute())
        self._clock = ingest.archive.clock
        self._notify = lru_cache(1000)(partial(log.info, "%s"))
        units = {"": settings.unit} if settings.unit else {}
        self._place = Placement(
            *(settings.structure, settings.sensor, settings.kind),
            units=units | settings.units,
            names=settings.names,
        )
        self._prefix = f"ingest/files/{printable(self._folder)}/{settings.pattern}/"
        self._files: dict[str, TrackedFile] = {}
        self._gone: dict[str, TrackedFile] = {}
        self._changed: list[Cursor] = []
        """The cursors of the paths that have changed, whose files may now have other names."""
        own = schema.state.c.key.startswith(self._prefix, autoescape=True)
        with ingest.archive.database.read() as db:
            rows = db.execute(schema.state.select().where(own)).all()
        for row in sorted(rows, key=lambda row: row.value["saved"]):
            if "/" not in row.key.removeprefix(self._prefix):
                self._release(row.value["path"])
                self._files[row.value["path"]] = TrackedFile(row.key, Cursor(**row.value["cursor"]))

    def step(self) -> float:
        """Store what the folder has gained, and return the pause until the next look."""
        started = time.monotonic()
        try:
            found = files_in(self._folder, self._is_wanted)
            listing = {path: (facts.st_size, facts.st_mtime_ns) for path, facts in found}
        except OSError as error:
            self._report({self._folder: f"the folder cannot be read: {error.strerror}"})
            return pause_after(started)
        pause_s = pause_after(started)
        for path in self._files.keys() - listing.keys():
            self._release(path)
        waiting = [path for path in listing if not self._is_finished(path, listing[path])]
        known = (self._files[path] for path in waiting if path in self._files)
        self._changed = [file.cursor for file in known if file.cursor.offset][:_GONE_TRIED]
        for path in sorted(waiting, key=lambda p: (listing[p][1], p)):
            if self._ingest.stopping.is_set():
                return pause_s
            self._look_at(path, listing[path])
        self._forget_gone()
        due = self._clock() - _REPORT_AFTER_S
        self._report(
            {
                path: file.problem
                for path, file in self._files.items()
                if file.failing_since is not None and file.failing_since <= due
            }
        )
        return pause_s

    def _is_wanted(self, name: str) -> bool:
        name = name.lower()
        return fnmatch(name, self._settings.pattern.lower()) and not name.endswith(_UPLOADING)

    def _is_finished(self, path: str, version: Version) -> bool:
        file = self._files.get(path)
        return file is not None and file.finished and file.version == version

    def _look_at(self, path: str, version: Version) -> None:
        now = self._clock()
        file = self._files.setdefault(path, self._untracked())
        if file.version != version:
            file.version, file.changed, file.retry_at = version, now, 0.0
        elif now < file.retry_at:
            return
        try:
            with Path(path).open("rb", buffering=0) as opened:
                options, still_s = self._settings.options, now - file.changed
                growing = GrowingFile(opened, version[0], still_s, options, self._notify)
                file.finished = False
                if not (file.cursor.check and growing.continues(file.cursor)):
                    if file.cursor.check and still_s < SETTLED_S:  # being uploaded again, maybe
                        return
                    file = self._identify(path, growing)
                for piece in growing.pieces(file.cursor):
                    if not self._store(path, file, piece):
                        return
        except FileNotFoundError:
            return
        except (OSError, BadInput, TooLarge) as error:
            file.problem = _with_setting_names(getattr(error, "strerror", None) or str(error))
            file.failing_since, file.retry_at = file.failing_since or now, now + _RETRY_S
            return
        file.finished, file.failing_since = file.cursor.offset == version[0], None
        if not file.finished and still_s > 2 * _RETRY_S:  # a header alone, or half a line
            file.finished = True
            if file.cursor.rows:
                problem = "its last line has no line break, and looks cut short"
                self._store(path, file, Piece(file.cursor, [], problem=problem))

    def _untracked(self) -> TrackedFile:
        return TrackedFile(self._prefix + secrets.token_hex(8))

    def _identify(self, path: str, growing: GrowingFile) -> TrackedFile:
        """Return the record of the file that is now at `path`: a renamed one's, or a new one."""
        seen = self._files[path]
        version, changed = seen.version, seen.changed
        if seen.cursor.check:
            self._release(path)
            seen = self._untracked()
        same_size = [each for each in self._gone.values() if each.cursor.offset == version[0]]
        latest = islice(reversed(self._gone.values()), _GONE_TRIED)
        cursors = [each.cursor for each in (*same_size[:_GONE_TRIED], *latest)] + self._changed
        if matching := [each for each in cursors if each.offset and growing.continues(each)]:
            seen.cursor = max(matching, key=lambda each: each.offset)
            with self._ingest.archive.database.write() as db:
                self._save(db, path, seen.key, seen.cursor)
        seen.version, seen.changed = version, changed
        self._files[path] = seen
        return seen

    def _release(self, path: str) -> None:
        if (file := self._files.pop(path, None)) and file.cursor.check:
            file.changed = self._clock()
            self._gone[file.key] = file

    def _forget_gone(self) -> None:
        before = self._clock() - _GONE_KEPT_S
        for key in [key for key, file in self._gone.items() if file.changed < before]:
            with self._ingest.archive.database.write() as db:
                db.execute(schema.state.delete().filter_by(key=key))
            del self._gone[key]

    def _store(self, path: str, file: TrackedFile, piece: Piece) -> bool:
        """Store a piece, and with its last rows the cursor. False if the gateway is stopping."""
        items = [item for block in piece.blocks for item in self._measurements(block)]
        # A wrong zone holds the whole file back, so that nothing is lost while it is put right.
        for item in items if not file.cursor.rows else ():
            if objection := clock_objection(item, self._clock()):
                raise BadInput(objection.reason)
        source = Message(printable(path), piece.bad_line, self._clock())
        source.structure = self._settings.structure
        if piece.problem:
            source.problems.append(re.sub(r"^line \d+", "a line", piece.problem))
        for first in range(0, len(items) or 1, _ITEMS_IN_A_COMMIT):
            while self._ingest.is_behind:  # a row that no listener hears raises no alarm
                if self._ingest.stopping.wait(0.05):
                    return False
            last = first + _ITEMS_IN_A_COMMIT
            cursor = piece.cursor if last >= len(items) else file.cursor
            save = partial(self._save, path=path, key=file.key, cursor=cursor)
            self._ingest.offer(source, items[first:last], save)
            source.problems.clear()
        file.cursor = piece.cursor
        return not self._ingest.stopping.is_set()

    def _save(self, db: Connection, path: str, key: str, cursor: Cursor) -> None:
        state.put(db, key, {"path": path, "saved": self._clock(), "cursor": asdict(cursor)})

    def _measurements(self, block: Block) -> list[Measurement]:
        """Return a block as blocks of vibration, and then its readings in order of time."""
        if not block.dated:
            raise BadInput("its rows have no dates")
        columns, structure = self._place.columns(block), self._settings.structure
        slow = [column for column in columns if column.channel is None]
        values = block.samples[[column.row for column in slow]].T
        rows, places = np.nonzero(~np.isnan(values))
        readings = [
            Measurement(structure, slow[place].sensor, Reading(t, value, slow[place].unit))
            for t, place, value in zip(
                block.t[rows].tolist(), places.tolist(), values[rows, places].tolist(), strict=True
            )
        ]
        return [*(Measurement(structure, *each) for each in self._place.records(block)), *readings]

    def _report(self, problems: dict[str, str]) -> None:
        """List the files that cannot be read among the gateway's refusals, and no others."""
        structure, refusals = self._settings.structure, self._ingest.refusals
        problems = {printable(path): problem for path, problem in problems.items()}
        listed = {each.topic: each for each in refusals.listed(structure) if each.kind == "file"}
        failing = {
            printable(path)
            for path, file in self._files.items()
            if file.problem and file.failing_since
        }
        outcomes = [
            Outcome(Origin(topic, structure, None))
            for topic in listed.keys() - problems.keys() - failing
            if topic == printable(self._folder)
            or (
                topic.startswith(printable(self._folder) + "/")
                and self._is_wanted(topic.rpartition("/")[2])
            )
        ]
        for topic, problem in problems.items():
            if topic not in listed or self._clock() - listed[topic].latest > _RETRY_S:
                outcomes.append(Outcome(Origin(topic, structure, None), Objection("file", problem)))
        refusals.note(outcomes[:_GONE_TRIED], self._clock())


class Sink(Protocol):
    """The part of Ingest that a folder stores through."""

    archive: Archive
    refusals: Refusals

    @property
    def stopping(self) -> threading.Event: ...
    @property
    def is_behind(self) -> bool: ...
    def offer(
        self, source: Message, items: list[Measurement], progress: Callable[[Connection], None]
    ) -> None: ...


def _with_setting_names(problem: str) -> str:
    """Return a reader's message with a folder's settings in place of the command's options."""

    def setting(option: re.Match[str]) -> str:
        return f"`{_SETTING_OF_OPTION.get(option[1], option[1].replace('-', '_'))}`"

    problem = problem.replace("--unit COLUMN=UNIT", "`units`")
    return re.sub(r"--([a-z][a-z-]+)( [A-Z=]{2,}\b)?", setting, problem)
