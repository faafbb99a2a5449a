"""On its defaults, a client outlasts a restart of the server and doubles no write."""

import asyncio
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein import AsyncCheckrein, Checkrein, Unavailable
from conftest import REFUND, logged
from servers import KEY, Server

#: Longer than the retries that a client makes whatever its deadline.
OUTAGE_SECONDS = 0.6
REPLY = {"model": "test-model", "usage": {"input_tokens": 1000, "output_tokens": 0}}
ONCE = {**REFUND, "policy": {**REFUND["policy"], "max_repeats": 1}}


@pytest.fixture(autouse=True)
def short_backoff():
    """These tests are of the real one."""


async def converse(client, done):
    """A blocking client's answers are not awaitable."""

    async def answer(call):
        return await call if asyncio.iscoroutine(call) else call

    paid = []

    def pay(_, args):
        paid.append(args["amount"])

    run = await answer(client.agent_run("shop"))
    held = await answer(run.reserve(cost_usd=0.01))
    await answer(run.log_turn(REPLY, reservation_id=held.id))
    calls = [("refund", {"amount": 40}), ("refund", {"amount": 900})]
    _, large = await answer(run.call_tools(calls, pay))
    await answer(client.resolve_agent_approval(large.approval_id, "approve"))
    await answer(run.dispatch_approved(large.approval_id, pay))
    ended = await answer(run.end())
    done.append((paid, ended.status, ended.steps, ended.usd))


def test_conversations_outlast_a_crash_and_a_restart(tmp_path):
    done, stop = [], threading.Event()

    async def work(client):
        while not stop.is_set():
            await converse(client, done)

    def let_them_work():
        enough = len(done) + 16
        while len(done) < enough and not any(worker.done() for worker in workers):
            time.sleep(0.005)

    with Server(tmp_path) as server, Checkrein(server.url, KEY) as admin:
        admin.agents.create("shop", tools=[ONCE], max_usd=1)
        clients = [admin, AsyncCheckrein(server.url, KEY)] * 4
        with ThreadPoolExecutor(len(clients)) as pool:
            workers = [pool.submit(asyncio.run, work(client)) for client in clients]
            try:
                for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
                    let_them_work()
                    server.kill(how)
                    time.sleep(OUTAGE_SECONDS)
                    server.start()
                let_them_work()
            finally:
                stop.set()
        assert [worker.exception() for worker in workers] == [None] * len(workers)
        assert done == [([40, 900], "completed", 4, 0.002)] * len(done)
        assert admin.list_agent_runs().pagination.total == len(done)
        assert admin.list_agent_approvals().pagination.total == len(done)
        for page in itertools.count(1):
            if not (runs := admin.list_agent_runs(page=page).runs):
                break
            assert {(run.reserved.usd, run.presumed.usd) for run in runs} == {(0, 0)}


def test_a_failover_is_outlasted_under_one_key(connect, proxy, admin, agent, monkeypatch):
    monkeypatch.setattr("checkrein._api.STEADY_PAUSE_SECONDS", 0.001)
    run = connect(proxy.url).agent_run(agent)
    proxy.fail("/steps", "lose_reply", times=12)
    proxy.fail("/", (503, {}), times=6)
    run.log_step("llm_turn", cost_usd=0.3)
    assert [request["key"] for request in proxy.requests("/steps")] == [proxy.seen[-1]["key"]] * 13
    assert len(logged(admin, run)) == 1


def test_retries_end_with_the_deadline_or_the_count(connect, proxy):
    proxy.fail("/", (503, {}))
    for settings, attempts in (({"timeout_ms": 100}, 3), ({"max_retries": 1}, 2)):
        client = connect(proxy.url, **settings)
        with pytest.raises(Unavailable):
            client.agents.get(name := f"agent-{attempts}")
        assert len(proxy.requests(name)) <= attempts


def test_a_wait_keeps_to_its_own_deadline(connect, proxy, agent):
    run = connect(proxy.url).agent_run(agent)
    approval = run.guard_tool("refund", {"amount": 900}).approval_id
    proxy.fail("wait=", (503, {}))
    assert run.wait_for_approval(approval, timeout_ms=1).reason == "unavailable"
    assert len(proxy.requests("wait=")) <= 2
