"""A server of streamed replies in three APIs: `python -m benchmarks.streaming.mock PORT GAP_S ROUNDS`.

Every event is encoded once, so that the mock takes little CPU from what is being measured. The first
conversation only warms a system up, so its replies come without pauses. It prints each new record
of replies open at once.
"""

import asyncio
import json
import sys
from contextlib import closing, suppress
from functools import cache
from itertools import count
from typing import Any

import uvloop

from benchmarks.streaming.workload import MODELS, PIECES, REPLY

Json = dict[str, Any]
# The events before the pieces of text, those of the pieces, and those after them.
Script = tuple[list[Json], list[Json], list[Json]]
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_INPUT, _OUTPUT = 5000, len(PIECES)


def _chat(call_id: str) -> Script:
    base = {
        "id": f"chatcmpl-{call_id or 1}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": MODELS["chat"],
    }

    def event(delta: Json, finish: str | None = None) -> Json:
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    call = {"index": 0, "id": call_id, "type": "function", "function": {"name": "work", "arguments": "{}"}}
    usage = {"prompt_tokens": _INPUT, "completion_tokens": _OUTPUT, "total_tokens": _INPUT + _OUTPUT}
    end = [event({"tool_calls": [call]}), event({}, "tool_calls")] if call_id else [event({}, "stop")]
    pieces = [event({"content": piece}) for piece in PIECES]
    return [event({"role": "assistant"})], pieces, [*end, {**base, "choices": [], "usage": usage}]


def _responses(call_id: str) -> Script:
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODELS["responses"]}
    part = {"type": "output_text", "text": REPLY, "annotations": []}
    items: list[Json] = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}]
    if call_id:
        call = {"id": f"fc_{call_id}", "call_id": call_id, "name": "work", "arguments": "{}"}
        items.append({"type": "function_call", **call})
    usage = {"input_tokens": _INPUT, "output_tokens": _OUTPUT, "total_tokens": _INPUT + _OUTPUT}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    start: list[Json] = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**items[0], "content": []}},
    ]
    pieces = [{"type": "response.output_text.delta", **place, "delta": piece} for piece in PIECES]
    end = [{"type": "response.output_item.done", "output_index": n, "item": i} for n, i in enumerate(items)]
    whole = {**response, "status": "completed", "output": items, "usage": usage}
    return start, pieces, [*end, {"type": "response.completed", "response": whole}]


def _messages(call_id: str) -> Script:
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODELS["anthropic"]}
    usage = {"input_tokens": _INPUT, "output_tokens": 1}
    start: list[Json] = [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    ]
    deltas = [{"type": "text_delta", "text": piece} for piece in PIECES]
    end: list[Json] = [{"type": "content_block_stop", "index": 0}]
    if call_id:
        use = {"type": "tool_use", "id": call_id, "name": "work", "input": {}}
        end.append({"type": "content_block_start", "index": 1, "content_block": use})
        end.append({"type": "content_block_stop", "index": 1})
    stop = {"stop_reason": "tool_use" if call_id else "end_turn"}
    end.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": _OUTPUT}})
    pieces = [{"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas]
    return start, pieces, [*end, {"type": "message_stop"}]


# For each path: its events, and what a request holds once for each result of a tool.
_APIS = {
    b"/v1/chat/completions": (_chat, b'"tool_call_id"'),
    b"/v1/responses": (_responses, b'"function_call_output"'),
    b"/v1/messages": (_messages, b'"tool_use_id"'),
}


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def _encoded(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return _chunk(f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode())


@cache
def _writes(path: bytes, call_id: str) -> tuple[bytes, list[bytes], bytes]:
    script = _APIS[path][0]
    start, pieces, end = (list(map(_encoded, events)) for events in script(call_id))
    done = _chunk(b"data: [DONE]\n\n") if script is _chat else b""
    return _HEAD + b"".join(start), pieces, b"".join(end) + done + _chunk(b"")


async def serve(port: int, gap_s: float, rounds: int) -> None:
    served, streaming, most = count(), set[asyncio.StreamWriter](), 0

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal most
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError, RuntimeError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split(b"\r")[0]))
                path = head.split()[1].partition(b"?")[0]
                results = body.count(_APIS[path][1])
                start, pieces, end = _writes(path, f"call_{results}" if results < rounds else "")
                pause_s = gap_s if next(served) > rounds else 0
                streaming.add(writer)
                if len(streaming) > most:
                    print(most := len(streaming), flush=True)
                writer.write(start)
                for piece in pieces:
                    writer.write(piece)
                    await asyncio.sleep(pause_s)
                writer.write(end)
                streaming.remove(writer)

    async with await asyncio.start_server(answer, "127.0.0.1", port, backlog=4096) as server:
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])))
