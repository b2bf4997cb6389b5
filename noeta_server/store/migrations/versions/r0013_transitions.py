"""What has happened to each task since its last event."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("transitions", sa.LargeBinary()))
