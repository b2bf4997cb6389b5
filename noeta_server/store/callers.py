"""Who is calling the store."""

from enum import Flag, auto
from typing import NamedTuple


class Role(Flag):
    READ = auto()
    CLIENT = auto()
    RUNNER = auto()
    ADMIN = auto()
    # The store's own token: an admin of the default namespace, who also manages every other's tokens.
    ROOT = auto()


class Caller(NamedTuple):
    # Recorded as `by` on what it posts.
    name: str
    namespace: str
    role: Role = Role.CLIENT
