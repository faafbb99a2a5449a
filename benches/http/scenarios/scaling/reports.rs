//! Spend, search, suggested rules, erasure, prices and the audit log.

use super::inputs::{self, TOOL, document};
use super::trial::Trial;
use crate::floor::Floor::{Empty, Synced};
use crate::scenarios::prelude::*;

fn turn(model: &str) -> String {
    let usage = json!({"prompt_tokens": 1200, "completion_tokens": 80});
    json!({"type": "llm_turn", "model": model, "usage": usage}).to_string()
}

/// Each has a run with a priced turn and a call.
pub fn subjects(trial: &mut Trial) {
    let (server, count, to) = (trial.server, trial.size, trial.server.endpoint());
    server.agent(inputs::agent(AGENT, 1, 0));
    let add = |connection: &mut crate::connection::Connection, n: usize| {
        let start = json!({"agent": AGENT, "subject": format!("buoy-{n}")}).to_string();
        let run = connection.call("POST", "/agent-runs", &start).expect(201)["run_id"].string();
        let steps = [turn("gpt-4o"), inputs::step(&document(300, n))];
        let items = steps.map(|step| workload::step_item(&run, &step));
        workload::send_batch(connection, items.into(), STORED);
    };
    workload::in_parallel(server, count, add);
    trial.get("spend in all", "/usage", (&format!(r#""steps":{},"#, 2 * count), 1));
    trial.get("spend by subject", "/usage?group_by=subject", ("buoy-", count));
    trial.get("spend as CSV", "/usage?group_by=subject,day&format=csv", ("buoy-", count));
    trial.get("one subject's spend", "/usage?group_by=subject&subject=buoy-0", ("buoy-", 1));
    trial.get("search calls", "/tool-calls?q=readings", (TOOL, count.min(20)));
    trial.get("search runs", "/agent-runs?q=readings&limit=20", ("buoy-", count.min(20)));
    let suggest = |_| to.request("POST", &format!("/agents/{AGENT}/suggest"), "{}");
    trial.time(
        "suggest rules",
        Empty,
        (&format!(r#""runs":{count},"calls":{count},"#), 1),
        suggest,
    );
    let erase = |n| {
        add(&mut server.connect(), count + n);
        to.request("DELETE", &format!("/subjects/buoy-{}", count + n), "")
    };
    trial.time("erase a subject", Synced, (r#""runs":1,"#, 1), erase);
}

pub fn prices(trial: &mut Trial) {
    let (count, to) = (trial.size, trial.server.endpoint());
    let set = |round: usize| {
        let price = |n| (format!("buoy-{n}b"), json!({"input": round + 1, "output": n}));
        let models = Value::from_iter((0..count).map(price));
        to.request("PATCH", "/prices", &json!({"models": models}).to_string())
    };
    trial.time("set prices", Synced, ("buoy-", count), set);
    trial.get("list prices", "/prices", ("buoy-", count));
    let run = &inputs::runs(trial.server, 1, 1)[0];
    let log = |n| to.to_run(run, "steps", &turn(&format!("buoy-{}b", n * 7919 % count)));
    trial.time("log a priced step", Synced, (STORED, 1), log);
}

pub fn audit(trial: &mut Trial) {
    let (server, count) = (trial.server, trial.size);
    workload::in_parallel(server, count, |connection, n| {
        connection
            .call("POST", "/agents", &json!({"name": format!("buoy-{n}")}).to_string())
            .expect(201)
    });
    let created = (r#""action":"agent.created""#, count.min(100));
    trial.get("read the audit log", "/audit?action=agent.created&limit=100", created);
}
