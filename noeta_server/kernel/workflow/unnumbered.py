"""Reading records that have no call numbers, as stored format 1 wrote them.

Such a run made one call at a time, so each record belongs to the newest call. An invalidation voided every
call from some position on, and a void call that was made again was recorded a second time.
"""

from noeta_client import v1 as pb
from noeta_server.kernel.workflow.state import Key, RecordedCall, RunState
from noeta_server.kernel.workflow.waves import Standing


def newest(state: RunState) -> RecordedCall:
    return state.call(state.sequence[-1])


def take_over(state: RunState, record: pb.WorkflowRecord, key: Key) -> RecordedCall | None:
    """The void call that this record opens again, if there is one."""
    voided = (call for call in state.calls if call.void and not call.discarded and call.key == key)
    call = next(voided, None) if state.invalidations else None
    if call is not None:
        call.void, call.record = False, record
        state.sequence.append(call.number)
    return call


def invalidate(state: RunState, position: int) -> None:
    for number in state.sequence[position:]:
        state.void(state.call(number), Standing.REPLACEABLE)
    del state.sequence[position:]


def withdraw_void_requests(state: RunState) -> None:
    for number in list(state.requests.values()):
        if (call := state.call(number)).void:
            state.withdraw(call)
