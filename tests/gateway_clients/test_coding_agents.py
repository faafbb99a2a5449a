"""Real Claude Code and Codex, in a scratch home folder, pointed at the gateway or under `wrap`."""

import os
from decimal import Decimal
from itertools import repeat

import pytest
from servers import KEY as ADMIN_KEY

from coding_agents import CODING_AGENTS, NEEDS_LOOPBACK_ALONE
from gateway import (
    Agent,
    assert_accounted,
    assert_halted_at_cap,
    kill_during_stall,
    provider_urls,
)
from standin import KEY, Refusal, Turn

pytestmark = [
    NEEDS_LOOPBACK_ALONE,
    pytest.mark.parametrize("coder", CODING_AGENTS, ids=lambda coder: coder.name),
]

PROMPT = "Make the files."


@pytest.fixture
def agent(gateway, coder):
    patterns = [
        {"field": coder.shell_field, "patterns": ["forbidden"]},
        {"field": coder.shell_field, "patterns": ["doubtful"], "on_violation": "escalate"},
    ]
    tool = {"name": coder.shell_tool, "args_schema": {}, "policy": {"blocked_patterns": patterns}}
    return Agent(gateway, tools=[tool], max_usd=20)


@pytest.fixture(params=["pointed", "wrapped"])
def start(request, gateway, agent, provider, coder, home):
    def pointed(script, max_usd=None):
        provider.play(script)
        if max_usd:
            agent.change(max_usd=float(max_usd))
        return home.start(*coder.pointed_at(gateway.urls, agent.key, PROMPT))

    def wrapped(script, max_usd=None):
        provider.play(script)
        wrap = [os.environ["CHECKREIN_BIN"], "wrap", "--agent", agent.name]
        wrap += ["--max-usd", str(max_usd)] if max_usd else []
        env = {"CHECKREIN_URL": gateway.url, "CHECKREIN_KEY": ADMIN_KEY}
        # The gateway would refuse these, had they reached the program.
        env |= dict.fromkeys(["ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY"], "sk-mine")
        return home.start([*wrap, "--", *coder.command(PROMPT)], env)

    return {"pointed": pointed, "wrapped": wrapped}[request.param]


def making(coder, name, before="", **more):
    return Turn("On it.", (coder.shell(f"{before}touch {name}.made"),), **more)


def assert_files_are_made(start, coder):
    program = start([making(coder, "one"), making(coder, "two"), Turn("All done.")])
    assert "All done." in program.finish()
    assert program.files() == ["one", "two"]


@pytest.fixture
def start_directly(provider, coder, home):
    def start(script):
        provider.play(script)
        return home.start(*coder.pointed_at(provider_urls(provider.url), KEY, PROMPT))

    return start


def test_direct_commands_run(start_directly, provider, coder):
    assert_files_are_made(start_directly, coder)
    assert provider.refusals == []


def test_direct_refusals_reach_the_user(start_directly):
    assert "Not today." in start_directly(repeat(Refusal("Not today."))).finish(succeeds=False)


def test_allowed_commands_run_and_are_traced_once(start, agent, provider, coder):
    assert_files_are_made(start, coder)
    calls = assert_accounted(agent, provider).calls()
    assert calls == [coder.args("touch one.made"), coder.args("touch two.made")]


def test_the_model_corrects_a_blocked_command(start, agent, provider, coder, home):
    # Claude Code drops this `cd` from the call when it sends the turn back.
    corrected = making(coder, "one", before=f"cd {home.folder} && ")
    script = [making(coder, "forbidden"), corrected, making(coder, "two"), Turn("All done.")]

    assert "All done." in start(script).finish()

    assert home.files() == ["one", "two"]
    assert all("blocked pattern" in turn.results[0] for turn in provider.turns[1:])
    assert assert_accounted(agent, provider).calls("block") == [coder.args("touch forbidden.made")]


def test_a_command_runs_as_its_approver_edited_it(start, agent, provider, coder):
    program = start([making(coder, "doubtful"), making(coder, "two"), Turn("All done.")])
    approval = agent.held_call()
    assert (approval["args"], program.files()) == (coder.args("touch doubtful.made"), [])

    agent.approve(approval, coder.args("touch edited.made"))

    assert "All done." in program.finish()
    assert program.files() == ["edited", "two"]
    assert_accounted(agent, provider)


def test_a_loop_halts_at_the_cap(start, agent, provider, coder):
    cap = Decimal("0.5")
    output = start(repeat(making(coder, "one", output_tokens=3000)), cap).finish(succeeds=False)

    assert_halted_at_cap(agent, provider, cap)
    assert any(word in output.lower() for word in ("budget", "max_usd")), output


def test_the_kill_switch_cuts_an_answer(start, agent, provider, coder):
    program = start([making(coder, "one", stalls=True), Turn("All done.")])

    kill_during_stall(agent, provider)

    assert "kill switch" in program.finish(succeeds=False).lower()
    assert (program.files(), len(provider.turns)) == ([], 1)
