"""Checked by mypy and never run: the one body of a method has the right type in each form."""

from typing_extensions import assert_type

from checkrein import AsyncCheckrein, AsyncRun, Checkrein, Run, guarded, tool_spec
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.records import Agent, Verdict


@guarded(on_escalate="wait")
def double(number: int) -> int:
    return number * 2


def blocking(client: Checkrein) -> None:
    run = assert_type(client.agent_run("agent"), Run)
    assert_type(run.guard_tool("tool", {}), Verdict)
    assert_type(client.resume_agent_run("id").run, Run)
    assert_type(client.agents.create("agent", max_usd=1), Agent)
    assert_type(guard_anthropic_tool_uses(run, [], print).halted, bool)
    assert_type(double(1), int)
    client.agents.create("agent", maxUsd=1)  # type: ignore[call-arg]
    client.agents.create("agent", budgets=[{"period": "daily", "per": "subject", "max_usd": 1}])
    client.agents.create("agent", budgets=[{"period": "run"}])  # type: ignore[typeddict-item]
    assert_type(run.with_reservation(lambda: "reply", cost_usd=1), str)
    tool_spec(double, policy={"requires_prior": [{"tool": "a", "on_violation": "escalate"}]})
    tool_spec(double, policy={"max_total": {"field": "n", "limit": 1}})  # type: ignore[arg-type]


async def awaiting(client: AsyncCheckrein) -> None:
    run = assert_type(await client.agent_run("agent"), AsyncRun)
    assert_type(await run.guard_tool("tool", {}), Verdict)
    assert_type((await guard_anthropic_tool_uses(run, [], print)).halted, bool)
    assert_type(await run.with_reservation(lambda: client.agents.get("a"), tokens=1), Agent)
    run.guard_tool("tool", {})  # type: ignore[unused-coroutine]
