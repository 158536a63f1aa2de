"""Double masking (Bonawitz et al., 2017).

Each pair of members agrees on a mask that one adds and the other subtracts, and each adds one of
its own. Both secrets are dealt out in shares. The survivors reveal the own mask of a member whose
update counts, or the pair key of one whose update does not, and never both: so an update that comes
late is still under its own mask.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from Cryptodome.Protocol.SecretSharing import Shamir

from spanwise.errors import BadInput
from spanwise.federation.secure import messages, primitives
from spanwise.federation.secure.messages import Opening
from spanwise.federation.secure.primitives import Mask
from spanwise.federation.secure.schemes.scheme import Hide, Open, Scheme

_PURPOSES = ("letters", "own", "pairs")
_SHAMIR_BYTES = 16


class Masks(Scheme):
    """The scheme in which members add masks that cancel in the sum."""

    window = 1 << 18

    @staticmethod
    def announce(secret: bytes) -> bytes:
        """Return a member's public keys.

        That of `own` serves only to check it when it is rebuilt.
        """
        return b"".join(
            primitives.public(primitives.derive(secret, purpose)) for purpose in _PURPOSES
        )

    @staticmethod
    def check_announced(announced: bytes) -> None:
        if len(announced) != len(_PURPOSES) * primitives.BYTES:
            raise BadInput("a member announces three X25519 keys")
        for key in _cut(announced, primitives.BYTES):
            primitives.check(key)

    @property
    def threshold(self) -> int:
        return self.settings.survivors_needed(len(self.roster.members))

    def deal(self, name: str, secret: bytes) -> dict[str, bytes]:
        """Return, for each member, a sealed letter with its share of both secrets."""
        members = self.roster.members
        secrets = primitives.derive(secret, "own") + primitives.derive(secret, "pairs")
        dealt = [
            Shamir.split(self.threshold, len(members), part, False)
            for part in _cut(secrets, _SHAMIR_BYTES)
        ]
        return {
            member: primitives.seal(
                self._key(member, "letters"),
                b"".join(shares[place][1] for shares in dealt),
                self._letter(name, member),
            )
            for place, member in enumerate(members)
        }

    def hider(self, name: str, secret: bytes) -> Hide:
        added, subtracted = self._pair_keys(
            name, primitives.derive(secret, "pairs"), self.roster.dealers
        )
        mask = Mask([*added, primitives.derive(secret, "own")], subtracted)
        return lambda piece, integers: mask.apply(integers, piece * self.window).data

    def check(self, piece: bytes, size: int) -> None:
        messages.integers(piece, size)

    def reveal(self, name: str, secret: bytes, letters: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return one share for each dealer. It is safe only for one list of survivors."""
        shares, key = {}, primitives.derive(secret, "letters")
        for dealer in self.roster.dealers:
            letter = primitives.unseal(key, letters.get(dealer, b""), self._letter(dealer, name))
            own, pairs = letter[: primitives.BYTES], letter[primitives.BYTES :]
            shares[dealer] = own if dealer in self.roster.survivors else pairs
        return shares

    def opener(self, revealed: Mapping[str, Mapping[str, bytes]]) -> Open:
        survivors, added, subtracted = self.roster.survivors, [], []
        for dealer in self.roster.dealers:
            if dealer in survivors:
                subtracted.append(self._rebuild(dealer, "own", revealed))
            else:  # the masks that it would have brought cancel those of the survivors
                pairs = self._rebuild(dealer, "pairs", revealed)
                plus, minus = self._pair_keys(dealer, pairs, survivors)
                added += plus
                subtracted += minus
        mask = Mask(added, subtracted)

        def unmask(request: Opening, pieces: Iterable[bytes]) -> np.ndarray:
            total = np.zeros(request.size, "<i4")
            for piece in pieces:
                total += np.frombuffer(piece, "<i4")
            return mask.apply(total, request.piece * self.window)

        return unmask

    def _rebuild(
        self, dealer: str, purpose: str, revealed: Mapping[str, Mapping[str, bytes]]
    ) -> bytes:
        shares = [
            [(number, part) for part in _cut(revealed[member][dealer], _SHAMIR_BYTES)]
            for number, member in enumerate(self.roster.members, 1)
            if member in revealed
        ][: self.threshold]
        secret = b"".join(Shamir.combine(list(part), False) for part in zip(*shares, strict=True))
        if primitives.public(secret) != self._key(dealer, purpose):
            raise BadInput(f"the shares of {dealer}'s key do not give the key that it announced")
        return secret

    def _pair_keys(
        self, name: str, secret: bytes, others: Iterable[str]
    ) -> tuple[list[bytes], list[bytes]]:
        """Those whose masks `name` adds, and those that it subtracts."""
        agreed = {
            other: primitives.agree(secret, self._key(other, "pairs"), f"mask/{self.roster.id}")
            for other in others
            if other != name
        }
        return (
            [key for other, key in agreed.items() if name < other],
            [key for other, key in agreed.items() if name > other],
        )

    def _key(self, member: str, purpose: str) -> bytes:
        return _cut(self.roster.members[member], primitives.BYTES)[_PURPOSES.index(purpose)]

    def _letter(self, dealer: str, recipient: str) -> str:
        return f"letter/{self.roster.id}/{dealer}/{recipient}"


def _cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
