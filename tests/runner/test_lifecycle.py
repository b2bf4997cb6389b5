import grpc
import pytest

from noeta_client import v1 as pb
from noeta_client.connection import aio_channel, find_target
from noeta_client.errors import Internal
from noeta_client.v1.claim_service_pb2_grpc import ClaimServiceStub
from noeta_client.v1.runner_service_pb2_grpc import RunnerServiceStub
from noeta_server import Agent
from noeta_server.kernel.task.events import notice
from noeta_server.models import ScriptedModel, call
from noeta_server.startup import StartupError
from noeta_server.store import Store
from tests.support.agents import Gate, Recording, Stalling, crash, results, until
from tests.support.logs import names
from tests.support.stores import Clock
from tests.support.waiting import delegate


async def test_a_model_call_lost_in_a_crash_is_made_again_as_the_next_attempt(client, host):
    model = Stalling()
    runner = await host(Agent("a", model))
    task_id = await client.create("a", "Go")
    await model.entered.wait()
    await crash(runner)
    await host(Agent("a", model))
    assert (await client.wait(task_id)).answer == "Done."
    calls = [r.event.model_called for r in await client.events(task_id) if r.event.HasField("model_called")]
    assert [each.attempt for each in calls] == [1, 2]
    assert calls[0].request_hash == calls[1].request_hash


async def test_a_task_keeps_its_prompt_across_a_deploy_and_records_new_tools(client, host):
    runner = await host(Agent("a", ScriptedModel(["One."]), prompt="old"))
    task_id = await client.create("a", "Go")
    await client.wait(task_id)
    await crash(runner)
    model = Recording(["One.", "Two."])
    await host(Agent("a", model, prompt="new", tools=[Gate().tool]))
    await client.send(task_id, "More")
    await client.wait(task_id)
    assert (model.requests[0].system, [spec.name for spec in model.requests[0].tools]) == ("old", ["hold"])
    assert names(await client.events(task_id)).count("core/plugins") == 2


async def test_drain_over_grpc_records_the_running_tool_and_releases_the_task(server, client, host):
    gate = Gate()
    runner = await host(Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    task_id = await client.create("a", "Go")
    await gate.entered.wait()
    async with grpc.aio.insecure_channel(runner.address) as channel:
        stub, metadata = RunnerServiceStub(channel), [("authorization", f"Bearer {server.token}")]
        with pytest.raises(grpc.aio.AioRpcError, match="UNAUTHENTICATED"):
            await stub.Drain(pb.DrainRequest(), metadata=[("authorization", "Bearer wrong")])
        await stub.Drain(pb.DrainRequest(), metadata=metadata)
        described = await stub.Describe(pb.DescribeRequest(), metadata=metadata)
    assert (described.draining, described.claims, described.agents[0].name) == (True, 1, "a")
    gate.open()
    await runner.wait()
    assert names(await client.events(task_id))[-1] == "ToolFinished"
    assert (await client.get(task_id)).status == pb.TASK_STATUS_READY


async def test_a_runner_holds_no_more_tasks_than_its_concurrency(client, host):
    gate = Gate()
    await host(Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]), concurrency=1)
    first, second = await client.create("a", "Go"), await client.create("a", "Go")
    await gate.entered.wait()
    assert (await client.get(second)).status == pb.TASK_STATUS_READY
    gate.open()
    assert [(await client.wait(task_id)).answer for task_id in (first, second)] == ["Done."] * 2


async def test_a_cwd_outside_the_workspace_fails_the_task(client, host):
    await host(Agent("a", ScriptedModel(["Hi."])))
    task_id = await client.create("a", "Go", config={"cwd": "../elsewhere"})
    outcome = await client.wait(task_id)
    assert outcome.status == "failed" and "outside the runner's workspace" in outcome.error


async def test_two_agents_of_one_name_are_refused(host):
    with pytest.raises(StartupError, match="'a' is taken twice"):
        await host(Agent("a", ScriptedModel([])), Agent("a", ScriptedModel([])))


@pytest.mark.parametrize("store_settings", [{"clock": Clock()}])
async def test_results_that_arrive_after_their_leases_ran_out_are_recorded(client, host, store_settings):
    gate = Gate()
    await host(Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    tasks = [await client.create("a", "Go") for _ in range(20)]
    for task_id in tasks:
        await until(client, task_id, "ToolStarted")
    store_settings["clock"].now += 3600
    # The runner's poll has looked at the overdue claims by the time that it has won this task.
    await until(client, await client.create("a", "Go"), "ToolStarted")
    gate.open()
    for task_id in tasks:
        assert (await client.wait(task_id)).answer == "Done."
        assert [each.result.is_error for each in results(await client.events(task_id))] == [False]


async def test_a_fault_in_one_request_for_tasks_does_not_stop_the_runner(client, host, monkeypatch):
    faults, claim = [Internal("a fault")] * 3, Store.claim

    async def faulty(*args):
        if faults:
            raise faults.pop()
        return await claim(*args)

    monkeypatch.setattr(Store, "claim", faulty)
    await host(Agent("a", ScriptedModel(["Hi."])))
    assert (await client.run("a", "Go")).answer == "Hi."


async def test_a_runner_that_loses_a_claim_inside_a_tool_keeps_nothing_of_it(client, host, monkeypatch):
    append, taken = Store.append, []

    async def taken_over_before_the_reply(store, caller, request):
        response = await append(store, caller, request)
        for entry, result in zip(request.entries, response.results, strict=True):
            if entry.children and not taken:
                taken.append(pb.Lease(task_id=entry.task_id, epoch=entry.epoch))
                result.held = False
                # The new holder moves the log on, so that a state with one extra event looks current.
                theirs = {"epoch": entry.epoch, "number": 99, "after_seq": result.last_seq}
                moved = pb.AppendEntry(task_id=entry.task_id, results=[notice("Taken over")], **theirs)
                await append(store, caller, pb.AppendRequest(entries=[moved]))
        return response

    async def hand_it_back(runner):
        while not taken or runner.describe().claims:
            await client.agents()
        request = pb.ReleaseRequest(runner=runner.describe().runner, leases=taken)
        await ClaimServiceStub(channel).Release(request, metadata=find_target().metadata)

    monkeypatch.setattr(Store, "append", taken_over_before_the_reply)
    child = Agent("child", ScriptedModel(["Hi."]))
    runner = await host(Agent("a", ScriptedModel([delegate("child"), "Done."]), subagents=[child]))
    task_id = await client.create("a", "Go")
    async with aio_channel(find_target()) as channel:
        await hand_it_back(runner)
    assert (await client.wait(task_id)).answer == "Done."
    assert [each.result.is_error for each in results(await client.events(task_id))] == [False]
