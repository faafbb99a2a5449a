//! Nodes on PostgreSQL, with default settings: their speed, and how long a change of leader takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::prelude::*;
use crate::common::STEP;
use crate::peers;
use crate::wrk::{Load, Requests};

const CHANGES_OF_LEADER: usize = 4;
const WRITERS: usize = 16;

/// As the kit's Fastify has it.
fn database() -> Postgres {
    Postgres::new("shared_buffers = 512MB")
}

fn node(options: &Options, postgres: &Postgres, first: Option<&Server>) -> Server {
    let node = Server::joining(options, &postgres.url(), first.map(|first| first.key()));
    eventually("a leader", || (node.get("/v0/ready").status == 200).then_some(()));
    node
}

pub fn run(options: &Options, table: &mut Table) {
    // PostgreSQL detaches from its starter, and would be taken for other work on the machine.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).expect("orphans adopted");
    let guards = race(options, workload::guards, Effect::ALLOW, "guard", &[]);
    table.timings("Guard", &guards).rate(&["single node"], AtLeast(0.95));
    let steps = race(options, workload::steps, Effect::STEP, "step", &["fastify-postgres"]);
    let steps = table.timings("Step", &steps);
    steps.rate(&["single node"], AtLeast(0.6)).rate(&["fastify-postgres"], AtLeast(4.0));

    let (pause, failed) = longest_pause(options, |leader| leader.kill());
    table.judge("Serving again after kill -9, slowest", Figure::millis(pause), AtMost(3000.0));
    table.show("Steps of unknown outcome", Figure::count(failed));
    let (pause, failed) = longest_pause(options, |leader| assert!(leader.terminate().success()));
    table.judge("Longest wait in a planned handover", Figure::millis(pause), AtMost(300.0));
    table.errors += failed;
}

/// The first is a lone leader, so that it has the same cores as the single node.
fn race<'a>(
    options: &'a Options,
    requests: fn(&[String]) -> Requests,
    effect: Effect,
    workload: &'a str,
    peers: &'a [&str],
) -> Vec<(&'a str, Timing)> {
    let on_postgres = move |standbys: usize, target: usize| {
        let postgres = database();
        let mut nodes = vec![node(options, &postgres, None)];
        (0..standbys).for_each(|_| nodes.push(node(options, &postgres, nodes.first())));
        let runs = workload::prepare(&nodes[0], LIVE_RUNS);
        let load = Load::new(nodes[target].endpoint(), &requests(&runs), 64);
        effect.check(&nodes[0], || load.time(options.seconds()))
    };
    let ours = [
        Contender::new("leader", move || on_postgres(0, 0)),
        Contender::new("single node", move || workload::time(options, 64, requests, effect)),
        Contender::new("leader beside a standby", move || on_postgres(1, 0)),
        Contender::new("through a standby", move || on_postgres(1, 1)),
    ];
    alternate(options, ours.into_iter().chain(peers::contenders(options, workload, 64, peers)))
}

/// Steps go to the standby as fast as they are answered, while `stop` ends the leader. Gives the
/// longest time that any writer went without a success, and the number of failures.
fn longest_pause(options: &Options, stop: fn(&Server)) -> (f64, u64) {
    let postgres = database();
    let first = node(options, &postgres, None);
    let nodes = [node(options, &postgres, Some(&first)), first];
    let runs = workload::prepare(&nodes[1], LIVE_RUNS);
    let mut all = Vec::new();
    for change in 0..CHANGES_OF_LEADER {
        let (standby, leader, is_over) =
            (&nodes[change % 2], &nodes[1 - change % 2], AtomicBool::new(false));
        let write = |writer: usize| {
            let (mut connection, mut succeeded) = (standby.connect(), Instant::now());
            let (mut longest, mut failed) = (Duration::ZERO, 0);
            for run in runs.iter().cycle().skip(writer).step_by(WRITERS) {
                let answer = connection.call("POST", &format!("/agent-runs/{run}/steps"), STEP);
                if answer.status != 200 {
                    failed += 1;
                    continue;
                }
                longest = longest.max(std::mem::replace(&mut succeeded, Instant::now()).elapsed());
                if is_over.load(Relaxed) {
                    break;
                }
            }
            (longest, failed)
        };
        thread::scope(|scope| {
            let writing = scope.spawn(|| together(WRITERS, write));
            thread::sleep(Duration::from_millis(1000 + 70 * change as u64));
            stop(leader);
            eventually("a takeover", || {
                (standby.get("/health").ok()["role"] == "leader").then_some(())
            });
            is_over.store(true, Relaxed);
            all.extend(writing.join().expect("writers that finish"));
        });
        leader.start_again();
    }
    let longest = all.iter().map(|(longest, _)| *longest).max().expect("a writer");
    (longest.as_secs_f64() * 1e3, all.iter().map(|(_, failed)| failed).sum())
}
