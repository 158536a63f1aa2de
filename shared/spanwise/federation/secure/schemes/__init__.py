"""The ways of hiding a member's integers while they are summed."""

from spanwise.federation.layout import digest
from spanwise.federation.secure.messages import Roster
from spanwise.federation.secure.schemes.ckks import Ckks
from spanwise.federation.secure.schemes.masks import Masks
from spanwise.federation.secure.schemes.scheme import HeldScheme, Scheme
from spanwise.federation.secure.schemes.shamir import Shamir
from spanwise.federation.tasks.privacy import Secure
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection

HELD: dict[str | None, type[HeldScheme]] = {"shamir": Shamir, "ckks": Ckks}
SCHEMES: dict[str | None, type[Scheme]] = {"masks": Masks, **HELD}


def scheme_for(db: Connection, settings: Secure, roster: Roster) -> Scheme:
    holder_keys = [holder_key(db, fingerprint) for fingerprint in roster.holders]
    return SCHEMES[settings.scheme](settings, roster, holder_keys)


def holder_key(db: Connection, fingerprint: str) -> bytes:
    """Return the key holder's public key, or nothing if this node has not been given it."""
    return blobs.read(db, f"secure/key/{fingerprint}")


def keep_holder_key(db: Connection, key: bytes) -> str:
    fingerprint = digest(key)
    if not holder_key(db, fingerprint):
        blobs.put(db, f"secure/key/{fingerprint}", key)
    return fingerprint
