"""Under `wrap`, a call passes the gateway and then the hook, the proxy or `/mcp/{server}` too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from servers import KEY as ADMIN_KEY

from clients import MODELS
from coding_agents import NEEDS_LOOPBACK_ALONE, ClaudeCode, Codex
from gateway import Agent, assert_accounted, serve
from standin import Call, Turn

pytestmark = NEEDS_LOOPBACK_ALONE

BINARY = os.environ["CHECKREIN_BIN"]
FILES_SERVER = [sys.executable, str(Path(__file__).parents[1] / "mcp/files_server.py")]
TOKEN = "token-for-the-files-server"


@pytest.fixture(scope="module")
def gateway(provider, tmp_path_factory):
    with subprocess.Popen([*FILES_SERVER, TOKEN], stdout=subprocess.PIPE) as files:
        try:
            url = f"http://127.0.0.1:{int(files.stdout.readline())}/events/mcp"
            config = f"[mcp_servers.files]\nurl = '{url}'\napi_key = '{TOKEN}'\n"
            models = [ClaudeCode.model, Codex.model, *MODELS.values()]
            with serve(tmp_path_factory.mktemp("server"), provider.url, models, config) as gateway:
                yield gateway, url
        finally:
            files.kill()


def policy(field):
    """For three calls, of which the doubtful one needs a person."""
    return {
        "blocked_patterns": {"field": field, "patterns": ["doubtful"], "on_violation": "escalate"},
        "rate_limit": {"max": 3, "period": "daily"},
    }


def hook(agent, gateway):
    command = [BINARY, "hook", "claude-code", "--agent", agent.name, "--url", gateway.url]
    return ["--settings", subprocess.check_output([*command, "--print-settings"], text=True)]


def mcp_server(door, agent, gateway, remote):
    """Each holds no key but the one that `wrap` puts in the environment."""
    if door == "http":
        headers = {"Authorization": "Bearer ${CHECKREIN_KEY}"}
        server = {"type": "http", "url": f"{gateway.url}/mcp/files", "headers": headers}
    else:
        args = ["mcp", "--agent", agent.name, "--remote", remote]
        server = {"command": BINARY, "args": args, "env": {"CHECKREIN_REMOTE_KEY": TOKEN}}
    return ["--mcp-config", json.dumps({"mcpServers": {"files": server}})]


def wrap(home, agent, gateway, command, env):
    env = env | {"CHECKREIN_URL": gateway.url, "CHECKREIN_KEY": ADMIN_KEY}
    return home.start([BINARY, "wrap", "--agent", agent.name, "--", *command], env)


def wrapped(home, agent, gateway, flags):
    return wrap(home, agent, gateway, [*ClaudeCode().command("Make the files."), *flags], {})


def assert_each_counts_once(program, agent, provider, count):
    output = program.finish()
    assert "All done." in output and "the run completed" in output and "warning" not in output
    run = assert_accounted(agent, provider)
    steps = [step for step in run.steps("tool_call") if step["policy_decision"] != "escalate"]
    assert [(step["policy_decision"], step["error"]) for step in steps] == [(None, None)] * count
    assert len(run.steps("approval_gate")) == 1


@pytest.mark.parametrize(
    ("door", "is_hooked", "is_registered"),
    [("http", False, False), ("http", True, True), ("stdio", False, True), ("stdio", True, False)],
)
def test_an_mcp_call_is_counted_and_approved_once(
    gateway, provider, home, door, is_hooked, is_registered
):
    gateway, remote = gateway
    if is_registered:
        rules = {"tools": [{"name": "write_file", "args_schema": {}, "policy": policy("content")}]}
    else:
        rules = {"policies": [{"tools": ["write_file"], "policy": policy("content")}]}
    agent = Agent(gateway, **rules)

    def writing(name):
        args = {"path": f"{home.folder}/{name}.made", "content": name}
        return Call("mcp__files__write_file", args)

    first, second = (writing("one"), writing("one")), (writing("doubtful"),)
    provider.play([Turn("On it.", first), Turn("And now.", second), Turn("All done.")])
    flags = [*mcp_server(door, agent, gateway, remote), "--allowedTools=mcp__files"]
    program = wrapped(home, agent, gateway, flags + (hook(agent, gateway) if is_hooked else []))
    agent.approve(agent.held_call(), writing("edited").args)

    assert_each_counts_once(program, agent, provider, 3)
    assert home.files() == ["edited", "one"]


def test_a_hooked_call_is_counted_and_approved_once(gateway, provider, home):
    gateway, _ = gateway
    agent = Agent(gateway, policies=[{"tools": ["Edit"], "policy": policy("new_string")}])
    file = f"{home.folder}/note.txt"
    edit = {"file_path": file, "old_string": "plain", "new_string": "doubtful"}
    calls = [
        Call("Bash", {"command": "touch one.made", "description": "Make one"}),
        Call("Write", {"file_path": file, "content": "plain"}),
        Call("Read", {"file_path": file}),
        Call("Edit", edit),
    ]
    provider.play([*(Turn("On it.", (call,)) for call in calls), Turn("All done.")])
    program = wrapped(home, agent, gateway, [*hook(agent, gateway), "--allowedTools=Edit,Write"])
    agent.approve(agent.held_call(), edit)

    assert_each_counts_once(program, agent, provider, len(calls))
    assert (home.files(), Path(file).read_text()) == (["one"], "doubtful")


def test_a_call_that_claude_code_rewrites_is_judged_again(gateway, provider, home):
    gateway, _ = gateway
    anchored = {"blocked_patterns": {"field": "command", "patterns": ["^touch"]}}
    agent = Agent(gateway, policies=[{"tools": ["Bash"], "policy": anchored}])
    call = Call("Bash", {"command": f"cd {home.folder} && touch one.made"})
    provider.play([Turn("On it.", (call,)), Turn("All done.")])

    assert "All done." in wrapped(home, agent, gateway, hook(agent, gateway)).finish()

    assert (home.files(), agent.run().calls("block")) == ([], [{"command": "touch one.made"}])


def test_the_mcp_calls_inside_a_script_of_codex_are_judged(gateway, provider, home):
    gateway, _ = gateway
    rule = {"blocked_patterns": {"field": "content", "patterns": ["forbidden"]}}
    agent = Agent(gateway, policies=[{"tools": ["write_file"], "policy": rule}])
    writes = [{"path": f"{home.folder}/{it}.made", "content": it} for it in ("forbidden", "one")]
    script = "".join(f"await tools.mcp__files__write_file({json.dumps(it)});" for it in writes)
    provider.play([Turn("On it.", (Call("exec", script),)), Turn("All done.")])
    server = f'url = "{gateway.url}/mcp/files", bearer_token_env_var = "CHECKREIN_KEY"'
    server += ', required = true, default_tools_approval_mode = "approve"'
    command = [*Codex().command("Make the files."), "-c", f"mcp_servers.files={{{server}}}"]

    assert "All done." in wrap(home, agent, gateway, command, {}).finish()

    run = assert_accounted(agent, provider)
    assert (home.files(), run.calls("block")) == (["one"], writes[:1])
    assert run.calls() == [writes[1], {"input": script}]


SDK_PROGRAM = """
import sys, anthropic, openai
from google import genai

gpt, claude, gemini = sys.argv[1:]
asked = [{"role": "user", "content": "Hi"}]
print(openai.OpenAI().responses.create(model=gpt, input=asked).output_text)
print(anthropic.Anthropic().messages.create(model=claude, messages=asked, max_tokens=99).content)
with genai.Client() as google:
    print(google.models.generate_content(model=gemini, contents="Hi").text)
"""


def test_sdks_with_no_settings_share_the_run_and_leave_no_key(gateway, provider, home):
    gateway, _ = gateway
    agent = Agent(gateway)
    provider.play()
    models = [MODELS[vendor] for vendor in ("openai", "anthropic", "gemini")]
    mine = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "sk-mine")
    mine["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix or ""

    output = wrap(home, agent, gateway, [sys.executable, "-c", SDK_PROGRAM, *models], mine).finish()

    run = assert_accounted(agent, provider)
    assert (run["status"], len(run.steps("llm_turn"))) == ("completed", 3)
    assert f"It cost ${provider.billed_usd.normalize()} " in output
    assert "wrap" not in [key["name"] for key in gateway.call("GET", "/keys")["keys"]]
