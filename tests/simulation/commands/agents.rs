//! Saving, killing, deleting and reading agents.

use std::sync::Arc;
use std::time::Duration;

use checkrein::domain::agent::Edit;
use checkrein::domain::approval::Quorum;
use checkrein::domain::budget::Budget;
use checkrein::domain::guard::history::Scope;
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::tool::{
    Action, Enforced, FactRule, MaxTotal, MaxValue, Period, RateLimit, Require, RequiresPrior,
    SeenIn, Tool,
};
use checkrein::domain::tool_patch::{Shadow, ToolPatch};
use checkrein::engine::SavedAgent;
use serde_json::json;

use super::approvals::TIMEOUT;
use super::{Choice, Dice, Request};
use crate::client::{idempotency, usd};
use crate::invariants::CAREFUL;
use crate::model::{Agent, Answer, MOST_FOR_ONE_APPROVER};
use crate::observe;

pub const AGENTS: [&str; 2] = ["billing", "support"];
pub const SUBJECTS: [&str; 2] = ["c_1", "c_2"];
/// In an hour.
pub const PAID_PER_ORDER: u64 = 12;
pub const ASKED_PER_RUN: u64 = 18;
pub const MOST_POLLS: u64 = 1;
pub const CHOICES: &[Choice] = &[(4, save), (4, kill_switch), (1, delete), (2, read)];

/// `look` is free, `pay` is counted, `ask` is counted and needs one or two people, `wrong` is blocked,
/// `poll` may not be repeated, and `refund` must follow a `look` at its order. `credit` may not
/// pass the amount that the newest such `look` gave, and `cite` needs one that its family has seen.
fn tools(max: u64) -> [Tool; 8] {
    let tool = |name: &str| Tool::new(name.into(), json!({"type": "object"}).into());
    let counted = |name, limit: u64, period, by: Option<&str>| {
        let (mut tool, limit, by) = (tool(name), json!(limit).into(), by.map(Into::into));
        tool.policy.rate_limit =
            vec![RateLimit { max, period: Period::Hourly, per_subject: false }.into()];
        tool.policy.max_total =
            vec![MaxTotal { field: "amount".into(), limit, period, by, per_subject: false }.into()];
        tool
    };
    let pay = counted("pay", PAID_PER_ORDER, Some(Period::Hourly), Some("order"));
    let mut ask = Tool { requires_approval: true, ..counted("ask", ASKED_PER_RUN, None, None) };
    let approvers = ["ana", "bo", "group:finance"].map(String::from).into();
    ask.policy.max_value = vec![Enforced {
        rule: MaxValue { field: "amount".into(), limit: json!(MOST_FOR_ONE_APPROVER).into() },
        on_violation: Some(Action::Escalate),
        quorum: Quorum { approvers, approvals_needed: Some(2) },
    }];
    let wrong = Tool::new("wrong".into(), json!({"type": "object", "required": ["x"]}).into());
    let (mut poll, mut refund) = (tool("poll"), tool("refund"));
    poll.policy.max_repeats = Some(MOST_POLLS);
    let prior = RequiresPrior { tool: "look".into(), same: vec!["order".into()] };
    refund.policy.requires_prior = vec![prior.into()];
    let (mut credit, mut cite, from) = (tool("credit"), tool("cite"), vec!["look".to_owned()]);
    credit.facts = vec![FactRule {
        name: "found".into(),
        from: from.clone(),
        matching: vec![("result.order".into(), "order".into())],
        all: false,
        optional: false,
        scope: Scope::Run,
        id: None,
        reason: None,
    }];
    let that = "args.amount <= found.amount".into();
    credit.policy.require = vec![Require { id: None, that, reason: None }.into()];
    let seen =
        SeenIn { field: "amount".into(), tools: Some(from), scope: Scope::Family, user: false };
    cite.policy.seen_in = vec![seen.into()];
    [tool("look"), pay, ask, wrong, poll, refund, credit, cite]
}

fn shadow() -> Arc<Shadow> {
    let patch = |name: &str, passes: bool| ToolPatch {
        name: name.into(),
        args_schema: Some(json!(passes).into()),
        ..ToolPatch::default()
    };
    let patches = vec![patch("look", false), patch("wrong", true)];
    Arc::new(Shadow { patches, written: json!([]).into() })
}

fn budget(
    period: Period,
    per_subject: bool,
    tokens: Option<u64>,
    money: Option<u64>,
) -> Option<SharedBudget> {
    tokens.map(|_| SharedBudget {
        period,
        per_subject,
        caps: Budget { steps: None, tokens, usd: money.map(usd) },
    })
}

fn change(agent: &mut Agent, to: Agent) -> Answer {
    if to != *agent {
        *agent = Agent { version: agent.version + 1, ..to };
    }
    Ok(format!("{agent:?}"))
}

fn summary(saved: SavedAgent) -> String {
    format!("{:?}", observe::agent(&saved.config))
}

fn save(dice: &mut Dice) -> Option<Request> {
    let (name, key) = (dice.random.choice(AGENTS)?, dice.key());
    let max_steps = dice.random.choice([None, None, Some(4), Some(12)])?;
    let hourly_limit = dice.either([1, 2, 4, 6], CAREFUL.hourly_calls)?;
    let hourly_budget = dice.either([None, Some(50), Some(200)], Some(CAREFUL.hourly_budget))?;
    let subject_budget = dice.either([None, Some(50), Some(300)], Some(CAREFUL.subject_budget))?;
    let hourly_money = hourly_budget.and(dice.cap_on_money(8));
    let budgets = [
        budget(Period::Hourly, false, hourly_budget, hourly_money),
        budget(Period::Daily, true, subject_budget, None),
    ];
    let has_shadow = dice.random.bool();
    let saved = Agent {
        has_shadow,
        max_steps,
        hourly_limit,
        hourly_budget,
        hourly_money,
        subject_budget,
        ..Agent::default()
    };
    let edit = Edit {
        budgets: Some(budgets.into_iter().flatten().collect()),
        shadow: Some(has_shadow.then(shadow)),
        max_steps: Some(max_steps),
        tools: Some(tools(hourly_limit).into()),
        approval_timeout: Some(Some(Duration::from_millis(TIMEOUT))),
        webhook_url: Some(Some("https://hooks.example/".into())),
        notify_resolved: Some(true),
        ..Edit::default()
    };
    let request = Request::new(
        "save agent",
        move |state, _| {
            state.once(key, |state| {
                let agent = state.visible.agents.entry(name.into()).or_default();
                change(agent, Agent { version: agent.version, killed: agent.killed, ..saved })
            })
        },
        async move |client| {
            let (edit, key) = (edit.clone(), idempotency(key));
            client.engine.save_agent(client.may(), name.into(), edit, key).await.map(summary)
        },
    );
    request.keyed(key)
}

fn kill_switch(dice: &mut Dice) -> Option<Request> {
    let (name, key, killed) = (dice.random.choice(AGENTS)?, dice.key(), dice.one_in(4));
    let request = Request::new(
        "kill switch",
        move |state, _| {
            state.once(key, |state| match state.agent(name)? {
                agent if agent.deleted && !killed => Err("not_found"),
                agent => change(agent, Agent { killed, ..*agent }),
            })
        },
        async move |client| {
            let (edit, key) = (Edit::kill_switch(killed), idempotency(key));
            client.engine.edit_agent(client.may(), name, edit, key).await.map(summary)
        },
    );
    request.keyed(key)
}

fn delete(dice: &mut Dice) -> Option<Request> {
    let (name, key) = (dice.random.choice(AGENTS)?, dice.key());
    let request = Request::new(
        "delete agent",
        move |state, _| {
            state.once(key, |state| match state.agent(name)? {
                agent if agent.deleted => Err("not_found"),
                agent => change(agent, Agent { deleted: true, ..*agent }),
            })
        },
        async move |client| {
            client.engine.delete_agent(client.may(), name, idempotency(key)).await.map(summary)
        },
    );
    request.keyed(key)
}

fn read(dice: &mut Dice) -> Option<Request> {
    let name = dice.random.choice(AGENTS)?;
    Some(Request::new(
        "read agent",
        move |state, _| Ok(format!("{:?}", state.agent(name)?)),
        async move |client| {
            let config = client.engine.agent_even_if_deleted(client.may(), name).await?;
            Ok(format!("{:?}", observe::agent(&config)))
        },
    ))
}
