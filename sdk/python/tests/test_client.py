import asyncio
import base64
import pickle
import queue
import ssl
from contextlib import aclosing, closing
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
import trustme
from standardwebhooks import Webhook

from checkrein import (
    ApiError,
    AsyncCheckrein,
    BadSignature,
    Checkrein,
    CheckreinError,
    NotJson,
    RunStopped,
    StreamClosed,
    Unavailable,
    verify_webhook,
)
from conftest import REFUND, logged
from servers import KEY, Server, Stub


def test_agents_are_created_read_edited_and_deleted(client):
    name = "billing / é?"
    made = client.agents.create(name, max_steps=40, max_usd=Decimal("0.1"), tools=[REFUND])
    assert (client.agents.get(name).id, made.max_usd) == (made.id, 0.1)
    edited = client.agents.update(made.id, max_usd=None)
    assert (edited.max_steps, edited.max_usd, len(edited.tools)) == (40, None, 1)
    assert edited in client.agents.list()
    client.agents.delete(made.id)
    assert made.id not in [agent.id for agent in client.agents.list()]


def test_a_misspelt_cap_or_option_is_refused(client, agent, run, ledger):
    with pytest.raises(ApiError, match="max_usd") as refusal:
        client.agent_run(agent, maxUsd=1)
    assert (refusal.value.status, refusal.value.code) == (400, "validation_error")
    with pytest.raises(TypeError, match="onEscalate"):
        run.call_tool("refund", {"amount": 1}, ledger, onEscalate="wait")


def test_the_url_and_key_come_from_the_environment(server, agent, monkeypatch):
    monkeypatch.setenv("CHECKREIN_URL", server.url + "/")
    monkeypatch.setenv("CHECKREIN_KEY", KEY + "\n")
    assert Checkrein().agents.get(agent).id == agent
    monkeypatch.delenv("CHECKREIN_KEY")
    with pytest.raises(CheckreinError, match="CHECKREIN_KEY"):
        Checkrein()


def test_https_is_verified_and_a_path_prefix_is_kept(connect):
    authority = trustme.CA()
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with Stub(lambda request, _: (200, {"name": request.path}), serving) as stub:
        client = connect(f"{stub.url}/brakes/", tls=trusting)
        assert client.agents.get("a/b").name == "/brakes/agents/a%2Fb"
        with pytest.raises(Unavailable, match="certificate"):
            connect(stub.url, max_retries=0).agents.list()


def test_a_budget_halts_the_handle_and_a_late_step_is_kept(client, agent):
    run = client.agent_run(agent, max_usd=0.9, external_id=agent)
    assert (run.budget.max_usd, run.halted) == (0.9, False)
    assert run.log_step("llm_turn", cost_usd=0.7).budget_remaining.usd == 0.2
    assert run.log_step("llm_turn", cost_usd=Decimal("0.2")).halt
    assert (run.halted, run.halt_reason) == (True, "budget_usd")
    with pytest.raises(RunStopped) as stop:
        run.log_step("llm_turn", cost_usd=1)
    copy = pickle.loads(pickle.dumps(stop.value))
    assert (copy.halt_reason, str(copy)) == ("budget_usd", str(stop.value))
    assert client.get_agent_run(run.id).late.usd == 1
    assert run.end().status == "halted"
    assert [each.id for each in client.list_agent_runs(external_id=agent).runs] == [run.id]


def test_a_cap_of_zero_starts_the_run_halted(client, agent):
    assert client.agent_run(agent, max_usd=0).halt_reason == "budget_usd"


def test_a_with_block_ends_its_run(admin, agent):
    with admin.agent_run(agent) as fine:
        pass
    with pytest.raises(KeyError), admin.agent_run(agent) as broken:
        raise KeyError("oops")
    assert admin.get_agent_run(fine.id).status == "completed"
    trace = admin.get_agent_run(broken.id)
    assert (trace.status, trace.summary) == ("failed", "KeyError('oops')")


def test_a_run_resumes_with_its_checkpoint_and_approvals(client, admin, run):
    assert run.get_checkpoint() is None
    state = {"text": "ok \ud83e", "big": 2**53 + 1}
    run.save_checkpoint(state, 0)
    first, second, third = (run.guard_tool("refund", {"amount": 900}).approval_id for _ in range(3))
    client.resolve_agent_approval(first, "approve", "ana")
    client.resolve_agent_approval(second, "deny", "ana")
    resumed = admin.resume_agent_run(run.id)
    assert (resumed.checkpoint.state, resumed.checkpoint.cursor) == (state, 0)
    assert (resumed.status, resumed.pending_approval.id) == ("running", third)
    assert {approval.id for approval in resumed.approvals} == {first, third}
    assert resumed.run.wait_for_approval(first).validated_args == {"amount": 900}
    run.halt()
    assert admin.resume_agent_run(run.id).run.halt_reason == "manual"


def test_state_that_would_not_come_back_the_same_is_refused(run):
    for state in (float("nan"), object()):
        with pytest.raises(NotJson):
            run.save_checkpoint({"value": state})


def test_big_integers_and_half_an_emoji_survive(admin, agent, run, ledger):
    policy = {"allowed_values": {"field": "account", "values": [2**53 + 1]}}
    admin.agents.update(agent, tools=[{"name": "pay", "args_schema": {}, "policy": policy}])
    calls = [("pay", {"account": 2**53 + 1}), ("pay", {"account": 2**53})]
    paid, refused = run.call_tools(calls, lambda _, args: f"{args['account']} \ud83e")
    assert (paid.text, refused.status) == ("9007199254740993 \\ud83e", "blocked")
    assert logged(admin, run)[0].output == "9007199254740993 \ud83e"
    assert run.guard_tool("other", {"text": "ok \ud83e"}).decision in ("allow", "block")


def test_a_replay_reports_what_a_new_policy_would_change(client, run, ledger):
    run.call_tool("refund", {"amount": 120}, ledger)
    patch = {"name": "refund", "policy": {"max_value": {"field": "amount", "limit": 100}}}
    replay = client.replay_agent_run(run.id, tools=[patch])
    assert replay.report.escalation_changes == 1
    assert client.list_agent_replays(run.id) == [client.get_agent_replay(replay.id)] == [replay]


def test_execute_retries_until_the_output_fits(connect, tmp_path):
    outputs = iter(['{"name": 1}', '{"name": "Ana"}', '{"name": "Bo"}', "no"])

    def model(*_):
        choice = {"message": {"content": next(outputs)}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}

    with (
        Stub(model) as provider,
        Server(tmp_path, OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="fake") as server,
    ):
        client = connect(server.url)
        schema = client.schemas.create("contact", {"properties": {"name": {"type": "string"}}})
        request = {"schema_id": schema.slug, "provider": "openai", "model": "fake"}
        result = client.execute("Who?", **request)
        assert (result.output, result.metadata.attempts) == ({"name": "Ana"}, 2)
        assert client.execute_batch(["Who?"], **request).results[0].output == {"name": "Bo"}
        assert client.schemas.update(schema.id, safe_fallback={"name": "?"}).version == 2
        result = client.execute("Who?", **request, options={"max_retries": 1})
        assert (result.success, result.output) == (False, {"name": "?"})
        assert client.schemas.list() == [client.schemas.get("contact")]
        client.schemas.delete(schema.id)
        assert client.schemas.list() == []


SECRET = "whsec_" + base64.b64encode(b"a secret of some length.").decode()


@pytest.mark.parametrize("secret", ["sécret", "whsec_not base64", SECRET])
def test_the_servers_webhook_verifies_and_nothing_else_does(secret, admin, agent):
    deliveries = queue.Queue()

    def receive(request, body):
        deliveries.put((body, dict(request.headers)))
        return 200, {}

    with Stub(receive) as receiver:
        admin.agents.update(agent, approval_webhook_url=receiver.url, webhook_secret=secret)
        verdict = admin.agent_run(agent).guard_tool("refund", {"amount": 900})
        body, headers = deliveries.get(timeout=30)
    assert verify_webhook(body, headers, secret)["approval"]["id"] == verdict.approval_id
    if secret == SECRET:
        assert Webhook(secret).verify(body, headers) == verify_webhook(body, headers, secret)
    changes = {"id": "other", "timestamp": "1", "signature": "v1,é"}
    for forged in [
        (body + b" ", headers, secret),
        (body, headers, "other"),
        (body, {"X-Reliant-Signature": "sha256=00"}, secret),
        *((body, {**headers, f"webhook-{name}": new}, secret) for name, new in changes.items()),
    ]:
        with pytest.raises(BadSignature):
            verify_webhook(*forged)


def signed(secret, minutes=0):
    at = datetime.now(timezone.utc) + timedelta(minutes=minutes)
    signatures = f"v1,older {Webhook(secret).sign('d1', at, '{}')}"
    stamp = str(int(at.timestamp()))
    return {"Webhook-Id": "d1", "Webhook-Timestamp": stamp, "Webhook-Signature": signatures}


def test_a_webhook_that_is_played_again_later_is_refused():
    assert verify_webhook("{}", signed(SECRET, -4), SECRET) == {}
    for minutes in (-6, 6):
        with pytest.raises(BadSignature, match="five minutes"):
            verify_webhook("{}", signed(SECRET, minutes), SECRET)
    for empty in ("", "whsec_"):
        with pytest.raises(BadSignature, match="empty"):
            verify_webhook("{}", signed(SECRET), empty)
    with pytest.raises(TypeError, match="headers"):
        verify_webhook("{}", "sha256=00", SECRET)


def test_a_redeploy_does_not_revive(client, agent):
    name = client.agents.kill(agent).name
    for config in ({}, {"kill_switch": False}):
        assert client.agents.create(name, **config).kill_switch
    assert not client.agents.revive(agent).kill_switch


def test_a_key_may_be_for_one_agent_and_expire(client, connect, server, agent):
    other = client.agents.create(f"other-{agent}").id
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    key = client.keys.create("worker", "agent", agent=agent, expires_at=tomorrow)
    worker = connect(server.url, key.key)
    assert key.expires_at and worker.agent_run(agent).id
    with pytest.raises(ApiError):
        worker.agent_run(other)
    assert client.keys.create("bot", "approver", acts_for_others=True).acts_for_others
    client.keys.delete(key.id)
    assert key.id not in [each.id for each in client.keys.list()]


def test_a_replay_can_try_a_bundle(client, agent, run, ledger):
    run.call_tool("refund", {"amount": 1}, ledger)
    bundle = "rules: [{id: x, when: {target: refund}, then: {decision: deny}}]"
    for replay in (
        client.agents.replay(agent, bundle=bundle),
        client.replay_agent_run(run.id, bundle=bundle, against="record"),
    ):
        assert (replay.report.newly_blocked, replay.report.not_judged) == (1, [])
    assert replay.report.against == "record"
    assert client.agents.update(agent, bundle=bundle).bundle == bundle


def test_any_other_route_may_answer_with_a_list_or_with_nothing(admin, agent):
    names = [each["id"] for each in admin.request("GET", "/v0/agents")]
    assert admin.agents.get(agent).name in names
    assert admin.request("POST", f"/v0/policies/{agent}", {"bundle": "rules: []"}) == {}


def test_the_stream_gives_events_and_says_when_it_ends(server, admin, agent):
    key = admin.request("POST", "/keys", {"name": "watcher", "role": "viewer"})
    watcher = Checkrein(server.url, key["key"])
    with closing(watcher.stream(agent)) as events:
        assert next(events).type == "connected"
        run = admin.agent_run(agent)
        event = next(events)
        assert (event.type, event.run_id) == ("run.started", run.id)
        admin.request("DELETE", f"/keys/{key['id']}")
        with pytest.raises(StreamClosed):
            next(events)
    with pytest.raises(ApiError) as refusal:
        next(watcher.stream())
    assert refusal.value.status == 401


def test_the_async_stream_follows_a_run(server, agent):
    async def watch():
        async with (
            AsyncCheckrein(server.url, KEY) as client,
            aclosing(client.stream(agent)) as feed,
        ):
            await anext(feed)
            async with await client.agent_run(agent) as run:
                await run.log_step("final_output", output="done")
            return [(await anext(feed)).type for _ in range(3)]

    assert asyncio.run(watch()) == ["run.started", "step", "run.completed"]
