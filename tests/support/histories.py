"""Random task histories, made by playing the world's moves against the kernel alone."""

from hypothesis import strategies as st

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.agent.decide import decide
from noeta_server.kernel.agent.reducers import Folding
from noeta_server.kernel.agent.replies import reply_events
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.agent.steps import CallModel, StartTools, Verdict, Vet, Yield
from noeta_server.kernel.task import events
from noeta_server.kernel.task.events import Results
from tests.support.agents import reply

_INPUT = ["say", "steer", "stop", "allow", "deny", "timer", "spawn", "signal"]
_EFFECT = ["answer", "cut", "empty", "crash", "fail"]
_CALLS = st.lists(st.sampled_from(["read", "write", "gated", "unknown"]), min_size=1, max_size=4)
MOVES = st.lists(st.sampled_from(_INPUT + _EFFECT) | _CALLS, max_size=40)


class Task:
    def __init__(self, folding):
        self.folding, self.state = folding, AgentState("t")
        self.log, self.requests, self.said, self.allowed = [], [], [], set()
        self.add(pb.Event(task_created=pb.TaskCreated(agent="a")))

    def add(self, *added):
        for event in added:
            self.folding.apply(self.state, event)
            self.log.append(pb.Recorded(seq=len(self.log) + 1, event=event))

    def post(self, **body):
        self.add(
            events.input_taken([pb.InboxItem(seq=self.state.inbox_through + 1, body=pb.InboxBody(**body))])
        )

    def next_effect(self):
        verdicts = {}
        while True:
            match step := decide(self.state, verdicts, 0):
                case Vet(call):
                    verdicts[call.id] = _verdict(call.use)
                case Results():
                    self.add(*step.events)
                case Yield():
                    self.add(step.event)
                    return None
                case _:
                    return step

    def take(self, move):
        if move in ("say", "steer"):
            self.said.append(f"message {len(self.said)}")
            message = text_message(self.said[-1], pb.ORIGIN_HUMAN)
            self.post(
                message=pb.Say(message=message, when=pb.WHEN_NOW if move == "steer" else pb.WHEN_NEXT_TURN)
            )
        elif move == "timer":
            self.add(events.core(timer=pb.Timer(name="t", at=1e12, text="Wake up")))
        elif move == "spawn":
            self.add(events.core(spawned=pb.Spawned(children=[pb.SpawnedChild(id=f"c{len(self.log)}")])))
        elif move == "signal":
            self.post(external=pb.External(name="config", data_json=f'{{"model":"openai:{len(self.log)}"}}'))
        elif move == "stop":
            self.post(cancel=pb.Cancel(turn_only=True))
        else:
            calls = self.state.history.calls.values()
            for approval in [a for call in calls for a in call.approvals if a.item is None][-1:]:
                decision = pb.DECISION_ALLOW if move == "allow" else pb.DECISION_DENY
                self.allowed |= {approval.request_id} if move == "allow" else set()
                self.post(answer=pb.Answer(request_id=approval.request_id, decision=decision))
        self.next_effect()

    def act(self, move):
        step = self.next_effect()
        if isinstance(step, StartTools):
            self.add(*(pb.Event(tool_started=pb.ToolStarted(call=each.use)) for each in step.verdicts))
            finishing = step.verdicts[1:] if move == "crash" else step.verdicts
            self.add(*(events.tool_failed(each.use.id, "result") for each in reversed(finishing)))
        elif isinstance(step, CallModel):
            self.requests.append(list(self.state.history.conversation.messages))
            self.add(pb.Event(model_called=pb.ModelCalled(attempt=self.state.turn.model_call.starts + 1)))
            if move == "fail":
                self.add(events.turn_failed("llm_error", "down"))
            elif move != "crash":
                self.add(*reply_events(self.state, _response(move)))


def _verdict(use):
    verdict = Verdict(use, read_only=use.name == "read", retry_safe=use.name == "read")
    verdict.ask = "May I?" if use.name == "gated" else ""
    verdict.refusal = "no such tool" if use.name == "unknown" else ""
    return verdict


def _response(move):
    if isinstance(move, str):
        stop = pb.STOP_REASON_MAX_TOKENS if move == "cut" else pb.STOP_REASON_END_TURN
        return reply("" if move == "empty" else move, stop)
    response = reply("", pb.STOP_REASON_TOOL_USE)
    for name in move:
        response.message.content.add(tool_use=pb.ToolUse(id="call_2", name=name, input_json="{}"))
    return response


def play(moves, folding=None):
    task = Task(folding or Folding())
    for move in ["say", *moves]:
        task.take(move) if move in _INPUT else task.act(move)
    task.next_effect()
    return task
