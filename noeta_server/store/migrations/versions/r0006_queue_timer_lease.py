"""Splits `due_at`, which held a task's place in the queue, a copy of its timer, or the end of its lease."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_WAITING = 3
# An import that is under way holds its tasks back with this value, which must stay as it is.
_NOT_YET = 1e18
_CLAIMABLE_AT = "coalesce(lease_until, ready_at, wake_at)"


def upgrade() -> None:
    op.drop_index("tasks_due", "tasks")
    op.alter_column("tasks", "due_at", new_column_name="ready_at")
    op.add_column("tasks", sa.Column("lease_until", sa.Double()))
    op.execute("UPDATE tasks SET lease_until = ready_at, ready_at = NULL WHERE runner_id IS NOT NULL")
    # A waiting task's timer is already in `wake_at`.
    op.execute(f"UPDATE tasks SET ready_at = NULL WHERE status = {_WAITING} AND ready_at < {_NOT_YET}")
    claimable = sa.text(f"{_CLAIMABLE_AT} IS NOT NULL")
    op.create_index(
        "tasks_claimable",
        "tasks",
        ["namespace", "queue", "agent", sa.text(_CLAIMABLE_AT)],
        sqlite_where=claimable,
        postgresql_where=claimable,
    )
