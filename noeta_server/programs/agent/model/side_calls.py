"""Model calls that a hook or a tool makes outside the conversation."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from copy import copy

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed
from noeta_server.programs.agent.model.budgets import check_budget
from noeta_server.programs.agent.model.model_effect import ModelCall, model_named, reported_usage
from noeta_server.programs.agent.model.outgoing import Outgoing
from noeta_server.runner import effects, model_calls
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.model import Model, ModelError

# True inside a hook that the loop can call again, which therefore need not hold its claim while it waits.
can_be_put_off: ContextVar[bool] = ContextVar("can_be_put_off", default=False)
# Any other caller holds its claim, so it is given up on after this many tries, or for a longer wait.
_MOST_TRIES = 9
_LONGEST_WAIT_S = 75.0


class ModelDown(Exception):
    """The model is failing for a passing cause. If this reaches the loop, the task parks."""

    def __init__(self, retry: pb.Retry) -> None:
        super().__init__(retry.error)
        self.retry = retry


class _Unwatched:
    def write(self, text: str, *, thinking: bool = False) -> None:
        """Only replies in the conversation are shown live."""


class _SideCall(ModelCall):
    """Its caller waits for it, so its tries are counted here and not in the log."""

    tries: Progress
    repairable = False

    @property
    def progress(self) -> Progress:
        return self.tries


async def complete_aside(
    log: ClaimedLog[AgentState],
    policy: Policy,
    models: Sequence[Model],
    model: Model,
    request: ModelRequest,
    outgoing: Outgoing,
    *,
    may_leave: bool,
) -> pb.ModelResponse:
    """Its cost is committed whatever its caller does with the reply.

    Raises ModelError, ModelDown or LimitReached.
    """
    call, parks = _SideCall(log, policy, models, model, request, _Unwatched(), outgoing), can_be_put_off.get()
    # A hook that is called again after a wait goes on counting from the tries that the log has.
    call.tries = copy(log.state.turn.model_call) if parks else Progress()

    async def charge(usage: pb.Usage) -> None:
        spent = pb.Spent(model=call.model.name, usage=usage, purpose=request.purpose)
        await log.commit_aside([events.core(spent=spent)])

    may_leave = may_leave and parks
    while True:
        call.request = await outgoing.prepare(request, call.model)
        barred = await _ask_store(call, may_leave)
        # A hook that was called again would begin with the tries that have already been made.
        may_leave = False
        if barred and barred.fault == "fatal" and call.model is models[0]:
            raise barred
        try:
            if barred:
                raise Failed(barred)
            response = await effects.try_once(call)
        except Failed as failure:
            if usage := reported_usage(failure):
                await charge(usage)
            elif not barred:
                # The limits must hear of the failed try now, and not only after the wait.
                await log.commit_aside()
            retry = effects.next_try(call, failure)
            if retry and parks and retry.delay and (retry.delay > log.hold_s or retry.attempt >= _MOST_TRIES):
                raise ModelDown(retry) from None
            if retry is None or (
                not parks and (retry.attempt >= _MOST_TRIES or retry.delay > _LONGEST_WAIT_S)
            ):
                raise call.error_of(failure) from failure.error
            call.tries.note_failure(retry)
            await asyncio.sleep(retry.delay)
            if retry.next_model:
                call.model, call.awaits_users_code = model_named(models, retry.next_model), True
        else:
            await charge(response.usage)
            return response


async def _ask_store(call: _SideCall, may_leave: bool) -> ModelError | None:
    """Ask before each try, and wait for room under the model's limits.

    Raise if the task is being cancelled or a budget is spent. Return an error that bars only this model.
    """
    model = call.model
    await model.load_listing()
    called = pb.ModelCalled(model=model.name, has_list_price=model.has_list_price)
    result = await model_calls.admit(
        call,
        lambda planned: call.log.commit_aside(side_call=called, call=planned),
        may_leave=may_leave,
        has_fallback=call.has_fallback,
    )
    # Only a cancel ends the wait for a limit early.
    if result.withheld in (pb.WITHHELD_CANCEL, pb.WITHHELD_LIMIT):
        raise ModelError("the task is being cancelled")
    check_budget(result)
    if not result.withheld:
        return None
    return ModelError(result.detail, "transient" if result.withheld == pb.WITHHELD_MODEL_PAUSED else "fatal")
