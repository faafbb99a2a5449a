//! Rules that read all of a call or of an earlier result, and redaction.

use super::inputs::{self, TOOL, document};
use super::trial::Trial;
use crate::floor::Floor::{Empty, Synced};
use crate::scenarios::prelude::*;

const BLOCKED: &str = r#""decision":"block""#;

fn run_with(server: &Server, agent: &str, tool_fields: Value) -> String {
    let tool = merged(json!({"name": TOOL, "args_schema": {"type": "object"}}), tool_fields);
    server.run_of(json!({"name": agent, "tools": [tool]})).id
}

pub fn conditions(trial: &mut Trial) {
    let (to, call) = (trial.server.endpoint(), inputs::call(&document(trial.size, 7)));
    let on_each = json!({"require": {"that": "args.readings.all(r, r.at.depth[0] < 40000)"}});
    let on_content = json!({"blocked_content": {"kinds": ["card_number", "secret"]}});
    for (route, policy) in [("guard, a condition", on_each), ("guard, blocked_content", on_content)]
    {
        let run = run_with(trial.server, route, json!({"policy": policy}));
        trial.time(route, Empty, (ALLOWED, 1), |_| to.to_run(&run, "guard-tool", &call));
    }
}

/// Each call follows a new result, which it must therefore read.
pub fn facts(trial: &mut Trial) {
    let (server, to) = (trial.server, trial.server.endpoint());
    let output = document(trial.size, 8);
    let result = format!(r#"{{"type":"tool_call","tool_name":"read","output":{output}}}"#);
    let by_fact = json!({
        "facts": {"survey": {"from": "read"}},
        "policy": {"require": {"that": "size(survey.readings) > 0"}},
    });
    let by_sight = json!({"policy": {"seen_in": {"field": "key", "tools": ["read"]}}});
    for (route, rules) in [("guard, a new fact", by_fact), ("guard, seen_in", by_sight)] {
        let (run, mut connection) = (run_with(server, route, rules), server.connect());
        trial.time(route, Empty, (ALLOWED, 1), |_| {
            connection.time_written(&to.to_run(&run, "steps", &result)).1.expect(200);
            to.to_run(&run, "guard-tool", &inputs::call(r#"{"key":"probe"}"#))
        });
    }
}

pub fn redaction(trial: &mut Trial) {
    let (to, input) = (trial.server.endpoint(), document(trial.size, 9));
    let redact = json!({"redact": {"fields": ["probe"], "kinds": ["card_number", "secret"]}});
    let run = trial.server.run_of(merged(inputs::agent(AGENT, 1, 0), redact)).id;
    let log = to.to_run(&run, "steps", &inputs::step(&input));
    trial.time("log a redacted step", Synced, (STORED, 1), |_| log.clone());
    let guard = to.to_run(&run, "guard-tool", &inputs::call(&input.replace("p-", "q-")));
    trial.time("guard, blocked and redacted", Synced, (BLOCKED, 1), |_| guard.clone());
    let first = trial.server.get(&format!("/agent-runs/{run}?limit=1"));
    assert!(!first.raw(200).contains(r#""probe":"p-"#), "nothing was redacted");
}
