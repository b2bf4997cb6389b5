"""Servers that speak Chat Completions, as their vendors document them and their users report them.

`VendorMock(DeepSeek())` is a MockProvider. Each vendor words its refusals as the real one does.
"""

import json
import re

from . import chat
from .rules import digest
from .script import Call, Raw, Reply, Status, Think, pieces
from .server import MockProvider


def replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def calls(body):
    return [call for message in replies(body) for call in message.get("tool_calls", ())]


def refusal(message, status=400, **fields):
    return Status(status, body={"error": {"message": message, "type": "invalid_request_error", **fields}})


class Vendor:
    reasoning_field = "reasoning_content"

    def refuse(self, body):
        """The answer to a request that this server does not take, or None."""

    def thinking(self, text):
        return [{self.reasoning_field: piece} for piece in pieces(text)]

    def text(self, text):
        return [{"content": piece} for piece in pieces(text)]

    def call(self, call, index):
        function = {"name": call.name, "arguments": call.arguments}
        return {"index": index, "id": call.id, "type": "function", "function": function}

    def ending(self, body, reason):
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        return [chat.chunk(reason), {"choices": [], "usage": usage}]

    def events(self, body, reply):
        deltas, count = [{"role": "assistant"}], 0
        for part in reply.parts:
            if isinstance(part, Call):
                deltas.append({"tool_calls": [self.call(part, count)]})
                count += 1
            else:
                deltas += self.thinking(part.text) if isinstance(part, Think) else self.text(part)
        ending = self.ending(body, "tool_calls" if count else "stop")
        return [*(chat.chunk(**delta) for delta in deltas), *ending, "[DONE]"]

    def get(self, path):
        """The JSON at a path, or None."""


class DeepSeek(Vendor):
    def refuse(self, body):
        if body.get("tools") and not all(message.get("reasoning_content") for message in replies(body)):
            return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return None


class OpenRouter(Vendor):
    """Its fragments all have index 0, and a text's signature comes after the text."""

    def thinking(self, text):
        head = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        deltas = [
            {"reasoning": p, "reasoning_details": [head | {"text": p, "signature": ""}]} for p in pieces(text)
        ]
        sealed = {"type": "reasoning.encrypted", "data": "sealed", "index": 0}
        return [*deltas, *({"reasoning_details": [d]} for d in (head | {"signature": digest(text)}, sealed))]

    def refuse(self, body):
        for details in filter(None, (message.get("reasoning_details") for message in replies(body))):
            if len(details) != 2 or details[0].get("signature") != digest(details[0].get("text")):
                return self._upstream("Invalid `signature` in `thinking` block")
        last = replies(body)[-1] if body["messages"][-1]["role"] == "tool" else {}
        if last.get("reasoning") and not last.get("reasoning_details"):
            return self._upstream("Expected `thinking` or `redacted_thinking`, but found `tool_use`")
        return None

    def _upstream(self, message):
        raw = json.dumps({"error": {"message": message}})
        return refusal(
            "Provider returned error", code=400, metadata={"raw": raw, "provider_name": "Anthropic"}
        )


class XAI(Vendor):
    def ending(self, body, reason):
        usage = {"prompt_tokens": 100, "completion_tokens": 6, "total_tokens": 120}
        return [
            chat.chunk(reason) | {"usage": usage | {"completion_tokens_details": {"reasoning_tokens": 14}}}
        ]

    def refuse(self, body):
        if not all(message["content"] or message.get("tool_calls") for message in body["messages"]):
            return Status(
                400, body={"code": "Client specified an invalid argument", "error": "An empty message"}
            )
        return None


class Gemini(Vendor):
    """Its reasoning is hidden. Its calls have no index, and the first of a reply is signed."""

    def thinking(self, text):
        return []

    def call(self, call, index):
        made = super().call(call, index)
        del made["index"]
        return (
            made if index else made | {"extra_content": {"google": {"thought_signature": digest(call.name)}}}
        )

    def ending(self, body, reason):
        return [
            chat.chunk("stop")
            | {"usage": {"prompt_tokens": 100, "completion_tokens": 6, "total_tokens": 120}}
        ]

    def refuse(self, body):
        for first in (message["tool_calls"][0] for message in replies(body) if "tool_calls" in message):
            signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            if signature not in (digest(first["function"]["name"]), "skip_thought_signature_validator"):
                missing = "Function call is missing a thought_signature in functionCall parts."
                message = "Corrupted thought signature." if signature else missing
                return Status(
                    400, body=[{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]
                )
        return None


class Mistral(Vendor):
    def thinking(self, text):
        return [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": p}]}]}
            for p in pieces(text)
        ]

    def text(self, text):
        first, *rest = pieces(text)
        return [{"content": [{"type": "text", "text": first}]}, *({"content": piece} for piece in rest)]

    def call(self, call, index):
        return super().call(call, index) | {"id": digest(call.id)[:9]}

    def refuse(self, body):
        extra = [["body", name] for name in body.keys() & {"stream_options", "max_completion_tokens"}]
        for message in replies(body):
            extra += [
                ["body", "messages", name] for name in message.keys() - {"role", "content", "tool_calls"}
            ]
        if extra:
            detail = [
                {"type": "extra_forbidden", "loc": loc, "msg": "Extra inputs are not permitted"}
                for loc in extra
            ]
            return self._error({"detail": detail}, 422)
        for id in (call["id"] for call in calls(body)):
            if not re.fullmatch("[a-zA-Z0-9]{9}", id):
                return self._error(f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.")
        if "tool user" in " ".join(message["role"] for message in body["messages"]):
            return self._error("Unexpected role 'user' after role 'tool'")
        return None

    def _error(self, message, status=400):
        return Status(status, body={"object": "error", "message": message, "type": "invalid_request_error"})


class Groq(Vendor):
    """It refuses as input the fields that it writes, and names one at a time."""

    def thinking(self, text):
        return [{"reasoning": piece, "channel": "analysis"} for piece in pieces(text)]

    def ending(self, body, reason):
        return [chat.chunk(reason) | {"x_groq": {"usage": super().ending(body, reason)[1]["usage"]}}]

    def refuse(self, body):
        for message in replies(body):
            if extra := message.keys() - {"role", "content", "tool_calls"}:
                problem = f"'messages.2' : property '{min(extra)}' is unsupported"
                return refusal(
                    f"'messages.2' : for 'role:assistant' the following must be satisfied[({problem})]"
                )
        return None


class VLLM(Vendor):
    """Some versions send the reasoning under two names."""

    def thinking(self, text):
        return [{"reasoning": piece, "reasoning_content": piece} for piece in pieces(text)]

    def call(self, call, index):
        return super().call(call, index) | {"id": f"chatcmpl-tool-{digest(call.id)[:32]}"}

    def refuse(self, body):
        if "user user" in " ".join(message["role"] for message in body["messages"]):
            return refusal("Conversation roles must alternate user/assistant/user/assistant/...", code=400)
        return None


class Ollama(Vendor):
    """It silently drops the oldest messages that do not fit. `cut` lists, for each reply, whether it did."""

    reasoning_field = "reasoning"

    def __init__(self, window=4096, tells_window=True):
        self.window, self.tells_window, self.cut = window, tells_window, []

    def ending(self, body, reason):
        sizes = [len(str(message["content"])) // 4 + 4 for message in body["messages"]]
        self.cut.append(sum(sizes) > self.window)
        while sum(sizes) > self.window and len(sizes) > 1:
            del sizes[0]
        usage = {"prompt_tokens": min(sum(sizes), self.window), "completion_tokens": 20}
        return [chat.chunk(reason), {"choices": [], "usage": usage}]

    def events(self, body, reply):
        *chunks, done = super().events(body, reply)
        return [
            *(chunk | {"model": body["model"], "system_fingerprint": "fp_ollama"} for chunk in chunks),
            done,
        ]

    def get(self, path):
        if path == "/api/ps" and self.tells_window:
            return {
                "models": [{"name": "test:latest", "model": "test:latest", "context_length": self.window}]
            }
        return None


VENDORS = (DeepSeek, OpenRouter, Gemini, XAI, Mistral, Groq, VLLM, Ollama)


class VendorMock(MockProvider):
    def __init__(self, vendor, respond=None):
        super().__init__(respond)
        self.vendor, self.get = vendor, vendor.get

    def check(self, received):
        body = received.body
        if refused := self.vendor.refuse(body):
            self.refusals.append(json.dumps(refused.body))
            return refused
        asked = [call["id"] for call in calls(body)]
        answered = [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
        if asked != answered or len(set(asked)) < len(asked):
            self.refusals.append("Each call needs its own id and one result.")
            return refusal(self.refusals[-1])
        return None

    def answer(self, received):
        answer = super().answer(received)
        return Raw(self.vendor.events(received.body, answer)) if isinstance(answer, Reply) else answer
