"""The checkpointer, by LangGraph's own suite, and the form in which it stores values."""

import datetime
import decimal
import json
import uuid

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.types import Command, Send

from noeta_server.frameworks.langgraph.saver import LogSaver
from noeta_server.frameworks.langgraph.values import SharedValues, Values


def saving_to(log, kind=LogSaver):
    async def save(data):
        log.append(data)

    saver = kind(save)
    saver.log = log
    return saver


class Restarting(LogSaver):
    """Every read is answered by a new saver that has only what this one saved."""

    def restarted(self):
        saver = saving_to([])
        saver.restore(self.log)
        return saver

    def get_tuple(self, config):
        return self.restarted().get_tuple(config)

    def list(self, config, **options):
        return self.restarted().list(config, **options)


@pytest.mark.parametrize("kind", [LogSaver, Restarting])
async def test_it_passes_the_conformance_suite(kind):
    @checkpointer_test(name="noeta")
    async def registered():
        yield saving_to([], kind)

    results = (await validate(registered)).results
    assert [failure for each in results.values() for failure in each.failures] == []
    assert sum(each.tests_passed for each in results.values()) >= 58
    # These are optional, and a task has no use for them: Noeta forks and deletes its log itself.
    left_out = {name for name, each in results.items() if not each.detected}
    assert left_out == {"copy_thread", "delete_for_runs", "prune"}


async def test_a_growing_list_costs_only_its_new_items_after_any_restart():
    log, config, messages = [], generate_config("thread"), []
    for step in range(100, 160):
        saver = saving_to(log)
        saver.restore(log)
        if found := saver.get_tuple(config):
            messages = found.checkpoint["channel_values"]["messages"]
        messages.append(AIMessage(f"{step} " + "x" * 500, id=str(step)))
        checkpoint = generate_checkpoint(
            channel_values={"messages": messages}, channel_versions={"messages": step}
        )
        config = await saver.aput(config, checkpoint, {}, {"messages": step})
    assert len(messages) == 60 and len(log[-1]) < 1.05 * len(log[1])


@pytest.mark.parametrize("kind", [Values, SharedValues])
def test_values_come_back_as_they_were(kind):
    values = [
        *(None, b"\xff" * 100, "é" * 100, float("inf"), 2**63, [], [[1, 2], [1, 2, 3], [None, None]]),
        *({"$": 0}, {"$typed": 1}, {"$append": [1, 2]}, {1: b"x", (2, 3): {"$map": []}}, {4, 5}),
        *(uuid.uuid4(), decimal.Decimal("1.10"), datetime.datetime.now(datetime.UTC)),
        Command(update={"messages": [HumanMessage("hi")]}, goto=[Send("node", {"n": 1})]),
    ]
    codec = kind()
    assert [
        codec.read(json.loads(json.dumps(codec.write(each), allow_nan=False))) for each in values
    ] == values
