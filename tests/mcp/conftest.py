"""A real Checkrein, and clients that reach real MCP servers through its proxy."""

import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BINARY = Path(os.environ["CHECKREIN_BIN"]).resolve()
PATIENCE = 60
TOKEN = "token-for-the-files-server"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
CLIENTS = {"npm": ["node", HERE / "client.mjs"], "pypi": [sys.executable, HERE / "client.py"]}
SERVERS = {
    "reference": [HERE / "node_modules/.bin/mcp-server-filesystem", "."],
    "stateless": [sys.executable, HERE / "files_server.py"],
}


def next_line(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "no line came"
    return process.stdout.readline().decode()


class Client:
    def __init__(self, process):
        self.process = process
        self.greeting = self.result()

    def send(self, name, **arguments):
        line = json.dumps({"name": name, "arguments": arguments}, default=str)
        self.process.stdin.write(f"{line}\n".encode())

    def result(self):
        return json.loads(next_line(self.process))

    def call(self, name, **arguments):
        self.send(name, **arguments)
        return self.result()

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


class World:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.env = {name: value for name, value in os.environ.items() if "CHECKREIN" not in name}

    def spawn(self, *command, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.processes.append(
            subprocess.Popen(command, cwd=self.folder, env=self.env | env, **pipes)
        )
        return self.processes[-1]

    def serve(self, address="127.0.0.1:0"):
        self.server = self.spawn(BINARY, f"--listen={address}", CHECKREIN_MIN_FREE_BYTES="0")
        while "listening" not in (line := next_line(self.server)):
            assert line, "the server did not start"
        self.url = line.split()[-1]

    def crash(self):
        self.server.kill()
        self.server.wait()
        self.serve(self.url.removeprefix("http://"))

    def cli(self, *args, given=None):
        """As an operator beside the data folder, with the local admin key."""
        command, text = [BINARY, *args, "--json"], json.dumps(given).encode()
        return json.loads(
            subprocess.check_output(command, cwd=self.folder, env=self.env, input=text)
        )

    def agent(self, tools, **fields):
        self.cli("agents", "apply", "-", given={"name": "files", "tools": tools, **fields})
        self.key = self.cli("keys", "create", "proxy", "--role=agent", "--agent=files")["key"]

    def through_proxy(self, client, generation, *server):
        key = self.folder / "agent.key"
        key.write_text(self.key)
        # Clients give a server few of their variables.
        env = ["env", f"PYTHONPYCACHEPREFIX={sys.pycache_prefix or ''}"]
        env += [f"XDG_STATE_HOME={self.folder}", f"CHECKREIN_REMOTE_KEY={TOKEN}"]
        proxy = [BINARY, "mcp", "--agent=files", "--url", self.url, "--key-file", key]
        return Client(self.spawn(*CLIENTS[client], generation, *env, *proxy, *server))

    def connect(self, client, generation, server, tools):
        self.agent(tools)
        return self.through_proxy(client, generation, "--", *SERVERS[server])

    def through_door(self, client, generation, server, headers=None):
        headers = json.dumps({"Authorization": f"Bearer {self.key}", **(headers or {})})
        return Client(self.spawn(*CLIENTS[client], generation, f"{self.url}/mcp/{server}", headers))

    def pending_approval(self):
        deadline = time.monotonic() + PATIENCE
        while not (approvals := self.cli("approvals", "list")["approvals"]):
            assert time.monotonic() < deadline, "no call was held"
        return approvals[0]["id"]

    def run(self):
        (run,) = self.cli("runs", "list")["runs"]
        return self.cli("runs", "show", run["id"])


def guarding(tool, **fields):
    return [{"name": tool, "args_schema": {}, **fields}]


def refusal(result):
    assert result["isError"], result
    return result["content"][0]["text"]


@pytest.fixture
def settings():
    return ""


@pytest.fixture
def world(tmp_path, settings):
    world = World(tmp_path.resolve())
    (world.folder / "config.toml").write_text(settings)
    try:
        world.serve()
        yield world
    finally:
        for process in world.processes:
            process.kill()
            process.wait()
