"""Priorities, and each ready task's place in a fair queue."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_CLAIMABLE_AT = "coalesce(lease_until, ready_at, wake_at)"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("priority", sa.Integer(), nullable=False, server_default="0"))
    # Tasks that are ready already get their places from the first claims that meet them.
    op.add_column("tasks", sa.Column("place", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("tasks", sa.Column("passes", sa.Integer()))
    op.add_column("tasks", sa.Column("lent_priority", sa.Integer()))
    op.drop_index("tasks_claimable", "tasks")
    order = ["namespace", "queue", "agent", "lane", "place", sa.text(_CLAIMABLE_AT)]
    for name, columns, condition in (
        ("tasks_claimable", order, f"{_CLAIMABLE_AT} IS NOT NULL"),
        ("tasks_turns", ["root_id", "place"], f"place >= {3 << 56}"),
    ):
        where = sa.text(condition)
        op.create_index(name, "tasks", columns, sqlite_where=where, postgresql_where=where)  # type: ignore[arg-type]
