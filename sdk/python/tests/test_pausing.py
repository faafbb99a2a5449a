"""`on_escalate="pause"`: the conversation outlives its worker, and the call runs once."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import agents
import pytest
from agents.testing import function_call
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from checkrein import Checkrein, RunStopped, guarded
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_agent, guard_tools
from conftest import REFUND, logged
from conversations import FRAMEWORKS, THREAD, Conversation, agent_graph, chat_model, own_graph
from frameworks import FRAMEWORK_LOOPS, USER, typed
from models import FakeChat, Llm
from servers import KEY, Server
from test_every_tool import DONE, item

#: With `spawn`, each worker is a new interpreter, and takes seconds to import the frameworks.
PROCESSES = multiprocessing.get_context(os.environ.get("CHECKREIN_TEST_WORKERS", "fork"))
PAUSE = {"on_escalate": "pause"}


@pytest.fixture(params=FRAMEWORKS)
def talk(request, tmp_path):
    return lambda *turns: Conversation(request.param, tmp_path, list(turns))


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent)


def go(client, chat, run):
    """As a worker that has only the run's id."""
    with client.resume_agent_run(run.id).run as handle:
        return chat.go(handle)


def approvals(admin, run):
    found = admin.list_agent_approvals(agent_id=run.agent_id).approvals
    return [each.id for each in sorted(found, key=lambda each: each.args.get("amount", 0))]


def copy_of(chat):
    shutil.copytree(chat.folder, chat.folder / "copy", ignore=shutil.ignore_patterns("ledger"))
    return replace(chat, folder=chat.folder / "copy")


def work(url, key, chat, run_id, answers, starting_line):
    with Checkrein(url, key) as client:
        starting_line.wait()
        try:
            answers.send(go(client, chat, SimpleNamespace(id=run_id)))
        except RunStopped:
            answers.send("another worker has finished the run")
        time.sleep(600)


def in_workers(server, run, *chats, key=KEY):
    """Each has a process of its own, which is killed once it has answered."""
    starting_line, pipes = PROCESSES.Barrier(len(chats)), [PROCESSES.Pipe() for _ in chats]
    workers = [
        PROCESSES.Process(target=work, args=(server.url, key, chat, run.id, theirs, starting_line))
        for chat, (_, theirs) in zip(chats, pipes, strict=True)
    ]
    for worker, (_, theirs) in zip(workers, pipes, strict=True):
        worker.start()
        theirs.close()
    try:
        return [ours.recv() for ours, _ in pipes]
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
            assert worker.exitcode == -signal.SIGKILL


def test_a_killed_worker_and_server_resume_with_the_edit(talk, tmp_path):
    chat = talk([10], [20, 900])
    seen = {"seen_in": {"field": "amount", "user": True}, **REFUND["policy"]}
    with Server(tmp_path) as server, Checkrein(server.url, KEY) as admin:
        agent = admin.agents.create("shop", tools=[{**REFUND, "policy": seen}])
        key = admin.keys.create("worker", "agent", agent=agent.id).key
        with Checkrein(server.url, key) as worker:
            run = worker.agent_run(agent.id)
            run.log_user_message("Refund 10 20 900 or 400")
        assert in_workers(server, run, chat, key=key) == [None]
        server.kill()
        server.start()
        assert (admin.get_agent_run(run.id).status, chat.paid) == ("running", [10, 20])

        [approval] = approvals(admin, run)
        admin.resolve_agent_approval(approval, "approve", args={"amount": 400})
        [said] = in_workers(server, run, chat, key=key)

        assert chat.paid == [10, 20, 400]
        assert "paid 20" in said and "paid 400" in said and 'arguments to {"amount": 400}' in said
        trace = admin.get_agent_run(run.id)
        assert (trace.status, trace.usd, len(trace.steps)) == ("completed", 0.036, 8)
        assert [step.approval_id for step in trace.steps[-2:]] == [approval, None]


def test_two_workers_that_resume_at_once_give_one_effect(talk, server, admin, run):
    chat = talk([900])
    go(admin, chat, run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    twin = copy_of(chat)
    said = in_workers(server, run, chat, twin)
    assert chat.paid + twin.paid == [900] and said.count("paid 900") == 1


def test_a_resume_from_an_older_state_is_given_the_logged_result(talk, admin, run):
    chat = talk([900])
    chat.go(run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    twin = copy_of(chat)
    assert chat.go(run) == "paid 900"
    assert "It returned: paid 900" in go(admin, twin, run)
    assert (twin.paid, admin.get_agent_run(run.id).status) == ([], "running")


def test_only_checkrein_approves_and_each_call_pauses_by_itself(talk, admin, run):
    chat = talk([10, 700, 800], [900])
    assert [go(admin, chat, run) for _ in range(3)] == [None] * 3
    first, second = approvals(admin, run)
    admin.resolve_agent_approval(second, "approve")
    assert (go(admin, chat, run), chat.paid) == (None, [10, 800])
    admin.resolve_agent_approval(first, "deny", note="Too old")
    assert (go(admin, chat, run), go(admin, chat, run)) == (None, None)
    *_, third = approvals(admin, run)
    admin.resolve_agent_approval(third, "approve")

    said = go(admin, chat, run)
    assert "denied it (Too old)" in said and "paid 900" in said
    assert (chat.paid, len(approvals(admin, run))) == ([10, 800, 900], 3)
    assert admin.get_agent_run(run.id).step_count == 9


def test_the_model_is_told_of_an_expiry(talk, admin, agent, run):
    admin.agents.update(agent, approval_timeout_seconds=0.001)
    chat = talk([900])
    assert go(admin, chat, run) is None
    run.wait_for_approval(*approvals(admin, run))
    assert "not usable (expired)" in go(admin, chat, run) and not chat.paid


def test_a_call_that_shares_an_earlier_approval_finds_it_again(talk, admin, run):
    approval = run.guard_tool("refund", {"amount": 900}, turn="earlier").approval_id
    chat = talk([900])
    assert go(admin, chat, run) is None
    admin.resolve_agent_approval(approval, "deny", note="No")
    assert "denied it (No)" in go(admin, chat, run) and approvals(admin, run) == [approval]


@pytest.mark.parametrize("route", ["limit=", "/approvals/", "/claim"])
def test_it_stays_paused_while_the_server_is_away(route, talk, proxy, admin, run):
    chat = talk([900])
    go(admin, chat, run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    with Checkrein(proxy.url, KEY, max_retries=0) as client:
        proxy.fail(route, "drop")
        assert (go(client, chat, run), chat.paid) == (None, [])
    assert go(admin, chat, run) == "paid 900"


def test_it_stays_paused_while_the_agent_is_killed(talk, admin, agent, run):
    chat = talk([900])
    go(admin, chat, run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    admin.agents.kill(agent)
    assert (chat.go(run), run.halt_reason, chat.paid) == (None, "kill_switch", [])
    admin.agents.revive(agent)
    assert chat.go(run) == "paid 900"


def test_a_resume_of_a_killed_agent_halts_the_run_for_good(talk, admin, agent, run):
    chat = talk([900])
    go(admin, chat, run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    for switch in (admin.agents.kill, admin.agents.revive):
        switch(agent)
        with pytest.raises(RunStopped):
            go(admin, chat, run)
    assert not chat.paid


def test_an_approval_outlasts_a_cap_that_its_turn_reaches(talk, admin, agent):
    run, chat = admin.agent_run(agent, max_usd=1), talk([10, 900])
    pay = chat.refund

    def spend_it_all(amount):
        while not approvals(admin, run):
            time.sleep(0.005)
        if amount == 10:
            run.log_step("llm_turn", cost_usd=1)
        return pay(amount)

    chat.refund = spend_it_all
    assert (chat.go(run), run.halt_reason) == (None, "budget_usd")
    assert list(run.paused.values()) == approvals(admin, run)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    assert (go(admin, chat, run), chat.paid) == (None, [10])
    admin.set_agent_run_budget(run.id, max_usd=2)
    assert (chat.go(run), chat.paid) == ("paid 10\npaid 900", [10, 900])


@pytest.mark.parametrize("loop", FRAMEWORK_LOOPS)
def test_without_a_pause_an_approval_outlasts_a_cap_too(loop, admin, agent, ledger):
    """The turn that tells the customer to wait is the one that reaches the cap."""
    with suppress(RunStopped), admin.agent_run(agent, max_steps=3) as run:
        FRAMEWORK_LOOPS[loop](run, print, Llm({"amount": 900}), {})
    assert run.halt_reason == "budget_steps"
    [approval] = approvals(admin, run)
    admin.resolve_agent_approval(approval, "approve")
    assert (admin.dispatch_approved(approval, ledger).status, ledger) == ("halted", [])
    admin.set_agent_run_budget(run.id, max_steps=9)
    assert (admin.dispatch_approved(approval, ledger).status, len(ledger)) == ("ok", 1)


def test_it_stays_paused_until_the_last_signature(talk, server, admin, agent, run):
    admin.agents.update(agent, tools=[{**REFUND, "approvals_needed": 2}])
    chat = talk([900])
    go(admin, chat, run)
    [approval] = approvals(admin, run)

    def sign(name, **review):
        with Checkrein(server.url, admin.keys.create(f"{name}-{run.id}", "approver").key) as own:
            return own.resolve_agent_approval(approval, "approve", **review)

    signed = sign("ana", args={"amount": 800})
    assert (signed.status, signed.approvals_needed, len(signed.approvals)) == ("pending", 2, 1)
    assert run.wait_for_approval(approval, timeout_ms=1).reason == "pending"
    assert go(admin, chat, run) is None
    sign("ben", revision=signed.revision)
    assert "paid 800" in go(admin, chat, run) and chat.paid == [800]


def test_a_redacted_call_resumes_with_its_real_arguments(talk, admin, agent, run):
    admin.agents.update(agent, redact={"fields": ["amount", "context"]})
    chat = talk([900])
    assert go(admin, chat, run) is None
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    assert (go(admin, chat, run), chat.paid) == ("paid 900", [900])


def test_what_cannot_pause_refuses_the_setting(run, tmp_path):
    for refuses in (
        lambda: guarded(print, **PAUSE),
        lambda: run.call_tool("refund", {}, print, **PAUSE),
        lambda: guard_anthropic_tool_uses(run, [], print, **PAUSE),
        lambda: guard_tools([], run, **PAUSE),
    ):
        with pytest.raises(ValueError, match="'pause' needs a framework"):
            refuses()
    chat = Conversation("", tmp_path, [[10]])
    for build in (agent_graph, own_graph):
        with pytest.raises(TypeError, match="checkpointer"):
            build(chat, CheckreinMiddleware(run, **PAUSE), None).invoke({"messages": [USER]})
    assert not chat.paid


# LangGraph


def delegating(run, tool):
    asked = AIMessage("", tool_calls=[{"name": tool.__name__, "args": {}, "id": "outer"}])
    model = FakeChat(messages=iter([asked, AIMessage("Done")]))
    guard = CheckreinMiddleware(run, log_turns=False, **PAUSE)
    return create_agent(model, [tool], middleware=[guard], checkpointer=InMemorySaver())


@pytest.mark.parametrize("by_id", [False, True])
def test_the_answer_to_the_guard_does_not_answer_the_tool(by_id, admin, agent, run):
    admin.agents.update(agent, unknown_tools="escalate")
    heard = []

    def wipe() -> str:
        """Wipes everything."""
        heard.append(interrupt("Sure?"))
        return "wiped"

    graph = delegating(run, wipe)

    def answer(state, value):
        [asked] = state["__interrupt__"]
        return graph.invoke(Command(resume={asked.id: value} if by_id else value), THREAD)

    state = answer(graph.invoke({"messages": [USER]}, THREAD), "too soon")
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    state = answer(state, "go on")
    assert (state["__interrupt__"][0].value, heard) == ("Sure?", [])
    assert (answer(state, "sure")["messages"][-2].content, heard) == ("wiped", ["sure"])


def test_a_subagent_pauses_its_parent(admin, run, tmp_path):
    chat = Conversation("", tmp_path, [[10, 900]])
    inner = create_agent(chat_model(chat), [typed(chat.refund)])

    def delegate() -> str:
        """Asks the clerk."""
        return inner.invoke({"messages": [USER]})["messages"][-1].content

    graph = delegating(run, delegate)
    assert "__interrupt__" in graph.invoke({"messages": [USER]}, THREAD)
    assert "__interrupt__" in graph.invoke(None, THREAD)
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    assert graph.invoke(None, THREAD)["messages"][-2].content == "paid 10\npaid 900"
    assert chat.paid == [10, 900]


def test_a_plain_tool_node_does_not_pause_where_other_calls_would_run_again(run, tmp_path):
    chat = Conversation("", tmp_path, [[10, 900]])
    inner = StateGraph(MessagesState).add_node("tools", ToolNode([typed(chat.refund)]))
    inner = inner.add_edge(START, "tools").compile()

    def delegate() -> str:
        """Asks the clerk."""
        return inner.invoke({"messages": [chat_model(chat).invoke([USER])]})["messages"][-1].content

    state = delegating(run, delegate).invoke({"messages": [USER]}, THREAD)
    assert "needs a person's approval" in state["messages"][-2].content and chat.paid == [10]


def test_a_graph_resumes_in_a_later_run(admin, agent, run, tmp_path):
    chat = Conversation("langchain", tmp_path, [[900]])
    chat.go(run)
    run.end()
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    assert chat.go(admin.agent_run(agent)) == "paid 900"
    assert logged(admin, run)[-1].output == "paid 900"


# OpenAI Agents


def resume(agent, result, decide="approve"):
    async def again():
        state = await agents.RunState.from_string(agent, result.to_state().to_string())
        for call in state.get_interruptions() if decide else ():
            getattr(state, decide)(call)
        return await agents.Runner.run(agent, state)

    return asyncio.run(again())


@pytest.mark.parametrize("kind", ["custom", "shell", "apply_patch", "as_tool"])
def test_other_kinds_of_tool_pause(kind, admin, agent, run, ledger):
    admin.agents.update(agent, unknown_tools="escalate", tools=[{"name": "ask", "args_schema": {}}])

    def ran(*args):
        return ledger(kind, args)

    tools, call = (
        [agents.function_tool(typed(ran))],
        function_call("ask", {"input": "Go"}, call_id="o"),
    )
    clerk = agents.Agent("clerk", model=Llm({"amount": 1}).agents(), tools=tools)
    tool = {
        "custom": agents.CustomTool("wipe", "Wipes.", ran),
        "shell": agents.ShellTool(executor=ran),
        "apply_patch": agents.ApplyPatchTool(SimpleNamespace(delete_file=ran)),
        "as_tool": clerk.as_tool("ask", "Asks."),
    }[kind]
    model = Llm({}).agents(call if kind == "as_tool" else item(kind), DONE)
    outer = guard_agent(agents.Agent("outer", model=model, tools=[tool]), run, **PAUSE)

    result = resume(outer, asyncio.run(agents.Runner.run(outer, "Go")))
    assert (len(result.interruptions), len(run.paused), ledger) == (1, 1, [])
    admin.resolve_agent_approval(*approvals(admin, run), "approve")
    assert (resume(outer, result).final_output, len(ledger)) == ("Done", 1)
    assert not run._session.run.paused


@pytest.mark.parametrize(("decide", "status"), [(None, "running"), ("reject", "completed")])
def test_a_call_that_the_program_has_not_approved(decide, status, admin, run, ledger):
    tools = [agents.function_tool(typed(lambda amount: ledger("refund", amount)))]
    agent = agents.Agent("support", model=Llm({"amount": 900}).agents(), tools=tools)
    agent = guard_agent(agent, **PAUSE)
    with run:
        result = asyncio.run(agents.Runner.run(agent, "Go"))
    with admin.resume_agent_run(run.id).run:
        resume(agent, result, decide)
    assert (admin.get_agent_run(run.id).status, ledger) == (status, [])
