"""What queries run on: a plain connection for a read, and a buffered one inside a write transaction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ClauseElement, Connection, CursorResult, Dialect, Executable, ScalarResult

from noeta_server.store.db.footprints import EVERYTHING, Footprint, footprint_of


class BufferedConnection(ABC):
    """A connection that puts off writes. Before any statement runs, the writes to its tables are sent."""

    dialect: Dialect

    @abstractmethod
    def flushed_for(self, footprint: Footprint) -> Connection:
        """Send the writes that a statement with this footprint could see, and return the real connection."""

    def execute(
        self, statement: Executable, values: Mapping[str, Any] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        assert isinstance(statement, ClauseElement)
        return self.flushed_for(footprint_of(statement)).execute(statement, values)

    def exec_driver_sql(self, sql: str) -> CursorResult[*tuple[Any, ...]]:
        return self.flushed_for(EVERYTHING).exec_driver_sql(sql)

    def scalar(self, statement: Executable) -> Any:
        return self.execute(statement).scalar()

    def scalars(self, statement: Executable) -> ScalarResult[Any]:
        return self.execute(statement).scalars()


AnyConnection = Connection | BufferedConnection
