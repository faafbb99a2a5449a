"""The stand-in refuses what a real provider would, or the other suites would prove nothing.

Each test gets a valid conversation from it, sees that accepted, and then makes one mistake.
"""

import copy
import gzip
import json
from decimal import Decimal
from itertools import repeat

import httpx
import pytest

from clients import PATIENCE
from standin import KEY, Call, Turn

CALLING = Turn("Checking.", (Call("refund", {"amount": 1}), Call("refund", {"amount": 2})))
USER = {"role": "user", "content": "Refund it."}
TOOLS = {"model": "m", "tools": [{"name": "refund"}]}


def chat_answered(reply):
    message = reply["choices"][0]["message"]
    ids = [call["id"] for call in message["tool_calls"]]
    return [message, *({"role": "tool", "tool_call_id": id, "content": "paid"} for id in ids)]


def responses_answered(reply):
    ids = [item["call_id"] for item in reply["output"][2:]]
    results = [{"type": "function_call_output", "call_id": id, "output": "paid"} for id in ids]
    return reply["output"] + results


def messages_answered(reply):
    ids = [block["id"] for block in reply["content"][2:]]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "paid"} for id in ids]
    return [{"role": "assistant", "content": reply["content"]}, USER | {"content": results}]


def gemini_answered(reply):
    content = reply["candidates"][0]["content"]
    results = [{"functionResponse": {"name": "refund", "response": {}}} for _ in CALLING.calls]
    return [content, {"role": "user", "parts": results}]


# The path, the member that holds the history, a first request, and a reply with its results.
PROTOCOLS = {
    "chat": ("/v1/chat/completions", "messages", {"messages": [USER]}, chat_answered),
    "responses": ("/v1/responses", "input", {"input": [USER], "store": False}, responses_answered),
    "messages": (
        "/v1/messages",
        "messages",
        {
            "system": "Be brief.",
            "messages": [USER],
            "max_tokens": 2000,
            "thinking": {"type": "enabled", "budget_tokens": 1999},
        },
        messages_answered,
    ),
    "gemini": (
        "/v1beta/models/m:generateContent",
        "contents",
        {"contents": [{"role": "user", "parts": [{"text": "Refund it."}]}]},
        gemini_answered,
    ),
}

# A mistake removes what is at a path in the request, or else sets it. Then comes the complaint.
REMOVE = object()
MISTAKES = [
    ("chat", "messages.2", REMOVE, "have no result"),
    ("chat", "messages.-1", REMOVE, "have no result"),
    ("chat", "messages.1", REMOVE, "has no call"),
    ("chat", "messages.1.tool_calls.0", REMOVE, "has no call"),
    ("chat", "messages.1.tool_calls", [], "empty array"),
    ("chat", "messages.1.tool_calls.0.function.arguments", {}, "a string"),
    ("chat", "max_tokens", 5, "not supported"),
    ("chat", "max_completion_tokens", 128_001, "limit on output"),
    ("chat", "stream_options", {"include_usage": True}, "only allowed"),
    ("chat", "messages", REMOVE, "Malformed"),
    ("responses", "input.5", REMOVE, "have no result"),
    ("responses", "input.3", REMOVE, "has no call"),
    ("responses", "input.2", REMOVE, "required following item"),
    ("responses", "input.2.id", "msg_other", "required following item"),
    ("responses", "input.1", REMOVE, "required 'reasoning' item"),
    ("responses", "input.1.encrypted_content", "forged", "cannot be verified"),
    ("responses", "input.1.encrypted_content", REMOVE, "is stored"),
    ("responses", "input.0", {"type": "item_reference", "id": "msg_other"}, "is stored"),
    ("responses", "previous_response_id", "resp_other", "is stored"),
    ("responses", "max_output_tokens", 15, "below 16"),
    ("messages", "messages.-1.content.0", REMOVE, "have no result"),
    ("messages", "messages.-1.content.0", {"type": "text", "text": "First."}, "have no result"),
    ("messages", "messages.-2.content.2", REMOVE, "has no call"),
    ("messages", "messages.-2.content.1.text", " ", "is empty"),
    ("messages", "messages.-1", REMOVE, "no prefill"),
    ("messages", "messages.1.content.0.signature", "forged", "Invalid `signature`"),
    ("messages", "messages.1.content.0.thinking", "Edited.", "Invalid `signature`"),
    ("messages", "system", "Be long.", "different conversation"),
    ("messages", "tools.0.name", "pay", "different conversation"),
    ("messages", "messages.0.content", "Keep it.", "different conversation"),
    ("messages", "messages.1.content.1", REMOVE, "different conversation"),
    ("messages", "messages.1.content.2.input.amount", 5, "different conversation"),
    ("messages", "messages.2.content.0.content", "unpaid", "different conversation"),
    ("messages", "messages.3.content.0", REMOVE, "different conversation"),
    ("messages", "max_tokens", 1999, "must be above"),
    ("messages", "thinking.budget_tokens", 1023, "at least 1024"),
    ("gemini", "contents.2.parts.0", REMOVE, "have no result"),
    ("gemini", "contents.1.parts.2", REMOVE, "has no call"),
    ("gemini", "contents.1.parts.1.thoughtSignature", REMOVE, "missing a thought_signature"),
    ("gemini", "contents.1.parts.1", {"functionCall": {"name": "refund"}}, "thought_signature"),
    ("gemini", "contents.1.parts.1.thoughtSignature", "AAAA", "Corrupted"),
    ("gemini", "contents.1.parts", [], "no parts"),
    ("gemini", "generationConfig", {"maxOutputTokens": 65_537}, "limit on output"),
]


@pytest.fixture(scope="module")
def http(provider):
    headers = {"authorization": f"Bearer {KEY}", "x-goog-api-key": KEY, "anthropic-version": "1"}
    with httpx.Client(base_url=provider.url, headers=headers) as http:
        yield http


def three_turns(http, provider, protocol):
    """Gives the path and the body of the request that follows them."""
    provider.play(repeat(CALLING))
    path, history, first, answered = PROTOCOLS[protocol]
    body = copy.deepcopy(TOOLS | first)
    for _ in range(3):
        body[history] += answered(http.post(path, json=body).raise_for_status().json())
    http.post(path, json=body).raise_for_status()
    return path, body


def change(body, place, value):
    *way, last = (int(name) if name[-1].isdigit() else name for name in place.split("."))
    for name in way:
        body = body[name]
    if value is REMOVE:
        del body[last]
    else:
        body[last] = value


@pytest.mark.parametrize(("protocol", "place", "value", "complaint"), MISTAKES)
def test_a_mistake_is_refused_and_not_billed(http, provider, protocol, place, value, complaint):
    path, body = three_turns(http, provider, protocol)
    billed = provider.billed_usd
    change(body, place, value)

    response = http.post(path, json=body)

    assert response.status_code in (400, 404)
    assert complaint in response.json()["error"]["message"]
    assert (len(provider.refusals), provider.billed_usd) == (1, billed)


@pytest.mark.parametrize(
    ("protocol", "place", "value"),
    [
        ("messages", "messages.0.content", [{"type": "text", "text": USER["content"]}]),
        ("messages", "messages.2.content.0.cache_control", {"type": "ephemeral"}),
        ("messages", "messages.1.content.0", REMOVE),
        ("responses", "input.2.id", REMOVE),
        ("gemini", "contents.1.parts.1.thoughtSignature", "skip_thought_signature_validator"),
    ],
)
def test_a_change_that_providers_allow_is_accepted(http, provider, protocol, place, value):
    path, body = three_turns(http, provider, protocol)
    change(body, place, value)
    http.post(path, json=body).raise_for_status()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_wrong_key_is_refused(http, provider, protocol):
    path, body = three_turns(http, provider, protocol)
    wrong = {"authorization": "Bearer wrong", "x-goog-api-key": "wrong"}
    assert http.post(path, json=body, headers=wrong).status_code == 401


def test_an_answer_stops_at_the_limit_and_is_billed_so(http, provider):
    provider.play([Turn("Long.", CALLING.calls, output_tokens=5000)])
    body = json.dumps(TOOLS | {"messages": [USER], "max_completion_tokens": 100}).ljust(1600)

    reply = http.post(
        "/v1/chat/completions",
        content=gzip.compress(body.encode()),
        headers={"content-encoding": "gzip"},
    ).json()

    (choice,) = reply["choices"]
    assert (choice["finish_reason"], "tool_calls" in choice["message"]) == ("length", False)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (400, 100)
    # 300 fresh tokens at $2 a million, 100 cached at $1 and 100 of output at $10.
    assert provider.billed_usd == Decimal("0.0017")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_is_recorded(http, provider, protocol):
    provider.play([Turn("Checking.", CALLING.calls, stalls=True)])
    path, _, first, _ = PROTOCOLS[protocol]
    path = path.replace(":generateContent", ":streamGenerateContent?alt=sse")

    with http.stream("POST", path, json=TOOLS | first | {"stream": True}):
        assert provider.stalled.wait(PATIENCE)
        (turn,) = provider.turns
        assert turn.cut_at is None

    assert turn.cut.wait(PATIENCE)
    assert turn.cut_at is not None
