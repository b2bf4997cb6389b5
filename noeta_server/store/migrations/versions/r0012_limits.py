"""Limits on models and agents, their use, and the tasks that hold or wait for room under them."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "limits",
        sa.Column("id", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("namespace", "kind", "subject", "per")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("tpm", "rpm", "concurrency")),
        *(sa.Column(name, sa.Double()) for name in ("paused_until", "input_excess", "likely_output")),
    )
    op.create_index("limits_by_subject", "limits", ["namespace", "kind", "subject"])
    op.create_table(
        "limit_pools",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("limit_id", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("used", sa.LargeBinary(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("keep_until", sa.Double(), nullable=False),
    )
    op.create_index("limit_pools_by_limit", "limit_pools", ["limit_id"])
    op.create_index("limit_pools_due", "limit_pools", ["due_at"])
    op.create_index("limit_pools_kept", "limit_pools", ["keep_until"])
    texts = "namespace", "task_id", "tree_id", "kind", "subject", "per"
    op.create_table(
        "limit_holds",
        sa.Column("task_key", sa.BigInteger(), primary_key=True),
        sa.Column("pool", sa.Text(), primary_key=True),
        sa.Column("epoch", sa.BigInteger(), primary_key=True),
        sa.Column("call", sa.BigInteger(), primary_key=True),
        sa.Column("state", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("estimate", "most_output", "tokens")),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("place", sa.Double(), nullable=False),
    )
    op.create_index("limit_holds_in_line", "limit_holds", ["state", "pool", "rank", "place", "task_key"])
    op.create_index("limit_holds_by_tree", "limit_holds", ["tree_id", "state", "pool", "rank", "place"])
