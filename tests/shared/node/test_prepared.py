"""A prepared statement does what SQLAlchemy does with the same statement."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from spanwise.node.store import state
from spanwise.node.store.database import Database, upsert_newer
from spanwise.node.store.prepared import Prepared

table = sa.Table(
    "samples",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("count", sa.BigInteger),
    sa.Column("body", sa.JSON),
    sa.Column("data", sa.LargeBinary),
    sa.Column("done", sa.Boolean, default=True),
)
ROWS = [
    {"name": "桥", "count": 2**40, "body": {"a": [1.5, None]}, "data": memoryview(b"\0\xff")},
    {"name": "b", "count": None, "body": 7, "data": None},
]


@pytest.fixture
def db(database_url):
    with closing(Database(database_url)) as database, database.write() as db:
        table.create(db)
        yield db


def test_values_defaults_and_counts_are_those_of_sqlalchemy(db):
    every = table.select().order_by(table.c.name).limit(5)
    db.execute(table.insert(), ROWS)
    expected = [row._asdict() for row in db.execute(every)]
    assert Prepared(table.delete()).run(db) == 2
    Prepared(table.insert()).run_each(db, ROWS)
    assert [row._asdict() for row in db.execute(every)] == expected
    assert [row._asdict() for row in Prepared(every).rows(db)] == expected

    named = table.c.name == sa.bindparam("of")
    change, done = Prepared(table.update().where(named)), sa.select(table.c.done).where(named)
    assert [change.run(db, {"of": name, "done": False}) for name in "bc"] == [1, 0]
    assert change.run(db, {"of": "b", "count": 1}) == 1
    found = [Prepared(done).scalar(db, {"of": name}) for name in "桥bc"]
    assert list(map(repr, found)) == ["True", "False", "None"]


def test_only_a_higher_counter_overwrites_a_row(db):
    rows = [
        {"name": "a", "count": count, "body": place} for place, count in enumerate((1, 3, 3, 2))
    ]
    upsert_newer(db, table, rows, "count")
    assert db.execute(sa.select(table.c.count, table.c.body)).all() == [(3, 1)]


def test_a_read_is_one_snapshot_and_the_next_read_is_a_new_one(tmp_path):
    def put(value):
        with database.write() as db:
            state.put(db, "key", value)

    with closing(Database(tmp_path / "node.db")) as database:
        for value in (1, 2):
            put(value)
            with pytest.raises(KeyError), database.read() as db:
                raise KeyError(state.get(db, "key"))
            with database.read() as db:
                assert state.get(db, "key") == value
                put(0)
                assert state.get(db, "key") == value
        with database.read() as db:
            assert state.get(db, "key") == 0
