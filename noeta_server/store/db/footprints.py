"""Finding the tables and columns that a statement reads or writes."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Column, ColumnClause, Select, Table, TableClause, TextClause, UpdateBase
from sqlalchemy.sql.visitors import iterate

from noeta_server.store.db.tables import metadata

Ignorable = Table | Column[Any]


class Footprint(NamedTuple):
    """Tables are given by name, and columns as `table.column`."""

    tables: frozenset[str]
    columns: frozenset[str]
    # The tables that it inserts into, updates or deletes from.
    written: frozenset[str]


def _columns_of(table: str) -> set[str]:
    known = metadata.tables.get(table)
    return set() if known is None else set(map(str, known.c))


_ALL_TABLES = frozenset(metadata.tables)
EVERYTHING = Footprint(_ALL_TABLES, frozenset().union(*map(_columns_of, _ALL_TABLES)), _ALL_TABLES)


def footprint_of(clause: ClauseElement, ignoring: Collection[Ignorable] = ()) -> Footprint:
    """Subqueries, joins and aliases count. SQL that is given as text is assumed to touch everything."""
    tables: set[str] = set()
    columns: set[str] = set()
    written: set[str] = set()
    for element in iterate(clause):
        if isinstance(element, TextClause):
            return EVERYTHING
        if isinstance(element, TableClause):
            tables.add(element.name)
        elif isinstance(element, UpdateBase) and isinstance(element.table, TableClause):
            columns |= _columns_of(element.table.name)
            written.add(element.table.name)
        # `select(table)` reads every column without naming any.
        for used in element.selected_columns if isinstance(element, Select) else [element]:
            for column in used.base_columns if isinstance(used, ColumnClause) else ():
                if isinstance(table := getattr(column, "table", None), TableClause):
                    tables.add(table.name)
                    columns.add(f"{table.name}.{column.name}")
    for ignored in ignoring:
        if isinstance(ignored, Table):
            tables.discard(ignored.name)
        else:
            columns.discard(str(ignored))
    return Footprint(frozenset(tables), frozenset(columns), frozenset(written))
