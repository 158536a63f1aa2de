"""Statements that are compiled once, for the paths that every call and every round takes.

SQLite answers a small statement in less time than SQLAlchemy takes to hand it over, so these go
straight to its driver. On Postgres the round trip costs far more, and SQLAlchemy runs them.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import sqlalchemy as sa

Values = Mapping[str, Any]
Convert = Callable[[Any], Any] | None
_NONE: Values = MappingProxyType({})


class Prepared:
    """A statement whose values are named by `sa.bindparam`, or by the columns that it sets.

    It takes no list for an `IN`, and a column's default must be a constant.
    """

    def __init__(self, statement: sa.Select[*tuple[Any, ...]] | sa.UpdateBase) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def rows(self, db: sa.Connection, values: Values = _NONE) -> Sequence[Any]:
        """Return every row, as a named tuple."""
        if db.dialect.name != "sqlite":
            return db.execute(self._statement, values).all()
        compiled = self._for(db, values)
        return list(map(compiled.row, _driver(db).execute(compiled.sql, compiled.bind(values))))

    def first(self, db: sa.Connection, values: Values = _NONE) -> Any:
        """Return the row of a statement that gives one at most, or None."""
        return next(iter(self.rows(db, values)), None)

    def scalar(self, db: sa.Connection, values: Values = _NONE) -> Any:
        """Return the first value of that row, or None."""
        return row[0] if (row := self.first(db, values)) else None

    def scalars(self, db: sa.Connection, values: Values = _NONE) -> list[Any]:
        """Return the first value of every row."""
        return [row[0] for row in self.rows(db, values)]

    def run(self, db: sa.Connection, values: Values = _NONE) -> int:
        """Run a statement that returns nothing, and return how many rows it changed."""
        if db.dialect.name != "sqlite":
            return db.execute(self._statement, values).rowcount
        compiled = self._for(db, values)
        return _driver(db).execute(compiled.sql, compiled.bind(values)).rowcount

    def run_each(self, db: sa.Connection, batch: Sequence[Values]) -> None:
        """Run it once for each set of values. All must have the same names."""
        if batch and db.dialect.name != "sqlite":
            db.execute(self._statement, batch)
        elif batch:
            compiled = self._for(db, batch[0])
            _driver(db).executemany(compiled.sql, map(compiled.bind, batch))

    def _for(self, db: sa.Connection, values: Values) -> "_Compiled":
        if (names := tuple(values)) not in self._compiled:
            self._compiled[names] = _Compiled(self._statement, db.dialect, names)
        return self._compiled[names]


def _row_type(names: list[str]) -> Any:
    return namedtuple("Row", names, rename=True)


def _driver(db: sa.Connection) -> Any:
    return db.connection.dbapi_connection


class _Compiled:
    """A statement's SQL, with SQLAlchemy's own conversions of what goes in and what comes out."""

    def __init__(self, statement: Any, dialect: sa.Dialect, names: tuple[str, ...]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        assert not compiled.post_compile_params, "a list for an IN cannot be prepared"
        self.sql = compiled.string
        binds = {name: compiled.binds[name] for name in compiled.positiontup}
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._constants |= {column.key: column.default.arg for column in compiled.insert_prefetch}
        self._inputs: list[tuple[str, Convert]] = [
            (name, binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in compiled.positiontup
        ]
        columns = statement.exported_columns
        outputs = (c.type.dialect_impl(dialect).result_processor(dialect, None) for c in columns)
        self._outputs = [(place, convert) for place, convert in enumerate(outputs) if convert]
        self._row = _row_type(columns.keys())._make
        self.row = self._converted_row if self._outputs else self._row

    def bind(self, values: Values) -> list[Any]:
        given = {**self._constants, **values}
        return [convert(given[name]) if convert else given[name] for name, convert in self._inputs]

    def _converted_row(self, stored: Sequence[Any]) -> Any:
        values = list(stored)
        for place, convert in self._outputs:
            values[place] = convert(values[place])
        return self._row(values)
