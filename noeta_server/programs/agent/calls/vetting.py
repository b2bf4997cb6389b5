"""Judging a call before it runs: its tool, its arguments, and the plugins' gates."""

from collections.abc import Mapping

from msgspec import Raw

from noeta_client import v1 as pb
from noeta_client.contract.limits import RESULT_CHARS
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json, clean, clip, from_json, to_json
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.agent.steps import Verdict, Vet
from noeta_server.kernel.task import events
from noeta_server.kernel.task.approvals import Approval
from noeta_server.kernel.task.errors import Failed, message_of
from noeta_server.programs.agent.calls.edited_arguments import added_keys, merged, refuse_edit
from noeta_server.programs.agent.hooks import HookFailed, call_hook
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import user_code
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.plugin import Allow, Ask, Deny, Rewrite
from noeta_server.sdk.tool import BadArguments, Tool, ToolError

_PROMPT_CHARS = 2_000
_SHOW_CHARS = 100_000


async def vet(run: AgentRun, step: Vet) -> None:
    call = step.call
    # A call that has started already holds the arguments that it started with.
    edit = None if call.starts else call.edit
    verdict = await _judge(run, call, edit)
    if edit and verdict.refusal:
        why, verdict = verdict.refusal, await _judge(run, call, None)
        refuse_edit(verdict, edit, why)
    if call.edit:
        verdict.edit_id = call.edit.request_id
    run.verdicts[call.id] = verdict


async def _judge(run: AgentRun, call: ToolCall, edit: Approval | None) -> Verdict:
    use = call.use
    owner, tool = run.agent.tools.get(use.name) or ("", None)
    if tool is None or use.HasField("invalid_input"):
        return Verdict(use, refusal=_unusable(run, use, tool))
    verdict = Verdict(run.agent.under_its_name(use), tool.read_only, tool.retry_safe or tool.read_only)
    context = ToolContext(run, owner, call.id)
    if run.log.lacks_secrets:
        await run.log.fetch_secrets()
    try:
        if edit:
            await _judge_edit(run, tool, context, verdict, edit)
            return verdict
        _read_arguments(tool, context, verdict)
        # A call that has started passed its gates then.
        if run.agent.hooks["before_tool"] and not call.starts:
            await _pass_gates(run, tool, context, verdict)
    except BadArguments as error:
        verdict.refusal = str(error)
    if verdict.ask and not verdict.refusal and _undecided(run, call):
        await _preview(run, tool, context, verdict)
    elif verdict.show:
        verdict.show = _displayable(verdict.show)
    return verdict


async def _judge_edit(
    run: AgentRun, tool: Tool, context: ToolContext, verdict: Verdict, edit: Approval
) -> None:
    """Put the reviewer's arguments in the verdict. Raises BadArguments unless exactly those can run."""
    try:
        edited = user_code.call(lambda: _arguments_json(Raw(merged(edit.input_json, edit.changes_json))))
    except Failed as failure:
        raise BadArguments(message_of(failure.error)) from None
    verdict.use = pb.ToolUse(id=verdict.use.id, name=tool.name, input_json=edited)
    _read_arguments(tool, context, verdict)
    if ignored := _ignored_key(tool, edit, verdict.arguments):
        raise BadArguments(f"{tool.name} has no argument or field named {ignored!r}.")
    await _pass_gates(run, tool, context, verdict)
    if from_json(verdict.use.input_json) != from_json(edited):
        raise BadArguments(f"A plugin would change the arguments to {verdict.use.input_json}")


def _ignored_key(tool: Tool, edit: Approval, arguments: object) -> str:
    """Many types ignore a key that they do not know, so a misspelt one would leave the old value to run."""
    schema = to_json(from_json(tool.spec.schema_json))
    unknown = {key for key in added_keys(edit.input_json, edit.changes_json) if to_json(key) not in schema}
    if not unknown:
        return ""
    without = merged(edit.input_json, edit.changes_json, lambda key: key not in unknown)
    try:
        return min(unknown) if user_code.call(lambda: bool(tool.parse(without) == arguments)) else ""
    except Failed:
        return ""


def refuse_unknown_tools(run: AgentRun) -> None:
    """These results commit with the reply, so a later version knows that each open call once had a tool."""
    for call in run.state.history.calls.values():
        if call.use.name not in run.agent.tools:
            run.log.stage([events.not_started(call.id, _unusable(run, call.use, None))])


def _read_arguments(tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    try:
        verdict.arguments = user_code.call(tool.parse, verdict.use.input_json)
    except Failed as failure:
        refused = isinstance(failure.error, BadArguments | ToolError)
        why = message_of(failure.error) if refused else f"Invalid arguments for {tool.name}: {failure}"
        raise BadArguments(clip(why, RESULT_CHARS)) from None
    try:
        verdict.ask = user_code.call(_approval_prompt, tool, context, verdict.arguments)
    except Failed:
        # A tool that cannot say whether a call is safe leaves the decision to a person.
        verdict.ask = f"Allow {tool.name}?"


def _approval_prompt(tool: Tool, context: ToolContext, arguments: object) -> str:
    prompt = tool.approval_prompt(context, arguments)
    return prompt if prompt == "" else clip(clean(prompt), _PROMPT_CHARS)


def _unusable(run: AgentRun, use: pb.ToolUse, tool: Tool | None) -> str:
    if tool is not None:
        return f"The arguments were not a complete JSON object: {use.invalid_input}"
    known = ", ".join(spec.name for spec in run.request().tools) or "none"
    return f"There is no tool named {clip(use.name, 100)!r}. The tools are: {known}."


def _undecided(run: AgentRun, call: ToolCall) -> bool:
    answered = bool(call.approvals) and call.approvals[-1].item is not None and not call.edit
    return not (call.starts or answered or call.use.name in run.log.state.always)


async def _pass_gates(run: AgentRun, tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    """Each plugin may rewrite once, and then the others judge again, so none is bypassed by its order."""
    gates = list(run.agent.hooks["before_tool"])
    rulings: list[object] = []
    while len(rulings) < len(gates):
        plugin = gates[len(rulings)]
        try:
            ruling, recorded = await call_hook(run, plugin, "before_tool", verdict.use)
            run.log.stage_results(recorded)
        except HookFailed as failure:
            ruling = Deny(str(failure))
        if isinstance(ruling, Rewrite):
            try:
                input_json = user_code.call(_arguments_json, ruling.arguments)
            except Failed as failure:
                why = clip(message_of(failure.error), _PROMPT_CHARS)
                verdict.refusal = (
                    f"This call was denied: {plugin.name} gave arguments that are not JSON ({why})"
                )
                return
            verdict.use = pb.ToolUse(id=verdict.use.id, name=tool.name, input_json=input_json)
            _read_arguments(tool, context, verdict)
            del gates[len(rulings)]
            rulings = []
        elif isinstance(ruling, Deny):
            verdict.refusal = f"This call was denied: {clip(ruling.reason, _PROMPT_CHARS)}"
            return
        else:
            rulings.append(ruling)
    if asks := [ruling for ruling in rulings if isinstance(ruling, Ask)]:
        verdict.ask = (
            clip(clean(" ".join(ask.prompt for ask in asks)), _PROMPT_CHARS) or f"Allow {tool.name}?"
        )
        verdict.show = {key: value for ask in asks for key, value in ask.show.items()}
    elif any(isinstance(ruling, Allow) for ruling in rulings):
        verdict.ask = ""


def _arguments_json(arguments: object) -> str:
    text = checked_json(to_json(arguments))
    check_bytes(len(text.encode()), "the text", "keep them smaller")
    return text


async def _preview(run: AgentRun, tool: Tool, context: ToolContext, verdict: Verdict) -> None:
    async def preview() -> dict[str, object]:
        return _displayable({**await tool.preview(context, verdict.arguments), **verdict.show})

    try:
        verdict.show = await run.log.while_preparing(user_code.run(preview))
    except Failed as failure:
        # An earlier call of the same reply may yet make this one possible, so the person still decides.
        warning = message_of(failure.error) if isinstance(failure.error, ToolError) else str(failure)
        verdict.show = _displayable({"warning": warning, **verdict.show})


def _displayable(shown: Mapping[str, object]) -> dict[str, object]:
    """What is shown is only advice, so a fault in it must not cost the request."""
    fitted: dict[str, object] = {}
    room = _SHOW_CHARS * 2
    for key, value in shown.items():
        try:
            name, text = user_code.call(_texts_of, key, value)
        except Failed as failure:
            value = text = clip(f"[cannot be shown: {message_of(failure.error)}]", _PROMPT_CHARS)
            name = clean(key) if isinstance(key, str) else "?"
        if (limit := min(room, _SHOW_CHARS)) <= len(name):
            break
        fitted[name] = clip(text, limit) if isinstance(value, str) or len(text) > limit else Raw(text)
        room -= len(name) + min(len(text), limit)
    return fitted


def _texts_of(key: object, value: object) -> tuple[str, str]:
    return clean(str(key)), clean(value) if isinstance(value, str) else checked_json(to_json(value))
