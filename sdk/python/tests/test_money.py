"""Usage, reservations, budgets across runs, child runs and top-ups."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from checkrein import ApiError, AsyncCheckrein, BudgetExhausted, Checkrein, RunStopped, Unavailable
from conftest import logged
from models import Counts
from servers import KEY

#: $0.25.
QUARTER = {"model": "test-model", "usage": {"prompt_tokens": 125_000, "completion_tokens": 0}}
THOUGHTS = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "thoughtsTokenCount": 900}


def test_the_server_counts_and_prices_raw_usage(client, agent):
    run = client.agent_run(agent, max_usd=1)
    cached = Counts().openai("prompt_tokens", "completion_tokens")
    run.log_step("llm_turn", model="test-model", usage=cached)
    assert run.log_turn({"modelVersion": "test-model", "usageMetadata": THOUGHTS}, output="Hi")
    assert run.log_step("llm_turn", model="house-7b", usage=cached).halt
    assert run.halt_reason == "unpriced_usage"
    steps = client.get_agent_run(run.id).steps
    spent = [(step.tokens, step.cost_usd, step.output) for step in steps]
    assert spent == [(10_500, 0.012, None), (2000, 0.01, "Hi"), (10_500, 0, None)]


def test_of_twenty_threads_only_those_that_fit_call_the_model(admin, agent):
    run, everyone = admin.agent_run(agent, max_usd=1), threading.Barrier(20, timeout=60)

    def call():
        everyone.wait()
        return QUARTER

    def worker(_):
        try:
            return run.with_reservation(call, cost_usd=0.25)
        except BudgetExhausted:
            everyone.wait()

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(worker, range(20))).count(QUARTER) == 4
    trace = admin.get_agent_run(run.id)
    assert (trace.usd, trace.late.usd, trace.presumed.usd, run.halted) == (1, 0, 0, True)


def test_of_twenty_tasks_four_get_a_hold_and_nothing_halts(server, agent):
    async def scenario():
        async with AsyncCheckrein(server.url, KEY) as client:
            run = await client.agent_run(agent, max_usd=1)
            asking = [run.reserve(cost_usd=0.25) for _ in range(20)]
            return run, await asyncio.gather(*asking, return_exceptions=True)

    run, answers = asyncio.run(scenario())
    refusals = [answer.status for answer in answers if isinstance(answer, BudgetExhausted)]
    assert (refusals, run.halted) == ([402] * 16, False)


def test_a_hold_is_settled_at_the_true_cost_or_released(client, agent):
    run = client.agent_run(agent, max_usd=1)
    assert run.with_reservation(lambda: QUARTER, cost_usd=1) is QUARTER
    first, second = run.reserve(cost_usd=Decimal("0.5")), run.reserve(cost_usd=0.25, tokens=9)
    assert {held.id for held in client.resume_agent_run(run.id).reservations} == {
        first.id,
        second.id,
    }
    run.log_step("llm_turn", cost_usd=0.1, reservation_id=first.id)
    run.release(second.id)
    trace = client.get_agent_run(run.id)
    assert (trace.usd, trace.reserved.usd) == (0.35, 0)
    with pytest.raises(ApiError) as refusal:
        run.release(first.id)
    assert refusal.value.status == 404


def test_a_hold_for_a_model_gives_the_call_its_limit(client, agent):
    run, limits = client.agent_run(agent, max_tokens=200_000), []
    call = {"model": "test-model", "input_tokens": 74_000, "max_output_tokens": 2000}
    for _ in range(2):
        run.with_reservation(lambda limit: limits.append(limit) or QUARTER, **call)
    assert limits == [2000, 1000]


def test_usage_that_never_arrives_becomes_presumed_spend(client, agent):
    def broken_stream():
        raise ConnectionResetError

    run = client.agent_run(agent, max_usd=0.5)
    with pytest.raises(ConnectionResetError):
        run.with_reservation(broken_stream, cost_usd=0.4, ttl_seconds=0.05)
    for _ in range(2000):
        if presumed := client.get_agent_run(run.id).presumed.usd:
            break
        time.sleep(0.01)
    assert (presumed, client.resume_agent_run(run.id).reservations[0].status) == (0.4, "presumed")
    with pytest.raises(BudgetExhausted):
        run.reserve(cost_usd=0.4)


def test_a_cancelled_call_or_an_unread_stream_keeps_its_hold(admin, agent):
    run = admin.agent_run(agent, max_tokens=100)

    async def cancelled():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run.as_async().with_reservation(cancelled, tokens=40))
    run.with_reservation(lambda: iter([QUARTER]), tokens=40)
    assert (run.halt_reason, admin.get_agent_run(run.id).presumed.tokens) == ("unpriced_usage", 80)


def test_lost_replies_make_one_hold_and_one_step(client, proxy, admin, agent):
    run = client.agent_run(agent, max_usd=1)
    proxy.fail("/reservations", "lose_reply", times=1)
    proxy.fail("/steps", "lose_reply")
    assert run.with_reservation(lambda: QUARTER, cost_usd=0.5) is QUARTER
    with pytest.raises(Unavailable):
        run.reserve(cost_usd=0.1)
    proxy.heal()
    run.end()
    trace = admin.get_agent_run(run.id)
    assert (len(logged(admin, run)), trace.usd, trace.presumed.usd) == (1, 0.25, 0)


@pytest.mark.parametrize("fault", ["drop", (500, {}), (200, {})], ids=str)
def test_without_a_hold_the_model_is_not_called(fault, run, proxy):
    proxy.fail("/reservations", fault)
    with pytest.raises(Unavailable):
        run.with_reservation(pytest.fail, cost_usd=0.1)


def test_the_kill_switch_refuses_a_reservation(run, admin, agent):
    admin.agents.update(agent, kill_switch=True)
    with pytest.raises(RunStopped):
        run.with_reservation(pytest.fail, cost_usd=0.1)
    assert run.halt_reason == "kill_switch"


def test_a_subjects_budget_spans_runs(client, agent, ledger):
    client.agents.update(agent, budgets=[{"period": "monthly", "per": "subject", "max_usd": 1}])
    first, second = (client.agent_run(agent, subject="ana é") for _ in range(2))
    assert first.log_step("llm_turn", cost_usd=1).halt_scope == "subject"
    assert second.call_tool("refund", {"amount": 1}, ledger).status == "halted"
    with pytest.raises(RunStopped) as stop:
        second.raise_if_halted()
    assert (stop.value.halt_reason, stop.value.halt_scope) == ("budget_usd", "subject")
    assert client.resume_agent_run(second.id).run.halt_scope == "subject"
    with pytest.raises(BudgetExhausted):
        client.agent_run(agent, subject="ana é")
    assert not client.agent_run(agent, subject="bo").halted
    [bucket] = client.agents.spend(agent, subject="ana é")
    assert (bucket.subject, bucket.spent.usd, bucket.reserved.usd) == ("ana é", 1, 0)
    listed = client.list_agent_runs(agent_id=agent, subject="ana é").runs
    assert [each.subject for each in listed] == ["ana é"] * 2


def test_a_child_spends_its_parents_budget_and_halts_with_it(client, agent, ledger):
    parent = client.agent_run(agent, max_usd=1)
    child = client.agent_run(agent, parent_run_id=parent.id)
    child.log_step("llm_turn", cost_usd=1)
    assert (child.halt_reason, child.halt_scope) == ("parent", "ancestor")
    assert [each.id for each in client.list_agent_runs(parent_run_id=parent.id).runs] == [child.id]

    parent = client.agent_run(agent)
    child = client.agent_run(agent, parent_run_id=parent.id)
    parent.halt()
    assert child.call_tool("refund", {"amount": 1}, ledger).status == "halted"
    assert (child.halt_reason, ledger) == ("parent", [])


def test_a_top_up_resumes_a_run_and_its_handles(client, connect, server, agent, ledger):
    key = client.request("POST", "/keys", {"name": "worker", "role": "agent"})["key"]
    run = connect(server.url, key).agent_run(agent, max_usd=1, max_steps=9)
    run.log_step("llm_turn", cost_usd=1)
    with pytest.raises(ApiError) as refusal:
        run.set_budget(max_usd=2)
    run.refresh()
    assert (refusal.value.status, run.halt_reason) == (403, "budget_usd")

    assert client.set_agent_run_budget(run.id, max_usd=2).status == "running"
    run.refresh()
    assert (run.halt_reason, run.budget.max_usd, run.budget.max_steps) == (None, 2, 9)
    assert run.call_tool("refund", {"amount": 1}, ledger).status == "ok"

    other = connect(server.url).agent_run(agent, max_usd=0)
    assert other.halted
    other.set_budget(max_usd=None)
    assert (other.halted, other.budget.max_usd) == (False, None)


def test_a_halt_heard_during_a_refresh_is_not_lifted(proxy, agent):
    with Checkrein(proxy.url, KEY) as client:
        run = client.agent_run(agent)
        proxy.fail("/resume", run.halt, times=1)
        run.refresh()
        assert run.halt_reason == "manual"
