"""SQLAlchemy statements that are compiled once and run with plain tuples, which costs far less per call."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from operator import itemgetter
from typing import Any, cast

from sqlalchemy import (
    ARRAY,
    BindParameter,
    ClauseElement,
    Column,
    ColumnElement,
    Connection,
    Dialect,
    FromClause,
    Table,
    bindparam,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.footprints import Footprint, Ignorable, footprint_of

Args = tuple[Any, ...]
MOST_IDS = 512


def arg(position: int) -> BindParameter[Any]:
    """Stands for one of the arguments that the statement is run with."""
    return bindparam(f"arg_{position}", None)


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Hide a column from the query planner, so that a condition on it cannot use an index.

    Use it for a condition that most rows pass. With no statistics, a planner may prefer that index to a
    better one.
    """
    return column.concat("")


class Statement:
    """A statement that knows its tables, so that a buffered connection can send its writes to them first."""

    def __init__(
        self,
        clause: ClauseElement,
        as_set: ClauseElement | None = None,
        *,
        only_sets: bool = False,
        ignoring: Collection[Ignorable] = (),
        inserted: Sequence[Column[Any]] = (),
    ) -> None:
        """`as_set` does the work of many runs at once on PostgreSQL, and takes an array for each argument.
        `only_sets` says that `clause` is for SQLite alone.

        `ignoring` names tables or columns whose buffered writes cannot change what the caller does with the
        result. It saves a flush on a busy path, and each use needs a comment that says why it is safe.

        `inserted` is for a plain INSERT, and has the column of each argument.
        """
        self.inserted = inserted
        self._clause, self._smallest_set = clause, 1 if only_sets else 2
        self._as_set = None if as_set is None else Statement(as_set)
        self._ignoring = ignoring
        self._compiled: dict[str, tuple[str, Callable[[Args], Args]]] = {}

    @cached_property
    def footprint(self) -> Footprint:
        return footprint_of(self._clause, self._ignoring)

    @cached_property
    def sole_table(self) -> str | None:
        """The name of its table, unless it touches several."""
        return min(self.footprint.tables) if len(self.footprint.tables) == 1 else None

    def rows(self, db: AnyConnection, *args: Any) -> Sequence[Any]:
        """Run the query. Read the returned rows by position, since their columns have no names."""
        if not isinstance(db, Connection):
            db = db.flushed_for(self.footprint)
        sql, arrange = self._compiled.get(db.dialect.name) or self._compile(db.dialect)
        return _execute(db, sql, [arrange(args)], fetch=True)

    def first(self, db: AnyConnection, *args: Any) -> Any:
        rows = self.rows(db, *args)
        return rows[0] if rows else None

    def autocommit(self, db: Connection, *args: Any) -> Sequence[Any]:
        """Run the query on PostgreSQL with no BEGIN. It commits by itself, unless a transaction is open."""
        sql, arrange = self._compiled.get(db.dialect.name) or self._compile(db.dialect)
        connection: Any = db.connection.dbapi_connection
        return cast(Sequence[Any], connection.run_async(lambda own: own.fetch(sql, *arrange(args))))

    def run(self, db: AnyConnection, each: Sequence[Args]) -> None:
        if not isinstance(db, Connection):
            db = db.flushed_for(self.footprint)
        if self._as_set is not None and len(each) >= self._smallest_set and db.dialect.name == "postgresql":
            self._as_set.run(db, [tuple(zip(*each, strict=True))])
            return
        sql, arrange = self._compiled.get(db.dialect.name) or self._compile(db.dialect)
        _execute(db, sql, list(map(arrange, each)), fetch=False)

    def _compile(self, dialect: Dialect) -> tuple[str, Callable[[Args], Args]]:
        compiled = self._clause.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler) and compiled.positiontup is not None
        self._compiled[dialect.name] = found = str(compiled), _arranger(compiled.positiontup, compiled.params)
        return found


def control(db: Connection, sql: str) -> Sequence[Any]:
    """Run a statement that has no arguments and uses no table, such as BEGIN or a PRAGMA."""
    return _execute(db, sql, [()], fetch=True)


def _execute(db: Connection, sql: str, each: list[Args], *, fetch: bool) -> Sequence[Any]:
    """Run SQL on the driver's own cursor, because SQLAlchemy adds more time than a short statement takes."""
    connection: Any = db.connection.dbapi_connection
    try:
        if db.dialect.driver == "aiosqlite" and len(each) == 1:
            # This makes one trip to aiosqlite's thread, where a cursor would make four.
            return cast(Sequence[Any], connection.run_async(lambda own: own.execute_fetchall(sql, each[0])))
        cursor = connection.cursor()
        try:
            if len(each) == 1:
                cursor.execute(sql, each[0])
            else:
                cursor.executemany(sql, each)
            return cast(Sequence[Any], cursor.fetchall()) if fetch else ()
        finally:
            cursor.close()
    except db.dialect.loaded_dbapi.Error as error:
        raise DBAPIError.instance(
            sql, None, error, db.dialect.loaded_dbapi.Error, dialect=db.dialect
        ) from error


def _arranger(names: Sequence[str], values: dict[str, Any]) -> Callable[[Args], Args]:
    """Make a function that puts the arguments, and the statement's constants, in the order of its
    placeholders.
    """
    fixed = [name for name in names if not name.startswith("arg_")]
    order = [
        fixed.index(name) - len(fixed) if name in fixed else int(name.removeprefix("arg_")) for name in names
    ]
    if order == list(range(len(order))):
        return tuple
    constants, pick = tuple(values[name] for name in fixed), itemgetter(*order)
    return lambda args: pick(args + constants) if len(order) > 1 else (pick(args + constants),)


def insert_into(table: Table, *, skip: int = 0) -> Statement:
    """Make an INSERT that takes a value for each column after the first `skip`."""
    columns = list(table.c)[skip:]
    one = insert(table).values({column: arg(at) for at, column in enumerate(columns)}).inline()
    many = insert(table).from_select(columns, select(_unnested(columns))).inline()
    return Statement(one, many, inserted=columns)


def insert_new(table: Table) -> Statement:
    """Like `insert_into`, but the statement skips a row whose key is taken."""
    values = {column: arg(at) for at, column in enumerate(table.c)}
    one = insert(table).values(values).inline()
    many = postgresql.insert(table).from_select(list(table.c), select(_unnested(list(table.c))))
    return Statement(one.prefix_with("OR IGNORE"), many.on_conflict_do_nothing().inline(), only_sets=True)


def update_by(key: Column[Any], columns: Sequence[Column[Any]]) -> Statement:
    """Make an UPDATE that takes a value for each column, and then the key."""
    one = update(key.table).values({column: arg(at) for at, column in enumerate(columns)})
    new = _unnested([*columns, key])
    many = update(key.table).values({column: new.c[column.name] for column in columns})
    return Statement(one.where(key == arg(len(columns))), many.where(key == new.c[key.name]))


def _unnested(columns: Sequence[Column[Any]]) -> FromClause:
    arrays = [bindparam(f"arg_{at}", None, ARRAY(column.type)) for at, column in enumerate(columns)]
    return func.unnest(*arrays).table_valued(*(column.name for column in columns)).render_derived("new")


class Lookup:
    """A query over a list of values of any length.

    `build` is given the placeholders for the list. They come after `fixed` ordinary arguments.
    """

    def __init__(
        self,
        build: Callable[[list[BindParameter[Any]]], ClauseElement],
        fixed: int = 0,
        *,
        ignoring: Collection[Ignorable] = (),
    ) -> None:
        self._sized = cache(
            lambda count: Statement(build([arg(fixed + at) for at in range(count)]), ignoring=ignoring)
        )

    def rows(self, db: AnyConnection, values: Sequence[Any], *fixed: Any) -> Iterator[Any]:
        for start in range(0, len(values), MOST_IDS):
            some = values[start : start + MOST_IDS]
            # Padding to a power of two keeps the number of distinct statements small.
            count = 1 << (len(some) - 1).bit_length()
            yield from self._sized(count).rows(db, *fixed, *some, *[None] * (count - len(some)))
