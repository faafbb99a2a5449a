"""Slack channels, against a stand-in that holds messages to Slack's own SDK and signs with it."""

import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import signature
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pytest
from slack_sdk import WebClient
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from conftest import TITLES, eventually, fetch

TOKEN, SECRET = "xoxb-stand-in", "8f742231b10e8888abcd99yyyzzz85a5"
TEAM, CHANNEL = "T012AB3C4", "C0123456789"
DOCS = Path(__file__).parents[2] / "docs/notifications.md"
# The stand-in grants only what the manifest in the docs asks for.
GRANTED = set(re.findall(r"^ +- ([a-z]+:[a-z.]+)$", DOCS.read_text(), re.MULTILINE))
SCOPES = {"chat": "chat:write", "users": "users:read"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        method = self.path.removeprefix("/api/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = self.headers["Content-Type"].startswith("application/json")
        # `users.info` reads only a form.
        given = json.loads(body) if is_json and method != "users.info" else dict(parse_qsl(body))
        try:
            assert self.headers["Authorization"] == f"Bearer {TOKEN}", "invalid_auth"
            answer = {"ok": True, **self.server.answer(method, given)}
        except Exception as error:
            self.server.refusals.append(error)
            answer = {"ok": False, "error": str(error).splitlines()[0]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self, checkrein):
        super().__init__(("127.0.0.1", 0), Handler)
        self.checkrein, self.messages, self.whispers, self.refusals = checkrein, {}, [], []

    def answer(self, method, given):
        # Each argument must be one that the SDK's method of the same name takes.
        takes = signature(getattr(WebClient, method.replace(".", "_"))).parameters
        assert given.keys() <= takes.keys() - {"kwargs"}, "invalid_arguments"
        scope = SCOPES.get(method.split(".")[0])
        assert scope is None or scope in GRANTED, "missing_scope"
        if method == "auth.test":
            return {"team_id": TEAM, "user_id": "UBOT"}
        if method == "users.info":
            address = {"email": f"{given['user'].lower()}@example.com"}
            profile = address if "users:read.email" in GRANTED else {}
            return {"user": {"id": given["user"], "team_id": TEAM, "profile": profile}}
        assert given["channel"] == CHANNEL, "channel_not_found"
        assert len(given["blocks"]) <= 50, "invalid_blocks"
        assert len(json.dumps(given["blocks"], ensure_ascii=False)) <= 13_000, "msg_blocks_too_long"
        for block in given["blocks"]:
            # It raises at a length or a value that Slack refuses, and drops an unknown field.
            assert Block.parse(block).to_dict() == block, "invalid_blocks"
        if method == "chat.postEphemeral":
            self.whispers.append(given)
            return {"message_ts": "1.1"}
        assert method == "chat.postMessage" or given["ts"] in self.messages, "message_not_found"
        ts = given.get("ts", f"1700000000.{len(self.messages):06}")
        self.messages[ts] = {"type": "message", "ts": ts, **given}
        return {"channel": CHANNEL, "ts": ts, "message": self.messages[ts]}

    def message_about(self, text):
        self.checkrein.settle()
        return next(own for own in self.messages.values() if text in json.dumps(own))

    def request(self, message, label, user, secret=SECRET, age=0):
        """What Slack sends when `user` presses a button."""
        [actions] = (block for block in message["blocks"] if block["type"] == "actions")
        [button] = (own for own in actions["elements"] if own["text"]["text"] == label)
        payload = {
            "type": "block_actions",
            "team": {"id": TEAM, "domain": "example"},
            "user": {"id": user, "username": "someone else", "team_id": TEAM},
            "api_app_id": "A0123",
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": CHANNEL},
            "trigger_id": str(uuid.uuid4()),
            "channel": {"id": CHANNEL, "name": "approvals"},
            "message": message,
            "actions": [{**button, "block_id": "b1", "action_ts": str(time.time())}],
        }
        body, timestamp = urlencode({"payload": json.dumps(payload)}), str(int(time.time()) - age)
        signed = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
        return body.encode(), {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signed}

    def send(self, body, headers):
        return fetch("POST", f"{self.checkrein.url}/slack/actions", body, headers)[0]


@pytest.fixture
def slack(checkrein):
    with Slack(checkrein) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        api_url = f"http://127.0.0.1:{server.server_port}/api"
        fields = {"token": TOKEN, "signing_secret": SECRET, "api_url": api_url}
        checkrein.call("POST /channels", name="chat", type="slack", slack_channel=CHANNEL, **fields)
        yield server
        server.shutdown()
    assert server.refusals == []


def test_a_click_that_the_sdk_signed_approves_and_the_message_says_so(checkrein, slack):
    approval = checkrein.escalate(amount=40, name="Zoë & <Co>")
    message = slack.message_about(approval)
    assert slack.send(*slack.request(message, "Approve", "ANN")) == 200
    eventually(lambda: "approved by `ann@example.com`" in str(slack.message_about(approval)))
    assert checkrein.call(f"GET /agent-approvals/{approval}")["decided_by"] == "ann@example.com"
    assert len(slack.messages) == 1 and "button" not in str(slack.messages)

    assert slack.send(*slack.request(message, "Deny", "BOB")) == 200
    [whisper] = eventually(lambda: slack.whispers)
    assert whisper["user"] == "BOB" and "too late" in str(whisper)


def test_what_the_sdk_would_refuse_is_refused_and_so_is_a_replay(checkrein, slack):
    approval = checkrein.escalate(amount=40)
    message = slack.message_about(approval)
    body, headers = slack.request(message, "Approve", "EVE")
    for forged in [
        slack.request(message, "Approve", "ANN", secret="guessed"),
        slack.request(message, "Approve", "ANN", age=310),
        slack.request(message, "Approve", "ANN", age=-310),
        (body.replace(b"EVE", b"ANN"), headers),
        (body, {**headers, "X-Slack-Request-Timestamp": str(int(time.time()) + 9)}),
        (body, {}),
    ]:
        assert not SignatureVerifier(SECRET).is_valid_request(*forged)
        assert slack.send(*forged) == 401
    assert slack.send(body, headers) == 200
    assert "eve@example.com" in str(eventually(lambda: slack.whispers))
    assert checkrein.call(f"GET /agent-approvals/{approval}")["status"] == "pending"

    body, headers = slack.request(message, "Deny", "ANN", age=200)
    assert slack.send(body, headers) == 200
    checkrein.kill()
    checkrein.start()
    shouted = {**headers, "X-Slack-Signature": "v0=" + headers["X-Slack-Signature"][3:].upper()}
    assert [slack.send(body, headers), slack.send(body, shouted)] == [409, 409]


def test_every_event_makes_a_message_that_slack_takes(checkrein, slack):
    assert checkrein.call("POST /channels/chat/test")["success"]
    checkrein.call("PATCH /channels/chat", block_burst=2, storm_after=3, window_seconds=4)
    checkrein.cause_every_event()
    assert set(TITLES) <= {own["text"] for own in slack.messages.values()}


@pytest.mark.parametrize("filler", ["x", "<!channel>", "\U0001f600", "\u202e", '"\\'])
def test_the_longest_texts_stay_within_slacks_limits(checkrein, slack, filler):
    long = filler * 4000
    approval = checkrein.escalate(long[:60], goal=long, text=long)
    assert "Approve" not in re.findall(r"'text': '(\w+)'", str(slack.message_about(approval)))
    checkrein.call(f"POST /agent-approvals/{approval}/deny", note=long)
    assert slack.message_about(approval)["text"] == "Approval denied: support"
    assert "<!" not in str(slack.messages)
