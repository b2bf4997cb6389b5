"""The mock as Bedrock, Vertex AI and Azure serve it. Each checks its own address, body and credential."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import parse_qs, quote, unquote

from .server import KEY, MockProvider, _Handler

AWS_KEY_ID, AWS_SECRET, AWS_SESSION = "AKIDTEST", "secret-aws-key", "secret-aws-session"
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
_BEDROCK = re.compile(r"/model/([^/]+)/invoke-with-response-stream")
_VERTEX = re.compile(
    r"/v1/projects/shop/locations/us-east5/publishers/anthropic/models/([^/]+):streamRawPredict"
)
_AZURE = re.compile(
    r"/openai/v1(/responses|/chat/completions)|/openai(/responses)\?api-version=\S+"
    r"|/openai/deployments/[^/]+(/chat/completions)\?api-version=\S+"
)


class Denied(Exception):
    """A status and its JSON body."""


class MockCloud(MockProvider):
    def __init__(self):
        super().__init__()
        self._server.RequestHandlerClass = _CloudHandler
        # The path, headers and body of each request to a model, as they were sent.
        self.sent = []
        self.tokens, self.expired = {KEY}, set()
        # Google's token service: the service account's public key, what it gave, and its next failures.
        self.public_key, self.minted, self.token_failures = None, [], []


def frame(headers, payload):
    """One message of AWS's event stream."""
    head = b"".join(
        struct.pack("B", len(name)) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(data) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
    return message + struct.pack(">I", zlib.crc32(message))


class _CloudHandler(_Handler):
    def receive(self, headers, data):
        try:
            if self.path == "/token":
                return self._reply(200, self._mint(data))
            self.server.provider.sent.append((self.path, headers, json.loads(data)))
            path, body = self._translated(headers, data)
        except Denied as denied:
            return self._reply(*denied.args)
        self.path = path
        return super().receive({"authorization": f"Bearer {KEY}"}, json.dumps(body).encode())

    def _translated(self, headers, data):
        body, token = json.loads(data), headers.get("authorization", "").removeprefix("Bearer ")
        self.binary = bool(bedrock := _BEDROCK.fullmatch(self.path))
        if claude := bedrock or _VERTEX.fullmatch(self.path):
            if bedrock and token.startswith("AWS4"):
                self._check_signature(headers, data)
            else:
                self._check_token(token, "Bearer Token has expired" if bedrock else "ACCESS_TOKEN_EXPIRED")
            if "model" in body or ("stream" in body) == self.binary or not body.pop("anthropic_version", ""):
                raise Denied(400, {"message": "Malformed input request"})
            body.pop("anthropic_beta", None)
            return "/v1/messages", body | {"model": unquote(claude[1]), "stream": True}
        if azure := _AZURE.fullmatch(self.path):
            if headers.get("api-key", token) not in self.server.provider.tokens:
                message = "Access token is missing, invalid, audience is incorrect, or have expired."
                raise Denied(401, {"statusCode": 401, "message": message})
            return "/v1" + azure[azure.lastindex], body
        raise Denied(404, {"message": f"No such path: {self.path}"})

    def _check_token(self, token, if_expired):
        cloud = self.server.provider
        if token in cloud.expired or token not in cloud.tokens:
            error = {"message": if_expired if token in cloud.expired else f"Invalid credentials: {token}"}
            raise Denied(403, error) if self.binary else Denied(401, [{"error": error}])

    def _check_signature(self, headers, data):
        key_id, scope, names, signature = _SIGNED.fullmatch(headers["authorization"]).groups()
        if headers.get("x-amz-security-token") in self.server.provider.expired:
            raise Denied(403, {"message": "The security token included in the request is expired"})
        lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names.split(";"))
        request = "\n".join(["POST", quote(self.path), "", lines, names, hashlib.sha256(data).hexdigest()])
        digest = hashlib.sha256(request.encode()).hexdigest()
        key = f"AWS4{AWS_SECRET}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        if (key_id, signature, scope.split("/")[2]) != (AWS_KEY_ID, key.hex(), "bedrock"):
            token = headers.get("x-amz-security-token")
            raise Denied(403, {"message": f"The signature does not match. x-amz-security-token:{token}"})

    def _mint(self, data):
        from google.auth import jwt

        cloud = self.server.provider
        if cloud.token_failures:
            raise Denied(*cloud.token_failures.pop())
        try:
            claims = jwt.decode(parse_qs(data.decode())["assertion"][0], cloud.public_key)
        except ValueError:
            raise Denied(400, {"error": "invalid_grant", "error_description": "Bad signature."}) from None
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        cloud.minted.append(token := f"secret-google-{len(cloud.minted)}")
        cloud.tokens.add(token)
        return {"access_token": token, "expires_in": 3600}

    def _reply(self, status, body):
        self._start(status, "application/json", {})
        self._chunk(json.dumps(body))
        self._chunk("")

    def _start(self, status, content_type, headers):
        binary = content_type == "text/event-stream" and self.binary
        super()._start(status, "application/vnd.amazon.eventstream" if binary else content_type, headers)

    def _send(self, events):
        if not self.binary:
            return super()._send(events)
        for event in events:
            if event["type"] == "error":
                error = event["error"]
                headers = {":message-type": "exception", ":exception-type": error["type"]}
                data = frame(headers, {"message": error["message"]})
            else:
                payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
                data = frame({":message-type": "event", ":event-type": "chunk"}, payload)
            for part in (data[:9], data[9:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        return None
