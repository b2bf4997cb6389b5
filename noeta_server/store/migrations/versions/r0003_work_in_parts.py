"""What lets large imports, deletions, blobs and broadcasts take many short transactions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("worked_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "job_trees",
        sa.Column("job_id", sa.Text(), primary_key=True),
        sa.Column("root_id", sa.Text(), primary_key=True),
        sa.Column("ended_at", sa.Double(), nullable=False),
    )
    op.create_index("job_trees_by_root", "job_trees", ["root_id"])
    op.create_table(
        "job_logs",
        sa.Column("job_id", sa.Text(), primary_key=True),
        sa.Column("key", sa.BigInteger(), primary_key=True),
        sa.Column("ended_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "broadcasts",
        sa.Column("task_key", sa.BigInteger(), primary_key=True),
        sa.Column("body", sa.LargeBinary(), primary_key=True),
        sa.Column("after_key", sa.BigInteger(), nullable=False),
    )
    op.add_column("blobs", sa.Column("state", sa.Text()))
    has_state = sa.text("state IS NOT NULL")
    op.create_index("blobs_partial", "blobs", ["state"], sqlite_where=has_state, postgresql_where=has_state)
