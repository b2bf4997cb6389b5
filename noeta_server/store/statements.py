"""Core statements that are compiled once and run with plain tuples, which costs far less per call."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import BindParameter, ClauseElement, Connection, Dialect, Table, bindparam, insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Args = tuple[Any, ...]


def arg(position: int) -> BindParameter[Any]:
    """Stands for one of the arguments that the statement is run with."""
    return bindparam(f"arg_{position}", None)


class Statement:
    def __init__(self, clause: ClauseElement) -> None:
        self._clause = clause
        self.table: Table | None = getattr(clause, "table", None)
        self._compiled: dict[str, tuple[str, Callable[[Args], Args]]] = {}

    def rows(self, db: Connection, *args: Any) -> Sequence[Any]:
        """Rows are read by position."""
        sql, arrange = self._compiled.get(db.dialect.name) or self._compile(db.dialect)
        cursor = db.connection.cursor()
        try:
            # SQLAlchemy would describe the result's columns anew each time, at several times the cost.
            cursor.execute(sql, arrange(args))
            return cursor.fetchall()
        except db.dialect.loaded_dbapi.Error as error:
            raise DBAPIError.instance(
                sql, None, error, db.dialect.loaded_dbapi.Error, dialect=db.dialect
            ) from error
        finally:
            cursor.close()

    def first(self, db: Connection, *args: Any) -> Any:
        rows = self.rows(db, *args)
        return rows[0] if rows else None

    def run(self, db: Connection, each: Sequence[Args]) -> None:
        sql, arrange = self._compiled.get(db.dialect.name) or self._compile(db.dialect)
        db.exec_driver_sql(sql, list(map(arrange, each)))

    def _compile(self, dialect: Dialect) -> tuple[str, Callable[[Args], Args]]:
        compiled = self._clause.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler) and compiled.positiontup is not None
        self._compiled[dialect.name] = found = str(compiled), _arranger(compiled.positiontup, compiled.params)
        return found


def _arranger(names: Sequence[str], values: dict[str, Any]) -> Callable[[Args], Args]:
    """Puts arguments, and the statement's own constants, in the order of its placeholders."""
    fixed = [name for name in names if not name.startswith("arg_")]
    order = [
        fixed.index(name) - len(fixed) if name in fixed else int(name.removeprefix("arg_")) for name in names
    ]
    if order == list(range(len(order))):
        return tuple
    constants, pick = tuple(values[name] for name in fixed), itemgetter(*order)
    return lambda args: pick(args + constants) if len(order) > 1 else (pick(args + constants),)


def insert_into(table: Table, *, skip: int = 0) -> Statement:
    """Takes a value for each column after the first `skip`."""
    columns = list(table.c)[skip:]
    return Statement(insert(table).values({column: arg(at) for at, column in enumerate(columns)}).inline())
