"""Many streams at once, which are read on one timer."""

import asyncio
import json
import ssl
import zlib

import pytest
import uvloop

from noeta_client.content import text_message
from noeta_server.models import ModelError, ModelRequest, OpenAIChatModel, pacing

STREAMS = pacing.FEW_STREAMS + 2
pytestmark = pytest.mark.skipif(not pacing.AVAILABLE, reason="only Linux paces streams")


def event(text, finish=None):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}, 'finish_reason': finish}]})}\n\n"


class Shown:
    def __init__(self):
        self.text, self.begun = "", asyncio.Event()

    def write(self, text, *, thinking=False):
        self.text += text
        self.begun.set()


@pytest.fixture
def waits(monkeypatch):
    """Lists each socket that is left to wait for the timer."""
    held, hold = [], pacing._Pacer.hold
    monkeypatch.setattr(pacing._Pacer, "hold", lambda self, sock: held.append(sock) or hold(self, sock))
    return held


async def crowd(rest, *, tls=None, gzip=False, ends=True):
    """Every stream gets a piece. Then each gets another and, while it waits its turn, `rest` and a close."""
    shown, peers = [Shown() for _ in range(STREAMS)], []

    def send(writer, packer, text):
        data = packer.compress(text.encode()) + packer.flush(zlib.Z_SYNC_FLUSH) if gzip else text.encode()
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        await reader.readexactly(int(head.partition("content-length: ")[2].split()[0]))
        encoding = b"content-encoding: gzip\r\n" if gzip else b""
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n%s\r\n" % encoding)
        peers.append((writer, zlib.compressobj(wbits=31)))
        send(*peers[-1], event("A"))

    async def until_shown():
        for each in shown:
            await each.begun.wait()
            each.begun.clear()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model, request = OpenAIChatModel("m", base_url=url), ModelRequest(messages=[text_message("Hi")])
        calls = asyncio.gather(*(model.complete(request, each) for each in shown), return_exceptions=True)
        await until_shown()
        for peer in peers:
            send(*peer, event("B"))
        await until_shown()
        for writer, packer in peers:
            send(writer, packer, rest)
            writer.write(b"0\r\n\r\n" if ends else b"")
            (writer.close if ends else writer.transport.abort)()
        return await calls, {each.text for each in shown}


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("carried", ["plain", "gzip", "tls"])
def test_a_reply_is_whole_though_its_connection_closes_while_it_waits(
    run, ends, carried, ours, waits, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(ours.ca))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ours.cert, ours.key)
    rest = event("C", "stop") + "data: [DONE]\n\n"
    replies, shown = run(
        crowd(rest, tls=tls if carried == "tls" else None, gzip=carried == "gzip", ends=ends)
    )
    assert shown == {reply.message.content[0].text for reply in replies} == {"ABC"}
    assert len(waits) >= STREAMS


async def test_a_stream_that_is_cut_while_it_waits_shows_what_came_and_may_be_tried_again():
    errors, shown = await crowd(event("C"), ends=False)
    assert shown == {"ABC"}
    assert {(type(error), error.fault) for error in errors} == {(ModelError, "transient")}


async def test_every_apis_streams_can_be_paced(provider, model, ask, monkeypatch):
    """Pacing rests on private parts of the SDKs, which an upgrade may move."""
    carriers, paced = [], pacing._paced
    monkeypatch.setattr(pacing, "_paced", lambda *args: carriers.append(args[1]) or paced(*args))
    provider.script("Hello.")
    await ask(model)
    assert (ask.text, [type(each).__name__ for each in carriers]) == ("Hello.", ["ClientResponse"])
