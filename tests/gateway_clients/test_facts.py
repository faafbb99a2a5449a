"""What rules know of a tool that has raised, in the frameworks that tell the model of it."""

import pytest

from clients import CLIENTS, Conversation
from gateway import Agent, assert_accounted
from standin import Call, Turn

NEEDS_AN_EARLIER_REFUND = {
    "name": "refund",
    "args_schema": {},
    "facts": {"earlier": {"from": "refund", "all": True}},
    "policy": {"require": {"that": "args.amount < 100 || size(earlier) > 0"}},
}


@pytest.mark.parametrize("client", ["agents_responses", "google_gemini"])
@pytest.mark.parametrize(("first", "made"), [(10, [10, 200]), (13, [])], ids=["paid", "raised"])
def test_only_a_call_that_succeeded_is_a_fact(gateway, provider, client, first, made):
    agent = Agent(gateway, tools=[NEEDS_AN_EARLIER_REFUND])
    calls = [Turn(calls=(Call("refund", {"amount": amount}),)) for amount in (first, 200)]
    provider.play([*calls, Turn("Done."), Turn("You are welcome.")])

    talk = Conversation(gateway.urls, agent.key, streams=False, failing_amount=13)

    assert talk.start(CLIENTS[client]).finish().refunds == made
    assert bool(assert_accounted(agent, provider).steps("tool_call")[0]["error"]) == (not made)
