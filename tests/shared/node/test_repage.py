import sqlite3
from contextlib import closing

import pytest

from spanwise.node.store import blobs, repage
from spanwise.node.store.database import Database

DATA = bytes(range(256)) * 1000


@pytest.fixture
def path(tmp_path):
    with closing(Database(tmp_path / "node.db")) as database, database.write() as db:
        blobs.put(db, "kept", DATA)
    return tmp_path / "node.db"


def page_bytes(path):
    with closing(Database(path)) as database, database.read() as db:
        assert blobs.read(db, "kept") == DATA
        assert db.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        return db.exec_driver_sql("PRAGMA page_size").scalar()


def test_a_rewrite_that_is_killed_loses_nothing_and_is_done_again(path, monkeypatch):
    def killed(draft):
        draft.write_bytes(b"half a copy")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(repage, "sync", killed)
        repage.repage(path, 1024)
    assert page_bytes(path) == 16384
    repage.repage(path, 1024)
    assert page_bytes(path) == 1024
    assert not list(path.parent.glob("*-repaged"))


def test_a_file_that_another_has_open_is_left_alone(path, caplog):
    with closing(sqlite3.connect(path)) as other:
        other.execute("SELECT count(*) FROM state").fetchall()
        repage.repage(path, 1024)
    assert page_bytes(path) == 16384
    assert "keeps its large pages" in caplog.text
