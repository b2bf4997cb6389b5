"""The HTTP side of the mock."""

import contextlib
import itertools
import json
import threading
from collections import deque
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from noeta_server.models import AnthropicModel, OpenAIChatModel, OpenAIModel

from . import chat, messages, responses
from .rules import Refused
from .schemas import check_tool_schemas
from .script import Call, Raw, Reply, Status

KEY = "mock-key-0123456789"
APIS = {"anthropic": AnthropicModel, "openai": OpenAIModel, "openai-chat": OpenAIChatModel}
_PATHS = {"/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}


@dataclass
class Received:
    path: str
    headers: dict
    text: str

    @property
    def body(self):
        return json.loads(self.text)


class MockProvider:
    """Answers each valid request with the script's next entry. A refused request uses none.

    With `respond`, the entry is what that function makes of the `Received`, in the request's own thread.
    """

    def __init__(self, respond=None):
        self._respond = respond or self._next_entry
        self.requests, self.refusals = [], []
        # Set `release` to close a hanging stream. `hung_up` is set when its client leaves first.
        self.release, self.hung_up = threading.Event(), threading.Event()
        self.kept_alive = threading.Semaphore(0)
        self._script, self._ids = deque(), itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *entries):
        self._script.extend(entries)

    def model(self, api, id="test", **options):
        url = self.url if api == "anthropic" else f"{self.url}/v1"
        return APIS[api](id, **{"base_url": url, "api_key": KEY} | options)

    def answer(self, received):
        self.requests.append(received)
        key = received.headers.get("authorization")
        if key != f"Bearer {KEY}" and (key or _PATHS[received.path] is not chat):
            return Status(401, f"Incorrect API key: {key}", "authentication_error")
        if refusal := self.check(received):
            return refusal
        entry = self._respond(received)
        if isinstance(entry, Status | Raw):
            return entry
        reply = entry if isinstance(entry, Reply) else Reply(entry if isinstance(entry, list) else [entry])
        return replace(reply, parts=[self._with_id(part) for part in reply.parts])

    def check(self, received):
        """The answer to a request that the real API would refuse, or None."""
        try:
            body = received.body
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
            _PATHS[received.path].check(body)
            check_tool_schemas(body)
        except (Refused, LookupError, TypeError, ValueError) as error:
            self.refusals.append(str(error) if isinstance(error, Refused) else repr(error))
            return Status(400, self.refusals[-1], "invalid_request_error")

    def get(self, path):
        """The JSON that a GET of this path returns, or None."""

    def _next_entry(self, _received):
        return self._script.popleft() if self._script else Status(404, "The mock's script ran out.")

    def _with_id(self, part):
        unnamed = isinstance(part, Call) and part.id is None
        return replace(part, id=f"mock_{next(self._ids)}") if unnamed else part


class _Server(ThreadingHTTPServer):
    # Past the default of 5, a burst of connections waits for TCP to resend.
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Requests are recorded instead."""

    def do_GET(self):
        found = self.server.provider.get(self.path)
        self._start(200 if found else 404, "application/json", {})
        self._chunk(json.dumps(found))
        self._chunk("")

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers["content-length"])
        if len(data := self.rfile.read(size)) < size:
            return  # The call was cancelled while it was being sent.
        self.receive(headers, data)

    def receive(self, headers, data):
        received = Received(self.path, headers, data.decode())
        api, answer = _PATHS[self.path], self.server.provider.answer(received)
        try:
            if isinstance(answer, Status):
                self._start(answer.status, "application/json", answer.headers)
                self._chunk(json.dumps(answer.body or api.error_body(answer.code, answer.message)))
            else:
                self._start(200, "text/event-stream", {})
                if not self._stream(api, received.body, answer):
                    return
            self._chunk("")
        except ConnectionError:
            self.server.provider.hung_up.set()

    def _stream(self, api, body, answer):
        """Return whether to end the body properly."""
        if isinstance(answer, Raw):
            self._send(answer.events)
            return True
        events, final = api.events(body, answer)
        self._send(events + {None: final, "error": [api.STREAM_ERROR]}.get(answer.end, []))
        if answer.end == "hang":
            self._hang(self.server.provider, answer.keep_alive)
        return answer.end != "cut"

    def _hang(self, provider, keep_alive):
        self.connection.settimeout(0.01)
        while not provider.release.is_set():
            if keep_alive:
                self._send([keep_alive])
                provider.kept_alive.release()
            with contextlib.suppress(TimeoutError):
                if not self.connection.recv(1):
                    raise ConnectionError

    def _start(self, status, content_type, headers):
        self.send_response(status)
        fixed = {"content-type": content_type, "transfer-encoding": "chunked", "connection": "close"}
        for name, value in (fixed | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self._chunk(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n")

    def _chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
