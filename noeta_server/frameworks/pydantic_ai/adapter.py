"""Running a Pydantic AI agent for one turn."""

import inspect
from typing import Any, Union

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model
from pydantic_core import to_json

from noeta_server.frameworks.adapter import Adapter, Options
from noeta_server.frameworks.notes import Notes
from noeta_server.frameworks.pydantic_ai import messages
from noeta_server.frameworks.pydantic_ai.calls import Hosting, hosting
from noeta_server.frameworks.pydantic_ai.durability import NoetaDurability, leaves
from noeta_server.frameworks.pydantic_ai.models import first_choice
from noeta_server.frameworks.pydantic_ai.survey import Survey, outputs_of
from noeta_server.sdk.framework import Turn

_OWNED = {
    "user_prompt": "it is the task's message",
    "message_history": "the task keeps the conversation",
    "conversation": "the task keeps the conversation",
    "conversation_id": "it is the task's id",
    "run_id": "each turn needs its own",
    "deferred_tool_results": "they come from the answers to the task's requests",
    "deps": "give durable() deps= or make_deps=",
    "usage": "every replay of every task would add to it",
    "cancellation_token": "cancel the task instead",
    "timeout": "a replay would start the clock again",
}


class PydanticAdapter(Adapter):
    name = "pydantic-ai"

    def __init__(self, agent: AbstractAgent[Any, Any], options: Options) -> None:
        super().__init__(options)
        if not isinstance(agent, AbstractAgent):
            raise TypeError(f"durable() takes a Pydantic AI Agent, not its {type(agent).__name__}")
        self._agent, given = agent, dict(options.run_options)
        for option in given:
            if option in _OWNED:
                self.refuse(f"the run option {option}", _OWNED[option])
            if option not in inspect.signature(agent.run).parameters:
                self.refuse(f"the run option {option}", "Agent.run has no such argument")
        self._capabilities = list(given.pop("capabilities", None) or ())
        self._run_options: dict[str, Any] = {"infer_name": False, **given}
        survey = Survey(agent, list(given.get("toolsets") or ()))
        self._delegates = [each for each in survey.delegates if not NoetaDurability.from_agent(each)]
        for each in (agent, *survey.delegates):
            self._check_capabilities(each)
        model = given.get("model") or agent.model
        if isinstance(model, Model):
            first = first_choice(model)
            self.model_name = f"{first.system}:{first.model_name}"
        elif model:
            self.model_name = model.replace("openai-chat:", "openai:").replace("openai-responses:", "openai:")
        elif all(each.get_model() is None for each in leaves(agent.root_capability)):
            self.refuse("no model", 'give the agent one, or pass run_options={"model": ...}')
        outputs = outputs_of(given.get("output_type") or agent.output_type)
        types = tuple(Any if inspect.isroutine(each) else each for each in outputs)
        self.output_type = Any if Any in types else Union[types]  # noqa: UP007
        self.tool_names, self.has_other_tools = sorted(set(survey.tool_names)), survey.has_other_tools
        self.code = [*survey.code, *(each for each in outputs if inspect.isclass(each))]
        self.description = agent.description or ""

    def _check_capabilities(self, agent: AbstractAgent[Any, Any]) -> None:
        for capability in leaves(agent.root_capability):
            what = f"the capability {type(capability).__name__}"
            if isinstance(capability, BaseDurabilityCapability) and not isinstance(
                capability, NoetaDurability
            ):
                self.refuse(what, "a run can have only one durable engine")
            if reason := capability.durable_unsupported_reason(NoetaDurability.engine_spec):
                self.refuse(what, reason)

    async def run(self, turn: Turn) -> str:
        turn, deps = await self.with_deps(turn)
        agent, history = self._agent, messages.history_of(turn.history)
        added = [] if NoetaDurability.from_agent(agent) else [NoetaDurability(self._run_options.get("model"))]
        notes = Notes()
        token = hosting.set(Hosting(turn, self, self._delegates, NoetaDurability, notes))
        try:
            result = await agent.run(
                messages.prompt_of(turn.message),
                message_history=list(history),
                conversation_id=turn.task_id,
                deps=deps,
                capabilities=[*self._capabilities, *added],
                **self._run_options,
            )
        finally:
            hosting.reset(token)
        await turn.save(messages.change(history, messages.with_notes(result.all_messages(), notes)))
        output = result.output
        return output if isinstance(output, str) else to_json(output, bytes_mode="base64").decode()
