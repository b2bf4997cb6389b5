"""Judging a call before it runs: its tool, its arguments, and the plugins' gates."""

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost
from noeta_client.text import checked_json, clean, clip, to_json
from noeta_server.context import ToolContext
from noeta_server.kernel.state import Call
from noeta_server.kernel.steps import Verdict, Vet
from noeta_server.plugins.base import Allow, Ask, Deny, Rewrite
from noeta_server.runner.hooks import HookFailed, call_hook
from noeta_server.runner.run import AgentRun
from noeta_server.stops import Interrupted, is_failure
from noeta_server.tools.base import BadArguments, Tool, ToolError

_PROMPT_CHARS = 2_000
_SHOW_CHARS = 100_000


async def vet(run: AgentRun, step: Vet) -> None:
    call = step.call
    use = call.use
    owner, tool = run.agent.tools.get(use.name) or ("", None)
    if tool is None or use.HasField("invalid_input"):
        run.verdicts[call.id] = Verdict(use, refusal=_unusable(run, use, tool))
        return
    verdict = Verdict(use, tool.read_only, tool.retry_safe or tool.read_only)
    context = ToolContext(run, owner, call.id)
    try:
        _read_arguments(tool, context, verdict)
        # A call that has started passed its gates then.
        if run.agent.hooks["before_tool"] and not call.starts:
            await _pass_gates(run, tool, context, verdict)
    except BadArguments as error:
        verdict.refusal = str(error)
    if verdict.ask and not verdict.refusal and _undecided(run, call):
        await _preview(run, tool, context, verdict)
    run.verdicts[call.id] = verdict


def _read_arguments(tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    verdict.arguments = tool.parse(verdict.use.input_json)
    try:
        verdict.ask = clip(clean(tool.approval_prompt(context, verdict.arguments)), _PROMPT_CHARS)
    except BaseException as error:
        if not is_failure(error):
            raise
        # A tool that cannot say whether a call is safe leaves the decision to a person.
        verdict.ask = f"Allow {tool.name}?"


def _unusable(run: AgentRun, use: pb.ToolUse, tool: Tool | None) -> str:
    if tool is not None:
        return f"The arguments were not a complete JSON object: {use.invalid_input}"
    known = ", ".join(spec.name for spec in run.request().tools) or "none"
    return f"There is no tool named {clip(use.name, 100)!r}. The tools are: {known}."


def _undecided(run: AgentRun, call: Call) -> bool:
    answered = bool(call.approvals) and call.approvals[-1].item is not None
    return not (call.starts or answered or call.use.name in run.log.state.always)


async def _pass_gates(run: AgentRun, tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    """Each plugin may rewrite once, and then the others judge again, so none is bypassed by its order."""
    gates = list(run.agent.hooks["before_tool"])
    rulings: list[object] = []
    while len(rulings) < len(gates):
        plugin = gates[len(rulings)]
        try:
            ruling, view = await call_hook(run, plugin, "before_tool", verdict.use)
            run.stage_view(view)
        except HookFailed as failure:
            ruling = Deny(str(failure))
        if isinstance(ruling, Rewrite):
            try:
                input_json = checked_json(to_json(ruling.arguments))
            except (TypeError, ValueError, RecursionError) as error:
                verdict.refusal = (
                    f"This call was denied: {plugin.name} gave arguments that are not JSON ({error})"
                )
                return
            verdict.use = pb.ToolUse(id=verdict.use.id, name=tool.name, input_json=input_json)
            _read_arguments(tool, context, verdict)
            del gates[len(rulings)]
            rulings = []
        elif ruling is None or isinstance(ruling, Allow | Ask):
            rulings.append(ruling)
        else:
            reason = ruling.reason if isinstance(ruling, Deny) else f"{plugin.name} gave no valid ruling"
            verdict.refusal = f"This call was denied: {clip(reason, _PROMPT_CHARS)}"
            return
    if asks := [ruling for ruling in rulings if isinstance(ruling, Ask)]:
        verdict.ask = (
            clip(clean(" ".join(ask.prompt for ask in asks)), _PROMPT_CHARS) or f"Allow {tool.name}?"
        )
        verdict.show = {key: value for ask in asks for key, value in ask.show.items()}
    elif any(isinstance(ruling, Allow) for ruling in rulings):
        verdict.ask = ""


async def _preview(run: AgentRun, tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    try:
        shown = await run.log.ahead_of_a_step(tool.preview(context, verdict.arguments))
    except (Interrupted, ClaimLost):
        raise
    except BaseException as error:
        if not is_failure(error):
            raise
        # An earlier call of the same reply may yet make this one possible, so the person still decides.
        shown = {
            "warning": str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
        }
    verdict.show = {str(key): _displayable(value) for key, value in {**shown, **verdict.show}.items()}


def _displayable(value: object) -> object:
    """What is shown is only advice, so a fault in it must not cost the request."""
    if isinstance(value, str):
        return clip(value, _SHOW_CHARS)
    try:
        text = checked_json(to_json(value))
    except (TypeError, ValueError, RecursionError) as error:
        return f"[cannot be shown: {error}]"
    return value if len(text) <= _SHOW_CHARS else clip(text, _SHOW_CHARS)
