"""One call is approved once, counted once and run once, across turns, pauses and restarts."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import agents
import pydantic_ai
import pytest
from agents.testing import function_call
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic_ai.messages import ToolCallPart

from checkrein import ApiError, RunStopped
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_tools
from checkrein.adapters.pydantic_ai import CheckreinCapability
from conftest import REFUND, logged, person
from frameworks import LOOPS, USER, typed
from models import FakeChat, Llm
from servers import KEY
from test_every_tool import DONE, calling, saying

LARGE = {"amount": 900}
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent)


@pytest.fixture
def pending(admin, agent):
    return lambda: admin.list_agent_approvals(status="pending", agent_id=agent).approvals


@pytest.mark.parametrize("loop", LOOPS)
def test_a_call_that_a_later_turn_repeats_has_the_same_approval(loop, run, pending):
    for _ in range(2):
        LOOPS[loop](run, pytest.fail, Llm(LARGE), {})
    assert len(pending()) == 1


def test_turns_are_told_apart_when_only_the_tools_are_guarded(run, pending):
    calls = [function_call("refund", LARGE, call_id=id) for id in "ab"]
    tools = guard_tools([agents.function_tool(typed(pytest.fail))], run)
    agent = agents.Agent("a", model=Llm({}).agents(*calls, DONE), tools=tools)
    asyncio.run(agents.Runner.run(agent, "Go"))

    node = CheckreinMiddleware(run).tool_node([typed(pytest.fail)])
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    for _ in range(2):
        graph.invoke({"messages": [calling("refund", **LARGE).invoke("Go")]})
    assert len(pending()) == 1


def test_equal_calls_in_one_turn_have_their_own_approvals(run, pending):
    uses = [{"type": "tool_use", "id": id, "name": "refund", "input": LARGE} for id in "ab"]
    guard_anthropic_tool_uses(run, uses, pytest.fail)
    calls = [{"name": "refund", "args": {"amount": 901}, "id": id} for id in "ab"]
    model = FakeChat(messages=iter([AIMessage("", tool_calls=calls), AIMessage("Done")]))
    graph = create_agent(model, [typed(pytest.fail)], middleware=[CheckreinMiddleware(run)])
    graph.invoke({"messages": [USER]})
    assert len(pending()) == 4


WORKER = """
import sys
from checkrein import Checkrein
run = Checkrein().resume_agent_run(sys.argv[1]).run
run.call_tool("refund", {"amount": 900}, lambda *_: print("paid"), on_escalate="wait")
"""


def test_a_worker_that_restarts_takes_up_the_approval(server, admin, agent, run):
    def kill_then_approve(approval_id):
        first.kill()
        first.wait()
        admin.resolve_agent_approval(approval_id, "approve")

    source = str(Path(__file__).parents[1] / "src")
    env = {**os.environ, "CHECKREIN_URL": server.url, "CHECKREIN_KEY": KEY, "PYTHONPATH": source}
    command = [sys.executable, "-c", WORKER, run.id]
    first = subprocess.Popen(command, env=env)
    with person(admin, agent, kill_then_approve):
        first.wait(60)
    assert subprocess.check_output(command, env=env, timeout=60) == b"paid\n"
    assert len(admin.list_agent_approvals(agent_id=agent).approvals) == 1


def test_every_refusal_names_its_rule(admin, agent, run):
    def rule(args):
        return run.call_tool("refund", args, pytest.fail).policy_rule

    assert [rule({"amount": -1}), rule("{"), rule({"amount": object()})] == ["args_schema"] * 3
    asked = run.call_tool("refund", LARGE, pytest.fail)
    with pytest.raises(ApiError) as edit:
        admin.resolve_agent_approval(asked.approval_id, "approve", args={"amount": "all"})
    assert (asked.policy_rule, edit.value.policy_rule) == ("max_value", "args_schema")

    admin.resolve_agent_approval(asked.approval_id, "approve")
    policy = {"blocked_values": {"field": "amount", "values": [900]}}
    admin.agents.update(agent, tools=[{**REFUND, "on_violation": "block", "policy": policy}])
    assert run.dispatch_approved(asked.approval_id, pytest.fail).policy_rule == "blocked_values"


@pytest.fixture
def made(admin, agent):
    policy = {"max_total": {"field": "amount", "limit": 100, "period": "daily"}}
    admin.agents.update(agent, tools=[{"name": "transfer", "args_schema": {}, "policy": policy}])
    return []


def pausing_graph(made, questions=1):
    def transfer(amount: int) -> str:
        """Asks, and then transfers."""
        if all(interrupt("Sure?") for _ in range(questions)):
            made.append(amount)
        return "sent"

    model, middleware = calling("transfer", amount=60), [CheckreinMiddleware()]
    model.messages = iter([*model.messages, AIMessage("Done")])
    return create_agent(model, [transfer], middleware=middleware, checkpointer=InMemorySaver())


def assert_sixty_is_counted_once(admin, run):
    decisions = [run.guard_tool("transfer", {"amount": amount}).decision for amount in (41, 40)]
    assert decisions == ["block", "allow"]
    calls = [step for step in logged(admin, run) if step.type == "tool_call"]
    assert [(step.output, step.error) for step in calls] == [("sent", None)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("questions", [1, 2])
def test_a_tool_that_pauses_is_counted_once(questions, is_async, made, admin, run):
    graph = pausing_graph(made, questions)
    with run:
        for given in [{"messages": [USER]}] + [Command(resume=True)] * questions:
            asyncio.run(graph.ainvoke(given, THREAD)) if is_async else graph.invoke(given, THREAD)
        assert made == [60]
        assert_sixty_is_counted_once(admin, run)


def test_a_pause_is_taken_up_in_a_later_run_and_only_once(made, admin, agent):
    graph = pausing_graph(made)
    with admin.agent_run(agent):
        graph.invoke({"messages": [USER]}, THREAD)
    paused = graph.get_state(THREAD).config
    with admin.agent_run(agent) as run:
        graph.invoke(Command(resume=True), THREAD)
        assert_sixty_is_counted_once(admin, run)
    with admin.agent_run(agent):
        again = graph.invoke(Command(resume=True), paused)
    assert made == [60] and "__interrupt__" not in again


def test_a_tool_that_pauses_is_not_given_redacted_arguments(made, admin, agent, run):
    admin.agents.update(agent, redact={"fields": ["amount"]})
    graph = pausing_graph(made)
    with run:
        graph.invoke({"messages": [USER]}, THREAD)
        graph.invoke(Command(resume=True), THREAD)
        assert made == [60]
        assert_sixty_is_counted_once(admin, run)


def test_the_kill_stops_a_tool_that_has_paused(made, admin, agent, run):
    graph = pausing_graph(made)
    with pytest.raises(RunStopped), run:
        graph.invoke({"messages": [USER]}, THREAD)
        admin.agents.kill(agent)
        graph.invoke(Command(resume=True), THREAD)
    assert made == []


def test_a_pydantic_ai_tool_that_pauses_is_counted_once(made, admin, run):
    def transfer(ctx: pydantic_ai.RunContext, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        made.append(amount)
        return "sent"

    agent = pydantic_ai.Agent(
        saying(ToolCallPart("transfer", {"amount": 60}, "c1")),
        tools=[transfer],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[CheckreinCapability(run)],
    )
    history = asyncio.run(agent.run("Go")).all_messages()
    results = pydantic_ai.DeferredToolResults(approvals={"c1": True})
    asyncio.run(agent.run(message_history=history, deferred_tool_results=results))
    assert made == [60]
    assert_sixty_is_counted_once(admin, run)
