"""A tool runs only on a verdict, at most once, and its step is not lost."""

import asyncio
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from checkrein import ApiError, AsyncCheckrein, Checkrein, NotJson, Unavailable
from checkrein._steps import LEFT_OUT
from conftest import REFUND, logged, person
from servers import KEY, Server

SMALL, LARGE = {"amount": 40}, {"amount": 900}
FAULTS = [
    "drop",
    "lose_reply",
    (500, {"message": "oops"}),
    (502, b"<html>"),
    (401, {}),
    (302, b""),
    (200, b"<html>"),
    (200, b"[]"),
    (200, {}),
    (200, {"decision": "allow"}),
    (200, {"results": [{}]}),
    (200, {"results": [{"status": 200, "body": {"decision": "maybe"}}]}),
]


def hurried(run, seconds):
    """Shortens the client's timeout only now, so that a slow start cannot fail the test."""
    run._session.api.link.timeout = seconds
    return run


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_nothing_but_a_verdict_lets_a_tool_run(fault, connect, proxy, agent, ledger):
    run = connect(proxy.url, max_retries=0).agent_run(agent)
    proxy.fail("/", fault)
    outcome = run.call_tool("refund", SMALL, ledger)
    assert (outcome.status, ledger) == ("unavailable", [])
    with pytest.raises((Unavailable, ApiError)):
        run.guard_tool("refund", SMALL)


def test_a_server_that_hangs_runs_no_tool(connect, proxy, agent, ledger):
    run = hurried(connect(proxy.url, max_retries=0).agent_run(agent), 0.05)
    proxy.fail("/", "hang")
    assert (run.call_tool("refund", SMALL, ledger).status, ledger) == ("unavailable", [])


def test_a_lost_reply_is_retried_under_one_key(client, proxy, admin, agent):
    limited = {**REFUND, "policy": {"rate_limit": {"max": 1, "period": "monthly"}}}
    admin.agents.update(agent, tools=[limited])
    proxy.fail("/", "lose_reply", times=1)
    run = client.agent_run(agent)
    proxy.fail("/", "lose_reply", times=1)
    run.log_step("llm_turn", cost_usd=0.3)
    proxy.fail("/", "lose_reply", times=1)
    assert run.guard_tool("refund", SMALL).decision == "allow"
    assert (len(proxy.seen), len({request["key"] for request in proxy.seen})) == (6, 3)
    [summary] = admin.list_agent_runs(agent_id=agent).runs
    assert (summary.steps, summary.usd) == (1, 0.3)
    assert run.guard_tool("refund", SMALL).policy_rule == "rate_limit"


def test_a_refusal_is_not_retried_and_connections_are_reused(run, proxy):
    with pytest.raises(ApiError):
        run.log_step("nonsense")
    run.guard_tool("refund", SMALL)
    assert (len(proxy.seen), len({request["port"] for request in proxy.seen})) == (3, 1)


def test_a_claim_whose_replies_are_lost_is_still_ours(run, admin, proxy):
    approval = run.guard_tool("refund", LARGE).approval_id
    admin.resolve_agent_approval(approval, "approve")
    proxy.fail("/claim", "lose_reply", times=4)
    assert run.wait_for_approval(approval, poll_ms=1).validated_args == LARGE
    assert len({request["key"] for request in proxy.requests("/claim")}) == 1
    again = run.wait_for_approval(approval)
    assert (again.status, again.reason) == ("timeout", "already_claimed")


def test_of_eight_workers_one_dispatches_an_approval(admin, agent, ledger):
    with admin.agent_run(agent) as run:
        approval = run.call_tool("refund", LARGE, ledger).approval_id
    assert admin.dispatch_approved(approval, ledger).status == "pending"
    admin.resolve_agent_approval(approval, "approve")
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: admin.dispatch_approved(approval, ledger), range(8)))
    assert sorted(outcome.status for outcome in outcomes) == ["ok"] + ["timeout"] * 7
    assert ledger == [LARGE]
    assert [step.late for step in logged(admin, run)] == [True]
    assert not admin.get_agent_approval(approval).outcome_unknown


def test_an_approval_does_not_outrank_the_kill_switch(run, admin, agent, ledger):
    approval = run.guard_tool("refund", LARGE).approval_id
    admin.resolve_agent_approval(approval, "approve")
    admin.agents.update(agent, kill_switch=True)
    assert (run.dispatch_approved(approval, ledger).status, ledger) == ("halted", [])


def test_an_expired_approval_is_a_timeout(run, admin, agent):
    admin.agents.update(agent, approval_timeout_seconds=0.05)
    result = run.wait_for_approval(run.guard_tool("refund", LARGE).approval_id)
    assert (result.status, result.reason, run.halted) == ("timeout", "expired", False)


def test_a_long_poll_outlives_the_clients_timeout(connect, proxy, agent):
    run = connect(proxy.url).agent_run(agent)
    approval = run.guard_tool("refund", LARGE).approval_id
    result = hurried(run, 0.5).wait_for_approval(approval, timeout_ms=600)
    assert (result.status, result.reason) == ("timeout", "pending")
    assert len(proxy.requests("wait=")) == 1


def test_a_wait_outlasts_a_crash_of_the_server(connect, tmp_path, ledger):
    with Server(tmp_path) as server, Checkrein(server.url, KEY) as admin:
        admin.agents.create("payer", tools=[REFUND])

        def crash_then_approve(approval):
            server.kill()
            server.start()
            admin.resolve_agent_approval(approval, "approve")

        run = connect(server.url, max_retries=0).agent_run("payer")
        approval = run.guard_tool("refund", LARGE).approval_id
        with person(admin, "payer", crash_then_approve):
            assert run.wait_for_approval(approval, poll_ms=20).status == "approved"


def test_a_turn_is_guarded_in_one_round_trip(run, proxy, ledger):
    calls = [("refund", SMALL), ("refund", {}), ("", {}), ("refund", LARGE), ("other", {"n": 1})]
    statuses = [outcome.status for outcome in run.call_tools(calls, ledger)]
    assert statuses == ["ok", "blocked", "unavailable", "pending", "ok"]
    assert ledger == [SMALL, {"n": 1}]
    assert (len(proxy.requests("/batch")), proxy.requests("guard-tool")) == (1, [])


@pytest.mark.parametrize(
    ("turn", "ran"), [([{}, SMALL], []), ([SMALL, {}], []), ([SMALL, {"amount": 1}], [SMALL])]
)
def test_a_call_that_halts_the_run_stops_the_rest_of_its_turn(turn, ran, client, agent, ledger):
    run = client.agent_run(agent, max_steps=1)
    outcomes = run.call_tools([("refund", args) for args in turn], ledger)
    assert (ledger, outcomes[1].status, run.halt_reason) == (ran, "halted", "budget_steps")


def test_an_allow_is_not_held_while_a_person_thinks(run, admin, agent, ledger):
    with person(admin, agent, lambda id: admin.resolve_agent_approval(id, "approve")):
        outcomes = run.call_tools(
            [("refund", LARGE), ("refund", SMALL)], ledger, on_escalate="wait"
        )
    assert (ledger, [outcome.args for outcome in outcomes]) == ([SMALL, LARGE], [LARGE, SMALL])


def test_arguments_without_a_faithful_json_form_are_blocked(run, ledger):
    loop = {}
    loop["self"] = loop
    amounts = [float("nan"), float("-inf"), Decimal("NaN"), Decimal("500.00000000000000000001")]
    calls = [("refund", {"amount": amount}) for amount in [*amounts, object(), loop, 1]]
    outcomes = run.call_tools(calls, ledger)
    assert [outcome.status for outcome in outcomes] == ["blocked"] * 6 + ["ok"]
    assert "valid JSON" in outcomes[0].text
    with pytest.raises(NotJson):
        run.guard_tool("refund", {"amount": object()})


def test_any_result_is_logged_with_the_arguments_as_they_were(run, admin):
    def tool(_, args):
        args.clear()
        return {"ratio": float("nan"), "raw": b"\xff"}

    assert run.call_tool("refund", SMALL, tool).logged
    [step] = logged(admin, run)
    assert (step.input, step.output) == (SMALL, {"ratio": "NaN", "raw": "b'\\xff'"})


def test_a_result_too_large_to_store_still_leaves_its_step(connect, server, admin, agent):
    run = connect(server.url).agent_run(agent)
    outcome = run.call_tool("refund", SMALL, lambda *_: "x" * (11 << 20))
    assert (len(outcome.result), outcome.logged) == (11 << 20, True)
    [step] = logged(admin, run)
    assert (step.input, step.output) == (SMALL, LEFT_OUT)


@pytest.mark.parametrize("fault", ["drop", "lose_reply"])
def test_an_unlogged_step_holds_back_tools_until_it_is_sent(fault, run, proxy, admin, ledger):
    proxy.fail("/steps", fault)
    first = run.call_tool("refund", SMALL, ledger)
    assert (first.text, first.logged) == ("paid", False)
    assert run.call_tool("refund", {"amount": 2}, ledger).status == "unavailable"
    proxy.heal()
    assert run.call_tool("refund", {"amount": 3}, ledger).logged
    assert [step.input for step in logged(admin, run)] == ledger == [SMALL, {"amount": 3}]


def test_an_unlogged_step_holds_back_the_rest_of_its_turn(run, proxy, ledger):
    proxy.fail("/steps", "drop")
    outcomes = run.call_tools([("refund", SMALL), ("refund", {"amount": 2})], ledger)
    assert (ledger, outcomes[1].status) == ([SMALL], "unavailable")


@pytest.mark.parametrize("last", ["end", "flush", "close"])
def test_an_unlogged_step_is_sent_on_the_way_out(last, client, run, proxy, admin, ledger):
    proxy.fail("/steps", "drop")
    run.call_tool("refund", SMALL, ledger)
    proxy.heal()
    getattr(run if last == "end" else client, last)()
    assert [step.late for step in logged(admin, run)] == [False]


@pytest.mark.parametrize("seed", range(3))
def test_under_random_faults_the_trace_is_exactly_what_ran(
    seed, connect, proxy, admin, agent, ledger
):
    run, dice = connect(proxy.url, max_retries=0).agent_run(agent), random.Random(seed)
    for index in range(40):
        proxy.heal()
        fault = dice.choice(["drop", "lose_reply", (503, {})])
        proxy.fail(dice.choice(["/steps", "/batch"]), fault, times=dice.randrange(4))
        run.call_tool("refund", {"amount": dice.choice([index, -1, 900])}, ledger)
    proxy.heal()
    run.end()
    assert ledger and all(0 <= args["amount"] <= 500 for args in ledger)
    assert [step.input for step in logged(admin, run)] == ledger


def test_a_failure_to_end_does_not_hide_the_blocks_own_error(proxy, agent):
    client = Checkrein(proxy.url, KEY, max_retries=0)
    proxy.fail("/end", "drop")
    with pytest.raises(KeyError), client.agent_run(agent):
        raise KeyError
    with pytest.raises(Unavailable), client.agent_run(agent):
        pass


def each_gets_its_own_verdict(run, worker):
    for index in range(30):
        args = {"amount": index, "worker": worker}
        assert run.guard_tool("refund", args).validated_args == args


def test_threads_share_a_run(admin, agent):
    run = admin.agent_run(agent)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda worker: each_gets_its_own_verdict(run, worker), range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_shares_no_connection_and_does_not_end_the_run(proxy, admin, agent):
    def child():
        each_gets_its_own_verdict(run, "child")
        run.__exit__(None, None, None)

    with Checkrein(proxy.url, KEY) as client, client.agent_run(agent) as run:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert (process.exitcode, admin.get_agent_run(run.id).status) == (0, "running")
    parent, *forked, ending = (request["port"] for request in proxy.seen)
    assert parent == ending and parent not in forked


def test_one_async_client_serves_many_loops(server, agent):
    client = AsyncCheckrein(server.url, KEY)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda _: asyncio.run(client.agents.get(agent)).id, range(4))
        assert list(found) == [agent] * 4


def test_a_cancelled_tool_is_logged_and_its_run_fails(server, admin, agent):
    async def scenario():
        async with AsyncCheckrein(server.url, KEY) as client:
            run, started = await client.agent_run(agent), asyncio.Event()

            async def slow(*_):
                started.set()
                await asyncio.Event().wait()

            async def work():
                async with run:
                    await run.call_tool("refund", SMALL, slow)

            task = asyncio.create_task(work())
            await started.wait()
            # Again and again, as a cancel scope does.
            while task.cancel():
                await asyncio.sleep(0)
            assert task.cancelled()
            return run

    run = asyncio.run(scenario())
    assert [step.error for step in logged(admin, run)] == ["CancelledError()"]
    assert admin.get_agent_run(run.id).status == "failed"


def test_a_cancelled_wait_claims_nothing(server, admin, agent, ledger):
    run, asked = admin.agent_run(agent).as_async(), threading.Event()

    async def scenario():
        task = asyncio.create_task(run.call_tool("refund", LARGE, ledger, on_escalate="wait"))
        await asyncio.to_thread(asked.wait)
        task.cancel()
        [approval] = admin.list_agent_approvals(agent_id=agent).approvals
        admin.resolve_agent_approval(approval.id, "approve")
        await asyncio.wait([task])
        assert ledger == []
        assert (await run.dispatch_approved(approval.id, ledger)).status == "ok"

    with person(admin, agent, lambda _: asked.set()):
        asyncio.run(scenario())
