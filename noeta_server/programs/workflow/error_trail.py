"""Tracing the exception that ends a run back to the calls that caused it, and forward to its clean-up."""

import asyncio
import sys
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.task.errors import leaves
from noeta_server.kernel.workflow.state import RecordedCall
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.sdk.workflow.requests import Step


class ErrorTrail:
    """Exceptions are kept by id, since users' classes may be unhashable. Holding each keeps its id unique."""

    def __init__(self) -> None:
        self._calls_made = 0
        # For each exception, how many calls had been made when it was first seen.
        self._seen: dict[int, tuple[BaseException, int]] = {}
        # For each exception that a call raised, the number of that call.
        self._raised: dict[int, tuple[BaseException, int]] = {}
        # For each recorded call, how many calls had been made before it.
        self._ordinals: dict[int, int] = {}
        self._last_sleep = 0
        # The numbers of the steps that the code now declares safe to repeat.
        self.retry_safe: set[int] = set()

    def note(self, error: BaseException | None) -> None:
        for each in leaves(error) if error is not None else ():
            if id(each) not in self._seen and not isinstance(each, asyncio.CancelledError):
                self._seen[id(each)] = each, self._calls_made
                # This is how asyncio.timeout raises, right after its timer has fired.
                if type(each) is TimeoutError and isinstance(each.__cause__, asyncio.CancelledError):
                    self._raised[id(each)] = each, self._last_sleep

    def task_started(self, task: "asyncio.Task[Any]") -> None:
        """A task does not see the exception that its creator is handling, so that is noted here."""
        self.note(sys.exception())
        # Calling `exception()` would stop asyncio from warning about an error that nobody retrieves.
        task.add_done_callback(lambda done: self.note(done._exception))

    def call_made(self, pending: PendingCall) -> None:
        if pending.handling is not None:
            self.note(pending.handling)
        self._calls_made += 1

    def call_recorded(self, pending: PendingCall) -> None:
        self._ordinals[number := pending.call.number] = pending.ordinal
        if isinstance(pending.request, Step) and pending.request.policy.retry_safe:
            self.retry_safe.add(number)

    def result_given(self, call: RecordedCall, result: object) -> None:
        if isinstance(result, Exception):
            self._raised[id(result)] = result, call.number
        elif call.kind == "sleep":
            self._last_sleep = call.number

    def trace(self, error: BaseException) -> pb.RunFailure:
        """Follow the chain of exceptions back as far as those that calls raised."""
        causes, since = set(), self._calls_made
        chain, visited = list(leaves(error)), set()
        while chain:
            if id(each := chain.pop()) in visited:
                continue
            visited.add(id(each))
            if id(each) in self._seen:
                since = min(since, self._seen[id(each)][1])
            if id(each) in self._raised:
                causes.add(self._raised[id(each)][1])
            else:
                chain += (
                    leaf for link in (each.__cause__, each.__context__) if link for leaf in leaves(link)
                )
        after = [number for number, ordinal in self._ordinals.items() if ordinal >= since]
        return pb.RunFailure(causes=sorted(causes - {0}), first_call_after=min(after, default=0))
