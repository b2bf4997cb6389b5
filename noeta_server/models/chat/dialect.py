"""How one server's idea of a valid request differs from OpenAI's, as learned from its refusals."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from noeta_server.models.encoding import Json


class Rule(Enum):
    # The reply's limit is named max_completion_tokens. Most servers read only max_tokens.
    COMPLETION_TOKENS = auto()
    # A call's id is exactly nine letters or digits.
    SHORT_IDS = auto()
    # A user's message may not directly follow a tool's.
    REPLY_AFTER_RESULTS = auto()
    # Every reply has reasoning_content, even one that another model wrote.
    REASONING_ON_REPLIES = auto()
    # Every reply with calls has a thought signature, even one that another model wrote.
    SIGNED_CALLS = auto()
    # Nothing that the server added to its replies is sent back.
    NO_EXTRAS = auto()


_DEMANDS = {
    Rule.COMPLETION_TOKENS: r"max_tokens.*max_completion_tokens",
    Rule.SHORT_IDS: r"tool.call.id.*length of 9",
    Rule.REPLY_AFTER_RESULTS: r"role 'user' after role 'tool'",
    Rule.REASONING_ON_REPLIES: r"missing .?reasoning_content|reasoning_content.*(passed back|is missing)",
    Rule.SIGNED_CALLS: r"missing a .?thought_signature",
}
_UNWANTED = re.compile(
    r"unsupported|not (supported|permitted|allowed)|unknown|unrecognized|unexpected|extra_forbidden",
    re.IGNORECASE,
)
_MESSAGE_FIELDS = ("role", "content", "tool_calls")
_CALL_FIELDS = ("id", "type", "function")


class Dialect(NamedTuple):
    rules: frozenset[Rule] = frozenset()
    # Fields that the server refuses as input, though it may write them itself.
    omitted: frozenset[str] = frozenset()

    def kept(self, fields: Json) -> Json:
        """Those of a reply's added fields that may be sent back."""
        if Rule.NO_EXTRAS in self.rules:
            return {}
        return {name: value for name, value in fields.items() if name not in self.omitted}

    def after_refusal(self, refusal: str, body: Json) -> "Dialect | None":
        """A dialect that meets what the refusal of `body` asks for. None if it asks for nothing new."""
        demanded = {rule for rule, words in _DEMANDS.items() if re.search(words, refusal, re.IGNORECASE)}
        if demanded - self.rules:
            return self._replace(rules=self.rules | demanded)
        if _UNWANTED.search(refusal):
            named = set(re.findall(r"[\w-]+", refusal)) & {"stream_options", *_added_fields(body)}
            if named - self.omitted:
                return self._replace(omitted=self.omitted | named)
        return None

    def without_extras(self) -> "Dialect":
        return self._replace(rules=self.rules | {Rule.NO_EXTRAS})

    def joined(self, learned: "Dialect") -> "Dialect":
        """What holds for later requests. One conversation's damaged extras say nothing of another's."""
        return Dialect((self.rules | learned.rules) - {Rule.NO_EXTRAS}, self.omitted | learned.omitted)


def _added_fields(body: Json) -> Iterator[str]:
    for message in body["messages"]:
        if message["role"] == "assistant":
            yield from message.keys() - _MESSAGE_FIELDS
            for call in message.get("tool_calls", ()):
                yield from call.keys() - _CALL_FIELDS
