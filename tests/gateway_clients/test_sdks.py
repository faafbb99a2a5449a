"""Each SDK and framework, streamed and not, through the gateway.

Every conversation goes on past the turn that the gateway changed, so the stand-in also judges what
the gateway puts back.
"""

from decimal import Decimal
from itertools import repeat

import pytest

from clients import CLIENTS, PATIENCE, PROMPTS, Conversation
from gateway import (
    REFUND_RULES,
    Agent,
    assert_accounted,
    assert_halted_at_cap,
    kill_during_stall,
    provider_urls,
)
from standin import KEY, Call, Refusal, Turn

pytestmark = [
    pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS.keys()),
]

# The answers to the last result, and to the second prompt.
ENDING = [Turn("Done."), Turn("You are welcome.")]
ENDING_TEXT = "Done.You are welcome."
GUIDANCE = "exceeds the limit of 500"


def refunding(*amounts, text="", **more):
    return Turn(text, tuple(Call("refund", {"amount": amount}) for amount in amounts), **more)


def amounts(calls):
    return [call["amount"] for call in calls]


@pytest.fixture
def agent(gateway):
    return Agent(gateway, tools=[REFUND_RULES], max_usd=5)


@pytest.fixture
def talk(gateway, agent, provider, client, streams):
    def start(script):
        provider.play(script)
        return Conversation(gateway.urls, agent.key, streams).start(client)

    return start


@pytest.fixture
def talk_directly(provider, client, streams):
    def start(script):
        provider.play(script)
        return Conversation(provider_urls(provider.url), KEY, streams).start(client)

    return start


def assert_refunds_are_made(start, provider):
    seen = start([refunding(10, text="Checking."), refunding(20, 30), *ENDING]).finish()

    assert (sorted(seen.refunds), seen.text) == ([10, 20, 30], f"Checking.{ENDING_TEXT}")
    assert provider.refusals == []
    assert len(provider.turns) == 4
    assert "paid 20" in provider.turns[2].results[1]


def test_direct_calls_are_made(talk_directly, provider):
    assert_refunds_are_made(talk_directly, provider)


def test_direct_refusals_reach_the_caller(talk_directly):
    seen = talk_directly([refunding(10), Refusal("No money is left.", 402)])
    assert (seen.error_status(), seen.refunds) == (402, [10])


def test_allowed_calls_are_made_and_traced_once(talk, agent, provider):
    assert_refunds_are_made(talk, provider)

    run = assert_accounted(agent, provider)
    assert amounts(run.calls()) == [10, 20, 30]
    assert [step["input"] for step in run.steps("user_message")] == PROMPTS


def test_the_model_corrects_a_blocked_call(talk, agent, provider):
    seen = talk([refunding(900, text="Checking."), refunding(50, text="Less."), *ENDING]).finish()

    assert seen.refunds == [50]
    assert seen.text.endswith(ENDING_TEXT)
    assert "Less." in seen.text
    _, *later = provider.turns
    assert [len(turn.results) for turn in later] == [1, 2, 2]
    assert all(GUIDANCE in turn.results[0] for turn in later)
    run = assert_accounted(agent, provider)
    assert (amounts(run.calls("block")), amounts(run.calls())) == ([900], [50])


def test_a_blocked_call_is_left_out_from_beside_an_allowed_one(talk, agent, provider):
    # The first is the one that Gemini signs, and that follows the reasoning in Responses.
    seen = talk([refunding(900, 20), *ENDING]).finish()

    assert seen.refunds == [20]
    assert GUIDANCE in seen.text
    assert seen.text.endswith(ENDING_TEXT)
    run = assert_accounted(agent, provider)
    assert (amounts(run.calls("block")), amounts(run.calls())) == ([900], [20])


def test_a_model_that_insists_is_asked_twice_more(talk, agent, provider):
    seen = talk([refunding(900), refunding(800), refunding(700), Turn("Sorry.")]).finish()

    assert seen.refunds == []
    assert GUIDANCE in seen.text
    assert seen.text.endswith("Sorry.")
    assert amounts(assert_accounted(agent, provider).calls("block")) == [900, 800, 700]


def test_a_call_is_made_as_its_approver_edited_it(talk, agent, provider):
    seen = talk([refunding(300, text="Checking."), *ENDING])
    approval = agent.held_call()
    assert (approval["args"], seen.refunds) == ({"amount": 300}, [])
    assert not seen.streams or seen.has_text.wait(PATIENCE), "the text waited for the approval"

    agent.approve(approval, {"amount": 200})

    assert (seen.finish().refunds, seen.text) == ([200], f"Checking.{ENDING_TEXT}")
    assert amounts(assert_accounted(agent, provider).calls()) == [200]


def test_a_loop_halts_at_the_cap(talk, agent, provider):
    # A turn costs about three cents. No client's own limit fits, nor later its thinking budget.
    agent.change(max_usd=0.15)
    seen = talk(repeat(refunding(10, output_tokens=3000)))

    assert seen.error_status() == 402
    assert_halted_at_cap(agent, provider, Decimal("0.15"))


def test_the_kill_switch_cuts_an_answer(talk, agent, provider):
    seen = talk([refunding(10, text="Half an answer", stalls=True), *ENDING])
    assert not seen.streams or seen.has_text.wait(PATIENCE), "no text came"

    kill_during_stall(agent, provider)

    assert "kill switch" in str(seen.error()).lower()
    assert seen.streams or seen.error_status() == 403
    assert (seen.refunds, len(provider.exchanges)) == ([], 1)
