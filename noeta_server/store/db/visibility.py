"""Which tasks are hidden, because their tree is still being imported or is already being deleted.

One row of `jobs` decides that for all of its trees, so they appear or vanish in one short transaction.
"""

from sqlalchemy import ColumnElement, exists, func, select

from noeta_server.store.db.tables import job_trees, jobs, origins, tasks

# The states of a job. An import becomes PUBLISHING once all of it is written, or DELETING if it fails.
IMPORTING, PUBLISHING, DELETING = "importing", "publishing", "deleting"

# Until an import publishes its tasks, it gives this time as `review_at` to each live one, and as `ready_at`
# to each that is ready or has a timer. So claims and the janitor skip them without having to look at `jobs`.
NOT_YET = 1e18

# This counts rows, since PostgreSQL may turn NOT EXISTS into a join that reads all of `job_trees`.
_JOBS = (
    select(func.count())
    .where(job_trees.c.root_id == func.coalesce(tasks.c.root_id, tasks.c.id))
    .where(jobs.c.id == job_trees.c.job_id, jobs.c.namespace == tasks.c.namespace)
    .correlate(tasks)
)

# Conditions on a row of `tasks`.
IN_A_JOB: ColumnElement[bool] = _JOBS.scalar_subquery() > 0
HIDDEN: ColumnElement[bool] = _JOBS.where(jobs.c.state != PUBLISHING).scalar_subquery() > 0
VISIBLE = ~HIDDEN
# A condition on a row of `origins`. A task that has lost its row is visible.
ORIGIN_VISIBLE = ~exists().where(tasks.c.key == origins.c.key, HIDDEN)
