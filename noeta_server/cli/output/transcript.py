"""Shows a task as it happens: replies while they are written, calls and their results."""

import os
import sys
from datetime import datetime
from functools import partial

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.text import from_json, to_json
from noeta_server.cli.output.terminal import note, one_line, readable_json, show_diff, write

DROPPED = "[the text above was dropped]"
_LONG_WAIT_S = 2.0


class Transcript:
    """Text cannot be taken back from a pipe, so there replies stream to standard error, and standard
    output gets only the answer."""

    def __init__(self, after: int = 0, *, to_stdout: bool = False) -> None:
        self._one_screen = to_stdout or os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        self._stream = partial(write if self._one_screen else note, end="")
        self._note = partial(note, err=not to_stdout)
        self.seq = after
        # The event that began the try now being written, and the part of its text already shown.
        self._try_seq = 0
        self._shown = ""
        # Live text can overtake the event that began its try.
        self._early: list[pb.LiveText] = []
        self._replies = self._last_reply = ""

    def show(self, update: pb.Recorded | pb.LiveText) -> None:
        if isinstance(update, pb.Recorded):
            self._event(update)
        else:
            self._live_text(update)

    def _live_text(self, live: pb.LiveText) -> None:
        if live.thinking:
            return
        if live.seq > self.seq:
            self._early.append(live)
        elif live.seq == self._try_seq and live.offset <= len(self._shown):
            self._extend(live.text[len(self._shown) - live.offset :])

    def _event(self, recorded: pb.Recorded) -> None:
        self.seq = recorded.seq
        event = recorded.event
        match event.WhichOneof("type"):
            case "model_called":
                self._begin_try()
            case "model_replied":
                self._settle(text_of(event.model_replied.response.message.content))
            case "input_taken" if any(item.body.HasField("message") for item in event.input_taken.items):
                self._last_reply = ""
            case "tool_started":
                call = event.tool_started.call
                self._note(f"→ {one_line(f'{call.name} {readable_json(call.input_json)}')}", "cyan")
            case "tool_finished":
                self._result(event.tool_finished)
            case "task_ended" if event.task_ended.continued_as:
                self._note(f"goes on as {event.task_ended.continued_as}")
            case "extension_recorded":
                self._core_record(event.extension_recorded.core)
        early, self._early = self._early, []
        for live in early:
            self._live_text(live)

    def answer(self, text: str) -> None:
        """Print a turn's answer, unless it was just streamed to the same screen."""
        self._end_line()
        if text and not (self._one_screen and self._replies.endswith(text)):
            write(text)
        self._replies = self._last_reply = self._shown = ""

    def interject(self, warning: str) -> None:
        """Print a remark. This changes no state, so another thread may call it."""
        self._note(f"\n{warning}" if self._mid_line else warning, "yellow")

    def _result(self, finished: pb.ToolFinished) -> None:
        result, meta = finished.result, from_json(finished.meta_json, {})
        code = meta.get("exit_code")
        summary = ("" if code is None else f"[exit {code}] ") + text_of(result.content)
        summary += "".join(f" [{kind}]" for kind in map(_attached, result.content) if kind)
        self._note(f"← {one_line(summary)}", "red" if result.is_error or code else None)
        if isinstance(diff := meta.get("diff"), str) and diff:
            show_diff(diff, self._note)

    def _core_record(self, record: pb.CoreRecord) -> None:
        match record.WhichOneof("kind"):
            case "retry":
                self._begin_try()
                self._note(f"{_next_try(record.retry)}: {one_line(record.retry.error)}", "yellow")
            case "handed_off":
                self._note(f"handed off to {one_line(record.handed_off.agent)}")
            case "turn_stopped":
                self._settle(record.turn_stopped.partial)
                self._note("stopped", "yellow")
            case "turn_done" if record.turn_done.answer and self._one_screen:
                self._own_answer(record.turn_done.answer)
            case "turn_failed":
                self._drop()
            case "notice":
                self._note(record.notice.text)

    def _own_answer(self, text: str) -> None:
        """Show an answer that a framework or a plugin gave, which the last reply may have said already."""
        if not _says_the_same(text, self._last_reply):
            self._settle(text)
        self._replies = text

    def _begin_try(self) -> None:
        self._drop()
        self._try_seq = self.seq

    def _settle(self, whole: str) -> None:
        if not whole.startswith(self._shown):
            self._drop()
        self._extend(whole[len(self._shown) :])
        self._end_line()
        self._replies += whole
        self._last_reply = whole
        self._shown, self._try_seq = "", 0

    def _drop(self) -> None:
        if self._shown:
            self._end_line()
            self._note(DROPPED, "yellow")
        self._shown, self._try_seq = "", 0

    def _extend(self, text: str) -> None:
        self._shown += text
        # A CRLF may be split between two pieces.
        self._stream(text.replace("\r", ""))

    @property
    def _mid_line(self) -> bool:
        return self._shown[-1:] not in ("", "\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._stream("\n")


def _says_the_same(one: str, other: str) -> bool:
    """A typed answer is the JSON of its reply, written afresh."""
    try:
        return one.strip() == other.strip() or to_json(from_json(one)) == to_json(from_json(other))
    except (ValueError, RecursionError):
        return False


def _attached(block: pb.Block) -> str:
    if block.HasField("document"):
        return f"PDF {block.document.name}".strip()
    return "image" if block.HasField("image") else ""


def _next_try(retry: pb.Retry) -> str:
    if retry.HasField("repair"):
        return f"retrying {one_line(retry.repair.summary)}"
    model = f" with {one_line(retry.next_model)}" if retry.next_model else ""
    if retry.next_model and not retry.delay:
        return f"going on{model}"
    due = datetime.fromtimestamp(retry.until).astimezone().strftime(", at %H:%M:%S %Z") if retry.until else ""
    return f"retrying{model} in {retry.delay:.1f} s{due if retry.delay >= _LONG_WAIT_S else ''}"
