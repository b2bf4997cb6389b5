"""Tallies of what each task did in each minute."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("counter", sa.LargeBinary()))
    outcomes = "tasks_done", "tasks_failed", "tasks_cancelled", "turns_done", "turns_failed"
    usage = "uncached", "cache_read", "cache_write", "output", "list_nano_usd", "listed_tokens"
    op.create_table(
        "tallies",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("minute", sa.BigInteger(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("model", sa.LargeBinary()),
        sa.Column("wait", sa.Double()),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in outcomes),
        *(sa.Column(name, sa.Double(), nullable=False) for name in usage),
    )
    op.create_index("tallies_by_time", "tallies", ["namespace", "minute"])
    op.create_index("tallies_by_task", "tallies", ["task_key"])
    op.create_table(
        "tally_queue",
        sa.Column(
            "task_key",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("namespace", sa.Text(), nullable=False),
    )
    # The store counts these in the background, so that a large database opens quickly.
    op.execute("INSERT INTO tally_queue (task_key, namespace) SELECT key, namespace FROM tasks")
