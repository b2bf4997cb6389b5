"""Driving a Store directly, as a client and as a runner would."""

import itertools
import time

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.keys import successor_id
from noeta_client.contract.text import to_json
from noeta_client.errors import from_failure
from noeta_server.store import Caller

ME = Caller("admin", "default")
LEASE = 10.0

CALLED = pb.Event(model_called={"model": "m", "attempt": 1})


class Clock:
    def __init__(self):
        self.now = 1_000_000.0

    def __call__(self):
        return self.now


class RunningClock:
    """The real time, with as many seconds added as `ahead` says."""

    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


def say(text):
    return pb.Say(message=text_message(text, pb.ORIGIN_HUMAN), when=pb.WHEN_NEXT_TURN)


def replied(text="ok", calls=(), **usage):
    content = [{"text": text}, *({"tool_use": {"id": id, "name": "pay", "input_json": "{}"}} for id in calls)]
    message = {"role": pb.ROLE_ASSISTANT, "content": content}
    return pb.Event(model_replied={"response": {"message": message, "usage": usage}})


def finished(call_id):
    return pb.Event(tool_finished={"result": {"call_id": call_id}})


def turn_over(answer="ok", until=None):
    detail = to_json({"answer": answer})
    return pb.Event(waiting={"on": pb.WAIT_ON_INPUT, "until": until, "detail_json": detail})


def asking(*ids, deadline=None):
    detail = {id: {"prompt": "Pay?", "tool": "pay", "input": {"n": 1}, "deadline": deadline} for id in ids}
    return pb.Event(waiting={"on": pb.WAIT_ON_APPROVAL, "ids": ids, "detail_json": to_json(detail)})


def ended(status=pb.TASK_STATUS_DONE, answer=""):
    return pb.Event(task_ended={"status": status, "answer": answer})


def blocked(cause=pb.BLOCK_CAUSE_REPLAY_CONFLICT, message="The step 'pay' has other arguments", version="v2"):
    conflicts = [{"name": "pay", "call": 1}] if cause == pb.BLOCK_CAUSE_REPLAY_CONFLICT else []
    why = {"cause": cause, "message": message, "version": version, "conflicts": conflicts}
    return pb.Event(waiting={"on": pb.WAIT_ON_EXTERNAL, "blocked": why})


def of_run(**record):
    return pb.Event(extension_recorded={"workflow": record})


def continuing(task_id, text="again"):
    """The fields of an entry that goes on in a successor."""
    ending = pb.Event(task_ended={"status": pb.TASK_STATUS_DONE, "continued_as": successor_id(task_id)})
    return {"intent": [ending], "successor": {"inbox": [{"message": say(text)}]}}


def child(task_id, agent="desk", **fields):
    return pb.NewChild(task_id=task_id, agent=agent, say=say("help"), **fields)


class User:
    def __init__(self, store, caller=ME):
        self.store, self.caller = store, caller

    async def create(self, text="hi", agent="desk", **fields):
        request = pb.CreateRequest(agent=agent, say=say(text) if text else None, **fields)
        return (await self.store.create(self.caller, request)).task_id

    async def post(self, task_id, key="", **body):
        return await self.store.post(self.caller, pb.PostRequest(task_id=task_id, body=body, dedupe_key=key))

    async def answer(self, task_id, request_id, decision=pb.DECISION_ALLOW):
        return await self.post(task_id, answer={"request_id": request_id, "decision": decision})

    async def get(self, task_id):
        return (await self.store.get_task(self.caller, pb.GetTaskRequest(task_id=task_id))).task

    async def outcome(self, task_id):
        return await self.store.outcome(self.caller, task_id)

    async def pending(self, task_id="", **fields):
        request = pb.ListPendingRequest(task_id=task_id, **fields)
        return [each.request_id for each in (await self.store.list_pending(self.caller, request)).requests]

    async def log(self, task_id):
        log = []
        while page := (await self.store.read_page(self.caller, task_id, len(log))).page.events:
            log += page
        return log

    async def problems(self, **fields):
        responses = self.store.verify(self.caller, pb.VerifyRequest(**fields))
        return [each async for response in responses for each in response.problems]

    async def kinds(self, task_id):
        return [recorded.event.WhichOneof("type") for recorded in await self.log(task_id)]


class Worker:
    def __init__(self, store, id="r1", agents=("desk",), queues=("default",), caller=ME, **info):
        """`info` has more fields of each AgentInfo, such as `version`."""
        self.info = info
        self.store, self.caller, self.agents, self.queues = store, caller, agents, queues
        self.identity = pb.RunnerIdentity(id=id)

    async def start(self, **fields):
        """Register a new incarnation."""
        self.identity.incarnation += 1
        self.numbers = itertools.count(1)
        agents = [{"name": name, **self.info} for name in self.agents]
        request = pb.RegisterRequest(runner=self.identity, agents=agents, queues=self.queues, **fields)
        await self.store.register(self.caller, request)
        return self

    async def claim(self, count=100, wait=0, number=None):
        number = number or next(self.numbers)
        request = pb.ClaimRequest(runner=self.identity, number=number, max_tasks=count, wait_seconds=wait)
        return [Held(self, task) for task in (await self.store.claim(self.caller, request)).tasks]

    async def one(self):
        (held,) = await self.claim()
        return held

    async def send(self, *entries):
        return (await self.store.append(self.caller, pb.AppendRequest(entries=entries))).results

    async def renew(self, *held, **fields):
        request = pb.RenewRequest(runner=self.identity, leases=[each.lease for each in held], **fields)
        return await self.store.renew(self.caller, request)

    async def release(self, held, cannot_run="", **fields):
        request = pb.ReleaseRequest(
            runner=self.identity, leases=[held.lease], cannot_run=cannot_run, **fields
        )
        await self.store.release(self.caller, request)


class Held:
    def __init__(self, worker, claimed):
        self.worker, self.claimed, self.id = worker, claimed, claimed.task_id
        self.lease = pb.Lease(task_id=claimed.task_id, epoch=claimed.epoch)
        self.seq, self.unread, self.numbers = claimed.last_seq, claimed.unread.items[:], itertools.count(1)

    def entry(self, *intent, results=(), take=True, **fields):
        """The next entry. It first takes the items that the runner has been given."""
        if take and self.unread:
            results = [pb.Event(input_taken={"items": self.unread, "through": self.unread[-1].seq}), *results]
        fence = {"epoch": self.lease.epoch, "number": next(self.numbers), "after_seq": self.seq}
        return pb.AppendEntry(task_id=self.id, results=results, intent=intent, **fence, **fields)

    async def append(self, *intent, **fields):
        return await self.send(self.entry(*intent, **fields))

    async def go_on(self, **fields):
        """Continue as a new task."""
        entry = continuing(self.id)
        return await self.append(*entry.pop("intent"), **entry, **fields)

    async def send(self, entry):
        (result,) = await self.worker.send(entry)
        if result.HasField("failure"):
            raise from_failure(result.failure)
        self.seq, self.unread = result.last_seq, result.unread.items[:]
        return result
