"""Rules that remember, shadow rules, a run's own schemas, and replay over all traffic."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pydantic
import pytest

from checkrein import ApiError, tool_spec
from frameworks import LOOPS
from models import Llm

STRICTER = {"name": "refund", "policy": {"max_value": {"field": "amount", "limit": 100}}}


def tool(name, **policy):
    return tool_spec({"name": name, "args_schema": {}}, policy=policy)


def test_each_rule_of_a_list_has_its_own_action(client, agent, run):
    limits = [
        {"field": "amount", "limit": 100, "on_violation": "escalate"},
        {"field": "amount", "limit": 500},
    ]
    client.agents.update(agent, tools=[tool("refund", max_value=limits)])
    decisions = [run.guard_tool("refund", {"amount": each}).decision for each in (1, 200, 900)]
    assert decisions == ["allow", "escalate", "block"]


def test_totals_prior_calls_and_patterns_reach_the_guard(client, agent, run, ledger):
    refund = tool(
        "refund",
        max_total={"field": "amount", "limit": Decimal("500.5"), "period": "run", "by": "id"},
        requires_prior={"tool": "look_up", "same": ["id"]},
        blocked_patterns={"field": "id", "patterns": ["^test_"]},
    )
    client.agents.update(agent, tools=[tool("look_up"), refund])

    def rule(id):
        return run.call_tool("refund", {"id": id, "amount": 499}, ledger).verdict.policy_rule

    assert rule("a") == "requires_prior"
    run.call_tools([("look_up", {"id": id}) for id in ("a", "b", "test_c")], ledger)
    rules = [rule(id) for id in ("a", "a", "b", "test_c")]
    assert rules == [None, "max_total", None, "blocked_patterns"]


def test_going_in_circles_is_blocked(client, agent, run, ledger):
    client.agents.update(agent, max_repeats=3)
    forms = [{"query": "a", "n": 1}, {"n": 1, "query": "a"}, '{"n": 1.0, "query": "a"}']
    for turn, args in enumerate([*forms, forms[0]]):
        search, other = run.call_tools([("search_kb", args), ("other", {"turn": turn})], ledger)
        assert (search.ran, other.ran) == (turn < 3, True)
    assert search.verdict.policy_rule == "max_repeats"
    assert run.call_tool("search_kb", {"query": "b", "n": 1}, ledger).ran


@pytest.mark.parametrize("loop", LOOPS)
def test_a_model_that_repeats_itself_is_told_so(loop, admin, agent):
    admin.agents.update(agent, max_repeats=1)
    run = admin.agent_run(agent)
    first, second = (
        LOOPS[loop](run, lambda amount: "paid", Llm({"amount": amount}), {}) for amount in (1, 1.0)
    )
    [ruling] = [step for step in admin.get_agent_run(run.id).steps if step.source == "guard"]
    assert first == "paid" and ruling.policy_reason in second


def test_a_shadow_rule_is_reported_and_not_enforced(client, agent, run, ledger):
    client.agents.update(agent, shadow_tools=[STRICTER])
    small, large = run.call_tools([("refund", {"amount": each}) for each in (1, 200)], ledger)
    assert (small.verdict.shadow_decision, large.verdict.shadow_decision) == (None, "escalate")
    assert len(ledger) == 2
    client.agents.update(agent, shadow_tools=None)
    assert run.guard_tool("refund", {"amount": 200}).shadow_decision is None


def test_a_runs_own_schemas_add_checks(client, agent, run):
    search = tool_spec(pydantic.create_model("Search", query=str), name="search")
    broken = {"name": "broken", "inputSchema": {"type": "nonsense"}}
    receipt = run.set_tool_schemas([search, broken, {"name": "refund", "schema": {}}])
    assert [each.name for each in receipt.rejected] == ["broken"]
    calls = [("search", {"query": "a"}), ("search", {}), ("broken", {}), ("refund", {})]
    assert [run.guard_tool(*call).decision for call in calls] == ["allow"] + ["block"] * 3
    assert client.agent_run(agent).guard_tool("search", {}).decision == "allow"
    with pytest.raises(TypeError, match="policy"):
        run.set_tool_schemas([STRICTER])


def test_all_of_an_agents_traffic_is_replayed(client, agent, ledger):
    runs = [client.agent_run(agent) for _ in range(2)]
    for run, amount in zip(runs, (50, 120), strict=True):
        run.call_tool("refund", {"amount": amount}, ledger)
    report = client.agents.replay(agent, tools=[STRICTER]).report
    assert (report.runs, report.unchanged, report.escalation_changes) == (2, 1, 1)
    assert report.changes[0]["run_id"] == runs[1].id
    whole = [{**STRICTER, "args_schema": {}}]
    assert client.agents.replay(agent, tools=whole, replace=True).report.newly_blocked == 1
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    assert client.agents.replay(agent, since=tomorrow).report.runs == 0


def test_a_rule_with_a_bad_shape_is_refused_with_the_cause(client, agent):
    with pytest.raises(ApiError, match="look_up"):
        client.agents.update(agent, tools=[tool("refund", requires_prior={"tool": "look_up"})])


def test_who_must_approve_is_set_on_a_tool_a_rule_and_a_shared_policy(client, agent, run):
    large = {"field": "amount", "limit": 100, "on_violation": "escalate"}
    large |= {"approvers": ["group:finance"], "approvals_needed": 3}
    own = {"approvers": ["ana", "ben"], "approvals_needed": 2}
    refund = tool_spec(tool("refund", max_value=large), requires_approval=True, **own)
    shared = {"tools": "*", "policy": {"max_value": {"field": "amount", "limit": 200}}}
    shared |= {"on_violation": "escalate", "approvers": ["cy"], "approvals_needed": 1}
    client.agents.update(agent, tools=[refund], policies=[shared])
    approval = client.get_agent_approval(run.guard_tool("refund", {"amount": 900}).approval_id)
    needs = sorted((each.approvers, each.approvals_needed) for each in approval.requirements)
    assert needs == [(["ana", "ben"], 2), (["cy"], 1), (["group:finance"], 3)]


def test_a_key_is_bound_to_a_subject_or_a_run(client, connect, server, agent, run):
    key = client.keys.create("desk", "agent", agent=agent, subject="cus_1").key
    assert client.get_agent_run(connect(server.url, key).agent_run(agent).id).subject == "cus_1"
    assert client.keys.create("sandbox", "agent", run_id=run.id).run_id == run.id


def test_a_top_up_names_the_caps_that_it_saw(run):
    seen = run.budget
    run.set_budget(max_steps=5, if_budget=seen)
    with pytest.raises(ApiError, match="caps"):
        run.set_budget(max_steps=9, if_budget=seen)
    assert run.budget.max_steps == 5
