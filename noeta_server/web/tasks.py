"""The routes whose request or response is not simply an RPC's."""

from contextlib import aclosing

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES, MOST_COUNT
from noeta_server.web.calls import Call

IDEMPOTENCY_KEY = "Idempotency-Key"
_USUAL_EVENTS = 1_000
_MOST_EVENTS = 10_000


async def create_task(call: Call) -> pb.CreatedTask:
    new = call.body
    request = pb.CreateRequest(
        agent=new.agent,
        config=new.config if new.HasField("config") else None,
        history_from=new.history_from,
        history_through=new.history_through if new.HasField("history_through") else None,
        queue=new.queue,
        priority=new.priority if new.HasField("priority") else None,
        dedupe_key=new.dedupe_key,
    )
    return await _create(call, request)


async def fork_task(call: Call) -> pb.CreatedTask:
    through = call.body.through if call.body.HasField("through") else None
    return await _create(call, pb.ForkRequest(task_id=call.path["task_id"], through=through))


async def _create(call: Call, request: pb.CreateRequest | pb.ForkRequest) -> pb.CreatedTask:
    if call.body.HasField("input"):
        request.text = call.body.input
    request.context_json = call.body.context_json
    request.secrets.update(call.body.secrets)
    request.labels.update(call.body.labels)
    request.request_id = call.headers[IDEMPOTENCY_KEY]
    return pb.CreatedTask(task_id=(await call.ask(request)).accepted.task_id)


async def post_to_inbox(call: Call) -> pb.Accepted:
    key = call.headers[IDEMPOTENCY_KEY]
    response: pb.PostResponse = await call.ask(
        pb.PostRequest(task_id=call.path["task_id"], body=call.body, dedupe_key=key)
    )
    return response.accepted


async def retry_task(call: Call) -> pb.Accepted:
    key = call.headers[IDEMPOTENCY_KEY]
    response: pb.RetryResponse = await call.ask(pb.RetryRequest(task_id=call.path["task_id"], dedupe_key=key))
    return response.accepted


async def resolve_call(call: Call) -> pb.Accepted:
    given = {field.name: value for field, value in call.body.ListFields()}
    response: pb.ResolveResponse = await call.ask(pb.ResolveRequest(task_id=call.path["task_id"], **given))
    return response.accepted


async def set_budget(call: Call) -> pb.Accepted:
    key = call.headers[IDEMPOTENCY_KEY]
    response: pb.SetBudgetResponse = await call.ask(
        pb.SetBudgetRequest(task_id=call.path["task_id"], budget=call.body, dedupe_key=key)
    )
    return response.accepted


async def set_limit(call: Call) -> pb.Limit:
    response: pb.SetLimitResponse = await call.ask(call.body)
    return response.limit


async def add_webhook(call: Call) -> pb.AddWebhookResponse:
    response: pb.AddWebhookResponse = await call.ask(call.body)
    return response


async def list_events(call: Call) -> pb.EventList:
    query = call.query
    limit = min(query.limit or _USUAL_EVENTS, _MOST_EVENTS)
    # One event past the page shows whether there is more.
    through = min(
        query.after + limit + 1, query.through if query.HasField("through") else MOST_COUNT, MOST_COUNT
    )
    request = pb.EventsRequest(
        task_id=call.path["task_id"], after_seq=query.after, through_seq=through, fork_id=query.fork_id
    )
    await call.reserved.reserve(ITEM_BYTES)
    listed, room = pb.EventList(), ITEM_BYTES
    async with aclosing(call.stream(request)) as responses:
        async for response in responses:
            for recorded in response.page.events:
                room -= recorded.ByteSize()
                if listed.events and (room < 0 or len(listed.events) == limit):
                    listed.next_after = listed.events[-1].seq
                    return listed
                listed.events.append(recorded)
    return listed
