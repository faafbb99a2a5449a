//! Three nodes under load, with one fault after another.
//!
//! `FAILOVER_FAULTS=210 cargo test --test failover no_fault -- --ignored --nocapture` plays more.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::*;
use crate::history::History;
use crate::link::{Cut, Link};
use crate::serving::SetOnDrop;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// `kill -9` of the leader, whose disk is then deleted.
    LoseMachine,
    /// SIGSTOP of the leader, until another has taken over.
    Pause,
    CutLink(Cut),
    RestartPostgres,
    PromoteReplica,
    /// The primary shows rows that its replica never got, and then the replica is promoted.
    PromoteReplicaThatLags,
}

const FAULTS: [Fault; 7] = [
    Fault::LoseMachine,
    Fault::Pause,
    Fault::CutLink(Cut::Requests),
    Fault::CutLink(Cut::Answers),
    Fault::RestartPostgres,
    Fault::PromoteReplica,
    Fault::PromoteReplicaThatLags,
];

struct World {
    nodes: [Server; 3],
    links: [Link; 3],
    primary: Postgres,
    replica: Option<Postgres>,
}

impl World {
    /// `prepare` runs on the database once it has its tables.
    fn new(settings: &[(&str, &str)], prepare: &str) -> Self {
        let primary = Postgres::new("wal_keep_size = 256\nwal_retrieve_retry_interval = 100");
        assert!(ready(node(&primary.url())).terminate().success());
        primary.sql(prepare);
        let links = [(); 3].map(|()| Link::to(primary.port));
        let nodes = links.each_ref().map(|link| {
            let launch = node(&format!("postgres://admin@127.0.0.1:{}/postgres", link.port));
            let launch = launch.set("LEASE_DURATION", "1s");
            ready(settings.iter().fold(launch, |all, (name, value)| all.set(name, value)))
        });
        Self { nodes, links, primary, replica: None }
    }

    fn add_synchronous_replica(&mut self) {
        self.primary.configure("synchronous_standby_names = 'walreceiver'");
        self.primary.reload();
        self.replica = Some(self.primary.replica());
    }

    fn clients(&self) -> Vec<Client> {
        self.nodes.iter().map(|node| Client::clone(node)).collect()
    }

    fn signal(&self, index: usize, signal: Signal) {
        kill_process(Pid::from_raw(self.nodes[index].pid() as i32).unwrap(), signal).unwrap();
    }

    /// In the middle of the fault an agent is killed, and then every node is asked to allow its call.
    fn suffer(&mut self, fault: Fault, history: &History) {
        let agent = format!("agent-{}", fastrand::u64(..));
        history
            .insist("POST", "/agents", merged(refunding(json!({})), json!({"name": agent})))
            .created();
        let (run, clients) = (history.start_run(&agent), self.clients());
        let call = json!({"tool_name": REFUND, "args": refund(1)});
        history
            .insist("POST", &run.path("/guard-tool"), call.clone())
            .ok()
            .has(json!({"decision": "allow"}));
        let leader = eventually("a leader", || self.nodes.iter().position(|node| is_leader(node)));

        self.begin(fault, leader);
        let mut others = Vec::from([1, 2].map(|step| clients[(leader + step) % 3].clone()));
        // The kill goes straight to the successor, so that the old leader never hears of it.
        if matches!(fault, Fault::Pause | Fault::CutLink(_)) {
            others = vec![eventually("a successor", || {
                others.iter().find(|own| is_leader(own)).cloned()
            })];
        }
        let kill = json!({"kill_switch": true});
        history.insist_on(&others, "PATCH", &format!("/agents/{agent}"), kill).ok();
        history.killed_agents.lock().push(agent);
        let ask = |index: usize| clients[index].try_send("POST", &run.path("/guard-tool"), &call);
        thread::scope(|scope| {
            let asking = scope.spawn(|| together(3, ask));
            thread::sleep(Duration::from_millis(200));
            self.end(fault, leader);
            for reply in asking.join().unwrap().into_iter().flatten() {
                if reply.status == 200 && reply.json()["decision"] == "allow" {
                    history.violated(format!("a call was allowed after its kill, in {fault:?}"));
                }
            }
        });
    }

    fn begin(&mut self, fault: Fault, leader: usize) {
        match fault {
            Fault::LoseMachine => {
                self.nodes[leader].kill();
                std::fs::remove_dir_all(self.nodes[leader].path("data")).unwrap();
            }
            Fault::Pause => self.signal(leader, Signal::STOP),
            Fault::CutLink(what) => self.links[leader].cut(what),
            Fault::RestartPostgres => {
                self.primary.crash();
                self.primary.start();
            }
            Fault::PromoteReplica => self.promote(),
            Fault::PromoteReplicaThatLags => {
                self.replica.as_ref().unwrap().crash();
                thread::sleep(Duration::from_millis(100));
                // A commit that waits for its replica becomes visible when the primary restarts.
                self.primary.crash();
                self.primary.start();
                thread::sleep(Duration::from_millis(500));
                self.promote_after(Postgres::start);
            }
        }
    }

    fn promote(&mut self) {
        self.promote_after(|_| ());
    }

    fn promote_after(&mut self, prepare: fn(&Postgres)) {
        self.primary.crash();
        self.primary = self.replica.take().unwrap();
        prepare(&self.primary);
        self.primary.promote();
        self.add_synchronous_replica();
        self.links.iter().for_each(|link| link.lead_to(self.primary.port));
    }

    fn end(&self, fault: Fault, leader: usize) {
        match fault {
            Fault::LoseMachine => self.nodes[leader].start_again(),
            Fault::Pause => self.signal(leader, Signal::CONT),
            _ => self.links[leader].mend(),
        }
    }

    /// Gives what went wrong. The last check is made on a node that has only PostgreSQL to go on.
    fn play(mut self, faults: &[Fault]) -> Vec<String> {
        let history = History::begin(self.clients());
        thread::scope(|scope| {
            let _stops_the_load = SetOnDrop(&history.is_over);
            scope.spawn(|| history.work());
            for (number, fault) in faults.iter().enumerate() {
                let enough = history.answers.load(SeqCst) + fastrand::usize(40..160);
                eventually("more answers", || {
                    (history.answers.load(SeqCst) > enough).then_some(())
                });
                eprintln!("fault {}: {fault:?}", number + 1);
                self.suffer(*fault, &history);
            }
        });
        let fresh = node(&self.primary.url()).start();
        self.nodes.iter().for_each(Server::kill);
        let is_stuck = || fresh.logs().contains("cannot be used");
        eventually("the fresh node to lead", || (is_leader(&fresh) || is_stuck()).then_some(()));
        match is_stuck() {
            true => history.violated(format!("the log cannot be read: {}", fresh.logs())),
            false => history.check(&fresh),
        }
        let summary = history.summary();
        eprintln!("RESULT {} faults, {summary:?}", faults.len());
        assert!(faults.len() < FAULTS.len() || summary.values().all(|count| *count > 0));
        history.violations.into_inner()
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_fault_loses_or_doubles_a_write_passes_a_cap_or_outlives_a_kill() {
    let count =
        std::env::var("FAILOVER_FAULTS").map_or(FAULTS.len(), |count| count.parse().unwrap());
    let mut faults = Vec::from_iter(FAULTS.into_iter().cycle().take(count));
    fastrand::Rng::with_seed(count as u64).shuffle(&mut faults);
    let mut world = World::new(&[("POSTGRES_SNAPSHOT_BYTES", "200000")], "SELECT");
    world.add_synchronous_replica();
    assert_eq!(world.play(&faults), [""; 0]);
}

/// A trigger that rewrites each row of `table` before it is updated.
fn on_update(table: &str, change: &str) -> String {
    format!(
        "CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {change}; RETURN NEW; END $$;
         CREATE TRIGGER sabotage BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION sabotage()"
    )
}

#[track_caller]
fn assert_caught(world: World, violation: &str) {
    let violations = world.play(&[Fault::CutLink(Cut::Requests); 2]);
    assert!(violations.iter().any(|own| own.starts_with(violation)), "{violations:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_the_fence_a_late_append_is_caught() {
    let never_closes = on_update("checkrein_epochs", "NEW.is_open = true");
    let unfenced =
        format!("{never_closes}; ALTER TABLE checkrein_log DROP CONSTRAINT checkrein_log_pkey");
    assert_caught(World::new(&[], &unfenced), "the log cannot be read");
}

/// The leader takes its lease to be an hour long, so its own check never stops it.
#[test]
#[ignore = "needs PostgreSQL"]
fn without_the_lease_check_an_allow_after_a_kill_is_caught() {
    let shortens = on_update("checkrein_lease", "NEW.millis = 1000");
    assert_caught(
        World::new(&[("LEASE_DURATION", "1h")], &shortens),
        "a call was allowed after its kill",
    );
}
