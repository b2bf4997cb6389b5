"""The catalog of logs whose calls have numbers, and whose records interleave."""

from noeta_client import v1 as pb
from noeta_client.catalog import catalog_of
from tests.support.stores import of_run


def log_of(*records, **created):
    events = [pb.Event(task_created={"agent": "flow", **created}), *(of_run(**each) for each in records)]
    return [pb.Recorded(seq=seq, event=event) for seq, event in enumerate(events, 1)]


def payloads(logs, task_id, name):
    return [each["payload"] for each in catalog_of(task_id, logs, is_run=True) if each["type"] == name]


def chunk(call, offset, task_id):
    return {"wave_planned": {"call": call, "offset": offset, "tasks": [{"task_id": task_id}]}}


def test_the_chunks_of_two_plans_go_to_their_own_waves():
    logs = {"run": log_of(chunk(1, 0, "a"), chunk(2, 0, "x"), chunk(1, 1, "b"), chunk(2, 1, "y"))}
    plans = [[task["taskId"] for task in plan["tasks"]] for plan in payloads(logs, "run", "WavePlanned")]
    assert plans == [["a", "b"], ["x", "y"]]


def test_an_invalidation_points_at_its_origin_and_the_decoded_input_is_hidden():
    steps = [
        {"step_started": {"call": call, "attempt": 1, "arguments": {"to_whom": "1f"}}} for call in (1, 2)
    ]
    void = {"from_seq": 1, "entry": 0, "origin_task_id": "source", "origin_seq": 5}
    logs = {
        "source": log_of({"run_started": {}}, {"input_decoded": {}}, *steps),
        "fork": log_of({"stream_invalidated": void}, history_from="source", history_through=5),
    }
    [invalidated] = payloads(logs, "fork", "StreamInvalidated")
    assert not {"originTaskId", "originSeq"} & invalidated.keys()
    source = catalog_of(invalidated["sourceId"], logs, is_run=True)
    assert [each["type"] for each in source] == ["RunCreated", "RunStarted", "StepStarted", "StepStarted"]
    step = source[invalidated["sourceSeq"] - 1]["payload"]
    assert (step["call"], step["arguments"]) == (2, {"to_whom": "1f"})
