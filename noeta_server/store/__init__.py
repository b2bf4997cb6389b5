"""Task logs, inboxes and claims in a SQL database. docs/store.md describes the design."""

from noeta_server.store.access.vault import KEY_VARIABLE
from noeta_server.store.db.database import CannotOpen
from noeta_server.store.store import Store, open_store
from noeta_server.store.tasks.records.pages import Page
from noeta_server.store.tasks.records.turns import WHOLE_TASK
from noeta_server.store.txn.callers import ROOT, Caller, Role
from noeta_server.store.txn.wakeups import Follower, InboxNotices

__all__ = [
    "KEY_VARIABLE",
    "ROOT",
    "WHOLE_TASK",
    "Caller",
    "CannotOpen",
    "Follower",
    "InboxNotices",
    "Page",
    "Role",
    "Store",
    "open_store",
]
