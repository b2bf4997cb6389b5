"""Server-sent events, however they are framed and cut."""

import math

import pytest

from noeta_server.models import ModelError
from noeta_server.models.chat.reply import ChatDecoder
from noeta_server.models.event_stream import ServerSentEvents
from tests.support.providers import Reply, Status

STREAM = (
    '\ufeffdata: {"a":"é\u2028"}\n\n: a comment\n\nevent: ping\ndata: alive\n\nid: 7\nretry: 1\n'
    'event: more\ndata:{"b":\n: between\ndata: 9007199254740993123456}\n\ndata\n\n'
    'data: "\\ud83d"\n\ndata: [DONE]\n\ndata: "late"\n\n'
)


def read(*chunks, content_type="text/event-stream"):
    events, values = ServerSentEvents(content_type), []
    for chunk in chunks:
        values += events.feed(chunk)
        if events.done:
            return values, True
    return [*values, *events.close()], events.done


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_means_the_same_wherever_it_is_cut(newline):
    data = STREAM.replace("\n", newline).encode()
    expected = [{"a": "é\u2028"}, {"b": 9007199254740993123456}, "\ud83d"], True
    for at in range(1, len(data)):
        assert read(data[:at], data[at:]) == expected, at
    assert read(*(bytes([byte]) for byte in data)) == expected


def test_careless_servers_are_understood():
    [value], done = read(b"data: NaN\n\ndata: [DONE]", content_type="text/plain")
    assert math.isnan(value) and done


@pytest.mark.parametrize(
    "data", [b"event: error\ndata: Too busy\n\n", b'data: {"error":{"message":"Too busy"}}\n\n']
)
def test_an_error_event_is_raised(data):
    with pytest.raises(ModelError, match="error in the stream: Too busy"):
        read(data)


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["line", "lines"])
def test_an_endless_event_is_refused(piece):
    with pytest.raises(ModelError, match="over 64 MiB"):
        read(*[piece] * 65)


def test_an_event_that_was_cut_off_is_worth_a_retry():
    with pytest.raises(ModelError) as raised:
        read(b'data: {"choices": [{"del')
    assert raised.value.fault == "transient"


def test_a_web_page_is_named_as_no_stream():
    with pytest.raises(ModelError, match=r"text/html, not an event stream.*<h1>Sign in") as raised:
        read(b"<h1>Sign in</h1>\n\n", content_type="text/html")
    assert raised.value.fault == "fatal"


async def test_an_error_sent_with_status_200_is_shown(provider, model, ask):
    provider.script(Status(200, "Too busy"))
    with pytest.raises(ModelError, match="Too busy") as raised:
        await ask(model)
    assert raised.value.fault == "transient"


async def test_the_decoder_is_told_of_done_only_if_it_came(provider, ask, monkeypatch):
    told = []
    monkeypatch.setattr(ChatDecoder, "done", lambda self: told.append(self))
    provider.script(Reply(["Half"], end="close"), "Whole.")
    with pytest.raises(ModelError):
        await ask(provider.model("openai-chat"))
    assert not told
    await ask(provider.model("openai-chat"))
    assert len(told) == 1
