//! Saving, killing, deleting and reading agents.

use std::time::Duration;

use checkrein::domain::agent::Edit;
use checkrein::domain::tool::{Period, RateLimit, Tool};
use checkrein::engine::SavedAgent;
use serde_json::json;

use super::approvals::TIMEOUT;
use super::{Choice, Dice, Request};
use crate::client::idempotency;
use crate::model::{Agent, Answer};
use crate::observe;

pub const AGENTS: [&str; 2] = ["billing", "support"];
pub const CHOICES: &[Choice] = &[(3, save), (3, kill_switch), (1, delete), (2, read)];

/// `look` is free, `pay` is counted, `ask` is counted and needs a person, and `wrong` is blocked.
fn tools(max: u64) -> [Tool; 4] {
    let tool = |name: &str, kind| Tool::new(name.into(), json!({"type": kind}).into());
    let counted = |name| {
        let mut tool = tool(name, "object");
        tool.policy.rate_limit = vec![RateLimit { max, period: Period::Hourly }.into()];
        tool
    };
    let ask = Tool { requires_approval: true, ..counted("ask") };
    let wrong = Tool::new("wrong".into(), json!({"type": "object", "required": ["x"]}).into());
    [tool("look", "object"), counted("pay"), ask, wrong]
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
    let hourly_limit = dice.random.u64(1..7);
    let edit = Edit {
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
                change(agent, Agent { deleted: false, max_steps, hourly_limit, ..*agent })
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
