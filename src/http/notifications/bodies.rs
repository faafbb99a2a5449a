//! What an agent's webhook and a webhook channel are sent.

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::channel::{Channel, Event};
use crate::domain::delivery::Topic;
use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::engine::{Announcement, Named, Waiting};
use crate::http::agent_runs::ApprovalView;
use crate::http::response::respond::encode;
use crate::outbound::notify::{Dashboard, TEST_EVENT};

#[derive(Serialize)]
struct Body<'a> {
    event: &'static str,
    #[serde(flatten)]
    about: About<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Value>,
    timestamp: Timestamp,
}

#[derive(Serialize)]
#[serde(untagged)]
enum About<'a> {
    Approval { approval: Box<ApprovalView<'a>>, approval_url: String },
    Budget { budget: BudgetView<'a>, url: String },
    Other(Value),
}

#[derive(Serialize)]
struct BudgetView<'a> {
    period: &'static str,
    per: &'static str,
    subject: Option<&'a str>,
    max_usd: Option<Money>,
    max_tokens: Option<u64>,
    spent_usd: Money,
    spent_tokens: u64,
}

pub fn announcement_body(announcement: &Announcement, dashboard: &Dashboard) -> Vec<u8> {
    let Announcement { topic, at, agent, run, approval, counts, waiting } = announcement;
    let url = dashboard.page_for(announcement);
    let about = match (*topic, approval) {
        (_, Some(approval)) => {
            About::Approval { approval: Box::new(approval.into()), approval_url: url }
        }
        (Topic::ApprovalResolved(of), None) => {
            let approval =
                json!({ "id": of.id, "run_id": of.run, "agent_id": of.agent, "status": "erased" });
            About::Other(json!({ "approval": approval, "approval_url": url }))
        }
        (Topic::Budget { usage, .. }, _) => {
            let budget = BudgetView {
                period: usage.period.name(),
                per: if usage.subject.is_some() { "subject" } else { "agent" },
                subject: announcement.subject().map(|name| &**name),
                max_usd: usage.caps.usd,
                max_tokens: usage.caps.tokens,
                spent_usd: usage.spent.usd,
                spent_tokens: usage.spent.tokens,
            };
            About::Budget { budget, url }
        }
        (Topic::RunHalted { reason, .. }, _) => {
            let scope = reason.scope().map(|scope| scope.name());
            About::Other(json!({ "halt_reason": reason.name(), "halt_scope": scope, "url": url }))
        }
        (Topic::KillSwitch { is_on, .. }, _) => {
            About::Other(json!({ "kill_switch": is_on, "url": url }))
        }
        (Topic::BlockBurst { since, count, .. }, _) => {
            About::Other(json!({ "count": count, "since": since, "url": url }))
        }
        (Topic::Storm { event, count, until }, _) => {
            let counted = |(Named { id, name, kill_switch }, count): &(Named, u64)| {
                let mut agent = json!({ "id": id, "name": name, "count": count });
                if event == Event::KillSwitch {
                    agent["kill_switch"] = json!(kill_switch);
                }
                agent
            };
            let listed = |Waiting { of, tool_name }: &Waiting| {
                let url = dashboard.approval(of.id);
                json!({
                    "id": of.id, "run_id": of.run, "agent_id": of.agent,
                    "tool_name": tool_name, "approval_url": url,
                })
            };
            let agents = Vec::from_iter(counts.iter().map(counted));
            let mut storm = json!({
                "of": event.name(), "count": count, "until": until, "agents": agents, "url": url,
            });
            if event.asks_for_decision() {
                storm["pending"] = waiting.total.into();
                storm["approvals"] = waiting.items.iter().map(listed).collect();
            }
            About::Other(storm)
        }
        _ => About::Other(json!({ "url": url })),
    };
    let run = run.as_ref().map(|own| {
        json!({ "id": own.run.id, "goal": own.labels.goal, "external_id": own.labels.external_id })
    });
    let agent = agent.as_ref().map(|Named { id, name, .. }| json!({ "id": id, "name": name }));
    encode(&Body { event: topic.name(), about, agent, run, timestamp: *at })
}

pub fn test_body(channel: &Channel, now: Timestamp) -> Vec<u8> {
    let channel = json!({ "id": channel.id, "name": channel.settings.name });
    encode(&json!({ "event": TEST_EVENT, "channel": channel, "timestamp": now }))
}
