//! A call under `max_total`, `max_repeats` and `requires_prior`, early in a run and late in one.
//!
//! Such a call waits for a sync, which could hide the cost of its rules. A batch shares one.

use std::ops::Range;
use std::time::Duration;

use super::prelude::*;
use crate::connection::Connection;

pub const LOOK_UP: &str = "look_up_order";

const MOST_STEPS: usize = 100_000;
const EARLY_STEPS: usize = 10;
const SAMPLES_PER_SECOND_OF_TIMING: u64 = 50;
const BATCH: usize = 100;
const TOTAL: usize = 1_000_000_000_000_000;

/// Tools whose refunds must follow a look-up, may come twice, and may sum to `total` in a run.
pub fn counted_tools(total: usize) -> Value {
    let policy = json!({
        "max_total": [{"field": "amount_usd", "limit": total, "period": "run"}],
        "max_repeats": 2,
        "requires_prior": {"tool": LOOK_UP, "same": ["order_id"]},
    });
    json!([refund_tool(json!({"policy": policy})), {"name": LOOK_UP, "args_schema": {"type": "object"}}])
}

pub fn order(number: usize, amount: usize) -> Value {
    json!({"order_id": format!("o_{number}"), "amount_usd": amount})
}

pub fn look_up(number: usize) -> String {
    workload::tool_call(LOOK_UP, &json!({"order_id": format!("o_{number}")}))
}

pub fn run(options: &Options, table: &mut Table) {
    let steps = MOST_STEPS.min(options.steps as usize).max(EARLY_STEPS);
    let server = Server::start(options);
    server.agent(merged(workload::agent(AGENT), json!({"tools": counted_tools(TOTAL)})));
    let (mut connection, mut rng) = (server.connect(), fastrand::Rng::with_seed(1));
    let mut late = Refunds::after(&server, &mut connection, steps);
    server.settle();

    let samples = options.seconds() * u64::from(options.rounds) * SAMPLES_PER_SECOND_OF_TIMING;
    for (work, calls) in [("one call", 1), ("a batch of 100", BATCH)] {
        let pairs = (0..samples).map(|sample| {
            let mut early = Refunds::after(&server, &mut connection, EARLY_STEPS);
            let mut time = |refunds: &mut Refunds| refunds.time(&mut connection, calls, &mut rng);
            let times = (time(&mut late), time(&mut early));
            if sample == 0 {
                early.check();
            }
            times
        });
        let (lates, earlies): (Vec<_>, Vec<_>) = pairs.unzip();
        let name = format!("step {steps}");
        let timings = [(name.as_str(), Timing::of(lates)), ("step 10", Timing::of(earlies))];
        table.timings(work, &timings).p50(&["step 10"], AtMost(1.2));
    }

    server.settle();
    server.crash();
    let cold = late.time(&mut server.connect(), 1, &mut rng).as_secs_f64() * 1e3;
    table.show(&format!("the first call at step {steps} after kill -9"), Figure::millis(cold));
    late.check();
}

/// A run that has looked up and refunded one order after another.
struct Refunds {
    run: Run,
    orders: usize,
    /// Each call is for a dollar more than the last, so that none repeats.
    last_amount: usize,
    total: usize,
}

impl Refunds {
    fn after(server: &Server, connection: &mut Connection, steps: usize) -> Self {
        let (run, orders) = (server.run(), steps / 2);
        let mut refund = |numbers: Range<usize>| {
            let step = |step: String| workload::step_item(&run.id, &step);
            let looks = numbers.clone().map(|number| step(look_up(number)));
            workload::send_batch(connection, looks.collect(), STORED);
            let calls =
                numbers.clone().map(|number| workload::guard_item(&run.id, &call(number, 1)));
            workload::send_batch(connection, calls.collect(), ALLOWED);
            let results =
                numbers.map(|number| step(workload::tool_call(REFUND, &order(number, 1))));
            workload::send_batch(connection, results.collect(), STORED);
        };
        (0..orders).step_by(500).for_each(|first| refund(first..orders.min(first + 500)));
        Self { run, orders, last_amount: 1, total: orders }
    }

    /// Refunds orders from anywhere in the run.
    fn time(
        &mut self,
        connection: &mut Connection,
        calls: usize,
        rng: &mut fastrand::Rng,
    ) -> Duration {
        let mut next = || {
            self.last_amount += 1;
            self.total += self.last_amount;
            call(rng.usize(..self.orders), self.last_amount)
        };
        if calls > 1 {
            let items = (0..calls).map(|_| workload::guard_item(&self.run.id, &next()));
            return workload::send_batch(connection, items.collect(), ALLOWED);
        }
        let (elapsed, answer) = connection.time("POST", &self.run.path("/guard-tool"), &next());
        answer.expect(200).has(json!({"decision": "allow"}));
        elapsed
    }

    /// Each rule must know the whole run. This uses up the total.
    fn check(&self) {
        let blocks =
            |args, rule| _ = self.run.blocks(REFUND, args).has(json!({"policy_rule": rule}));
        blocks(order(self.orders, 1), "requires_prior");
        self.run.allows(REFUND, order(0, 1));
        blocks(order(0, 1), "max_repeats");
        let left = TOTAL - self.total - 1;
        blocks(order(0, left + 1), "max_total");
        self.run.allows(REFUND, order(0, left));
    }
}

fn call(number: usize, amount: usize) -> String {
    json!({"tool_name": REFUND, "args": order(number, amount)}).to_string()
}
