"""Lines of successors, and the dedupe keys that hold across them."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("first_id", sa.Text()))
    op.add_column("tasks", sa.Column("generation", sa.BigInteger()))
    op.add_column("inbox", sa.Column("first_id", sa.Text()))
    in_line = sa.text("first_id IS NOT NULL")
    for table, second in (("tasks", "generation"), ("inbox", "dedupe_key")):
        columns = ["first_id", second]
        op.create_index(f"{table}_by_line", table, columns, sqlite_where=in_line, postgresql_where=in_line)
