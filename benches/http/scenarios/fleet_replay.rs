//! Replaying all of an agent's calls against rules that count, in each run and across them all;
//! and suggesting rules from the same calls.

use std::time::Duration;

use super::prelude::*;
use super::rules::{counted_tools, look_up, order};
use super::stock::Stock;
use crate::connection::Connection;

const FLEET: &str = "fleet";
const REFUNDS_PER_RUN: usize = 25;
const CALLS_PER_RUN: usize = 2 * REFUNDS_PER_RUN;
const AMOUNT: usize = 10;

/// One refund has no look-up and one is a third repeat. Of the other 23, the total lets 20 by.
const RUN_TOTAL: usize = 20 * AMOUNT;
const BLOCKED_PER_RUN: usize = 5;

pub fn run(options: &Options, table: &mut Table) {
    let mut stock = Stock::take(options);
    let (fleet, server) = (stock.fleet(options), &stock.server);
    server.usage().forget_peak();
    let timing = Timing::of((0..options.rounds).map(|_| fleet.replay(&mut server.connect())));
    let calls = fleet.runs * CALLS_PER_RUN;
    let work = format!("{calls} calls in {} runs", fleet.runs);
    table.judge(&work, Figure::millis(timing.p50_ms), AtMost(5000.0 * calls as f64 / 1e6));
    table.show("calls judged", Figure::per_second(timing.of_items(calls).per_second));
    table.show("peak memory", Figure::megabytes(server.usage().peak_resident_bytes()));

    server.usage().forget_peak();
    let timing = Timing::of((0..options.rounds).map(|_| fleet.suggest(&mut server.connect())));
    let target = AtMost(10_000.0 * calls as f64 / 1e6);
    table.judge("suggesting rules from them", Figure::millis(timing.p50_ms), target);
    table.show("peak memory, suggesting", Figure::megabytes(server.usage().peak_resident_bytes()));
    stock.put_back();
}

/// An agent without rules, whose runs each look up and refund 25 orders.
#[derive(Clone, Copy)]
pub struct Fleet {
    runs: usize,
}

impl Fleet {
    pub fn load(options: &Options, server: &Server) -> Self {
        let mut tools = counted_tools(0);
        tools[0]["policy"] = json!({});
        server.agent(json!({"name": FLEET, "tools": tools}));
        let runs = (options.steps as usize).div_ceil(CALLS_PER_RUN);
        let start = json!({"agent": FLEET}).to_string();
        workload::in_parallel(server, runs, |connection, index| {
            let run = connection.call("POST", "/agent-runs", &start).expect(201)["run_id"].string();
            let steps = (0..REFUNDS_PER_RUN).flat_map(|turn| {
                let number =
                    index * REFUNDS_PER_RUN + if matches!(turn, 11 | 12) { 10 } else { turn };
                let looked_up = if turn == 7 { number + 1 } else { number };
                [look_up(looked_up), workload::tool_call(REFUND, &order(number, AMOUNT))]
            });
            let items = steps.map(|step| workload::step_item(&run, &step));
            workload::send_batch(connection, items.collect(), STORED);
            let ending = r#"{"status":"completed"}"#;
            connection.call("POST", &format!("/agent-runs/{run}/end"), ending).text(200);
        });
        server.settle();
        Self { runs }
    }

    fn suggest(self, connection: &mut Connection) -> Duration {
        let (elapsed, answer) = connection.time("POST", &format!("/agents/{FLEET}/suggest"), "{}");
        let suggestion = answer.expect(200);
        suggestion.has(json!({"runs": self.runs, "calls": self.runs * CALLS_PER_RUN}));
        let prior =
            suggestion["evidence"].list().iter().find(|own| own["rule"] == "requires_prior");
        prior.expect("refunds follow look-ups").has(json!({"tool": REFUND, "stopped": self.runs}));
        elapsed
    }

    pub fn replay(self, connection: &mut Connection) -> Duration {
        let (mut tools, calls) = (counted_tools(RUN_TOTAL), self.runs * CALLS_PER_RUN);
        let policy = &mut tools[0]["policy"];
        policy["rate_limit"] = rate_limit(calls as u64)["rate_limit"].take();
        let for_each_order =
            json!({"field": "amount_usd", "limit": 500, "period": "monthly", "by": "order_id"});
        policy["max_total"].as_array_mut().expect("a list").push(for_each_order);

        let (path, change) = (format!("/agents/{FLEET}/replay"), json!({"tools": tools}));
        let (elapsed, answer) = connection.time("POST", &path, &change.to_string());
        let blocked = self.runs * BLOCKED_PER_RUN;
        answer.expect(200)["report"].has(json!({
            "runs": self.runs, "tool_calls_evaluated": calls,
            "newly_blocked": blocked, "unchanged": calls - blocked,
        }));
        elapsed
    }
}
