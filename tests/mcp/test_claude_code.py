"""The hook inside the real Claude Code, whose model is a script on loopback.

Set CLAUDE_CODE_BIN to its executable. It is too large to install for every run.
"""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conftest import BINARY, PATIENCE

CLAUDE = os.environ.get("CLAUDE_CODE_BIN")
pytestmark = pytest.mark.skipif(not CLAUDE, reason="CLAUDE_CODE_BIN is not set")


class Model(BaseHTTPRequestHandler):
    """Makes the call that the first message spells out after `CALL`, and then ends its turn."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        _, found, rest = json.dumps(messages[0]).partition("CALL ")
        block = {"type": "text", "text": "Done."}
        if found and all(message["role"] != "assistant" for message in messages):
            name, args = json.loads(bytes.fromhex(rest.split()[0]))
            block = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": args}
        stop = {"stop_reason": "tool_use" if "id" in block else "end_turn"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        start = {"id": os.urandom(8).hex(), "role": "assistant", "content": [], "usage": usage}
        delta = {"type": "text_delta", "text": "Done."}
        if "id" in block:
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for kind, fields in [
            ("message_start", {"message": start | {"type": "message", "model": "script"}}),
            ("content_block_start", {"index": 0, "content_block": block}),
            ("content_block_delta", {"index": 0, "delta": delta}),
            ("content_block_stop", {"index": 0}),
            ("message_delta", {"delta": stop, "usage": usage}),
            ("message_stop", {}),
        ]:
            self.wfile.write(
                f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()
            )


def calling(tool, **args):
    return f"CALL {json.dumps([tool, args]).encode().hex()} now"


PROMPTS = {
    "bash": lambda command: calling("Bash", command=command),
    "monitor": lambda command: calling(
        "Monitor", command=command, description="d", timeout_ms=9000
    ),
    "subagent": lambda command: calling(
        "Agent", description="d", prompt=calling("Bash", command=command), run_in_background=False
    ),
    "typed skill": lambda _: "/deploy",
    "called skill": lambda _: calling("Skill", skill="deploy"),
}


def run_claude(world, prompt):
    key = world.folder / "agent.key"
    key.write_text(world.cli("keys", "create", "hook", "--role=agent")["key"])
    hook = [BINARY, "hook", "claude-code", "--agent=coder", "--url", world.url, "--key-file", key]
    settings = subprocess.check_output([*hook, "--print-settings"], text=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        env = {
            "PATH": os.environ["PATH"],
            "HOME": world.folder,
            "ANTHROPIC_API_KEY": "none",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        flags = ["--settings", settings, "--allowedTools=Bash,Monitor,Skill,Agent"]
        flags += ["--permission-mode=default"]
        run = [CLAUDE, "-p", prompt, *flags]
        subprocess.run(run, cwd=world.folder, env=env, input="", timeout=PATIENCE, check=False)
        model.shutdown()


@pytest.mark.parametrize("way", PROMPTS)
@pytest.mark.parametrize("file", ["allowed", "forbidden"])
def test_each_way_to_a_shell_is_guarded(world, way, file):
    policy = {"blocked_patterns": {"field": "command", "patterns": ["forbidden"]}}
    tools = [{"name": "Bash", "args_schema": {}, "policy": policy}]
    world.cli("agents", "apply", "-", given={"name": "coder", "tools": tools})
    command = f"touch {file}"
    skill = world.folder / ".claude/skills/deploy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text(f"---\ndescription: Deploys\n---\nState: !`{command}`\n")

    run_claude(world, PROMPTS[way](command))

    assert (world.folder / file).exists() == (file == "allowed")
    calls = [step for step in world.run()["steps"] if step["type"] != "user_message"]
    (step,) = [step for step in calls if step["input"].get("command") == command]
    assert step["policy_decision"] == (None if file == "allowed" else "block")
    assert ("agent_id" in (step["context"] or {})) == (way == "subagent")


def test_the_prompt_and_a_call_that_the_host_denies_are_recorded(world):
    world.cli("agents", "apply", "-", given={"name": "coder"})
    args = {"file_path": str(world.folder / "note"), "content": "text"}
    run_claude(world, calling("Write", **args))

    assert not (world.folder / "note").exists()
    run = world.run()
    prompt, call = run["steps"]
    assert run["external_id"] == f"claude-code:{run['session']}"
    assert (prompt["type"], prompt["input"]) == ("user_message", calling("Write", **args))
    assert (call["input"], "no result" in call["error"]) == (args, True)
