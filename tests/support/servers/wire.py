"""The store through generated stubs alone, as a client or runner in another language sees it."""

import itertools
from contextlib import asynccontextmanager, contextmanager

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from noeta_client import v1 as pb
from noeta_client.errors import BY_REASON
from noeta_client.v1.admin_service_pb2_grpc import AdminServiceStub
from noeta_client.v1.blob_service_pb2_grpc import BlobServiceStub
from noeta_client.v1.claim_service_pb2_grpc import ClaimServiceStub
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub

RUNNER = pb.RunnerIdentity(id="runner", incarnation=1)


class _WithToken:
    """A channel whose calls all carry one token."""

    def __init__(self, channel, token):
        self._channel = channel
        self._metadata = [("authorization", f"Bearer {token}")]

    def __getattr__(self, shape):
        def method(*args, **options):
            call = getattr(self._channel, shape)(*args, **options)
            return lambda *request: call(*request, metadata=self._metadata)

        return method


class Wire:
    """Stubs, and the few steps of a runner that tests need to fill a log."""

    def __init__(self, channel, token):
        self.channel = channel
        authorised = _WithToken(channel, token)
        self.store = StoreServiceStub(authorised)
        self.claims = ClaimServiceStub(authorised)
        self.blobs = BlobServiceStub(authorised)
        self.admin = AdminServiceStub(authorised)
        self._numbers = itertools.count(1)
        self._entries = {}

    async def register(self):
        agents = [pb.AgentInfo(name="desk", version="1")]
        return await self.claims.Register(
            pb.RegisterRequest(runner=RUNNER, agents=agents, queues=["default"])
        )

    async def create(self, **fields):
        [response] = await collect(self.store.Create(pb.CreateRequest(**{"agent": "desk"} | fields)))
        return response.accepted.task_id

    async def post(self, task_id, **fields):
        [response] = await collect(self.store.Post(pb.PostRequest(task_id=task_id, **fields)))
        return response.accepted

    async def events(self, task_id, **fields):
        pages = await collect(self.store.Events(pb.EventsRequest(task_id=task_id, **fields)))
        return [recorded for response in pages for recorded in response.page.events]

    async def claim(self):
        request = pb.ClaimRequest(runner=RUNNER, number=next(self._numbers), max_tasks=1, wait_seconds=20)
        [task] = (await self.claims.Claim(request)).tasks
        self._entries[task.task_id] = itertools.count(1)
        return task

    async def claim_new(self, **fields):
        await self.create(**fields)
        return await self.claim()

    def entry(self, task, *results, **fields):
        return pb.AppendEntry(
            task_id=task.task_id,
            epoch=task.epoch,
            number=next(self._entries[task.task_id]),
            after_seq=task.last_seq,
            results=results,
            **fields,
        )

    async def append(self, task, *results, **fields):
        request = pb.AppendRequest(entries=[self.entry(task, *results, **fields)])
        [result] = (await self.claims.Append(request)).results
        assert not result.HasField("failure"), result.failure
        task.last_seq = result.last_seq
        return result

    async def finish(self, task, answer):
        ended = pb.Event(task_ended=pb.TaskEnded(status=pb.TASK_STATUS_DONE, answer=answer))
        await self.append(task, *([taken(task)] if task.unread.items else []), intent=[ended])


def taken(task):
    items = task.unread.items
    return pb.Event(input_taken=pb.InputTaken(items=items, through=items[-1].seq))


def notice(text):
    core = pb.CoreRecord(notice=pb.Notice(text=text))
    return pb.Event(extension_recorded=pb.ExtensionRecorded(core=core))


async def large_log(wire, events, size):
    """The id of an ended task that has so many events of that size, from its third event on."""
    task = await wire.claim_new(text="Go")
    await wire.append(task, taken(task), keep_claim=True)
    task.ClearField("unread")
    for _ in range(events):
        await wire.append(task, notice("x" * size), keep_claim=True)
    await wire.finish(task, "Done")
    return task.task_id


async def collect(stream):
    return [response async for response in stream]


@contextmanager
def refused(reason, words=""):
    """The call fails with this ErrorInfo reason, its status code, and one line that holds `words`."""
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        yield
    error = raised.value
    assert error.code() == BY_REASON[reason].code, error
    status = status_pb2.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    info = error_details_pb2.ErrorInfo()
    status.details[0].Unpack(info)
    assert (info.domain, info.reason) == ("noeta", reason), error
    assert words in error.details()
    assert "\n" not in error.details()


@asynccontextmanager
async def open_wire(address, token):
    """Stubs on a channel with gRPC's default limits, with the agent "desk" registered."""
    async with grpc.aio.insecure_channel(address) as channel:
        connected = Wire(channel, token)
        await connected.register()
        yield connected


@pytest.fixture
async def wire(server):
    async with open_wire(server.address, server.token) as connected:
        yield connected
