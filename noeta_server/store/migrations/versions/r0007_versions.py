"""The versions of each agent, and the version that each task is on."""

import sqlalchemy as sa
from alembic import op

from noeta_client import v1 as pb

revision = "0007"
down_revision = "0006"

_CLAIMABLE_AT = "coalesce(lease_until, ready_at, wake_at)"


def upgrade() -> None:
    versions = op.create_table(
        "versions",
        sa.Column("namespace", sa.Text(), primary_key=True),
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("registered_at", sa.Double(), nullable=False),
        sa.Column("replaced_at", sa.Double()),
    )
    op.create_index("versions_in_order", "versions", ["namespace", "agent", "position"], unique=True)
    op.bulk_insert(versions, _registered_versions())

    op.add_column("origins", sa.Column("pinned_to", sa.Text()))
    for name in ("agent_version", "claim_version", "blocked_by", "once_blocked_by"):
        op.add_column("tasks", sa.Column(name, sa.Text()))
    for name in ("pinned", "claim_pins"):
        op.add_column("tasks", sa.Column(name, sa.Boolean()))
    op.add_column("tasks", sa.Column("lane", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE tasks SET blocked_by = '' WHERE block_cause IS NOT NULL")
    op.drop_index("tasks_claimable", "tasks")
    lanes = ["namespace", "queue", "agent", "lane"]
    for name, columns, condition in (
        ("tasks_claimable", [*lanes, sa.text(_CLAIMABLE_AT)], f"{_CLAIMABLE_AT} IS NOT NULL"),
        ("tasks_set_aside", lanes, "lane <> ''"),
        ("tasks_blocked_by", ["namespace", "key"], "blocked_by IS NOT NULL"),
    ):
        where = sa.text(condition)
        op.create_index(name, "tasks", columns, sqlite_where=where, postgresql_where=where)  # type: ignore[arg-type]


def _registered_versions() -> list[dict[str, object]]:
    """List the versions that runners have registered, so that runners which stay up need not register again.

    The time of registration was not kept. The version that was registered last is known, and counts as the
    newest. The others are ordered by when they were last seen.
    """
    db = op.get_bind()
    seen: dict[tuple[str, str, str], float] = {}
    for namespace, registration, seen_at in db.execute(
        sa.text("SELECT namespace, registration, seen_at FROM runners")
    ):
        for agent in pb.RegisterRequest.FromString(registration).agents:
            key = namespace, agent.name, agent.version or "unnamed"
            seen[key] = max(seen.get(key, 0.0), seen_at)
    newest = {
        (namespace, name, pb.AgentInfo.FromString(info).version or "unnamed")
        for namespace, name, info in db.execute(sa.text("SELECT namespace, name, info FROM agents"))
    }
    return [
        dict(zip(("namespace", "agent", "name"), key, strict=True))
        | {"position": position, "pinned": False, "registered_at": seen[key]}
        for position, key in enumerate(sorted(seen, key=lambda key: (key in newest, seen[key])), 1)
    ]
