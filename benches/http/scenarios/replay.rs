//! Replaying one long run of refunds against a lower cap, which blocks one call in a hundred.

use super::prelude::*;

const MOST_CALLS: u64 = 100_000;

pub fn run(options: &Options, table: &mut Table) {
    let amounts: Vec<_> = (0..options.steps.min(MOST_CALLS)).map(|call| call % 100 + 1).collect();
    let timings = alternate(options, [Contender::new("checkrein", || time(options, &amounts))]);
    let Timing { per_second, p50_ms, .. } = timings[0].1;
    table.show(&format!("one replay of {} calls", amounts.len()), Figure::millis(p50_ms));
    let judged = Figure::per_second(per_second * amounts.len() as f64);
    table.judge("calls judged", judged, AtLeast(200_000.0));
}

fn time(options: &Options, amounts: &[u64]) -> Timing {
    let (server, runs) = workload::serving(options, 1);
    let run = &runs[0];
    let call = |index: usize| workload::tool_call(REFUND, &refund(amounts[index]));
    workload::log_steps(&server, run, amounts.len(), call);
    server.settle();

    let change = json!({"tools": [{"name": REFUND, "policy": refund_cap(99)}]}).to_string();
    let path = format!("/agent-runs/{run}/replay");
    let (elapsed, answer) = server.connect().time("POST", &path, &change);
    let (calls, blocked) = (amounts.len(), amounts.iter().filter(|&&amount| amount > 99).count());
    answer.expect(201)["report"].has(json!({
        "tool_calls_evaluated": calls, "newly_blocked": blocked, "unchanged": calls - blocked,
    }));
    Timing::of([elapsed])
}
