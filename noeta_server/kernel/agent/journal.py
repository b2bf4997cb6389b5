"""What is kept for an agent that another framework runs, so that its code can be replayed.

The framework's loop takes the place of Noeta's. Its model calls and tool calls are ordinary events, and
beside each result is the framework's own form of it. A *run* is one pass of that loop, from new messages to
an answer.
"""

from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_client.contract.text import to_json

# Each key starts with what it is the key of.
MODEL, TOOL, APPROVAL, STEP = "model/", "tool/", "approval/", "step/"


class Raised(msgspec.Struct, omit_defaults=True):
    """An exception that the framework was given, and must be given again in a replay."""

    module: str
    name: str
    message: str
    fields: dict[str, Any] = {}


class Entry(msgspec.Struct, omit_defaults=True):
    """A value in the framework's own form: in `data`, in a blob, or in the entry with the key `like`."""

    key: str = ""
    data: str = ""
    blob_id: str = ""
    like: str = ""
    raised: Raised | None = None
    # For a model's reply: the framework's id and the log's id of each call in it.
    calls: list[tuple[str, str]] = []


class Opened(msgspec.Struct, omit_defaults=True):
    """Ties the key of a tool call or an approval to a call in the log."""

    key: str
    call_id: str
    # These are set if no reply has asked for the call.
    their_id: str = ""
    name: str = ""
    input_json: str = ""


class Journal(msgspec.Struct):
    framework: str
    # What finished runs have saved, and how many of the conversation's messages they were given.
    history: list[Entry] = []
    absorbed: int = 0
    # What runs that never finished did, each with the number of messages that came before it.
    notes: list[tuple[int, str]] = []

    # The rest is about the newest run, which was given the messages from `absorbed` up to `through`.
    through: int = 0
    running: bool = False
    saved: list[Entry] = []
    results: dict[str, Entry] = {}
    call_ids: dict[str, str] = {}
    # The log's ids for each id of the framework's, and the key of each call that a tool has taken.
    announced: dict[str, list[str]] = {}
    claimed: dict[str, str] = {}
    finished: dict[str, pb.ToolResult] = {}
    # By call id, what the model is to be told of a reviewer's edit and words.
    remarks: dict[str, str] = {}
    # The calls that were open when the task was forked. They belong to its source, and never run here.
    inherited: set[str] = set()
    # The tool's name, by key, for each call that has started since the newest save.
    started: dict[str, str] = {}
    # A line for each call that started, in case the run never finishes.
    effects: list[str] = []
    # A replay has reached the end of the log once it has asked for this key.
    newest: str = ""
    # The keys of the tool calls whose exceptions failed the run, each with whether it is safe to repeat.
    fatal: dict[str, bool] = {}
    # The framework refused the run's messages, so the next run is not given them.
    rejected: bool = False

    def clear_run(self) -> None:
        self.saved, self.effects, self.fatal, self.claimed = [], [], {}, {}
        self.results, self.call_ids, self.announced, self.finished = {}, {}, {}, {}
        self.remarks, self.inherited, self.started, self.newest = {}, set(), {}, ""

    def retry(self) -> None:
        """A safe tool runs again. For any other, the model is given the error as the call's result."""
        self.forget([key for key, is_safe in self.fatal.items() if is_safe])
        for key in self.fatal:
            self.results.pop(key, None)
        self.fatal = {}

    def forget(self, keys: list[str]) -> None:
        """A replay that asks for these will have them done again."""
        for key in keys:
            self.results.pop(key, None)
            self.call_ids.pop(key, None)
            self.started.pop(key, None)
        if self.newest in keys:
            self.newest = ""


def record(kind: str, data: object = None) -> pb.Event:
    event = pb.Event()
    plugin = event.extension_recorded.plugin
    plugin.extension, plugin.kind, plugin.data_json = FRAMEWORK_EXTENSION, kind, to_json(data)
    return event
