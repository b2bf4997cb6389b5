"""Blocked tasks, and forced cancels."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("forced", sa.Boolean()))
    op.add_column("tasks", sa.Column("block_cause", sa.Integer()))
    op.add_column("tasks", sa.Column("block_version", sa.LargeBinary()))
    op.add_column("tasks", sa.Column("block_message", sa.LargeBinary()))
    blocked = sa.text("block_cause IS NOT NULL")
    for name, columns in (
        ("tasks_blocked", ["namespace", "key"]),
        ("tasks_blocked_in_tree", ["root_id", "namespace"]),
    ):
        op.create_index(name, "tasks", columns, sqlite_where=blocked, postgresql_where=blocked)
