"""An index of the turns of named messages."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "turns",
        sa.Column("task_key", sa.BigInteger(), primary_key=True),
        sa.Column("seq", sa.BigInteger(), primary_key=True),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Integer(), nullable=False),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("taken_seq", "first_seq", "last_seq")
        ),
        sa.Column("updated_at", sa.Double(), nullable=False),
    )
    op.create_index("turns_by_message", "turns", ["task_key", "message_id"])
    op.create_index("turns_by_time", "turns", ["namespace", "updated_at", "task_key", "seq"])
