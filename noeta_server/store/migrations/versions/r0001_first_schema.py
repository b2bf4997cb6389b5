"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_agents()
    _create_blob_chunks()
    _create_blob_uses()
    _create_blobs()
    _create_events()
    _create_forks()
    _create_hidden_logs()
    _create_inbox()
    _create_origins()
    _create_refusals()
    _create_requests()
    _create_retired()
    _create_runners()
    _create_schedules()
    _create_snapshots()
    _create_tasks()
    _create_tokens()
    if op.get_bind().dialect.name == "postgresql":
        _create_for_replicas()


def _create_for_replicas() -> None:
    # A step rewrites its task's row. With room on the same page, that touches no index.
    op.execute("ALTER TABLE tasks SET (fillfactor = 50)")
    op.execute("CREATE SEQUENCE task_keys")
    op.create_table(
        "live_text",
        sa.Column("id", sa.BigInteger(), primary_key=True),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        prefixes=["UNLOGGED"],
    )


def _create_agents() -> None:
    op.create_table(
        "agents",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("info", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "name"),
    )


def _create_blob_chunks() -> None:
    op.create_table(
        "blob_chunks",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("blob_id", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "blob_id", "start"),
    )


def _create_blob_uses() -> None:
    op.create_table(
        "blob_uses",
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("blob_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("task_key", "blob_id"),
    )
    op.create_index("blob_uses_by_blob", "blob_uses", ["blob_id"])


def _create_blobs() -> None:
    op.create_table(
        "blobs",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "id"),
    )


def _create_events() -> None:
    op.create_table(
        "events",
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("entry", sa.BigInteger(), nullable=False),
        sa.Column("withheld", sa.LargeBinary(), nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_key", "last_seq"),
    )


def _create_forks() -> None:
    op.create_table(
        "forks",
        sa.Column("task_key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        sa.Column("source_key", sa.BigInteger(), nullable=False),
        sa.Column("through", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("task_key"),
    )
    op.create_index("forks_by_source", "forks", ["source_key", "through"])


def _create_hidden_logs() -> None:
    op.create_table(
        "hidden_logs",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("hidden_logs_by_id", "hidden_logs", ["id", "namespace"])


def _create_inbox() -> None:
    op.create_table(
        "inbox",
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("dedupe_key", sa.LargeBinary(), nullable=True),
        sa.Column("digest", sa.LargeBinary(), nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("task_key", "seq"),
    )
    op.create_index(
        "inbox_by_key",
        "inbox",
        ["task_key", "dedupe_key"],
        unique=True,
        sqlite_where=sa.text("dedupe_key IS NOT NULL"),
        postgresql_where=sa.text("dedupe_key IS NOT NULL"),
    )


def _create_origins() -> None:
    op.create_table(
        "origins",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=True),
        sa.Column("parent_id", sa.Text(), nullable=True),
        sa.Column("lineage", sa.Text(), nullable=False),
        sa.Column("spawned_in", sa.Text(), nullable=True),
        sa.Column("budgets", sa.Text(), nullable=True),
        sa.Column("epoch_floor", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("origins_by_id", "origins", ["id", "namespace"], unique=True)
    partial = {
        "origins_by_parent": "parent_id",
        "origins_spawned": "spawned_in",
        "origins_budgeted": "budgets",
    }
    for name, column in partial.items():
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, "origins", [column, "namespace"], sqlite_where=where, postgresql_where=where)


def _create_refusals() -> None:
    op.create_table(
        "refusals",
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("runner_id", sa.Text(), nullable=False),
        sa.Column("incarnation", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_key", "runner_id", "incarnation"),
    )


def _create_requests() -> None:
    op.create_table(
        "requests",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("task_key", sa.BigInteger(), nullable=False),
        sa.Column("request_id", sa.LargeBinary(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("answered", sa.Boolean(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("requests_by_id", "requests", ["task_key", "request_id"], unique=True)
    op.create_index(
        "requests_open",
        "requests",
        ["namespace", "key"],
        sqlite_where=sa.text("payload IS NOT NULL"),
        postgresql_where=sa.text("payload IS NOT NULL"),
    )
    op.create_index(
        "requests_open_in_tree",
        "requests",
        ["root_id", "namespace", "key"],
        sqlite_where=sa.text("payload IS NOT NULL"),
        postgresql_where=sa.text("payload IS NOT NULL"),
    )


def _create_retired() -> None:
    op.create_table(
        "retired",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("namespace"),
    )


def _create_runners() -> None:
    op.create_table(
        "runners",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("incarnation", sa.BigInteger(), nullable=False),
        sa.Column("claim_number", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("registration", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "id"),
    )


def _create_schedules() -> None:
    op.create_table(
        "schedules",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("next_at", sa.Double(), nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "name"),
    )
    op.create_index(
        "schedules_due",
        "schedules",
        ["next_at"],
        sqlite_where=sa.text("next_at IS NOT NULL"),
        postgresql_where=sa.text("next_at IS NOT NULL"),
    )


def _create_snapshots() -> None:
    op.create_table(
        "snapshots",
        sa.Column(
            "task_key",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_key"),
    )


def _create_tokens() -> None:
    op.create_table(
        "tokens",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("request_id", sa.Text(), nullable=False),
        sa.Column("info", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "name"),
    )
    op.create_index("tokens_by_digest", "tokens", ["digest"], unique=True)


def _create_tasks() -> None:
    op.create_table(
        "tasks",
        sa.Column(
            "key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("one_shot", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("parent_id", sa.Text(), nullable=True),
        sa.Column("root_id", sa.Text(), nullable=True),
        sa.Column("lineage", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=True),
        sa.Column("budgets", sa.Text(), nullable=True),
        sa.Column("status", sa.Integer(), nullable=False),
        sa.Column("waiting_on", sa.Integer(), nullable=False),
        sa.Column("title", sa.LargeBinary(), nullable=True),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.Column("error", sa.LargeBinary(), nullable=True),
        sa.Column("wake_at", sa.Double(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("review_at", sa.Double(), nullable=True),
        sa.Column("refused_at", sa.Double(), nullable=True),
        sa.Column("runner_id", sa.Text(), nullable=True),
        sa.Column("claim_number", sa.BigInteger(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("takeovers", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("inbox_seq", sa.BigInteger(), nullable=False),
        sa.Column("cancel_seq", sa.BigInteger(), nullable=False),
        sa.Column("children", sa.BigInteger(), nullable=False),
        sa.Column("spawns", sa.Integer(), nullable=False),
        sa.Column("open_requests", sa.Integer(), nullable=False),
        sa.Column("ledger", sa.LargeBinary(), nullable=True),
        sa.Column("called", sa.LargeBinary(), nullable=True),
        sa.Column("stalled", sa.LargeBinary(), nullable=True),
        sa.Column("unknown_outcomes", sa.BigInteger(), nullable=True),
        sa.Column("sole_model", sa.LargeBinary(), nullable=True),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("inbox_taken", sa.BigInteger(), nullable=False),
        sa.Column("entry", sa.BigInteger(), nullable=False),
        sa.Column("withheld", sa.LargeBinary(), nullable=True),
        sa.Column("tool_calls", sa.BigInteger(), nullable=False),
        sa.Column("usage", sa.LargeBinary(), nullable=True),
        sa.Column("last_usage", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("tasks_by_id", "tasks", ["id", "namespace"], unique=True)
    op.create_index("tasks_by_status", "tasks", ["namespace", "status", "key"])
    op.create_index("tasks_by_agent", "tasks", ["namespace", "agent", "status", "key"])
    op.create_index(
        "tasks_roots",
        "tasks",
        ["namespace", "status", "key"],
        sqlite_where=sa.text("parent_id IS NULL"),
        postgresql_where=sa.text("parent_id IS NULL"),
    )
    op.create_index(
        "tasks_unknown",
        "tasks",
        ["namespace", "key"],
        sqlite_where=sa.text("unknown_outcomes IS NOT NULL"),
        postgresql_where=sa.text("unknown_outcomes IS NOT NULL"),
    )
    op.create_index(
        "tasks_by_parent",
        "tasks",
        ["parent_id", "key"],
        sqlite_where=sa.text("parent_id IS NOT NULL"),
        postgresql_where=sa.text("parent_id IS NOT NULL"),
    )
    op.create_index(
        "tasks_by_root",
        "tasks",
        ["root_id", "key"],
        sqlite_where=sa.text("root_id IS NOT NULL"),
        postgresql_where=sa.text("root_id IS NOT NULL"),
    )
    op.create_index(
        "tasks_claimed",
        "tasks",
        ["runner_id", "namespace"],
        sqlite_where=sa.text("runner_id IS NOT NULL"),
        postgresql_where=sa.text("runner_id IS NOT NULL"),
    )
    op.create_index(
        "tasks_due",
        "tasks",
        ["namespace", "queue", "agent", "due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "tasks_stalled",
        "tasks",
        ["root_id", "namespace"],
        sqlite_where=sa.text("stalled IS NOT NULL"),
        postgresql_where=sa.text("stalled IS NOT NULL"),
    )
    op.create_index(
        "tasks_to_review",
        "tasks",
        ["review_at"],
        sqlite_where=sa.text("review_at IS NOT NULL"),
        postgresql_where=sa.text("review_at IS NOT NULL"),
    )
