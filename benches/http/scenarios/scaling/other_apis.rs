//! The routes of durable executions, and those of `/execute`.

use super::inputs::{self, document};
use super::trial::Trial;
use crate::floor::Floor::Synced;
use crate::laps::{Peer, text_field};
use crate::scenarios::execute;
use crate::scenarios::executions::{agent::Agent, run_steps};
use crate::scenarios::prelude::*;

/// The agent's bundle allows it.
const TARGET: &str = "issue_survey";
const PROCEED: &str = r#""decision":"proceed""#;
const EXTRACTED: &str = r#""email":"john@email.com""#;

fn register(server: &Server) -> (Agent, Peer) {
    server.agent(json!({"name": AGENT, "tools": [refund_tool(json!({})), {"name": TARGET, "args_schema": inputs::schema(0)}]}));
    (Agent::register(server), Peer::connect(server))
}

pub fn payload(trial: &mut Trial) {
    let ((agent, mut peer), to) = (register(trial.server), trial.server.endpoint());
    let (lease, payload) = (agent.begin(&mut peer), document(trial.size, 4));
    trial.time("submit a step", Synced, (PROCEED, 1), |_| lease.submit_call(TARGET, &payload));
    let complete = |n| {
        let step = text_field(peer.call(&lease.submit_refund(n), "200", PROCEED), "step_id");
        lease.signed(&format!("steps/{step}/complete"), &format!(r#"{{"result":{payload}}}"#))
    };
    trial.time("complete a step", Synced, (r#""decision":"recorded""#, 1), complete);
    let create = format!(r#"{{"agent_id":"{AGENT}","input":{payload}}}"#);
    trial.time("create an execution", Synced, (&payload, 1), |_| {
        to.request("POST", "/v0/executions", &create)
    });
}

pub fn ledger(trial: &mut Trial) {
    let (steps, (agent, mut peer)) = (trial.size, register(trial.server));
    let leases = [agent.begin(&mut peer)];
    run_steps(&mut Peer::many(trial.server, 32), &leases, 0, steps);
    let path = format!("/v0/executions/{}", leases[0].execution);
    trial.get("list steps", &format!("{path}/steps"), (r#""status":"succeeded""#, steps));
    trial.get(
        "list 10 events",
        &format!("{path}/events?after_seq={steps}&limit=10"),
        (r#""event_seq""#, 10),
    );
    trial.time("submit a step", Synced, (PROCEED, 1), |n| {
        leases[0].submit_call(TARGET, &document(300, n))
    });
}

pub fn executions(trial: &mut Trial) {
    let (count, (agent, mut peer)) = (trial.size, register(trial.server));
    let leases = Vec::from_iter((0..count).map(|_| agent.begin(&mut peer)));
    trial.get("list executions", "/v0/executions?limit=100", ("o_991", count.min(100)));
    trial.get(
        "read an execution",
        &format!("/v0/executions/{}", leases[0].execution),
        ("o_991", 1),
    );
    leases.iter().for_each(|lease| _ = lease.block(&mut peer));
    trial.get("list /v0 approvals", "/v0/approvals", (r#""status":"pending""#, count));
}

pub fn prompt(trial: &mut Trial) {
    execute::add_schemas(trial.server);
    let request = merged(execute::request("instant"), json!({"prompt": document(trial.size, 5)}));
    let request = trial.server.endpoint().request("POST", "/execute", &request.to_string());
    trial.time("execute", Synced, (EXTRACTED, 1), |_| request.clone());
}

pub fn schema(trial: &mut Trial) {
    let (count, to) = (trial.size, trial.server.endpoint());
    let create = |n: usize| {
        let property = |index| (format!("site_{index}"), inputs::schema(n * count + index));
        let properties = Value::from_iter((0..count).map(property));
        let schema = json!({"name": format!("survey-{n}"), "definition": {"type": "object", "properties": properties}});
        to.request("POST", "/schemas", &schema.to_string())
    };
    trial.time("create a schema", Synced, ("site_", count), create);
    trial.get("read a schema", "/schemas/survey-0", ("site_", count));
}

pub fn extractions(trial: &mut Trial) {
    let (count, to) = (trial.size, trial.server.endpoint());
    execute::add_schemas(trial.server);
    let batch = |n: usize| {
        let prompts = Vec::from_iter((0..10).map(|index| document(200, n * 10 + index)));
        let batch = json!({"prompts": prompts, "provider": "instant", "model": "test", "schema_id": format!("contact-{}", n % 7)});
        to.request("POST", "/execute-batch", &batch.to_string())
    };
    workload::in_parallel(trial.server, count / 10, |connection, n| {
        connection.time_written(&batch(n)).1.expect(200)
    });
    trial.get(
        "list extractions",
        "/executions?limit=100",
        (r#""status":"SUCCESS""#, count.min(100)),
    );
    trial.get("analytics", "/analytics/summary", (&format!(r#""total_executions":{count},"#), 1));
    trial.time("execute a batch of 10", Synced, (EXTRACTED, 10), batch);
}
