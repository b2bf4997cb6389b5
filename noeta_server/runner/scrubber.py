"""Takes secrets out of whatever users' code hands to the runner."""

import json
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json

_MARK = "[secret]"
# The ways in which code commonly escapes a value when it puts it into other text.
_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: repr(text)[1:-1],
    # Inside a longer text that has a double quote, repr escapes single quotes as well.
    lambda text: repr('"' + text)[2:-1],
    lambda text: repr(text.encode())[2:-1],
    lambda text: quote(text, safe=""),
    quote,
    quote_plus,
)
# These hold what a caller or a model said, which must stay as the rest of the log has it.
_NOT_FROM_USERS_CODE = ("input_taken", "model_called", "model_replied", "tool_started")


class Scrubber:
    """It is false until it knows a secret."""

    __slots__ = ("_forms",)

    def __init__(self) -> None:
        self._forms: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._forms)

    def learn(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in (value, value.strip())}
        # Escapes nest, as when an error quotes a URL and is then returned in JSON.
        for _ in range(2):
            forms = {escape(form) for form in forms for escape in _ESCAPES}
        # The longest go first, so that a secret which contains another is removed whole.
        self._forms = sorted(forms.union(self._forms), key=len, reverse=True)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, _MARK)
        return text

    def data(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form.encode(), _MARK.encode())
        return data

    def json(self, text: str) -> str:
        """The result is still JSON, even if a secret was written as a number."""
        if not (self._forms and text):
            return text
        try:
            value = from_json(text)
        except ValueError:
            return self.text(text)
        scrubbed = self._value(value)
        return text if scrubbed == value else to_json(scrubbed)

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        scrubbed = self.text(written := str(value))
        return value if scrubbed == written else scrubbed

    def event(self, event: pb.Event) -> None:
        if event.WhichOneof("type") not in _NOT_FROM_USERS_CODE:
            self.message(event)

    def message(self, message: Message) -> None:
        """Scrub every field in place."""
        for field, value in message.ListFields():
            if not field.is_repeated:
                if (scrubbed := self._field(field.name, value)) is not value:
                    setattr(message, field.name, scrubbed)
                continue
            is_map = field.message_type is not None and field.message_type.GetOptions().map_entry
            for key, item in list(value.items() if is_map else enumerate(value)):
                if (scrubbed := self._field(field.name, item)) is not item:
                    value[key] = scrubbed

    def _field(self, name: str, value: Any) -> Any:
        if isinstance(value, str):
            return self.json(value) if name.endswith("_json") else self.text(value)
        if isinstance(value, bytes):
            return self.data(value)
        if isinstance(value, Message):
            self.message(value)
        return value
