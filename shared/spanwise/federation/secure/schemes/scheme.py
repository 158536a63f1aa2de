"""What a scheme must do. It is made for one cohort, and sees only integers, a piece at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from spanwise.federation.payload import Bytes
from spanwise.federation.secure.messages import Opening, Roster
from spanwise.federation.tasks.privacy import Secure

Hide = Callable[[int, np.ndarray], Bytes]
"""A member's piece, from its number and its integers."""
Open = Callable[[Opening, Iterable[bytes]], np.ndarray]
"""The sum of one piece from each survivor, in their order."""


class Holder(Protocol):
    """A server whose key is needed to open a sum."""

    def public_key(self) -> bytes: ...

    def open(self, request: Opening, parts: Sequence[bytes]) -> bytes: ...


@dataclass
class Scheme(ABC):
    """A way of hiding one cohort's integers while they are summed."""

    settings: Secure
    roster: Roster
    holder_keys: Sequence[bytes]

    window: ClassVar[int]
    """The values in a piece."""

    @abstractmethod
    def hider(self, name: str, secret: bytes) -> Hide: ...

    @abstractmethod
    def check(self, piece: bytes, size: int) -> None:
        """Refuse a piece that could not be summed."""


class HeldScheme(Scheme):
    """A scheme whose sums are opened by holders, and not by the members."""

    @staticmethod
    @abstractmethod
    def holders_needed(settings: Secure) -> tuple[int, int]:
        """Return how many must answer, and of how many."""

    @abstractmethod
    def opener(self, holders: Mapping[int, Holder]) -> Open:
        """Return what opens the sum with the `holders` that answer, by place in the roster."""

    @staticmethod
    @abstractmethod
    def new_keys() -> tuple[bytes, bytes]:
        """Return a holder's secret key and its public key."""

    @staticmethod
    @abstractmethod
    def answer(secret: bytes, request: Opening, parts: Sequence[bytes]) -> bytes:
        """Return a holder's part. It must refuse what is not from exactly those survivors."""
