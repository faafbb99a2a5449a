//! What the proxy records, as rules read it.

use std::sync::{Arc, Barrier};

use super::*;

/// A proxy of the session `chat`, whose tool's results bound the calls of `pay` in that session.
fn session(fact: Value, that: &str, url: impl FnOnce(&Server) -> Option<String>) -> Session {
    let fact = merged(json!({"from": REFUND, "scope": "session"}), fact);
    let policy =
        json!({"tools": "pay", "facts": {"it": fact}, "policy": {"require": {"that": that}}});
    Session::with(json!({"policies": [policy]}), |server| {
        url(server)
            .map(|url| format!("--url={url}"))
            .into_iter()
            .chain(["--session=chat".into()])
            .collect()
    })
}

/// The decision in another run of the session, once the proxy has recorded a step.
fn pays(session: &Session, run: &str, amount: u64) -> Value {
    eventually("a step", || session.checkrein.get(run).ok()["steps"].list().first().cloned());
    let other = session.checkrein.start(json!({"session": "chat"}));
    let call = json!({"tool_name": "pay", "args": {"amount": amount}});
    session.checkrein.post(&format!("/agent-runs/{}/guard-tool", other.id), call).ok()["decision"]
        .take()
}

#[test]
fn a_result_is_a_fact_for_the_whole_session_however_the_server_wraps_it() {
    let block = json!({"type": "text", "text": r#"{"total": 5}"#});
    for (answer, decision) in [
        (merged(done(), json!({"structuredContent": {"total": 5}})), "allow"),
        (json!({"content": [block], "isError": false, "resultType": "complete"}), "allow"),
        (json!({"content": [block], "isError": true}), "block"),
    ] {
        let session = session(json!({}), "args.amount <= it.total", |_| None);
        session.first_call(call(1, refund(1)));
        session.server_sends(result(&session.requests.json()["id"], answer));
        let run = session.run_path();
        pays(&session, &run, 5).is(json!(decision));
        pays(&session, &run, 6).is(json!("block"));
    }
}

#[test]
fn a_call_that_is_cancelled_while_the_guard_allows_it_is_recorded_and_never_runs() {
    let (gate, mut detour) = (Arc::new(Barrier::new(2)), None);
    let session = session(json!({"all": true}), "size(it) == 0", |server| {
        let gate = gate.clone();
        let held = Detour::watching(server, move |path| {
            if path.ends_with("guard-tool") {
                gate.wait();
                gate.wait();
            }
        });
        Some(detour.insert(held).url())
    });
    session.first_call(call(1, refund(1)));
    gate.wait();
    session.client_sends(cancellation(1));
    session.requests.json().is(cancellation(1));
    gate.wait();
    let run = session.run_path();
    pays(&session, &run, 5).is(json!("allow"));
    session.nothing_got_through();
    session.checkrein.get(&run).ok()["steps"][0].has(json!({"input": refund(1)}))["error"]
        .mentions("cancelled before it ran");
}
