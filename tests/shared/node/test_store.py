import importlib
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.node.access import audit
from spanwise.node.store import backup, blobs, schema, state
from spanwise.node.store.database import Database
from spanwise_edge import schema as gateway_schema

ROOT = Path(__file__).parents[3]


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        yield opened


def import_every_table():
    for base in [ROOT / "shared", *ROOT.glob("services/*")]:
        for file in base.rglob("*.py"):
            if "sa.Table(" in file.read_text():
                importlib.import_module(".".join(file.relative_to(base).with_suffix("").parts))


def test_the_migrations_build_the_tables_that_the_code_declares(database):
    import_every_table()
    with database.read() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
    with gateway_schema.open_database(None).read() as db:
        both = [schema.metadata, gateway_schema.metadata]
        assert compare_metadata(MigrationContext.configure(db), both) == []


def test_sqlite_commits_survive_a_power_cut(tmp_path):
    def pragmas(transaction):
        with transaction as db:
            names = ("journal_mode", "synchronous", "foreign_keys")
            return [db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]

    with closing(Database(tmp_path / "node.db")) as database:
        assert pragmas(database.write(durable=False)) == ["wal", 1, 1]
        assert pragmas(database.write()) == ["wal", 2, 1]


def test_a_file_is_not_removed_until_the_commit_that_frees_it_is_on_disk(tmp_path, monkeypatch):
    database, flushed = Database(tmp_path / "node.db"), []
    with database.write() as db:
        blobs.put(db, "x", bytes(blobs.FILE_BYTES))
    [file] = tmp_path.glob("node.db-blobs/*")
    monkeypatch.setattr(
        "spanwise.node.store.blob_files.sync",
        lambda path: flushed.append((path.name, file.exists())),
    )
    with database.write(durable=False) as db:
        blobs.delete(db, "x")
    assert flushed == [("node.db-wal", True)] and not file.exists()


def test_nor_is_a_file_swept_before_that_commit_is_on_disk(tmp_path, monkeypatch):
    with closing(Database(tmp_path / "node.db")) as killed:
        with killed.write() as db:
            blobs.put(db, "x", bytes(blobs.FILE_BYTES))
        [file], flushed = tmp_path.glob("node.db-blobs/*"), []
        with killed.write(durable=False) as db:
            db.exec_driver_sql("DELETE FROM blobs")
        monkeypatch.setattr(
            "spanwise.node.store.blob_files.sync",
            lambda path: flushed.append((path.name, file.exists())),
        )
        Database(tmp_path / "node.db").close()
    assert flushed == [("node.db-wal", True)] and not file.exists()


def test_a_database_that_is_a_link_to_another_disk_frees_its_files(tmp_path):
    (tmp_path / "node.db").symlink_to(tmp_path / "elsewhere.db")
    with closing(Database(tmp_path / "node.db")) as database:
        for size in (blobs.FILE_BYTES, 1):
            with database.write(durable=False) as db:
                blobs.put(db, "x", bytes(size))
    assert not list(tmp_path.glob("node.db-blobs/*"))


def test_a_failed_transaction_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError), database.write() as db:
        blobs.put(db, "x", b"abc")
        state.put(db, "y", 1 / 0)
    with database.read() as db:
        assert blobs.size(db, "x") == 0


def test_a_large_blobs_file_lives_exactly_as_long_as_its_row(tmp_path):
    database, large = Database(tmp_path / "node.db"), bytes(range(256)) * 8192

    def count():
        return len(list(tmp_path.glob("node.db-blobs/*")))

    with database.write() as db:
        blobs.put(db, "x", large)
        blobs.append(db, "x", len(large), b"tail")
    with pytest.raises(ZeroDivisionError), database.write() as db:
        blobs.put(db, "x", large[::-1])
        state.put(db, "y", 1 / 0)
    (tmp_path / "node.db-blobs/left-by-a-crash").write_bytes(large)
    with Database(tmp_path / "node.db").read() as db:
        assert blobs.read(db, "x", 250) == large[250:] + b"tail"
        assert (count(), blobs.file_bytes(db)) == (1, len(large))
    with database.write() as db:
        blobs.delete(db, "x")
        assert count() == 1
    assert count() == 0


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_draft_becomes_a_blob_with_no_copy_unless_it_has_been_swept(tmp_path, is_swept):
    database, large = Database(tmp_path / "node.db"), bytes(range(256)) * 8192
    with database.blob_files.draft() as draft:
        draft.write(b"a header" + large)
        draft.flush()
        if is_swept:
            Database(tmp_path / "node.db").close()
        with database.write() as db:
            blobs.put(db, "x", large, Path(draft.name))
    [file] = tmp_path.glob("node.db-blobs/*")
    assert file.stat().st_size == len(large) + (0 if is_swept else 8)
    backup.back_up(database, tmp_path / "backup", "cloud")
    for copy in (database, Database(tmp_path / "backup")):
        with copy.read() as db:
            assert (blobs.read(db, "x"), blobs.read(db, "x", 3, 5)) == (large, b"\3\4")


def test_a_reader_keeps_its_snapshot_while_a_writer_commits(database):
    with database.write() as db:
        blobs.put(db, "x", b"old")
    with database.read() as reader:
        assert blobs.size(reader, "x") == 3
        with database.write() as db:
            blobs.put(db, "x", b"newer")
        assert blobs.read(reader, "x") == b"old"


@given(st.lists(st.binary(max_size=20), max_size=5), st.data())
def test_any_range_of_an_appended_blob_reads_back(parts, data):
    whole = b"".join(parts)
    start = data.draw(st.integers(0, len(whole)))
    stop = data.draw(st.integers(start, len(whole)))
    with pytest.MonkeyPatch.context() as patch, Database(None).write() as db:
        patch.setattr(blobs, "CHUNK_BYTES", 7)
        for part in parts:
            blobs.append(db, "x", blobs.size(db, "x"), part)
        assert blobs.read(db, "x", start, stop) == whole[start:stop]
        with pytest.raises(NotFound):
            blobs.read(db, "x", 0, len(whole) + 1)


def test_a_gateways_database_is_not_opened_as_a_clouds(tmp_path):
    gateway_schema.open_database(tmp_path / "node.db").close()
    with pytest.raises(BadInput, match="another kind of node"):
        Database(tmp_path / "node.db")


@pytest.mark.parametrize("into", ["sqlite", "postgres"])
def test_a_backup_restores_into_either_database(database, into, tmp_path, request):
    with database.write() as db:
        blobs.put(db, "model", bytes(range(256)) * 20_000)
        state.put(db, "key", {"名": [1.5, None]})
        audit.record(db, "ann", "create", "t")
    backup.back_up(database, tmp_path / "backup", "cloud")
    place = (
        tmp_path / "new.db" if into == "sqlite" else request.getfixturevalue(into).new_database()
    )
    with closing(Database(place)) as new:
        backup.restore(tmp_path / "backup", new, "cloud", [], replace=False)
        with new.write() as db:
            audit.record(db, "bob", "stop", "t")
            assert blobs.read(db, "model") == bytes(range(256)) * 20_000
            assert state.get(db, "key") == {"名": [1.5, None]}
            assert [entry["who"] for entry in audit.entries(db, 9)] == ["bob", "ann"]
        with pytest.raises(Conflict, match="--replace"):
            backup.restore(tmp_path / "backup", new, "cloud", [], replace=False)
        backup.restore(tmp_path / "backup", new, "cloud", [], replace=True)
        with new.read() as db:
            assert [entry["who"] for entry in audit.entries(db, 9)] == ["ann"]


def test_a_cut_or_foreign_backup_is_refused(tmp_path):
    backup.back_up(Database(None), tmp_path / "backup", "cloud")
    with pytest.raises(BadInput, match="of a cloud, not of a region"):
        backup.restore(tmp_path / "backup", Database(None), "region", [], replace=True)
    (tmp_path / "cut").write_bytes((tmp_path / "backup").read_bytes()[:40_000])
    with pytest.raises(BadInput, match="not a sound backup"):
        backup.restore(tmp_path / "cut", Database(None), "cloud", [], replace=True)
