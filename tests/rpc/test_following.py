"""Create, Post and Watch streams, and the runner's word of new inbox items."""

import asyncio

import grpc
import pytest

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.rpc.streaming import streams
from noeta_server.store import Store
from tests.support.logs import names
from tests.support.servers.wire import RUNNER, Wire, collect, notice, taken


def kinds(responses):
    return [response.WhichOneof("update") for response in responses]


def events_in(responses):
    return [recorded for response in responses for recorded in response.page.events]


async def rest(stream):
    responses = []
    while (response := await stream.read()) is not grpc.aio.EOF:
        responses.append(response)
    return responses


async def close_turn(wire, task, answer):
    waiting = pb.Waiting(on=pb.WAIT_ON_INPUT, detail_json=f'{{"answer": "{answer}"}}')
    await wire.append(task, taken(task), intent=[pb.Event(waiting=waiting)])


async def publish(wire, task, offset, text):
    piece = pb.LiveText(task_id=task.task_id, seq=1, offset=offset, text=text)
    await wire.claims.Publish(pb.PublishRequest(texts=[piece]))


async def test_following_the_outcome_sends_no_events(wire):
    stream = wire.store.Create(pb.CreateRequest(agent="desk", text="hi", follow=pb.FOLLOW_OUTCOME))
    await wire.finish(await wire.claim(), "42")
    responses = await collect(stream)
    assert kinds(responses) == ["accepted", "outcome"]
    assert (responses[1].outcome.status, responses[1].outcome.answer) == (pb.TASK_STATUS_DONE, "42")


async def test_following_events_sends_the_whole_log_before_the_outcome(wire):
    stream = wire.store.Create(pb.CreateRequest(agent="desk", text="hi", follow=pb.FOLLOW_EVENTS))
    await wire.finish(await wire.claim(), "42")
    responses = await collect(stream)
    assert names(events_in(responses)) == ["TaskCreated", "InputTaken", "TaskEnded"]
    assert responses[-1].outcome.last_seq == 3


async def test_a_post_follows_its_own_turn_and_not_the_one_before(wire):
    task = await wire.claim_new(text="one")
    await close_turn(wire, task, "first")
    stream = wire.store.Post(pb.PostRequest(task_id=task.task_id, text="two", follow=pb.FOLLOW_EVENTS))
    await close_turn(wire, await wire.claim(), "second")
    responses = await collect(stream)
    assert [recorded.seq for recorded in events_in(responses)] == [4, 5]
    assert (responses[-1].outcome.status, responses[-1].outcome.answer) == (pb.TASK_STATUS_WAITING, "second")


async def test_a_watch_resumes_from_any_seq_and_closes_at_the_end(wire):
    task = await wire.claim_new(text="hi")
    await wire.append(task, notice("a"), notice("b"))
    requests = [pb.WatchRequest(task_id=task.task_id, after_seq=after) for after in range(7)]
    early = [wire.store.Watch(request) for request in requests]
    firsts = [await stream.read() for stream in early]
    await wire.finish(task, "bye")
    for request, first, stream in zip(requests, firsts, early, strict=True):
        expected = [*range(request.after_seq + 1, 6)]
        assert [recorded.seq for recorded in events_in([first, *await rest(stream)])] == expected
        assert [recorded.seq for recorded in events_in(await collect(wire.store.Watch(request)))] == expected


@pytest.mark.parametrize("follow", (pb.FOLLOW_UNSPECIFIED, pb.FOLLOW_OUTCOME, pb.FOLLOW_EVENTS))
async def test_an_idle_watch_sends_heartbeats(wire, monkeypatch, follow):
    monkeypatch.setattr(streams, "HEARTBEAT_S", 0.01)
    task = await wire.claim_new(text="hi")
    stream = wire.store.Watch(pb.WatchRequest(task_id=task.task_id, after_seq=1, follow=follow))
    assert kinds([await stream.read() for _ in range(3)]) == ["heartbeat"] * 3


async def test_live_text_reaches_only_watchers_that_ask_for_it(wire):
    task = await wire.claim_new(text="hi")
    live, plain = (
        wire.store.Watch(pb.WatchRequest(task_id=task.task_id, live_text=wanted)) for wanted in (True, False)
    )
    await asyncio.gather(live.read(), plain.read())
    await publish(wire, task, 0, "Hel")
    assert (await live.read()).live_text == pb.LiveText(task_id=task.task_id, seq=1, text="Hel")
    await wire.finish(task, "Hello")
    assert kinds(await rest(plain)) == ["page"]


async def test_live_text_has_no_repeat_and_no_gap(wire):
    task = await wire.claim_new(text="hi")
    live = wire.store.Watch(pb.WatchRequest(task_id=task.task_id, live_text=True))
    await live.read()
    for offset, text in ((2, "ll"), (0, "He"), (4, "o"), (0, "H"), (1, "ello")):
        await publish(wire, task, offset, text)
    await wire.finish(task, "Hello")
    assert "".join(response.live_text.text for response in await rest(live)) == "Hello"


async def test_a_follower_that_keeps_up_costs_no_read_of_its_events(wire, monkeypatch):
    monkeypatch.delattr(Store, "read_page")
    stream = wire.store.Create(pb.CreateRequest(agent="desk", text="hi", follow=pb.FOLLOW_EVENTS))
    await wire.append(task := await wire.claim(), notice("a"), notice("b"))
    await wire.finish(task, "42")
    followed = events_in(await collect(stream))
    monkeypatch.undo()
    assert followed == events_in(await collect(wire.store.Watch(pb.WatchRequest(task_id=task.task_id))))


async def test_a_stalled_watcher_holds_up_nobody_loses_only_live_text_and_resumes_with_no_gap(server, wire):
    task = await wire.claim_new(text="hi")
    # Without this the client library would read ahead on the watcher's behalf.
    options = [("grpc.http2.bdp_probe", 0)]
    async with grpc.aio.insecure_channel(server.address, options) as channel:
        request = pb.WatchRequest(task_id=task.task_id, live_text=True)
        stalled = Wire(channel, server.token).store.Watch(request)
        responses = [await stalled.read()]
        for n in range(12):
            await wire.append(task, notice("e" * MIB))
            await publish(wire, task, n * MIB, "t" * MIB)
        await wire.finish(task, "bye")
        responses += await rest(stalled)
    assert [recorded.seq for recorded in events_in(responses)] == [*range(1, 16)]
    assert sum(len(response.live_text.text) for response in responses) < 4 * MIB


async def test_a_runner_hears_of_unread_items_and_then_of_new_ones(wire):
    task = await wire.claim_new(text="hi")
    stream = wire.claims.WatchInboxes(pb.WatchInboxesRequest(runner=RUNNER))
    first = await stream.read()
    assert list(first.words) == [pb.InboxWord(task_id=task.task_id, last_seq=1)]
    await wire.post(task.task_id, body={"cancel": {}})
    # The store's own poll may say the first word again.
    while (second := await stream.read()) == first:
        pass
    assert list(second.words) == [pb.InboxWord(task_id=task.task_id, last_seq=2, cancel_seq=2)]


async def test_a_claim_with_nothing_ready_comes_back_empty(wire):
    request = pb.ClaimRequest(runner=RUNNER, number=1, max_tasks=1, wait_seconds=0.01)
    assert not (await wire.claims.Claim(request)).tasks
