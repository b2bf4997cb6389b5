"""What a log folds to. Only kernel.fold and the modules it calls change these."""

import enum
from collections.abc import Iterable
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.agent.conversation import Conversation, Entry


class DamagedLog(Exception):
    """The log breaks a rule that every writer keeps."""


class NewerLog(Exception):
    """The log holds something that only a later release understands."""


class Phase(enum.IntEnum):
    IDLE = 0
    OPEN = 1
    # The turn has its answer or failure, and the Waiting or TaskEnded that closes it comes next.
    FINISHED = 2


class Turn(msgspec.Struct):
    phase: Phase = Phase.IDLE
    inputs: int = 0
    model_calls: int = 0
    # ModelCalled events in a row with no reply, and what went wrong among them.
    attempts: int = 0
    retries: int = 0
    overflows: int = 0
    repaired_thinking: bool = False
    # Times that the model was asked to go on, by reason; "" is the output limit.
    continues: dict[str, int] = {}
    # The next reply's text is added to `answer`, where it would otherwise replace it.
    joining: bool = False
    answer: str = ""
    failure: str = ""
    stopping: bool = False
    stopped: bool = False


class Approval(msgspec.Struct):
    request_id: str
    prompt: str
    input_json: str
    deadline: float | None = None
    # Set once it is settled.
    item: pb.InboxItem | None = None


class Call(msgspec.Struct):
    """One tool call of the newest reply."""

    id: str
    use: pb.ToolUse
    starts: int = 0
    approvals: list[Approval] = []
    parked: pb.Parked | None = None
    # The reply to a parked question.
    answer: pb.Answer | None = None
    # It came with a fork's history, so it belongs to another task and never runs here.
    inherited: bool = False
    finished: pb.ToolFinished | None = None
    parks: int = 0

    def next_request_id(self) -> str:
        number = len(self.approvals) + self.parks + 1
        return self.id if number == 1 else f"{self.id}#{number}"


class Child(msgspec.Struct):
    call_id: str
    background: bool
    ended: pb.ChildEnded | None = None


class Timer(msgspec.Struct):
    at: float
    text: str
    seq: int


class History(msgspec.Struct):
    """The part of a task's state that a fork carries over."""

    conversation: Conversation = msgspec.field(default_factory=Conversation)
    # Empty, or every call of the newest reply until the last has its result.
    calls: dict[str, Call] = {}
    # Messages that join the conversation after those results.
    held: list[Entry] = []
    call_ids: set[str] = set()
    replies: int = 0
    last_usage: pb.Usage | None = None
    # Deferred tools whose schemas are loaded.
    loaded: set[str] = set()
    has_image_blobs: bool = False
    # Opens the next turn, after a stop.
    marker: str = ""
    prompts: dict[str, str] = {}
    pins: pb.Plugins | None = None
    plugins: dict[str, Any] = {}

    def take_note_of(self, blocks: Iterable[pb.Block]) -> None:
        """For blocks that are to join the conversation."""
        for block in blocks:
            kind = block.WhichOneof("kind")
            if kind == "tool_reference" and block.tool_reference.tool_name not in self.loaded:
                self.loaded.add(block.tool_reference.tool_name)
                self.conversation.changed_from(0)
            elif kind == "image" and block.image.blob_id:
                self.has_image_blobs = True


class TaskState(msgspec.Struct):
    task_id: str
    history: History = msgspec.field(default_factory=History)
    created: pb.TaskCreated = msgspec.field(default_factory=pb.TaskCreated)
    config: pb.TaskConfig = msgspec.field(default_factory=pb.TaskConfig)
    seq: int = 0
    inbox_through: int = 0
    # The seq of the newest InputTaken.
    input_seq: int = 0
    # A runner has recorded the prompts of this task, as opposed to those of its history.
    started: bool = False
    turn: Turn = msgspec.field(default_factory=Turn)
    # The turn before, whose result stands until another opens.
    closed: Turn = msgspec.field(default_factory=Turn)
    # Messages for the running turn's next step, and for the next turn.
    steering: list[Entry] = []
    queued: list[Entry] = []
    always: set[str] = set()
    children: dict[str, Child] = {}
    spawns: int = 0
    timers: dict[str, Timer] = {}
    cancel: pb.Cancel | None = None
    ended: pb.TaskEnded | None = None
