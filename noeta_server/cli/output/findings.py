"""Prints the findings of Explain, and warns when no runner will take a task."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_client.contract.keys import split_id
from noeta_client.errors import NoetaError
from noeta_server.cli.output.terminal import one_line

_CHARS = 1_000
_UNCLAIMED_PAUSE_S = 1.0
_CLAIMED_PAUSE_S = 5.0
# A store that has just come back knows of no live runner until they reconnect, which may take two seconds.
_CONFIRMATIONS = 3


def describe(finding: pb.Finding, task_id: str) -> str:
    where = "" if _same_run(finding.task_id, task_id) else f"descendant {finding.task_id}: "
    remedy = f"\n  → {one_line(finding.remedy, _CHARS)}" if finding.remedy else ""
    return f"{where}{one_line(finding.text, _CHARS)}{remedy}"


def _same_run(one: str, other: str) -> bool:
    return split_id(one)[0] == split_id(other)[0]


@contextmanager
def warn_if_no_runner(client: SyncClient, task_id: str, tell: Callable[[str], None]) -> Iterator[None]:
    """Call `tell` once, from another thread, if no runner will take the task while the block runs."""
    finished, telling = threading.Event(), threading.Lock()

    def watch_for_runner() -> None:
        # The command reports a store's faults itself. ValueError is gRPC's word for a closed channel.
        with suppress(NoetaError, ValueError):
            finding = _lasting_no_runner(client, task_id, finished)
            with telling:
                if finding and not finished.is_set():
                    tell(describe(finding, task_id))

    # This thread is never joined, because it may be waiting for a store that is down.
    threading.Thread(target=watch_for_runner, daemon=True).start()
    try:
        yield
    finally:
        with telling:
            finished.set()


def _lasting_no_runner(client: SyncClient, task_id: str, finished: threading.Event) -> pb.Finding | None:
    pause, confirmations = _UNCLAIMED_PAUSE_S, 0
    while not finished.wait(pause):
        first_of = {finding.kind: finding for finding in reversed(client.explain(task_id))}
        no_runner = first_of.get(pb.FINDING_KIND_NO_RUNNER)
        confirmations = confirmations + 1 if no_runner else 0
        if confirmations == _CONFIRMATIONS:
            return no_runner
        # A runner that has stopped counts as live for one more lease, and its tasks as queued.
        pause = _UNCLAIMED_PAUSE_S if no_runner or pb.FINDING_KIND_QUEUED in first_of else _CLAIMED_PAUSE_S
    return None
