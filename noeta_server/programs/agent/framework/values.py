"""Writing a framework's values and exceptions to the log, and reading them back."""

from contextlib import suppress
from typing import Any

from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.agent.journal import Entry, Raised
from noeta_server.kernel.task.errors import message_of
from noeta_server.kernel.task.events import ERROR_CHARS
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.framework import loaded_class

_INLINE_CHARS = MIB // 4


class ValueTooLarge(Exception):
    """The work was done, but what came of it cannot be kept."""


async def entry_of(log: ClaimedLog[Any], key: str, data: str) -> Entry:
    """Raises ValueTooLarge."""
    data = log.scrubber.json(clean(data))
    if len(data) <= _INLINE_CHARS:
        return Entry(key, data)
    if len(encoded := data.encode()) > BLOB_BYTES:
        raise ValueTooLarge(f"it is over {BLOB_BYTES // MIB} MiB")
    return Entry(key, blob_id=await log.link.put_blob(log.task_id, encoded))


async def data_of(log: ClaimedLog[Any], entry: Entry) -> str:
    return (await log.link.get_blob(entry.blob_id)).decode() if entry.blob_id else entry.data


def raised_entry(log: ClaimedLog[Any], key: str, error: BaseException) -> Entry:
    """Plain attributes are kept, since handlers often look at one such as `status_code`."""

    def text(value: str) -> str:
        return clip(log.scrubber.text(clean(value)), ERROR_CHARS)

    fields = {
        name: text(value) if type(value) is str else value
        for name, value in vars(error).items()
        if type(value) in (str, bool, type(None)) or (type(value) is int and abs(value) < 2**63)
    }
    kind = type(error)
    return Entry(key, raised=Raised(kind.__module__, kind.__qualname__, text(message_of(error)), fields))


def rebuilt(raised: Raised) -> Exception:
    """An exception of the recorded class. Nothing is imported, and no constructor is run."""
    kind = loaded_class(raised.module, raised.name)
    if isinstance(kind, type) and issubclass(kind, Exception):
        # An exception group cannot be made without its members.
        with suppress(TypeError):
            error = kind.__new__(kind)
            error.args = (raised.message,)
            vars(error).update(raised.fields)
            return error
    return RuntimeError(f"{raised.name}: {raised.message}")
