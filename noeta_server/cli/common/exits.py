"""How a command ends."""

from enum import IntEnum

from noeta_client import Outcome


class CommandError(Exception):
    """The command cannot go on. Its text is one line that says what to do."""


class ExitCode(IntEnum):
    """Typer adds 2 for a mistake in the arguments and 130 for Ctrl-C."""

    OK = 0
    FAILED = 1
    NEEDS_PERSON = 3
    CANCELLED = 4
    NOT_CHECKED = 5

    @classmethod
    def of(cls, outcome: Outcome) -> "ExitCode":
        if outcome.status == "cancelled":
            return cls.CANCELLED
        if outcome.error or outcome.status == "failed":
            return cls.FAILED
        return cls.NEEDS_PERSON if outcome.pending or outcome.over_budget or outcome.blocked else cls.OK
