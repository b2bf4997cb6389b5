"""Each server's own wording of an error leads to the right action."""

import json

import pytest

from noeta_server.models.faults import provider_error


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def routed(raw, code=400):
    return error(
        "Provider returned error", code=code, metadata={"raw": json.dumps(raw), "provider_name": "Acme"}
    )


def per_minute(counts):
    text = f"Request too large on tokens per minute (TPM): {counts}, please reduce your message size"
    return error(text, type="tokens", code="rate_limit_exceeded")


GEMINI = [error("The input token count (9) exceeds the maximum number of tokens allowed (8).", code=400)]
OVERFLOWS = {
    "gemini": (400, GEMINI),
    "xai": (
        400,
        {"code": "Bad", "error": "This model's maximum prompt length is 8 but the request contains 9"},
    ),
    "groq": (400, error("Please reduce the length of the messages or completion.")),
    "mistral": (
        400,
        {"message": "Prompt contains 9 tokens, too large for model with 8 maximum context length"},
    ),
    "vllm": (400, error("The decoder prompt (length 9) is longer than the maximum model length of 8.")),
    "llama.cpp": (
        500,
        error("the request exceeds the available context size", type="exceed_context_size_error"),
    ),
    "openrouter": (400, routed(GEMINI)),
    "openrouter in a stream": (None, routed(GEMINI)),
    "bedrock": (400, {"message": "Input is too long for requested model."}),
    "bedrock's other models": (400, {"message": "Too many input tokens. Max input tokens: 8"}),
}


@pytest.mark.parametrize("server", OVERFLOWS)
def test_an_overflow_is_recognized(server):
    status, body = OVERFLOWS[server]
    assert provider_error(body, status).fault == "overflow"


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (413, per_minute("Limit 6000, Requested 9000"), "fatal"),
        (413, per_minute("Limit 6000, Used 5000, Requested 2000"), "transient"),
        (429, {"message": "Too many tokens, please wait before trying again."}, "transient"),
        (None, error("Insufficient credits", code=402), "fatal"),
        (None, routed("Overloaded", 502), "transient"),
    ],
)
def test_other_limits_are_not_overflows(status, body, fault):
    assert provider_error(body, status).fault == fault


def test_the_cause_is_shown_however_it_is_wrapped():
    assert "Acme" in (shown := str(provider_error(routed(error("No such region")), 400)))
    assert "No such region" in shown
    assert str(provider_error([error("No such model")], 404)) == "HTTP 404: No such model"
