"""What `noeta check` prints. Findings wait in temporary files, so any number of them fits in memory."""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, Self

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_client.contract.usage import dollars
from noeta_server.cli.common.exits import ExitCode
from noeta_server.cli.common.ids import for_table
from noeta_server.cli.output.terminal import note, one_line, write_json, write_table
from noeta_server.programs.check.findings import Finding, Verdict, Work

_HEADERS = ("TASK", "AGENT", "VERDICT", "AGAIN", "WHY")
_ROWS_AT_A_TERMINAL = 20
_AGENTS_NAMED = 10
_TOTALS = {
    Verdict.BLOCKS: "would block",
    Verdict.STAYS_BLOCKED: "would stay blocked",
    Verdict.UNCHECKED: "could not be checked",
    Verdict.FAILS: "would fail",
    Verdict.MAY_BLOCK: "may block later",
    Verdict.FREED: "would be freed",
    Verdict.REDOES: "would redo work",
    Verdict.LOSES_TOOL: "would lose a tool",
    Verdict.UNAFFECTED: "unaffected",
    Verdict.PINNED: "pinned to another version",
    Verdict.OTHER_AGENT: "of agents that the app does not define",
    Verdict.OTHER_QUEUE: "in other queues",
}


class Report:
    def __init__(self) -> None:
        self.total = self.checked = 0
        self._counts: Counter[Verdict] = Counter()
        self._other_agents: Counter[str] = Counter()
        self._again = Work()
        self._files: dict[Verdict, IO[str]] = {}

    def __enter__(self) -> Self:
        self._files = {each: tempfile.TemporaryFile("w+") for each in Verdict if each.is_listed}  # noqa: SIM115
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files.values():
            file.close()

    def add(self, found: Finding) -> None:
        self.checked += 1
        self._counts[found.verdict] += 1
        self._again.add(found.again)
        if found.verdict is Verdict.OTHER_AGENT:
            self._other_agents[found.task.agent] += 1
        elif found.verdict.is_listed:
            print(json.dumps(_as_json(found)), file=self._files[found.verdict])

    def exit_code(self, *, ignore_blocked: bool, strict: bool) -> ExitCode:
        bad = [Verdict.BLOCKS] if ignore_blocked else [Verdict.BLOCKS, Verdict.STAYS_BLOCKED]
        bad += [Verdict.MAY_BLOCK, Verdict.FAILS] if strict else []
        if any(self._counts[verdict] for verdict in bad):
            return ExitCode.FAILED
        return ExitCode.NOT_CHECKED if self._counts[Verdict.UNCHECKED] else ExitCode.OK

    def write(self, *, as_json: bool) -> None:
        if as_json:
            for found in self._listed(None):
                write_json(found)
            totals = {"open": self.checked, **{each.value: self._counts[each] for each in Verdict}}
            more = {"again": _work_as_json(self._again), "other_agents": dict(self._other_agents)}
            return write_json({"summary": totals | more})
        limit = _ROWS_AT_A_TERMINAL if sys.stdout.isatty() else None
        if counts := [self._counts[each] for each in self._files if self._counts[each]]:
            write_table(_HEADERS, map(_row, self._listed(limit)))
            if limit and max(counts) > limit:
                note(f"showing {limit} tasks for each verdict; a pipe or --json gets them all")
        return self._write_totals()

    def _listed(self, limit: int | None) -> Iterator[dict[str, Any]]:
        for file in self._files.values():
            file.seek(0)
            yield from map(json.loads, islice(file, limit))

    def _write_totals(self) -> None:
        parts = [f"{self._counts[each]:,} {words}" for each, words in _TOTALS.items() if self._counts[each]]
        note(f"{_amount(self.checked, 'open task')}{': ' if parts else ''}{', '.join(parts)}")
        if again := _describe_work(_work_as_json(self._again)):
            note(f"to be done again: {again}")
        if self._other_agents:
            named = [f"{one_line(name)} ({n:,})" for name, n in self._other_agents.most_common(_AGENTS_NAMED)]
            note(f"not in the app, so other runners must host them: {', '.join(named)}", "yellow")


def _as_json(found: Finding) -> dict[str, object]:
    return {
        "task_id": found.task.id,
        "agent": found.task.agent,
        "queue": found.task.queue,
        "verdict": found.verdict.value,
        "cause": enum_word(pb.BlockCause, found.cause) if found.cause else None,
        "message": found.message,
        "again": _work_as_json(found.again),
        "lost_tools": found.lost_tools,
    }


def _work_as_json(work: Work) -> dict[str, Any]:
    counts = {"steps": work.steps, "tasks": work.tasks, "model_calls": work.model_calls}
    return {**counts, "tokens": work.tokens, "usd": work.usd}


def _row(found: dict[str, Any]) -> list[str]:
    again = _describe_work(found["again"]) or "-"
    return [for_table(found["task_id"]), found["agent"], found["verdict"], again, found["message"]]


def _describe_work(work: dict[str, Any]) -> str:
    units = {"steps": "step", "tasks": "task", "model_calls": "model call", "tokens": "token"}
    parts = [_amount(work[key], unit) for key, unit in units.items() if work[key]]
    return ", ".join([*parts, dollars(work["usd"])] if work["usd"] else parts)


def _amount(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"
