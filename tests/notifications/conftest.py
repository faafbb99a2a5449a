"""A real Checkrein that trusts a certificate authority made for the tests."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

BINARY = Path(os.environ["CHECKREIN_BIN"]).resolve()
KEY = "rel_" + "5a" * 16
PATIENCE = 45
PEOPLE = '[people.finance]\nrole = "approver"\naddresses = ["ann@example.com", "bob@example.com"]\n'
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def fetch(method, url, body=None, headers=None):
    """Gives the status and the body."""
    try:
        request = urllib.request.Request(url, body, headers or {}, method=method)
        with DIRECT.open(request, timeout=PATIENCE) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


class Checkrein:
    def __init__(self, folder, authority):
        self.folder, self.authority = folder, authority
        (folder / "config.toml").write_text(PEOPLE)
        self.start()
        self.call("POST /agents", name="support", unknown_tools="escalate")

    def start(self):
        command = [BINARY, "serve", "--data-dir", "data", "--listen", "127.0.0.1:0"]
        env = {"CHECKREIN_ADMIN_KEY": KEY, "CHECKREIN_MIN_FREE_BYTES": "0"}
        env["SSL_CERT_FILE"] = str(self.authority)
        self.process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE)
        self.url = self.process.stdout.readline().decode().split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def call(self, route, **body):
        method, path = route.split()
        body = None if method == "GET" else json.dumps(body).encode()
        status, answer = fetch(method, self.url + path, body, {"X-Reliant-Key": KEY})
        assert status < 300, answer
        return json.loads(answer)

    def escalate(self, tool="refund", goal=None, **args):
        """Gives the approval's id."""
        run = self.call("POST /agent-runs", agent="support", goal=goal)["run_id"]
        verdict = self.call(f"POST /agent-runs/{run}/guard-tool", tool_name=tool, args=args)
        return verdict["approval_id"]

    def deliveries(self):
        return self.call("GET /webhook-deliveries?limit=1000")["deliveries"]

    def settle(self):
        eventually(lambda: all(own["status"] != "pending" for own in self.deliveries()))

    def cause_every_event(self):
        """With `block_burst` at 2 and `storm_after` at 3, in a window of a few seconds."""
        budgets = [{"period": "monthly", "max_usd": 10}]
        self.call("POST /agents", name="spender", budgets=budgets, unknown_tools="block")
        run = self.call("POST /agent-runs", agent="spender")["run_id"]
        for number in range(2):
            self.call(f"POST /agent-runs/{run}/guard-tool", tool_name="x", args={"n": number})
        for cost in [8, 2]:
            self.call(f"POST /agent-runs/{run}/steps", type="llm_turn", cost_usd=cost)
        self.call("PATCH /agents/spender", kill_switch=True)
        for number in range(30):
            self.escalate(number=number)
        self.call(
            "POST /agents", name="hasty", unknown_tools="escalate", approval_timeout_seconds=4
        )
        run = self.call("POST /agent-runs", agent="hasty")["run_id"]
        self.call(f"POST /agent-runs/{run}/guard-tool", tool_name="pay")
        eventually(lambda: any(own["event"].endswith("resolved") for own in self.deliveries()))
        self.settle()


TITLES = [
    "Approval needed: support",
    "Approval about to expire: hasty",
    "Approval expired: hasty",
    "Run halted: spender",
    "The monthly budget is nearly used up: spender",
    "The monthly budget is used up: spender",
    "Kill switch on: spender",
    "A burst of 2 blocked calls: spender",
    "Approvals asked for: 27 more",
]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """`trusted` is for localhost and signed by `authority`. `stranger` is signed by itself."""
    folder = tmp_path_factory.mktemp("certificates")
    leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE"
    for name, options in [
        ("authority", ""),
        ("trusted", f"{leaf} -CA authority.pem -CAkey authority.key"),
        ("stranger", leaf),
    ]:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        command = f"openssl req -x509 -days 2 -subj /CN={name} {key} -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def checkrein(tmp_path, certificates):
    server = Checkrein(tmp_path, certificates / "authority.pem")
    yield server
    server.kill()
