//! Channels, what they are told, and the outbox that tells them.

mod channels;
mod deliveries;
mod events;
mod metrics;
mod slack;

use crate::support::*;

const SECRET: &str = "whsec_c2l4dGVlbiBieXRlIGtleQ==";

/// Makes the webhook channel `ops`, with these fields added or replacing its own.
#[track_caller]
fn channel(client: &Client, receiver: &Receiver, fields: Value) -> Value {
    let own = json!({"name": "ops", "type": "webhook", "url": receiver.url(), "secret": SECRET});
    client.post("/channels", merged(own, fields)).created()
}

fn only(events: &[&str]) -> Value {
    json!({"events": Vec::from_iter(events.iter().map(|event| format!("agent.{event}")))})
}

/// Oldest first.
fn deliveries(client: &Client) -> Vec<Value> {
    let newest_first =
        client.get("/webhook-deliveries?limit=1000").ok()["deliveries"].list().to_vec();
    newest_first.into_iter().rev().collect()
}

/// Every delivery, once none is pending.
#[track_caller]
fn settled(client: &Client) -> Vec<Value> {
    let is_settled = |all: &Vec<Value>| all.iter().all(|own| own["status"] != "pending");
    eventually("the outbox to empty", || Some(deliveries(client)).filter(is_settled))
}

/// The bodies that a receiver has had once nothing more is owed, each once.
#[track_caller]
fn told(client: &Client, receiver: &Receiver) -> Vec<Value> {
    settled(client);
    let mut seen = std::collections::BTreeSet::new();
    let hooks = receiver.received().into_iter();
    hooks.filter(|hook| seen.insert(hook.delivery().to_owned())).map(|hook| hook.json()).collect()
}

fn names(bodies: &[Value]) -> Vec<String> {
    bodies.iter().map(|body| body["event"].string().replace("agent.", "")).collect()
}
