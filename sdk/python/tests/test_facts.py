"""Every allowed call ends as a step, so that no fact stays in doubt. Sessions and users' words."""

import asyncio
import uuid
from contextlib import suppress

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from pydantic_ai.messages import ToolCallPart

from checkrein import AsyncCheckrein, tool_spec
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability
from conftest import logged
from frameworks import FRAMEWORK_LOOPS, LOOPS, USER
from models import Llm
from servers import KEY
from test_every_tool import DONE, call, calling, saying

#: `close` may be called only while no refund is in progress.
SETTLED = {
    "tools": "close",
    "facts": {"refunds": {"from": "refund", "all": True, "scope": "session"}},
    "policy": {"require": {"that": "size(refunds) >= 0"}},
}


@pytest.fixture
def run(admin, agent):
    admin.agents.update(agent, policies=[SETTLED])
    return admin.agent_run(agent, session=str(uuid.uuid4()))


def is_settled(admin, run):
    other = admin.agent_run(run.agent_id, session=admin.get_agent_run(run.id).session)
    return other.guard_tool("close", {}).decision == "allow"


def steps(admin, run, kind):
    return [step for step in logged(admin, run) if step.type == kind]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("error", [LookupError, TimeoutError, asyncio.CancelledError])
def test_a_call_that_raises_is_logged_as_it_was_allowed(loop, error, admin, run):
    during = []

    def pay(amount):
        during.append(is_settled(admin, run))
        raise error

    with suppress(Exception, asyncio.CancelledError):
        LOOPS[loop](run, pay, Llm({"amount": 5}), {"log_turns": False})
    [step] = steps(admin, run, "tool_call")
    assert (step.input, error.__name__ in step.error) == ({"amount": 5}, True)
    assert (during, is_settled(admin, run)) == ([False], True)


async def refund(amount: float) -> str:
    """Never ends."""
    await asyncio.Event().wait()


async def agents_timeout(run):
    tools = [agents.function_tool(refund, timeout=1)]
    agent = agents.Agent("a", model=Llm({"amount": 5}).agents(), tools=tools)
    await agents.Runner.run(guard_agent(agent, run), "Go")


async def pydantic_timeout(run):
    tools, guard = [pydantic_ai.Tool(refund, timeout=0.01)], CheckreinCapability(run)
    model = Llm({"amount": 5}).pydantic_ai()
    await pydantic_ai.Agent(model, tools=tools, capabilities=[guard]).run("Go")


@pytest.mark.parametrize("drive", [agents_timeout, pydantic_timeout])
def test_a_call_that_its_framework_times_out_is_logged(drive, server, admin, run):
    async def main():
        async with AsyncCheckrein(server.url, KEY) as client:
            await drive((await client.resume_agent_run(run.id)).run)

    asyncio.run(main())
    [step] = steps(admin, run, "tool_call")
    assert (step.input, bool(step.error), is_settled(admin, run)) == ({"amount": 5}, True, True)


@pytest.mark.parametrize("number", ["3.14159265358979323846", "1e400", "1e-400", "1.50", "9" * 30])
def test_a_number_that_a_float_rounds_still_ends_its_call(number, admin, run):
    assert run.call_tool("refund", f'{{"amount": 1, "x": {number}}}', lambda *_: "paid").ran
    [step] = steps(admin, run, "tool_call")
    assert isinstance(step.input, dict) == (number in ("1.50", "9" * 30))
    assert is_settled(admin, run)


CALLS = [("refund", {"amount": 1}), ("refund", '{"amount": 2}')]
INPUTS = [{"amount": 1}, {"amount": 2}]


@pytest.mark.parametrize("cut", ["interrupt", "halt"])
def test_the_rest_of_a_turn_that_is_cut_short_is_logged(cut, admin, run):
    def dispatch(name, args):
        args.clear()
        if cut == "interrupt":
            raise KeyboardInterrupt
        run.halt()

    with suppress(KeyboardInterrupt):
        run.call_tools(CALLS, dispatch)
    run.end()
    first, second = steps(admin, run, "tool_call")
    assert [first.input, second.input] == INPUTS
    assert "did not run" in second.error
    assert is_settled(admin, run)


def test_calls_that_are_cancelled_while_they_are_judged_are_logged(proxy, admin, run):
    async def main():
        loop = asyncio.get_running_loop()
        async with AsyncCheckrein(proxy.url, KEY) as client:
            own = (await client.resume_agent_run(run.id)).run
            proxy.fail("/batch", lambda: loop.call_soon_threadsafe(task.cancel), times=1)
            task = asyncio.create_task(own.call_tools(CALLS, pytest.fail))
            await asyncio.wait([task])
            assert task.cancelled()

    asyncio.run(main())
    assert [step.input for step in steps(admin, run, "tool_call")] == INPUTS
    assert is_settled(admin, run)


def test_a_users_words_count_for_their_session(client, admin, agent):
    seen = {"seen_in": {"field": "amount", "user": True, "scope": "session"}}
    tool = tool_spec(refund, policy=seen, facts={"last": {"from": "refund", "optional": True}})
    assert "last" in admin.agents.update(agent, tools=[tool]).tools[0]["facts"]
    session = str(uuid.uuid4())
    first, second = (client.agent_run(agent, session=session) for _ in range(2))
    assert first.log_user_message("Refund 40 please")
    runs = second, client.agent_run(agent)
    assert [each.guard_tool("refund", {"amount": 40}).decision for each in runs] == [
        "allow",
        "block",
    ]
    assert [each.id for each in client.list_agent_runs(session=session).runs] == [
        second.id,
        first.id,
    ]


def test_shared_policies_are_replayed(admin, run):
    run.call_tool("refund", {"amount": 1}, lambda *_: "paid")
    policies = [{"tools": "ref*", "policy": {"require": {"id": "never", "that": "false"}}}]
    for replay in (
        admin.agents.replay(run.agent_id, policies=policies),
        admin.replay_agent_run(run.id, policies=policies),
    ):
        assert [change["rule"] for change in replay.report.changes] == ["never"]


@pytest.mark.parametrize("loop", [name for name in FRAMEWORK_LOOPS if "langgraph" not in name])
@pytest.mark.parametrize("logs", [True, False])
def test_a_framework_logs_the_prompt_if_asked(loop, logs, admin, run):
    LOOPS[loop](run, lambda _: "paid", Llm({"amount": 5}), {"log_user_messages": logs})
    assert [step.input for step in steps(admin, run, "user_message")] == ["Refund it"] * logs
    assert (logged(admin, run)[0].type == "user_message") == logs


def with_langchain(run, prompt, tools):
    guard = CheckreinMiddleware(run, log_user_messages=True)
    graph = create_agent(calling("delegate"), tools, middleware=[guard])
    return graph.ainvoke({"messages": [{**USER, "content": [{"type": "text", "text": prompt}]}]})


def with_agents(run, prompt, tools):
    model = Llm({}).agents(*[call("delegate")] * len(tools), DONE)
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(each) for each in tools])
    said = [{"role": "user", "content": "Earlier"}, {"role": "user", "content": prompt}]
    return agents.Runner.run(guard_agent(agent, run, log_user_messages=True), input=said)


def with_pydantic(run, prompt, tools):
    model = saying(*[ToolCallPart("delegate")] * len(tools))
    guard = CheckreinCapability(run, log_user_messages=True)
    return pydantic_ai.Agent(model, tools=tools, capabilities=[guard]).run([prompt])


@pytest.mark.parametrize("start", [with_langchain, with_agents, with_pydantic])
def test_a_subagents_prompt_is_not_the_users(start, admin, run):
    async def delegate() -> str:
        """Delegates."""
        await start(run, "From the model", [])
        return "done"

    asyncio.run(start(run, "From the user", [delegate]))
    assert [step.output for step in steps(admin, run, "tool_call")][-1] == "done"
    assert [step.input for step in steps(admin, run, "user_message")] == ["From the user"]
