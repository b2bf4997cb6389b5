"""Labels, and the indexes that find tasks by label, word, time and failed turn."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("labels", sa.Text()))
    failed = sa.text("status = 3 AND waiting_on = 1 AND length(error) > 0")
    op.create_index(
        "tasks_turn_failed", "tasks", ["namespace", "key"], sqlite_where=failed, postgresql_where=failed
    )
    op.create_table(
        "terms",
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("term", "task_key"),
        sqlite_with_rowid=False,
    )
    op.create_index("terms_by_task", "terms", [sa.text("(task_key + 0)")])
    op.create_table(
        "index_queue",
        sa.Column("task_key", sa.BigInteger(), primary_key=True),
        sa.Column("for_message", sa.Boolean(), primary_key=True),
        sa.Column("text", sa.LargeBinary()),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "key_blocks",
        sa.Column("namespace", sa.Text(), primary_key=True),
        sa.Column("block", sa.BigInteger(), primary_key=True),
        sa.Column("earliest", sa.Double(), nullable=False),
        sa.Column("latest", sa.Double(), nullable=False),
    )
    # The store indexes these in the background, so that a large database opens quickly.
    op.execute("INSERT INTO index_queue (task_key, for_message) SELECT key, title IS NOT NULL FROM tasks")
