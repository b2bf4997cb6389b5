"""`noeta show`."""

from msgspec import Raw

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.contract.limits import NAME_BYTES
from noeta_client.contract.text import to_json
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.options import Json, Store, TaskId, Token
from noeta_server.cli.output.findings import describe
from noeta_server.cli.output.terminal import one_line, write
from noeta_server.cli.output.timeline import time_lines

_NEED_SOMEONE = (
    pb.FINDING_KIND_BLOCKED,
    pb.FINDING_KIND_APPROVAL,
    pb.FINDING_KIND_QUESTION,
    pb.FINDING_KIND_BUDGET,
    pb.FINDING_KIND_NO_RUNNER,
    pb.FINDING_KIND_UNKNOWN_OUTCOME,
)


def show(task: TaskId, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Say what a task is doing or waiting for, what would move it, and where its time went."""
    with open_client(store, token) as client:
        found = client.get(resolve(client, task), newest=True)
        findings, timeline = client.explain(found.id), client.timeline(found.id)
    if json:
        shown = {
            "task": Raw(codec.encode(found)),
            "findings": [Raw(codec.encode(each)) for each in findings],
            "timeline": Raw(codec.encode(timeline)),
        }
        write(to_json(shown))
        return
    status = status_word(found.status)
    write(f"{found.id}  {one_line(found.agent)}  {status}  {found.last_seq} events")
    facts = {
        "began as": found.first_id,
        "asked": found.title,
        "answer": found.answer,
        "parent": found.parent_id,
        "priority": str(found.priority or ""),
    }
    for label, text in facts.items():
        if text:
            write(f"{label}: {one_line(text)}")
    for key in sorted(found.labels):
        write(f"label: {key}={one_line(found.labels[key], NAME_BYTES)}")
    for line in time_lines(timeline):
        write(line)
    for finding in findings:
        write(f"\n{describe(finding, found.id)}", color="yellow" if finding.kind in _NEED_SOMEONE else None)
