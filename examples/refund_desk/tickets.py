"""The shop's side: python tickets.py TICKET TEXT"""

import asyncio
import sys

from noeta_client import Client
from noeta_client import v1 as pb

DAY = 24 * 60 * 60


async def open_ticket(client: Client, ticket: str, text: str) -> str:
    """Safe to repeat: a ticket has one task, however often it is sent."""
    config = {"one_shot": True, "approval_timeout": DAY}
    return await client.create("refund-desk", text, config=config, dedupe_key=f"ticket-{ticket}")


async def decisions(client: Client, task_id: str) -> list[tuple[str, bool]]:
    """Who settled each of the task's requests, and whether they allowed it."""
    log = await client.events(task_id)
    items = [item for recorded in log for item in recorded.event.input_taken.items]
    answers = [item for item in items if item.body.HasField("answer")]
    return [(item.by, item.body.answer.decision == pb.DECISION_ALLOW) for item in answers]


async def main(ticket: str, text: str) -> None:
    async with Client() as client:
        outcome = await client.wait(await open_ticket(client, ticket, text))
        print(outcome.task_id, outcome.status, outcome.error or outcome.answer)
        for request in outcome.pending:
            print("waiting for approval:", request.request_id, request.input_json)
        for name, allowed in await decisions(client, outcome.task_id):
            print("allowed by" if allowed else "denied by", name)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
