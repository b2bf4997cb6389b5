"""The model step: commit ModelCalled, send the request, stage what comes of it."""

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.agent.replies import reply_events
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.steps import CallModel
from noeta_server.kernel.task import events
from noeta_server.programs.agent.budgets import check_budget
from noeta_server.programs.agent.hooks import run_turn_hooks
from noeta_server.programs.agent.model_calls import next_retry, retry_record, try_once
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner.live import LiveReply
from noeta_server.runner.stops import Interrupted
from noeta_server.sdk.model import Model, ModelError

# Each gives plugins a chance to shrink the conversation.
_MAX_OVERFLOWS = 2


async def call_model(run: AgentRun, _: CallModel) -> None:
    log, run.partial = run.log, None
    state = log.state
    if run.agent.hooks["before_model"] and not await run_turn_hooks(run, "before_model"):
        return
    try:
        model = run.model()
    except ValueError as error:
        log.stage([events.turn_failed("llm_error", str(error))])
        return
    request = run.request()
    event = pb.Event()
    called = event.model_called
    called.model = model.name
    called.request_hash = run.hasher.digest(model.name, request, state.history.conversation.rewrites)
    called.attempt = state.turn.attempts + 1
    if (result := await log.commit((event,))).withheld:
        check_budget(result)
        if result.withheld == pb.WITHHELD_NO_PRICE:
            log.stage([events.turn_failed("no_price", result.detail)])
        return
    while await _try(run, model, request):
        pass


async def _try(run: AgentRun, model: Model, request: ModelRequest) -> bool:
    """Return whether to send the same request again."""
    log = run.log
    live = LiveReply(run.host.publisher, log.task_id, log.committed)
    try:
        with log:
            response = await try_once(run, model, request, live)
    except Interrupted:
        # At four bytes a character, the two together still fit one event.
        text, thinking = (clip(clean("".join(pieces)), ITEM_BYTES // 8) for pieces in live.pieces)
        run.partial = pb.TurnStopped(partial=text, thinking=thinking)
        raise
    except ModelError as error:
        live.close()
        return await _recover(run, error)
    finally:
        live.close()
    log.stage(reply_events(log.state, response))
    return False


async def _recover(run: AgentRun, error: ModelError) -> bool:
    log, turn = run.log, run.log.state.turn
    if retry := next_retry(run, error, turn.retries):
        log.stage([events.core(retry=retry)])
        await log.commit()
        with log:
            await log.wait_until(lambda: False, retry.delay)
        return not log.draining
    repair = retry_record(error, attempt=turn.attempts)
    repair.drop_thinking = error.fault == "thinking" and not turn.repaired_thinking
    repair.overflow = error.fault == "overflow" and turn.overflows < _MAX_OVERFLOWS
    if repair.drop_thinking or repair.overflow:
        log.stage([events.core(retry=repair)])
    else:
        log.stage(
            [events.turn_failed("context_overflow" if error.fault == "overflow" else "llm_error", str(error))]
        )
    return False
