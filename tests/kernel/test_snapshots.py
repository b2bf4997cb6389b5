from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_server.kernel.agent.reducers import Folding, Reducer
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import snapshot
from tests.support.histories import MOVES, play

KINDS = Reducer(
    "kinds", ("core", "inbox"), list, lambda state, record: [*state, [record.kind, record.seq]], "1"
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(MOVES, st.data())
def test_a_fold_from_any_snapshot_equals_the_fold_from_the_start(moves, data):
    folding = Folding([KINDS])
    task = play(moves, folding)
    at, state = data.draw(st.integers(1, len(task.log))), AgentState("t")
    for recorded in task.log:
        folding.apply(state, recorded.event)
        if recorded.seq == at:
            state = snapshot.load(snapshot.dump(state), AgentState)
    assert state == task.state


def test_damaged_bytes_are_a_missing_snapshot():
    assert snapshot.load(snapshot.dump(play(["answer"]).state)[:-9], AgentState) is None
