//! Guard latency at half of the peak rate, beside snapshots, a dashboard, searches, a fleet replay
//! and 1,000 gateway streams.
//!
//! An allow writes nothing, so 2,000 steps a second give the snapshots work. The same load goes to
//! the quiet server and to the empty floor, which show what the machine and the sender add.

use std::net::TcpListener;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::dashboard::{Pages, sign_in};
use super::fleet_replay::Fleet;
use super::gateway::{self, streams};
use super::prelude::*;
use super::stock::Stock;
use crate::common::{GUARD, STEP};
use crate::floor::Floor;
use crate::paced;
use crate::wrk::Load;

const STEPS_PER_BATCH: usize = 20;
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);
const BETWEEN_PAGES: Duration = Duration::from_millis(100);
const STREAMS: usize = 1000;
/// After each of the pauses between batches, so every stream gets two chunks a second.
const STREAMS_AT_ONCE: usize = 20;
const SEARCHES: [&str; 2] = ["/tool-calls?q=order_id&limit=100", "/agent-runs?q=order_id"];

/// A snapshot is taken about once a second, and a timing must span several.
const FEWEST_SECONDS: u64 = 4;

pub fn run(options: &Options, table: &mut Table) {
    let mut stock = Stock::take(options);
    let (pages, fleet, server) = (stock.pages(options), stock.fleet(options), &stock.server);
    let provider = TcpListener::bind("127.0.0.1:0").expect("a port");
    let config = gateway::config(&provider.local_addr().expect("an address").to_string());
    fs::write(server.path("config.toml"), format!("{}\n{config}", options.config))
        .expect("a written config");
    server.kill();
    server.start_again();
    let door = gateway::add_agent(server, "streaming");
    let agent = server.agent(workload::agent(&format!("guarded-{}", fastrand::u64(..))));
    let runs = workload::start_runs(server, &agent["id"].string(), LIVE_RUNS);
    server.settle();
    let load = Load::new(server.endpoint(), &workload::guards(&runs), 64);
    let peak = Effect::ALLOW.check(server, || load.time(options.seconds()));
    table.timings("peak", &[("checkrein", peak)]);

    let offer = |server: &Server, mark, seconds| {
        let to = server.endpoint();
        let requests = Vec::from_iter(runs.iter().map(|run| to.to_run(run, "guard-tool", GUARD)));
        paced::offer(&to, &requests, mark, peak.per_second / 2.0, seconds)
    };
    let [busy, late, quiet, floor] = medians(options, || {
        let seconds = options.seconds();
        let ([floor, _], [quiet, _]) =
            (offer(&Floor::Empty.start(), "ok", seconds), offer(server, ALLOWED, seconds));
        let guards = || offer(server, ALLOWED, seconds.max(FEWEST_SECONDS));
        let open = Vec::from_iter((0..STREAMS).map(|_| streams::Ends::open(&door, &provider)));
        let [busy, late] = beside_other_work(server, &runs, &pages, fleet, open, guards);
        server.settle();
        [busy, late, quiet, floor]
    });
    let timings = [("beside the other work", busy), ("alone", quiet), ("empty floor", floor)];
    table.timings("half of peak", &timings);
    table.judge("guard p99 beside the other work", Figure::millis(busy.p99_ms), Under(2.0));
    table.show("the sender's own lateness, which that includes, p99", Figure::millis(late.p99_ms));
    stock.put_back();
}

fn beside_other_work<T: Send>(
    server: &Server,
    runs: &[String],
    pages: &Pages,
    fleet: Fleet,
    mut open: Vec<streams::Ends>,
    timed: impl FnOnce() -> T + Send,
) -> T {
    let done = AtomicBool::new(false);
    let going = || !done.load(Relaxed);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut connection = server.connect();
            while going() {
                fleet.replay(&mut connection);
            }
        });
        scope.spawn(|| {
            let mut browser = sign_in(server);
            for page in pages.0.iter().cycle().take_while(|_| going()) {
                page.visit(&mut browser);
                thread::sleep(BETWEEN_PAGES);
            }
        });
        scope.spawn(|| {
            let mut connection = server.connect();
            for runs in runs.chunks(STEPS_PER_BATCH).cycle().take_while(|_| going()) {
                let items = runs.iter().map(|run| workload::step_item(run, STEP));
                let took = workload::send_batch(&mut connection, items.collect(), STORED);
                thread::sleep(BETWEEN_BATCHES.saturating_sub(took));
            }
        });
        scope.spawn(|| {
            let mut connection = server.connect();
            for path in SEARCHES.iter().cycle().take_while(|_| going()) {
                assert!(connection.call("GET", path, "").text(200).contains(r#""agent_id""#));
                thread::sleep(BETWEEN_PAGES);
            }
        });
        scope.spawn(|| {
            while going() {
                for some in open.chunks_mut(STREAMS_AT_ONCE) {
                    let started = Instant::now();
                    streams::pass_together(some);
                    thread::sleep(BETWEEN_BATCHES.saturating_sub(started.elapsed()));
                }
            }
        });
        // On a thread of its own, so that the others are stopped even if it fails.
        let outcome = scope.spawn(timed).join();
        done.store(true, Relaxed);
        outcome.expect("a timing")
    })
}
