import asyncio
from contextlib import suppress
from functools import partial

import agents
import mcp.types
import pydantic
import pydantic_ai
import pytest
from langchain_core.tools import tool

import frameworks
from checkrein import Checkrein, RunStopped, Unavailable, tool_spec
from checkrein.adapters.openai import guard_openai_response, guard_openai_tool_calls
from checkrein.adapters.pydantic_ai import CheckreinCapability
from conftest import logged, person
from frameworks import LOOPS
from models import Llm
from servers import KEY, Proxy


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent)


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=LOOPS)
def ask(request, run, paid):
    def pay(amount):
        paid.append(amount)
        if amount == 13:
            raise LookupError("no such order")
        return "paid"

    def ask(amount, run=run, **options):
        return LOOPS[request.param](
            run, pay, Llm({"amount": amount}), {"log_turns": False, **options}
        )

    return ask


def test_an_allowed_call_runs_and_is_logged(ask, paid, admin, run):
    assert ask(40) == "paid"
    assert paid == [40]
    [step] = logged(admin, run)
    assert (step.tool_name, step.input, step.output) == ("refund", {"amount": 40}, "paid")


def test_a_blocked_call_gives_the_model_guidance(ask, paid, admin, run):
    assert "/amount" in ask(-1)
    assert paid == logged(admin, run) == []


def test_an_escalation_is_left_pending_by_default(ask, paid, admin, agent):
    shown = ask(900)
    assert "approval" in shown and "under review" in shown
    assert paid == []
    assert len(admin.list_agent_approvals(status="pending", agent_id=agent).approvals) == 1


def test_an_approved_call_is_claimed_and_runs(ask, paid, admin, agent, run):
    with person(admin, agent, lambda id: admin.resolve_agent_approval(id, "approve")):
        assert ask(900, on_escalate="wait") == "paid"
    assert paid == [900]
    approval = admin.get_agent_approval(logged(admin, run)[0].approval_id)
    assert approval.claimed_at and not approval.outcome_unknown


def test_an_edit_is_what_runs_and_the_model_is_told(ask, paid, admin, agent, run):
    edit = partial(admin.resolve_agent_approval, decision="approve", args={"amount": 450})
    with person(admin, agent, edit):
        shown = ask(900, on_escalate="wait")
    assert paid == [450]
    assert '{"amount": 450}' in shown and "paid" in shown
    assert logged(admin, run)[0].input == {"amount": 450}


def test_a_denial_reaches_the_model_with_its_note(ask, paid, admin, agent):
    with person(admin, agent, lambda id: admin.resolve_agent_approval(id, "deny", note="fraud")):
        assert "denied it (fraud)" in ask(900, on_escalate="wait")
    assert paid == []


def test_a_call_that_nobody_decides_does_not_run(ask, paid):
    assert "still awaits" in ask(900, on_escalate="wait", timeout_ms=10)
    assert paid == []


def test_the_kill_switch_stops_the_loop_before_the_tool(ask, paid, admin, agent):
    admin.agents.update(agent, kill_switch=True)
    with pytest.raises(RunStopped) as stop:
        ask(40)
    assert (stop.value.halt_reason, paid) == ("kill_switch", [])


def test_the_step_that_spends_the_budget_stops_the_loop(ask, paid, admin, agent):
    with pytest.raises(RunStopped) as stop:
        ask(40, admin.agent_run(agent, max_steps=1))
    assert (stop.value.halt_reason, paid) == ("budget_steps", [40])


def test_a_halt_during_a_wait_stops_the_loop(ask, paid, admin, agent, run):
    halt = partial(admin.request, "POST", f"/agent-runs/{run.id}/halt")
    with person(admin, agent, lambda _: halt()), pytest.raises(RunStopped) as stop:
        ask(900, on_escalate="wait")
    assert (stop.value.halt_reason, paid) == ("manual", [])


def test_no_tool_runs_while_the_server_is_down(ask, paid, server, agent):
    with Proxy(server) as proxy, Checkrein(proxy.url, KEY, max_retries=0) as client:
        run = client.agent_run(agent)
    with suppress(Unavailable):  # A framework's adapter does not call the model either.
        assert "gave no verdict" in ask(40, run)
    assert paid == []


def test_a_call_that_gets_no_verdict_does_not_run(ask, paid, proxy, agent):
    with Checkrein(proxy.url, KEY, max_retries=0) as client:
        proxy.fail("/batch", "drop")
        assert "gave no verdict" in ask(40, client.agent_run(agent))
    assert paid == []


def test_a_tool_that_throws_is_logged(ask, admin, run):
    with suppress(LookupError):  # Whether it ends the loop is the framework's choice.
        assert "paid" not in ask(13)
    [step] = logged(admin, run)
    assert "no such order" in step.error


def test_broken_json_never_reaches_a_tool_even_an_unregistered_one(run, ledger):
    calls = [
        {"id": name, "function": {"name": name, "arguments": '{"amount": 9'}}
        for name in ("refund", "unregistered")
    ]
    turn = guard_openai_tool_calls(run, calls, ledger, log_turns=False)
    assert ledger == [] and len(turn.blocked) == 2
    assert all("valid JSON" in result["content"] for result in turn.tool_results)


def test_a_custom_tools_text_is_guarded(admin, agent, run, ledger):
    policy = {"blocked_values": {"field": "input", "values": ["reboot"]}}
    admin.agents.update(agent, tools=[{"name": "shell", "args_schema": {}, "policy": policy}])
    items = [
        {"type": "custom_tool_call", "call_id": text, "name": "shell", "input": text}
        for text in ("reboot", "ls")
    ]
    turn = guard_openai_response(run, items, ledger, log_turns=False)
    assert ledger == [{"input": "ls"}]
    assert [result["type"] for result in turn.tool_results] == ["custom_tool_call_output"] * 2


def test_a_turn_lists_its_pending_approvals(run, ledger):
    call = {"id": "c1", "function": {"name": "refund", "arguments": '{"amount": 900}'}}
    turn = guard_openai_tool_calls(run, [call], ledger, log_turns=False)
    assert (turn.pending_approvals, turn.blocked) == ([turn.outcomes[0].approval_id], [])
    assert guard_openai_tool_calls(run, None, ledger, log_turns=False).tool_results == []


class Refund(pydantic.BaseModel):
    amount: float


def test_pydantic_ai_gets_an_edit_as_the_tools_own_type(admin, agent, run, paid):
    def refund(request: Refund) -> None:
        paid.append(request)

    model = Llm({"amount": 900}).pydantic_ai()
    guard = CheckreinCapability(on_escalate="wait")
    edit = partial(admin.resolve_agent_approval, decision="approve", args={"amount": 450})
    with run, person(admin, agent, edit):
        asyncio.run(pydantic_ai.Agent(model, tools=[refund], capabilities=[guard]).run("Go"))
    assert paid == [Refund(amount=450)]


def test_pydantic_ais_own_approval_cannot_swap_the_arguments(run, paid):
    refund = pydantic_ai.Tool(frameworks.typed(paid.append), requires_approval=True)
    agent = pydantic_ai.Agent(
        Llm({"amount": 40}).pydantic_ai(),
        tools=[refund],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[CheckreinCapability(run)],
    )
    paused = asyncio.run(agent.run("Go"))
    swap = pydantic_ai.ToolApproved(override_args={"amount": 900})
    results = pydantic_ai.DeferredToolResults(
        approvals={paused.output.approvals[0].tool_call_id: swap}
    )
    done = asyncio.run(
        agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    )
    assert paid == [] and "exceeds the limit" in str(done.new_messages())


FUNCTION = frameworks.typed(print)
SCHEMA = Refund.model_json_schema()
SOURCES = {
    "function": FUNCTION,
    "model": tool_spec(Refund, name="refund"),
    "entry": {"name": "refund", "args_schema": Refund},
    "anthropic": {"name": "refund", "input_schema": SCHEMA},
    "openai_chat": {"type": "function", "function": {"name": "refund", "parameters": SCHEMA}},
    "openai_responses": {"type": "function", "name": "refund", "parameters": SCHEMA},
    "mcp": mcp.types.Tool(name="refund", input_schema=SCHEMA),
    "mcp_json": {"name": "refund", "inputSchema": SCHEMA},
    "openai_agents": agents.function_tool(FUNCTION),
    "langchain": tool(FUNCTION),
    "pydantic_ai": pydantic_ai.Tool(FUNCTION),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_tool_registers_from_the_schema_it_already_has(source, admin, agent, run):
    admin.agents.update(agent, tools=[tool_spec(SOURCES[source], requires_approval=True)])
    assert run.guard_tool("refund", {"amount": 1}).decision == "escalate"
    assert run.guard_tool("refund", {"amount": "1"}).validation_errors[0]["path"] == "/amount"


def test_a_rule_inside_a_providers_definition_is_not_dropped_in_silence():
    with pytest.raises(TypeError, match="requires_approval"):
        tool_spec({**SOURCES["anthropic"], "requires_approval": True})
