"""Whatever happens to a task, the next request is one that a provider accepts."""

from hypothesis import given, settings

from noeta_client import v1 as pb
from noeta_server.kernel.agent.fold import fold
from tests.support.histories import MOVES, play

quick = settings(derandomize=True, max_examples=150, deadline=None)


@quick
@given(MOVES)
def test_every_request_answers_each_call_once_in_order(moves):
    for messages in play(moves).requests:
        assert messages[-1].role == pb.ROLE_USER
        asked, seen = [], set()
        for message in messages:
            assert [b.tool_result.call_id for b in message.content if b.HasField("tool_result")] == asked
            asked = [block.tool_use.id for block in message.content if block.HasField("tool_use")]
            assert seen.isdisjoint(asked) and len(set(asked)) == len(asked)
            seen.update(asked)


@quick
@given(MOVES)
def test_folding_the_log_gives_the_live_state(moves):
    task = play(moves)
    assert fold("t", task.log) == task.state


@quick
@given(MOVES)
def test_a_task_can_always_take_another_turn_and_has_lost_no_message(moves):
    task = play([*moves, *["stop"] * 2, "say", "answer", "answer"])
    assert task.state.closed.answer == "answer"
    said = [m.content[0].text for m in task.requests[-1] if m.origin == pb.ORIGIN_HUMAN]
    assert sorted(said) == sorted(task.said)


@quick
@given(MOVES)
def test_no_unsafe_call_starts_twice_or_without_its_approval(moves):
    task = play(moves)
    started = [r.event.tool_started.call for r in task.log if r.event.HasField("tool_started")]
    unsafe = [call.id for call in started if call.name != "read"]
    assert len(set(unsafe)) == len(unsafe)
    assert {call.id for call in started if call.name == "gated"} <= task.allowed
