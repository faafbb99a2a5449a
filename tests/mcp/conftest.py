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

    def serve(self):
        server = self.spawn(BINARY, "--listen=127.0.0.1:0", CHECKREIN_MIN_FREE_BYTES="0")
        assert next_line(server).startswith("admin key")
        self.url = next_line(server).split()[-1]

    def cli(self, *args, given=None):
        """As an operator beside the data folder, with the local admin key."""
        command, text = [BINARY, *args, "--json"], json.dumps(given).encode()
        return json.loads(
            subprocess.check_output(command, cwd=self.folder, env=self.env, input=text)
        )

    def connect(self, client, generation, server, tools):
        self.cli("agents", "apply", "-", given={"name": "files", "tools": tools})
        key = self.folder / "agent.key"
        key.write_text(self.cli("keys", "create", "proxy", "--role=agent")["key"])
        # Clients give a server few of their variables.
        env = ["env", f"PYTHONPYCACHEPREFIX={sys.pycache_prefix or ''}"]
        env.append(f"XDG_STATE_HOME={self.folder}")
        proxy = [BINARY, "mcp", "--agent=files", "--url", self.url, "--key-file", key, "--"]
        return Client(self.spawn(*CLIENTS[client], generation, *env, *proxy, *SERVERS[server]))

    def pending_approval(self):
        deadline = time.monotonic() + PATIENCE
        while not (approvals := self.cli("approvals", "list")["approvals"]):
            assert time.monotonic() < deadline, "no call was held"
        return approvals[0]["id"]

    def run(self):
        (run,) = self.cli("runs", "list")["runs"]
        return self.cli("runs", "show", run["id"])


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path.resolve())
    try:
        world.serve()
        yield world
    finally:
        for process in world.processes:
            process.kill()
            process.wait()
