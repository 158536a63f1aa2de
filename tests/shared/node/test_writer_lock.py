import sqlite3
from contextlib import closing

import pytest

from spanwise.node.store import state
from spanwise.node.store.blob_files import BlobFiles
from spanwise.node.store.database import Database


def test_no_other_writer_gets_in_until_a_commit_and_its_checkpoint_end(tmp_path, monkeypatch):
    with (
        closing(Database(tmp_path / "node.db")) as database,
        closing(sqlite3.connect(tmp_path / "node.db-lock", 0, isolation_level=None)) as other,
    ):
        checked = []

        def after_commit(*_):
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                other.execute("BEGIN IMMEDIATE")
            checked.append(True)

        with database.write() as db:
            monkeypatch.setattr(BlobFiles, "settle", after_commit)
            state.put(db, "key", 1)
        assert checked
        other.execute("BEGIN IMMEDIATE")
    assert (tmp_path / "node.db-lock").stat().st_size == 0
