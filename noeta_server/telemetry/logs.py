"""Log lines that name their task and trace, and leave out what exceptions say.

An exception's text often quotes a prompt, an argument or a key. The task's own log has it, behind a token.
"""

import json
import logging
import os
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from noeta_client.contract.tracing import current_traceparent

LogFormat = Literal["text", "json"]

# The id and the stored traceparent of the task that the running code works for.
current_task: ContextVar[tuple[str, str]] = ContextVar("task", default=("", ""))
# Takes that task's secrets out of a text.
current_scrubber: ContextVar[Callable[[str], str] | None] = ContextVar("scrubber", default=None)

_PASSWORD = re.compile(r"(://[^\s:/]*:)\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def shows_error_text() -> bool:
    return os.environ.get("NOETA_LOG_ERROR_TEXT", "").strip().lower() in ("1", "true")


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def discreet_logger(name: str) -> logging.Logger:
    """Return a logger for errors in users' code.

    It removes an exception's text before any handler sees it.
    """
    logger = logging.getLogger(name)
    logger.addFilter(_withhold_error_text)
    logger.addFilter(_withhold_secrets)
    return logger


def configure_logging(form: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_withhold_error_text)
    handler.addFilter(_withhold_secrets)
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)


def _withhold_error_text(record: logging.LogRecord) -> bool:
    if shows_error_text():
        return True
    if record.exc_info and (error := record.exc_info[1]) is not None:
        record.exc_info, record.exc_text = None, _outline(error)
    if record.name == "asyncio":
        # asyncio's message goes on to show the reprs of the objects involved, so only its start is kept.
        record.msg, record.args = re.split(r"[\n(]", record.getMessage(), maxsplit=1)[0], None
    elif not record.name.startswith(("noeta.", "noeta_server.")) and isinstance(record.args, tuple):
        record.args = tuple(type(a).__name__ if isinstance(a, BaseException) else a for a in record.args)
    return True


def _withhold_secrets(record: logging.LogRecord) -> bool:
    if scrub := current_scrubber.get():
        # A line whose arguments do not fit its format is reported by the handler, and not to its writer.
        with suppress(Exception):
            if (scrubbed := scrub(message := record.getMessage())) != message:
                record.msg, record.args = scrubbed, None
        if (scrubbed := scrub(exception := _exception(record))) != exception:
            record.exc_info, record.exc_text = None, scrubbed
    return True


def _outline(error: BaseException | None) -> str:
    """The type and the frames of an exception and of its causes, without their text or source lines."""
    lines: list[str] = []
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        lines.append(f"{'caused by ' if seen else ''}{type(error).__qualname__}")
        seen.add(id(error))
        for frame, line in traceback.walk_tb(error.__traceback__):
            lines.append(f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}')
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\n".join([*lines, "(NOETA_LOG_ERROR_TEXT=1 shows the text)"])


def _ids(record: logging.LogRecord) -> dict[str, str]:
    task_id, stored = current_task.get()
    ids = {"task_id": getattr(record, "task_id", task_id)}
    if traceparent := current_traceparent() or stored:
        ids["trace_id"], ids["span_id"] = traceparent[3:35], traceparent[36:52]
    return {name: value for name, value in ids.items() if value}


def _exception(record: logging.LogRecord) -> str:
    text = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
    return without_passwords(text or "")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": without_passwords(record.getMessage()),
            **_ids(record),
        }
        if exception := _exception(record):
            fields["exception"] = exception
        return json.dumps(fields, default=str)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {name}={value}" for name, value in _ids(record).items())
        message = without_passwords(record.getMessage())
        lines = [f"{self.formatTime(record)} {record.levelname} {record.name}: {message}{ids}"]
        lines += [f"  {line}" for line in _exception(record).splitlines()]
        return "\n".join(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)
