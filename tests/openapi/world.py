"""A real server, a loopback receiver for all that it sends, and real things to ask it about."""

import hashlib
import hmac
import itertools
import json
import os
import queue
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = "rel_" + "0123456789abcdef" * 2
SECRET = "a secret for signing"
PROVIDER, MODEL = "mock", "small"
PREFIX = "fixture-"
TOOLS = [
    {"name": "lookup", "args_schema": {}},
    {"name": "wire", "args_schema": {}, "requires_approval": True},
    {"name": "strict", "args_schema": {"required": ["id"]}},
    {
        "name": "refund",
        "args_schema": {},
        "policy": {
            "confidence_min": 0.5,
            "max_value": {"field": "usd", "limit": 5},
            "allowed_values": {"field": "to", "values": ["card"]},
            "blocked_patterns": {"field": "to", "patterns": ["^x"], "on_violation": "escalate"},
            "max_total": [
                {"field": "usd", "limit": 9, "period": "run"},
                {"field": "usd", "limit": 90, "period": "daily", "by": "to"},
            ],
            "max_repeats": 3,
            "requires_prior": {"tool": "lookup", "same": ["to"]},
            "active_hours": {"start": "00:00", "end": "24:00", "days": [1]},
            "rate_limit": {"max": 5, "period": "daily"},
            "safe_result": {},
        },
    },
]
SHADOW_TOOLS = [{"name": "lookup", "requires_approval": True}]
BUDGETS = [{"period": "daily", "max_usd": 10**20}]
BUNDLE = """
rules:
  - {id: ask, when: {target: wire}, then: {decision: require_approval}}
  - {id: never, when: {target: refund}, then: {decision: deny}}
  - {id: rest, when: {target: '*'}, then: {decision: allow}}
"""
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": "{}"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 3, "completion_tokens": 1},
}


def signature(agent: str, body: bytes):
    digest = hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
    return {"Rebuno-Agent-Id": agent, "Rebuno-Signature": f"sha256={digest}"}


class Receiver(BaseHTTPRequestHandler):
    """Stands for every webhook and for the model."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "dispatch_id" in body:
            self.server.dispatches.put(body)
        answer = json.dumps(COMPLETION).encode() if "messages" in body else b""
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        # A caller whose deadline has passed hangs up.
        with suppress(ConnectionError):
            self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def running(folder: Path):
    receiver = Listener(("127.0.0.1", 0), Receiver)
    receiver.dispatches = queue.Queue()
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    receiver_url = f"http://127.0.0.1:{receiver.server_port}"
    (folder / "config.toml").write_text(
        f'providers.{PROVIDER}.base_url = "{receiver_url}"\n'
        f"prices.{MODEL} = {{ input = 1, output = 2 }}\n"
    )
    # Nothing is inherited, so no real provider has a key.
    env = {"CHECKREIN_ADMIN_KEY": KEY, "CHECKREIN_LOG_LEVEL": "error"}
    command = [os.environ["CHECKREIN_BIN"], "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            yield World(url, receiver_url, receiver.dispatches)
        finally:
            server.terminate()
    if server.returncode != 0:
        raise SystemExit(f"the server exited with {server.returncode}")


class World:
    """Each method makes something new and gives its ids, named as in the paths."""

    def __init__(self, url, receiver_url, dispatches):
        self.url, self.receiver_url, self.dispatches = url, receiver_url, dispatches
        self.numbers = itertools.count()
        self.support = self.agent()["agent"]
        self.worker = self.v0_agent()["agent"]
        self.fitting, self.unfitting = self.schema()["schema"], self.schema(["id"])["schema"]

    def send(self, method, path, body=None, lease=None):
        data = json.dumps(body or {}).encode()
        headers = {**lease, **signature(self.worker, data)} if lease else {"X-Reliant-Key": KEY}
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=30)
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        text = response.read()
        connection.close()
        assert response.status < 300, f"{method} {path}: {response.status} {text}"
        return json.loads(text or "null")

    def post(self, path, lease=None, **body):
        return self.send("POST", path, body, lease)

    def name(self):
        return f"{PREFIX}{next(self.numbers)}"

    def key(self):
        return {"key": self.post("/keys", name=self.name(), role="viewer")["id"]}

    def agent(self):
        config = {"tools": TOOLS, "max_usd": 100, "approval_webhook_url": self.receiver_url}
        config.update(shadow_tools=SHADOW_TOOLS, budgets=BUDGETS)
        return {"agent": self.post("/agents", name=self.name(), **config)["name"]}

    def run(self):
        return {"run": self.post("/agent-runs", agent=self.support)["run_id"]}

    def reservation(self):
        ids = self.run()
        hold = self.post("/agent-runs/{run}/reservations".format(**ids), cost_usd=1)
        return {**ids, "reservation": hold["id"]}

    def stopped_run(self):
        ids = self.run()
        self.post("/agent-runs/{run}/halt".format(**ids))
        return ids

    def approval(self):
        ids = self.run()
        verdict = self.post("/agent-runs/{run}/guard-tool".format(**ids), tool_name="wire")
        return {**ids, "approval": verdict["approval_id"]}

    def approved(self):
        ids = self.approval()
        self.post("/agent-approvals/{approval}/approve".format(**ids), note="fine")
        return ids

    def history(self):
        """A run with one of everything."""
        ids = self.approved()
        run = "/agent-runs/{run}".format(**ids)
        for tool in TOOLS:
            self.post(f"{run}/guard-tool", tool_name=tool["name"])
        self.post(f"{run}/steps", type="tool_call", tool_name="lookup", input={}, latency_ms=1.5)
        settled, _ = (self.post(f"{run}/reservations", tokens=9)["id"] for _ in range(2))
        billing = {"model": MODEL, "usage": COMPLETION["usage"], "reservation_id": settled}
        self.post(f"{run}/steps", type="llm_turn", **billing)
        child = self.post("/agent-runs", agent=self.support, parent_run_id=ids["run"], subject="a")
        self.post(f"/agent-runs/{child['run_id']}/steps", type="llm_turn", tokens=1)
        self.send("PUT", f"{run}/checkpoint", {"state": [1], "cursor": 1})
        replay = self.post(f"{run}/replay", tools=[{"name": "lookup", "requires_approval": True}])
        return {**ids, "replay": replay["id"]}

    def schema(self, required=()):
        definition = {"type": "object", "required": list(required)}
        return {"schema": self.post("/schemas", name=self.name(), definition=definition)["slug"]}

    def extraction(self):
        asked = {"prompt": "Hello", "provider": PROVIDER, "model": MODEL}
        answer = self.post("/execute", schema_id=self.unfitting, **asked)
        return {"id": answer["metadata"]["execution_id"]}

    def webhook(self):
        return {"id": self.post("/webhooks", name=self.name(), url=self.receiver_url)["id"]}

    def channel_settings(self):
        to = {"type": "webhook", "url": self.receiver_url, "secret": SECRET}
        return {"name": self.name(), "events": ["agent.kill_switch"], **to}

    def channel(self):
        # A project may have only 20.
        for old in self.send("GET", "/channels", None, None)["channels"][5:]:
            self.send("DELETE", f"/channels/{old['id']}", None, None)
        return {"channel": self.post("/channels", **self.channel_settings())["id"]}

    def delivery(self):
        self.approval()
        newest = self.send("GET", "/webhook-deliveries", None, None)["deliveries"][0]
        return {"delivery": newest["id"]}

    def v0_agent(self):
        name = self.name()
        self.post("/v0/agents", id=name, webhook_url=self.receiver_url, secret=SECRET)
        self.post(f"/v0/policies/{name}", bundle=BUNDLE)
        return {"agent": name}

    def execution(self, target="lookup"):
        """One that holds a lease and has submitted a step."""
        execution = self.post("/v0/executions", agent_id=self.worker, input={})["id"]
        while (dispatch := self.dispatches.get(timeout=30))["execution_id"] != execution:
            pass
        lease = {
            "Rebuno-Dispatch-Id": dispatch["dispatch_id"],
            "Rebuno-Dispatch-Attempt": str(dispatch["dispatch_attempt"]),
        }
        path = f"/v0/executions/{execution}/steps"
        step = self.post(path, lease, kind="tool_call", target=target, args={})
        ids = {"execution": execution, "step": step["step_id"], "approval": step.get("approval_id")}
        return {**ids, **lease}

    def blocked_execution(self):
        return self.execution("wire")
