//! Two hundred callers on fifty runs, with `kill -9` on the way. Money here is in cents.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::support::*;

const RUNS: usize = 50;
const CALLERS: usize = 200;
const ROUNDS: usize = 4;
const KILLED_AT: [usize; 3] = [150, 600, 1100];

/// A turn costs less than its hold, so no cap is ever quite reached and no run halts.
const WORST: u64 = 5;
const COST: u64 = 3;
const SUBJECTS: usize = 5;
const AGENT_CAP: u64 = 900;
const SUBJECT_CAP: u64 = 200;
const TOTAL: u64 = 1500;
const RATE: u64 = 150;

/// The first ten runs have a child and a grandchild each, and the last twenty are alone.
fn parent(run: usize) -> Option<usize> {
    (10..30).contains(&run).then(|| run - 10)
}

fn is_within(run: usize, ancestor: usize) -> bool {
    run == ancestor || parent(run).is_some_and(|parent| is_within(parent, ancestor))
}

fn cap(run: usize) -> u64 {
    [60, 150, 30, 12, 150][run / 10]
}

fn usd(cents: u64) -> f64 {
    cents as f64 / 100.0
}

/// What one caller was told.
#[derive(Default)]
struct Told {
    run: usize,
    spent: u64,
    abandoned: Vec<String>,
    refunded: u64,
    pings: u64,
    refusals: usize,
}

struct Crowd {
    server: Server,
    answers: AtomicUsize,
    restarting: Mutex<()>,
}

impl Crowd {
    /// Sends it under its key until it is answered.
    fn send(&self, key: String, method: &str, path: &str, body: Value) -> Reply {
        let client = self.server.idempotent(&key);
        let reply = eventually("an answer", || {
            drop(self.restarting.lock());
            client.try_send(method, path, &body).ok()
        });
        if KILLED_AT.contains(&self.answers.fetch_add(1, Ordering::SeqCst)) {
            let _alone = self.restarting.lock();
            self.server.crash();
        }
        reply
    }

    fn work(&self, caller: usize, runs: &[Run]) -> Told {
        let mut told = Told { run: caller % RUNS, ..Told::default() };
        let (run, mut random) = (&runs[told.run], fastrand::Rng::with_seed(caller as u64));
        for round in 0..ROUNDS {
            let key = |what: &str| format!("{caller} {round} {what}");
            let post = |route, body| self.send(key(route), "POST", &run.path(route), body);
            let (is_refund, amount) = (random.bool(), random.u64(1..20));
            let tool = if is_refund { REFUND } else { "ping" };
            let verdict = post("/guard-tool", json!({"tool_name": tool, "args": refund(amount)}));
            match (verdict.ok()["decision"] == "allow", is_refund) {
                (true, true) => told.refunded += amount,
                (true, false) => told.pings += 1,
                (false, _) => {}
            }
            let (hold, fate) =
                (post("/reservations", json!({"cost_usd": usd(WORST)})), random.u8(..8));
            if hold.status == 402 {
                told.refusals += 1;
                continue;
            }
            let id = hold.created()["id"].string();
            match fate {
                0 => told.abandoned.push(id),
                1 => drop(self.send(key("release"), "DELETE", &run.hold_path(&id), json!({})).ok()),
                _ => {
                    let step =
                        json!({"type": "llm_turn", "cost_usd": usd(COST), "reservation_id": id});
                    post("/steps", step).ok().has(json!({"halt": false}));
                    told.spent += COST;
                }
            }
        }
        told
    }
}

/// Checks that the callers of these runs kept under `cap`, and gives what they spent and hold.
#[track_caller]
fn share(all: &[Told], cap: u64, counts: impl Fn(usize) -> bool) -> [Value; 2] {
    let own = || all.iter().filter(|told| counts(told.run));
    let spent: u64 = own().map(|told| told.spent).sum();
    let held: u64 = own().map(|told| WORST * told.abandoned.len() as u64).sum();
    assert!(spent + held <= cap, "{spent} spent and {held} held of {cap}");
    [spent, held].map(|cents| json!({"usd": usd(cents)}))
}

#[test]
fn no_budget_total_or_rate_limit_is_passed_and_nothing_stays_held_that_no_one_reserved() {
    let server = Server::new();
    let ping = json!({"name": "ping", "args_schema": {}, "policy": rate_limit(RATE)});
    server.agent(json!({
        "tools": [refund_tool(json!({"policy": refund_total(TOTAL, "monthly")})), ping],
        "budgets": [
            {"period": "monthly", "max_usd": usd(AGENT_CAP)},
            {"period": "monthly", "per": "subject", "max_usd": usd(SUBJECT_CAP)},
        ],
    }));
    let mut runs = Vec::<Run>::new();
    for run in 0..RUNS {
        let (parent, subject) = (parent(run).map(|n| &runs[n].id), (run % SUBJECTS).to_string());
        let request =
            json!({"parent_run_id": parent, "subject": subject, "max_usd": usd(cap(run))});
        runs.push(server.start(request));
    }
    let crowd = Crowd { server, answers: AtomicUsize::new(0), restarting: Mutex::new(()) };
    let all = together(CALLERS, |caller| crowd.work(caller, &runs));
    let server = crowd.server;
    assert!(crowd.answers.into_inner() > KILLED_AT[2]);
    assert!(all.iter().any(|told| told.refusals > 0));

    // As the live actors have it, and then as the store does.
    for _ in 0..2 {
        for (n, run) in runs.iter().enumerate() {
            let ([spent, held], resumed) =
                (share(&all, cap(n), |run| is_within(run, n)), run.resume());
            resumed["run"].has(spent).has(json!({"status": "running", "reserved": held}));
            let open = resumed["reservations"].list().iter().map(|hold| hold["id"].string());
            let abandoned =
                all.iter().filter(|told| told.run == n).flat_map(|t| t.abandoned.clone());
            assert_eq!(BTreeSet::from_iter(open), BTreeSet::from_iter(abandoned));
        }
        for subject in 0..SUBJECTS {
            let bucket = |[spent, held]: [Value; 2]| json!({"spent": spent, "reserved": held});
            let shown = server.get(&format!("/agents/support/spend?subject={subject}")).ok();
            shown["buckets"].has(json!([
                bucket(share(&all, AGENT_CAP, |_| true)),
                bucket(share(&all, SUBJECT_CAP, |run| run % SUBJECTS == subject)),
            ]));
        }
        server.crash();
    }
    assert_eq!(all.iter().map(|told| told.pings).sum::<u64>(), RATE);
    let left = TOTAL.checked_sub(all.iter().map(|told| told.refunded).sum()).expect("a kept total");
    runs[0].blocks(REFUND, refund(left + 1));
    runs[0].allows(REFUND, refund(left));
}
