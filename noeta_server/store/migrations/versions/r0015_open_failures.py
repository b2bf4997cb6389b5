"""An index of the failures that nobody has dismissed or retried."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("attended", sa.Boolean()))
    mark = sa.text(
        """
        UPDATE tasks SET attended = true WHERE status = 5 AND (
            EXISTS (SELECT 1 FROM inbox WHERE task_key = tasks.key AND dedupe_key = :dismissed)
            OR EXISTS (
                SELECT 1 FROM tasks AS later
                WHERE later.first_id = coalesce(tasks.first_id, tasks.id)
                AND later.generation > coalesce(tasks.generation, 0)
                AND later.namespace || '' = tasks.namespace
            )
        )
        """
    )
    op.execute(mark.bindparams(dismissed=b"answer:failure:dismissed"))
    where = sa.text("status = 5 AND parent_id IS NULL AND attended IS NULL")
    columns = ["namespace", "key"]
    op.create_index("tasks_open_failures", "tasks", columns, sqlite_where=where, postgresql_where=where)
