"""What an agent's log folds to. Only fold.py and the modules that it calls change these."""

import enum
from collections.abc import Iterable
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.limits import RESULT_CHARS
from noeta_client.contract.text import clip
from noeta_server.kernel.agent.conversation import Conversation, Utterance
from noeta_server.kernel.agent.journal import Journal
from noeta_server.kernel.task.approvals import Approval
from noeta_server.kernel.task.effects import Progress
from noeta_server.kernel.task.state import TaskState
from noeta_server.kernel.task.waits import added_words


class Phase(enum.IntEnum):
    IDLE = 0
    OPEN = 1
    # The turn has its answer or failure, and the Waiting or TaskEnded that closes it comes next.
    FINISHED = 2


class Turn(msgspec.Struct):
    phase: Phase = Phase.IDLE
    # The seq at which it opened.
    opened_at: int = 0
    inputs: int = 0
    model_calls: int = 0
    # The model call that has no reply yet, and what has gone wrong with it.
    model_call: Progress = msgspec.field(default_factory=Progress)
    # The name of the model that it has fallen back on, if it has.
    fallback: str = ""
    overflows: int = 0
    # The model that was called last, and the repair that is on trial for each model that has refused.
    called: str = ""
    repairs: dict[str, pb.Repair] = {}
    # Times that the model was asked to go on, by reason; "" is the output limit.
    continues: dict[str, int] = {}
    # The next reply's text is added to `answer`, where it would otherwise replace it.
    joining: bool = False
    answer: str = ""
    failure: str = ""
    stopping: bool = False
    stopped: bool = False
    # The tools whose calls were denied, if that ended the turn.
    declined: list[str] = []


class ToolCall(Progress):
    """One tool call of the newest reply."""

    id: str
    use: pb.ToolUse
    approvals: list[Approval] = []
    parked: pb.Parked | None = None
    # The reply to a parked question.
    answer: pb.Answer | None = None
    # It came with a fork's history, so it belongs to another task and never runs here.
    inherited: bool = False
    finished: pb.ToolFinished | None = None
    parks: int = 0

    @property
    def edit(self) -> Approval | None:
        """The newest request, if its answer edited the arguments."""
        return self.approvals[-1] if self.approvals and self.approvals[-1].changes_json else None

    def edit_note(self) -> str:
        arguments = clip(self.use.input_json, RESULT_CHARS)
        return f"[A reviewer edited the call to {self.use.name}. Its arguments were: {arguments}]"

    def approval_note(self) -> str:
        """The words that people added when they allowed the call."""
        answers = [approval.item.body.answer for approval in self.approvals if approval.item is not None]
        return "\n".join(filter(None, map(added_words, answers)))

    def next_request_id(self) -> str:
        number = len(self.approvals) + self.parks + 1
        return self.id if number == 1 else f"{self.id}#{number}"


class Repaired(msgspec.Struct):
    """The repairs that last, for one model."""

    left_out: set[str] = set()
    image_side: int = 0


class History(msgspec.Struct):
    """The part of a task's state that a fork carries over."""

    conversation: Conversation = msgspec.field(default_factory=Conversation)
    # Empty, or every call of the newest reply until the last has its result.
    calls: dict[str, ToolCall] = {}
    # Messages that join the conversation after those results.
    held: list[Utterance] = []
    call_ids: set[str] = set()
    replies: int = 0
    last_usage: pb.Usage | None = None
    # Deferred tools whose schemas are loaded.
    loaded: set[str] = set()
    has_attachments: bool = False
    # What each model has been found to refuse, by the model's name.
    repairs: dict[str, Repaired] = {}
    # The model that gave the newest reply.
    replied_by: str = ""
    # Whether a turn has failed on the model's refusal, with no reply since.
    refused: bool = False
    # Opens the next turn, after a stop.
    marker: str = ""
    # The agent that is to take the task over, once no call is open.
    hand_off_to: str = ""
    prompts: dict[str, str] = {}
    pins: pb.Plugins | None = None
    plugins: dict[str, Any] = {}
    # Set once a plugin's `initial` or `reduce` has raised, after which the plugins' states are wrong.
    plugin_error: str = ""
    # Set if another framework runs the agent.
    journal: Journal | None = None

    def take_note_of(self, blocks: Iterable[pb.Block]) -> None:
        """For blocks that are to join the conversation."""
        for block in blocks:
            kind = block.WhichOneof("kind")
            if kind == "tool_reference" and block.tool_reference.tool_name not in self.loaded:
                self.loaded.add(block.tool_reference.tool_name)
                self.conversation.changed_from(0)
            elif kind in ("image", "document"):
                self.has_attachments = True


class AgentState(TaskState):
    history: History = msgspec.field(default_factory=History)
    # Set once the task has been handed off by the agent that it was created for.
    agent: str = ""
    # The seq of the newest InputTaken.
    input_seq: int = 0
    # A runner has recorded the prompts of this task, as opposed to those of its history.
    started: bool = False
    turn: Turn = msgspec.field(default_factory=Turn)
    # The inbox seq of the message that has the newest turn to itself, if one has.
    reply_to: int = 0
    # The name of that message, if it has one, and whether the log has yet to say that its turn has opened.
    message_id: str = ""
    unannounced: bool = False
    # The turn before, whose result stands until another opens.
    closed: Turn = msgspec.field(default_factory=Turn)
    # Messages for the running turn's next step, and for the next turn.
    steering: list[Utterance] = []
    queued: list[Utterance] = []
    # Tools that a person has allowed for the rest of the task.
    always: set[str] = set()

    def snapshot_cost(self) -> int:
        history = self.history
        entries = len(history.journal.history) + len(history.journal.results) if history.journal else 0
        return 3 * (len(history.conversation.messages) + entries)

    def untyped_part(self) -> object:
        # A state that failed to fold is of no use to save, so it is passed off as one that cannot be saved.
        return object() if self.history.plugin_error else self.history.plugins
