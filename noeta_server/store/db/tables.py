"""The schema. A change here needs a revision under migrations/versions and a new REVISION."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    TextClause,
    func,
    literal_column,
    text,
)

REVISION = "0016"
VERSION_TABLE = "noeta_version"
# The encoding of the events' payloads.
FORMAT = 1

metadata = MetaData()

# Only a column declared INTEGER becomes SQLite's own row id.
_RowId = BigInteger().with_variant(Integer(), "sqlite")
_IS_ROOT = text("parent_id IS NULL")
_ASIDE = text("lane <> ''")
# The first place of the bands in which trees take turns; see tasks/queueing.py.
_FIRST_TURN = 3 << 56
_HAS_TURN = f"place >= {_FIRST_TURN}"
_TURN_FAILED = "status = 3 AND waiting_on = 1 AND length(error) > 0"
_OPEN_FAILURE = "status = 5 AND parent_id IS NULL AND attended IS NULL"
_CLAIMABLE_AT = "coalesce(lease_until, ready_at, wake_at)"


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _partial(name: str, *columns: str | TextClause, having: str, unique: bool = False) -> Index:
    """An index of only the rows that have a value in one column or expression."""
    where = text(f"{having} IS NOT NULL")
    return Index(name, *columns, unique=unique, sqlite_where=where, postgresql_where=where)


# `TaskRow` in txn/rows.py says what the columns mean, and has them in the same order. Text that people or
# models wrote is kept as bytes, because PostgreSQL's text cannot hold a NUL.
tasks = Table(
    "tasks",
    metadata,
    Column("key", _RowId, primary_key=True, autoincrement=False),
    _required("namespace", Text),
    # On PostgreSQL the migration gives this the collation "C", so that rows are locked in Python's order of
    # ids.
    _required("id", Text),
    _required("agent", Text),
    _required("queue", Text),
    _required("one_shot", Boolean),
    _required("created_at", Double),
    Column("parent_id", Text),
    Column("root_id", Text),
    _required("lineage", Text),
    Column("digest", LargeBinary),
    Column("budgets", Text),
    Column("first_id", Text),
    Column("generation", BigInteger),
    Column("labels", Text),
    Column("priority", Integer, nullable=False, server_default="0"),
    _required("status", Integer),
    _required("waiting_on", Integer),
    Column("title", LargeBinary),
    Column("answer", LargeBinary),
    Column("error", LargeBinary),
    Column("wake_at", Double),
    Column("ready_at", Double),
    Column("place", BigInteger, nullable=False, server_default="0"),
    Column("passes", Integer),
    Column("lent_priority", Integer),
    Column("lease_until", Double),
    Column("review_at", Double),
    Column("refused_at", Double),
    Column("runner_id", Text),
    _required("claim_number", BigInteger),
    _required("epoch", BigInteger),
    _required("takeovers", Integer),
    _required("cancelled", Boolean),
    _required("inbox_seq", BigInteger),
    _required("cancel_seq", BigInteger),
    _required("children", BigInteger),
    _required("spawns", Integer),
    _required("open_requests", Integer),
    Column("ledger", LargeBinary),
    Column("called", LargeBinary),
    Column("stalled", LargeBinary),
    Column("unknown_outcomes", BigInteger),
    Column("attended", Boolean),
    Column("sole_model", LargeBinary),
    Column("forced", Boolean),
    Column("block_cause", Integer),
    Column("block_version", LargeBinary),
    Column("block_message", LargeBinary),
    Column("agent_version", Text),
    Column("pinned", Boolean),
    Column("claim_version", Text),
    Column("claim_pins", Boolean),
    Column("blocked_by", Text),
    Column("once_blocked_by", Text),
    Column("lane", Text, nullable=False, server_default=""),
    _required("updated_at", Double),
    _required("last_seq", BigInteger),
    _required("inbox_taken", BigInteger),
    _required("entry", BigInteger),
    Column("withheld", LargeBinary),
    _required("tool_calls", BigInteger),
    Column("usage", LargeBinary),
    Column("last_usage", LargeBinary),
    Column("transitions", LargeBinary),
    Column("counter", LargeBinary),
    Index("tasks_by_id", "id", "namespace", unique=True),
    # Listing tasks reads one range of one of these indexes for each status, and the range is already in
    # order.
    Index("tasks_by_status", "namespace", "status", "key"),
    Index("tasks_by_agent", "namespace", "agent", "status", "key"),
    Index("tasks_roots", "namespace", "status", "key", sqlite_where=_IS_ROOT, postgresql_where=_IS_ROOT),
    Index(
        "tasks_turn_failed",
        "namespace",
        "key",
        sqlite_where=text(_TURN_FAILED),
        postgresql_where=text(_TURN_FAILED),
    ),
    Index(
        "tasks_open_failures",
        "namespace",
        "key",
        sqlite_where=text(_OPEN_FAILURE),
        postgresql_where=text(_OPEN_FAILURE),
    ),
    _partial("tasks_unknown", "namespace", "key", having="unknown_outcomes"),
    _partial(
        "tasks_claimable",
        "namespace",
        "queue",
        "agent",
        "lane",
        "place",
        text(_CLAIMABLE_AT),
        having=_CLAIMABLE_AT,
    ),
    Index("tasks_turns", "root_id", "place", sqlite_where=text(_HAS_TURN), postgresql_where=text(_HAS_TURN)),
    Index(
        "tasks_set_aside", "namespace", "queue", "agent", "lane", sqlite_where=_ASIDE, postgresql_where=_ASIDE
    ),
    _partial("tasks_claimed", "runner_id", "namespace", having="runner_id"),
    _partial("tasks_by_parent", "parent_id", "key", having="parent_id"),
    _partial("tasks_by_root", "root_id", "key", having="root_id"),
    _partial("tasks_by_line", "first_id", "generation", having="first_id"),
    _partial("tasks_stalled", "root_id", "namespace", having="stalled"),
    _partial("tasks_blocked", "namespace", "key", having="block_cause"),
    _partial("tasks_blocked_in_tree", "root_id", "namespace", having="block_cause"),
    _partial("tasks_blocked_by", "namespace", "key", having="blocked_by"),
    _partial("tasks_to_review", "review_at", having="review_at"),
)
# When a runner may next claim a task, or null if none may. `tasks_claimable` indexes this very expression,
# after `place`. So one range of it holds the due timers and expired leases, and another the ready tasks.
CLAIMABLE_AT = func.coalesce(tasks.c.lease_until, tasks.c.ready_at, tasks.c.wake_at)
# Compare `place` with an argument by `>`, never by `>=` or BETWEEN. Those look like the condition of
# `tasks_turns`, so SQLite would plan the statement again for each value.
HAS_TURN = tasks.c.place >= literal_column(str(_FIRST_TURN))
# The task waits for a message, and its last turn failed. The numbers are written out, since a database uses
# `tasks_turn_failed` only for a query that repeats its condition.
TURN_FAILED = (
    (tasks.c.status == literal_column("3"))
    & (tasks.c.waiting_on == literal_column("1"))
    & (func.length(tasks.c.error) > literal_column("0"))
)
# The condition of `tasks_open_failures`, written out for the same reason.
OPEN_FAILURE = (
    (tasks.c.status == literal_column("5")) & tasks.c.parent_id.is_(None) & tasks.c.attended.is_(None)
)

# `Origin` in tasks/records/origins.py says what the columns mean, and has them in the same order.
origins = Table(
    "origins",
    metadata,
    Column("key", _RowId, primary_key=True, autoincrement=False),
    _required("namespace", Text),
    _required("id", Text),
    Column("digest", LargeBinary),
    Column("parent_id", Text),
    _required("lineage", Text),
    Column("spawned_in", Text),
    Column("budgets", Text),
    _required("epoch_floor", BigInteger),
    Column("pinned_to", Text),
    Index("origins_by_id", "id", "namespace", unique=True),
    _partial("origins_by_parent", "parent_id", "namespace", having="parent_id"),
    _partial("origins_spawned", "spawned_in", "namespace", having="spawned_in"),
    _partial("origins_budgeted", "budgets", "namespace", having="budgets"),
)

events = Table(
    "events",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("last_seq", BigInteger, primary_key=True),
    _required("format", Integer),
    _required("epoch", BigInteger),
    _required("entry", BigInteger),
    Column("withheld", LargeBinary),
    _required("payload", LargeBinary),
)

inbox = Table(
    "inbox",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("dedupe_key", LargeBinary),
    Column("digest", LargeBinary),
    # A serialized InboxItem. It is cleared once the log has the item.
    Column("payload", LargeBinary),
    # On an item that has a key: the `first_id` of its task, so that a key counts for a whole line.
    Column("first_id", Text),
    _partial("inbox_by_line", "first_id", "dedupe_key", having="first_id"),
    _partial("inbox_by_key", "task_key", "dedupe_key", having="dedupe_key", unique=True),
)

requests = Table(
    "requests",
    metadata,
    Column("key", _RowId, primary_key=True),
    _required("task_key", BigInteger),
    _required("request_id", LargeBinary),
    _required("namespace", Text),
    _required("root_id", Text),
    _required("answered", Boolean),
    # A serialized PendingRequest. It is cleared when the request closes.
    Column("payload", LargeBinary),
    Index("requests_by_id", "task_key", "request_id", unique=True),
    _partial("requests_open", "namespace", "key", having="payload"),
    _partial("requests_open_in_tree", "root_id", "namespace", "key", having="payload"),
)

# `Turn` in the contract says what the columns mean. `status` is only what the task's own log has settled;
# tasks/turn_status.py adds the rest.
turns = Table(
    "turns",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("namespace", Text),
    _required("message_id", Text),
    _required("status", Integer),
    _required("taken_seq", BigInteger),
    _required("first_seq", BigInteger),
    _required("last_seq", BigInteger),
    _required("updated_at", Double),
    Index("turns_by_message", "task_key", "message_id"),
    Index("turns_by_time", "namespace", "updated_at", "task_key", "seq"),
)

runners = Table(
    "runners",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    _required("incarnation", BigInteger),
    _required("claim_number", BigInteger),
    _required("seen_at", Double),
    _required("registration", LargeBinary),
)

agents = Table(
    "agents",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("info", LargeBinary),
)

# `Version` in tasks/versions.py says what `position` and `replaced_at` mean.
versions = Table(
    "versions",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("position", BigInteger),
    _required("pinned", Boolean),
    _required("registered_at", Double),
    Column("replaced_at", Double),
    Index("versions_in_order", "namespace", "agent", "position", unique=True),
)

schedules = Table(
    "schedules",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("next_at", Double),
    # A Schedule.
    _required("payload", LargeBinary),
    _partial("schedules_due", "next_at", having="next_at"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # The SHA-256 of the secret.
    _required("digest", LargeBinary),
    _required("request_id", Text),
    # A TokenInfo.
    _required("info", LargeBinary),
    Index("tokens_by_digest", "digest", unique=True),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    _required("namespace", Text),
    # Signing needs the secret itself, so it cannot be kept as a hash.
    _required("secret", LargeBinary),
    # A Webhook.
    _required("info", LargeBinary),
    Index("webhooks_by_namespace", "namespace"),
)

# The messages that each webhook has yet to accept.
deliveries = Table(
    "deliveries",
    metadata,
    Column("key", _RowId, primary_key=True),
    _required("webhook_id", Text),
    _required("task_key", BigInteger),
    _required("message_id", Text),
    _required("created_at", Double),
    _required("due_at", Double),
    _required("attempts", Integer),
    _required("body", LargeBinary),
    Index("deliveries_in_order", "webhook_id", "key"),
    Index("deliveries_due", "webhook_id", "due_at"),
    Index("deliveries_by_task", "task_key"),
)

# A row begins as a sign-in link, and becomes a session when the link is used.
sessions = Table(
    "sessions",
    metadata,
    # A hash of the secret.
    Column("digest", LargeBinary, primary_key=True),
    # The digest of the token that it acts as; empty for the root token.
    _required("token_digest", LargeBinary),
    _required("is_link", Boolean),
    _required("expires_at", Double),
    Index("sessions_by_token", "token_digest", "expires_at"),
    Index("sessions_by_expiry", "expires_at"),
)

# Each row is one runner's statement that it cannot run one task.
refusals = Table(
    "refusals",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("runner_id", Text, primary_key=True),
    Column("incarnation", BigInteger, primary_key=True),
    _required("reason", LargeBinary),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("task_key", _RowId, primary_key=True, autoincrement=False),
    _required("version", Text),
    _required("seq", BigInteger),
    _required("data", LargeBinary),
)

blobs = Table(
    "blobs",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    _required("size", BigInteger),
    _required("created_at", Double),
    # This is set while the blob's chunks are being written or deleted. A blob can be used only when it is
    # null.
    Column("state", Text),
    _partial("blobs_partial", "state", having="state"),
)

blob_chunks = Table(
    "blob_chunks",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("blob_id", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    _required("data", LargeBinary),
)

# The tasks that keep a blob alive.
blob_uses = Table(
    "blob_uses",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("blob_id", Text, primary_key=True),
    Index("blob_uses_by_blob", "blob_id"),
)

# The log that each fork continues, and the last event of that log that the fork uses.
forks = Table(
    "forks",
    metadata,
    Column("task_key", _RowId, primary_key=True, autoincrement=False),
    _required("source_key", BigInteger),
    _required("through", BigInteger),
    Index("forks_by_source", "source_key", "through"),
)

# Logs whose tasks were deleted, and which are kept for their forks. Several may have the same id.
hidden_logs = Table(
    "hidden_logs",
    metadata,
    Column("key", _RowId, primary_key=True, autoincrement=False),
    _required("namespace", Text),
    _required("id", Text),
    _required("last_seq", BigInteger),
    Index("hidden_logs_by_id", "id", "namespace"),
)

# The highest key and epoch of any deleted task.
retired = Table(
    "retired",
    metadata,
    Column("namespace", Text, primary_key=True),
    _required("key", BigInteger),
    _required("epoch", BigInteger),
)

# The encrypted secrets of open tasks. `seq` is the inbox seq of their message, or 0 for a task's own.
secrets = Table(
    "secrets",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("sealed", LargeBinary),
)

# Imports and deletions that are under way. visibility.py names the states.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _required("namespace", Text),
    _required("state", Text),
    _required("worked_at", Double),
)

# The trees of each job. A deletion spares the blobs that were uploaded after `ended_at`.
job_trees = Table(
    "job_trees",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("root_id", Text, primary_key=True),
    _required("ended_at", Double),
    Index("job_trees_by_root", "root_id"),
)

# The logs that each job has yet to remove, or whose tasks it has yet to publish.
job_logs = Table(
    "job_logs",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    _required("ended_at", Double),
)

# Unfinished broadcasts: an InboxBody that has been posted to a task's descendants up to the key `after_key`.
broadcasts = Table(
    "broadcasts",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("body", LargeBinary, primary_key=True),
    _required("after_key", BigInteger),
)

# The labels and words of each task, as hashes. tasks/records/terms.py explains this table and the next.
terms = Table(
    "terms",
    metadata,
    _required("task_key", BigInteger),
    _required("term", BigInteger),
    PrimaryKeyConstraint("term", "task_key"),
    # Indexing an expression keeps the planner from using this index to put a search in order.
    Index("terms_by_task", text("(task_key + 0)")),
    sqlite_with_rowid=False,
)
TERM_OWNER = terms.c.task_key + literal_column("0", BigInteger)

index_queue = Table(
    "index_queue",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    # A task is queued when it is created, and again when it gets its first message.
    Column("for_message", Boolean, primary_key=True),
    # The text to index. It is null for a task from before this table, whose message has yet to be read.
    Column("text", LargeBinary),
    sqlite_with_rowid=False,
)

# For each block of consecutive keys, the earliest and latest time at which one of its tasks was created.
BLOCK_KEYS = 1024
key_blocks = Table(
    "key_blocks",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    _required("earliest", Double),
    _required("latest", Double),
)

# After the first three, the columns are those of `Tally` in tasks/tallies/counting.py.
tallies = Table(
    "tallies",
    metadata,
    Column("key", _RowId, primary_key=True),
    _required("task_key", BigInteger),
    _required("namespace", Text),
    _required("minute", BigInteger),
    _required("agent", Text),
    Column("model", LargeBinary),
    Column("wait", Double),
    *(_required(f"tasks_{end}", Integer) for end in ("done", "failed", "cancelled")),
    *(_required(f"turns_{end}", Integer) for end in ("done", "failed")),
    *(_required(name, Double) for name in ("uncached", "cache_read", "cache_write", "output")),
    *(_required(name, Double) for name in ("list_nano_usd", "listed_tokens")),
    Index("tallies_by_time", "namespace", "minute"),
    Index("tallies_by_task", "task_key"),
)

# Tasks from before `tallies`, whose logs have yet to be counted.
tally_queue = Table(
    "tally_queue",
    metadata,
    Column("task_key", _RowId, primary_key=True, autoincrement=False),
    _required("namespace", Text),
)

# The next three tables have their columns in the order of `Rule`, `Pool.save` and `Hold` in tasks/limits.
limits = Table(
    "limits",
    metadata,
    Column("id", Text, primary_key=True),
    *(_required(name, Text) for name in ("namespace", "kind", "subject", "per")),
    *(_required(name, BigInteger) for name in ("tpm", "rpm", "concurrency")),
    *(Column(name, Double) for name in ("paused_until", "input_excess", "likely_output")),
    Index("limits_by_subject", "namespace", "kind", "subject"),
)

limit_pools = Table(
    "limit_pools",
    metadata,
    Column("id", Text, primary_key=True),
    _required("limit_id", Text),
    _required("value", LargeBinary),
    _required("used", LargeBinary),
    Column("due_at", Double),
    _required("keep_until", Double),
    Index("limit_pools_by_limit", "limit_id"),
    Index("limit_pools_due", "due_at"),
    Index("limit_pools_kept", "keep_until"),
)

limit_holds = Table(
    "limit_holds",
    metadata,
    Column("task_key", BigInteger, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("epoch", BigInteger, primary_key=True),
    Column("call", BigInteger, primary_key=True),
    _required("state", Integer),
    *(_required(name, Text) for name in ("namespace", "task_id", "tree_id", "kind", "subject", "per")),
    _required("value", LargeBinary),
    *(_required(name, BigInteger) for name in ("estimate", "most_output", "tokens")),
    _required("since", Double),
    _required("rank", Integer),
    _required("place", Double),
    Index("limit_holds_in_line", "state", "pool", "rank", "place", "task_key"),
    Index("limit_holds_by_tree", "tree_id", "state", "pool", "rank", "place"),
)
# The `ready_at` of a task that is in line for a limit. No claim takes it, since that time never comes.
HELD_BACK = 2e18
