"""A service's background work: threads that outlive errors, and the back-off between retries."""

import logging
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from spanwise.errors import SpanwiseError

log = logging.getLogger(__name__)
_PAUSE_AFTER_ERROR_S = 1.0


@dataclass
class Backoff:
    """Pauses that double with each failure in a row, from `first_s` up to `longest_s`.

    With `jitter`, each is cut by up to half, so that a fleet does not return all at once.
    """

    first_s: float
    longest_s: float
    jitter: bool = True
    failures: int = 0

    def failed(self) -> float:
        """Count a failure, and return the seconds to wait before the next attempt."""
        pause_s = min(self.longest_s, self.first_s * 2 ** min(self.failures, 30))
        self.failures += 1
        return random.uniform(pause_s / 2, pause_s) if self.jitter else pause_s

    def reset(self) -> None:
        self.failures = 0


class Loop:
    """Calls `step` again and again, while entered.

    `step` returns the seconds until it is next due; `wake` brings that forward to now.
    """

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._step = step
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def wake(self) -> None:
        self._woken.set()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.wake()
        # All state is in transactions, so a step that is stuck on the network can be left behind.
        self._thread.join(timeout=1)

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if self._stopping:
                return
            try:
                pause_s = self._step()
            except SpanwiseError as error:
                log.warning("%s: %s", self._thread.name, error)
                pause_s = _PAUSE_AFTER_ERROR_S
            except Exception:
                log.exception("%s failed, and will be tried again", self._thread.name)
                pause_s = _PAUSE_AFTER_ERROR_S
            self._woken.wait(pause_s)
