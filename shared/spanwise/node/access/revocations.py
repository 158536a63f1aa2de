"""Lists a node's revoked and replaced tokens in a file beside its config.

A new or restored database takes its accounts from the config, or from a backup. Neither knows what
was revoked since. The file stays with the config, so it outlasts the database.
"""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from spanwise.node.access import accounts
from spanwise.node.store.database import Connection
from spanwise.node.store.disk import sync

log = logging.getLogger(__name__)


class Revocations:
    """The file `NAME.revoked` of the config `NAME.toml`. Each line is a token's hash."""

    def __init__(self, config: Path) -> None:
        self._path = config.with_suffix(".revoked")

    def enforce(self, db: Connection) -> None:
        """Revoke every account whose token is listed, and list those that are revoked."""
        listed = set(self._path.read_text().split()) if self._path.exists() else set()
        suspended, unlisted = accounts.suspended(db), []
        for row in db.execute(accounts.accounts.select()).all():
            is_revoked = row.revoked and row.name not in suspended
            if row.token_sha256 in listed and not is_revoked:
                accounts.disable(db, row.name)
            elif row.token_sha256 not in listed and is_revoked:
                unlisted.append(row.token_sha256)
        if unlisted:
            self.add(unlisted)

    def add(self, hashes: Iterable[str]) -> None:
        try:
            with self._path.open("a") as file:
                # The line end comes first, in case a power cut tore the last line.
                file.write("".join(f"\n{each}" for each in hashes))
                file.flush()
                os.fsync(file.fileno())
            sync(self._path.parent)
        except OSError as error:
            log.warning(
                "cannot write %s (%s), so delete revoked and replaced tokens from [[credentials]]: "
                "a new database would accept them",
                self._path,
                error.strerror,
            )
