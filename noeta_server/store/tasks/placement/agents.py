"""What runners have registered about an agent."""

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import agents

_INFO = Statement(select(agents.c.info).where(agents.c.namespace == arg(0), agents.c.name == arg(1)))


def info_of(db: AnyConnection, namespace: str, name: str) -> pb.AgentInfo:
    """It is empty if no runner has registered the agent."""
    row = _INFO.first(db, namespace, name)
    return pb.AgentInfo.FromString(row[0] if row else b"")
