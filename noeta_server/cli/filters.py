"""The options that choose tasks, and how a command acts on all that they choose."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, confirm

from noeta_client import v1 as pb
from noeta_client.contract.labels import parse_labels
from noeta_client.operations.filters import Filter
from noeta_server.cli.common.exits import CommandError, ExitCode
from noeta_server.cli.common.options import period
from noeta_server.cli.output.terminal import acknowledge, note, one_line

_PANEL = "Choosing tasks"

TaskOrFilter = Annotated[
    str | None, Argument(metavar="[ID]", help="The task's id, or its start. Leave it out to use a filter.")
]


class Status(StrEnum):
    READY = "ready"
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


def _time(text: str) -> float:
    try:
        return time.time() - period(text)
    except BadParameter:
        pass
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError):
        raise BadParameter(
            "give an age such as 2h or 30d, or a time such as 2026-03-01 or 2026-03-01T09:00Z"
        ) from None


@dataclass
class FilterOptions:
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="With this label. Repeatable.", rich_help_panel=_PANEL),
    ] = None
    status: Annotated[
        list[Status] | None,
        Option(case_sensitive=False, help="In this status. Repeatable.", rich_help_panel=_PANEL),
    ] = None
    agent: Annotated[str | None, Option(metavar="NAME", help="Of this agent.", rich_help_panel=_PANEL)] = None
    failed_turn: Annotated[
        bool, Option("--failed-turn", help="Waiting after a turn that failed.", rich_help_panel=_PANEL)
    ] = False
    since: Annotated[
        float | None,
        Option(
            metavar="TIME",
            parser=_time,
            help="Created since, such as 2h or 2026-03-01.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    until: Annotated[
        float | None, Option(metavar="TIME", parser=_time, help="Created before.", rich_help_panel=_PANEL)
    ] = None
    text: Annotated[
        str | None,
        Option(metavar="WORDS", help="With these words in the first message.", rich_help_panel=_PANEL),
    ] = None

    def given(self) -> Filter:
        return Filter(
            labels=parse_labels(self.label or ()),
            statuses=self.status or (),
            agent=self.agent,
            failed_turn=self.failed_turn,
            since=self.since,
            until=self.until,
            text=self.text,
        )

    @property
    def is_empty(self) -> bool:
        return self.given() == FilterOptions().given()


@dataclass
class BulkOptions(FilterOptions):
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say how many there are.", rich_help_panel=_PANEL)
    ] = False
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.", rich_help_panel=_PANEL)] = False

    def check(self, task: str | None) -> None:
        if task is None and self.is_empty:
            raise BadParameter("give a task's ID, or a filter such as --label KEY=VALUE")
        if task is not None and (self.dry_run or not self.is_empty):
            raise BadParameter("a filter and --dry-run do not go with a task's ID")

    def run(self, operation: Callable[..., pb.BulkResult], verb: str, did: str, as_json: bool) -> None:
        def agree(count: int) -> bool:
            note(f"tasks to {verb}: {count:,}")
            if sys.stdin.isatty() and not self.yes and not confirm("Go on?", err=True):
                raise CommandError("nothing was changed")
            return True

        result = operation(dry_run=self.dry_run, confirm=agree, **self.given())
        for each in result.skipped:
            note(f"skipped {each.task_id}: {one_line(each.why, 400)}")
        words = f"tasks to {verb}: {result.matched:,}" if self.dry_run else f"tasks {did}: {result.done:,}"
        acknowledge(result, words, as_json)
        if result.skipped:
            raise Exit(ExitCode.FAILED)
