"""One subscriber's queue: numbered messages, in files that are only appended to and deleted.

A message is in the kernel's hands once `put` returns, so it outlives a kill. It is forced to the
disk only if it has waited for `SYNC_AFTER_S`. A gateway that keeps up has committed it by then, and
its file is deleted before the kernel writes it, so the broker does not wear the flash.
"""

import errno
import os
import struct
import time
import weakref
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from spanwise.node.store.disk import sync

SYNC_AFTER_S = 4.5
"""This is above the longest time for which a gateway holds back a commit."""
_FILE_BYTES = 1 << 20
_FILE_MESSAGES = 1024
_FRAME = struct.Struct("<II")  # the body's length and checksum
_BODY = struct.Struct("<B?H")  # QoS, the retain flag and the topic's length


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False


def encode(message: Message) -> bytes:
    topic = message.topic.encode()
    body = _BODY.pack(message.qos, message.retain, len(topic)) + topic + message.payload
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def decode(content: bytes) -> list[Message]:
    """Return a file's messages, up to where a kill or a power cut tore it."""
    messages, start = [], _FRAME.size
    while start <= len(content):
        length, checksum = _FRAME.unpack_from(content, start - _FRAME.size)
        body = content[start : start + length]
        if length < _BODY.size or zlib.crc32(body) != checksum:
            break
        qos, retain, topic_bytes = _BODY.unpack_from(body)
        split = _BODY.size + topic_bytes
        messages.append(Message(body[_BODY.size : split].decode(), body[split:], qos, retain))
        start += length + _FRAME.size
    return messages


def sync_all(paths: list[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):  # it was acknowledged meanwhile
            sync(path)


class Queue:
    """The messages that a subscriber has yet to acknowledge. A file is named for its first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._firsts = sorted(int(path.stem) for path in folder.glob("*.queue"))
        self.size_bytes = sum(self._path(first).stat().st_size for first in self._firsts)
        self._read: tuple[int, list[Message]] = (-1, [])
        self._newest: list[Message] = []
        self._newest_bytes = 0
        self._closing: weakref.finalize[[], Queue] | None = None
        self._unsynced: deque[tuple[int, float]] = deque()
        self.end = 0
        """The number that the next message gets."""
        if self._firsts:
            last = self._firsts[-1]
            self.end = last + len(decode(self._path(last).read_bytes()))
            if self.end == last:
                self._delete(-1)
        self._start_file()
        self.start = self._firsts[0]
        """Every message before this one has been acknowledged."""
        self.uncertain_until = min(self.end, self.start + _FILE_MESSAGES)
        """Messages before this one may have been acknowledged before the broker last stopped."""

    def put(self, message: Message) -> None:
        """Append a message, or raise OSError and leave the queue as it was."""
        if self._newest_bytes >= _FILE_BYTES or len(self._newest) >= _FILE_MESSAGES:
            self._start_file()
        record = encode(message)
        # It goes over whatever a full disk left of the last try.
        if os.pwrite(self._file.fileno(), record, self._newest_bytes) < len(record):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._newest.append(message)
        self._newest_bytes += len(record)
        self.size_bytes += len(record)
        self._unsynced.append((self.end, time.monotonic()))
        self.end += 1

    def first_from(self, number: int) -> tuple[int, Message] | None:
        """Return the first message with at least this number. A power cut can leave gaps."""
        for index in range(max(bisect_right(self._firsts, number) - 1, 0), len(self._firsts)):
            first = self._firsts[index]
            messages, number = self._messages(first), max(number, first)
            if number - first < len(messages):
                return number, messages[number - first]
        return None

    def files(self) -> Iterator[tuple[int, list[Message]]]:
        """Yield the messages of each file so far, with the number at which the next file starts."""
        if self._newest:
            self._start_file()
        for first, following in pairwise(list(self._firsts)):
            yield following, self._messages(first)

    def drop_before(self, number: int) -> None:
        self.start = number
        while self._unsynced and self._unsynced[0][0] < number:
            self._unsynced.popleft()
        if number == self.end and self._newest:
            self._start_file()
        while len(self._firsts) > 1 and self._firsts[1] <= number:
            self._delete(0)

    def overdue(self, after_s: float = SYNC_AFTER_S) -> list[Path]:
        """Return what must now be forced to the disk, and count it as done."""
        if not self._unsynced or time.monotonic() - self._unsynced[0][1] < after_s:
            return []
        oldest = bisect_right(self._firsts, self._unsynced[0][0]) - 1
        self._unsynced.clear()
        return [*map(self._path, self._firsts[oldest:]), self._folder]

    def _messages(self, first: int) -> list[Message]:
        if first == self._firsts[-1]:
            return self._newest
        if self._read[0] != first:
            self._read = first, decode(self._path(first).read_bytes())
        return self._read[1]

    def _start_file(self) -> None:
        self._file = self._path(self.end).open("wb", buffering=0)
        if self._closing:
            self._closing()
        self._closing = weakref.finalize(self, self._file.close)
        self._firsts.append(self.end)
        self._newest, self._newest_bytes = [], 0

    def _delete(self, index: int) -> None:
        path = self._path(self._firsts.pop(index))
        self.size_bytes -= path.stat().st_size
        path.unlink()

    def _path(self, first: int) -> Path:
        return self._folder / f"{first:016d}.queue"
