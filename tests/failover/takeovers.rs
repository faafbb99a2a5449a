//! What must hold when the lead changes hands, or ought to.

use std::process::Command;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::*;
use crate::provider::{Provider, Say};
use crate::serving::{CHAT, with_provider};
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_with_an_old_admin_key_does_not_bring_it_back() {
    let postgres = Postgres::new("");
    let old = ready(node(&postgres.url()));
    let new = ready(node(&postgres.url()).set("ADMIN_KEY", "rel_a_newer_key"));
    assert!(old.terminate().success());
    old.start_again();
    wait_until_ready(&old);
    assert!(new.terminate().success());
    wait_until_ready(&old);
    old.get("/agents").refused(401, "unauthorized");
    old.with_key(new.key()).get("/agents").ok();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_whose_disk_hangs_gives_the_lease_up() {
    let postgres = Postgres::new("");
    let first = ready(node(&postgres.url()));
    let launch = node(&postgres.url()).set("LEASE_DURATION", "500ms");
    let hanging = ready(launch.set("ADMIN_KEY", "rel_a_newer_key"));
    // It reads this file when it takes over.
    assert!(Command::new("mkfifo").arg(hanging.path("data/admin.key")).status().unwrap().success());
    assert!(first.terminate().success());
    first.start_again();
    eventually("the first to lead again", || is_leader(&first).then_some(()));
    assert!(hanging.logs().contains("leading"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_handover_does_not_wait_for_a_person() {
    let (postgres, provider) = (Postgres::new(""), Provider::start());
    let launch = || with_provider(node(&postgres.url()), &provider).set("HANDOVER_TIMEOUT", "1h");
    let [leader, standby] = [(); 2].map(|()| ready(launch()));
    standby.agent(supervised(json!({})));
    provider.will([Say::call(REFUND, refund(5))]);
    let request =
        json!({"model": "gpt-4o", "messages": [{"role": "user", "content": "Refund me"}]});
    let pending = || standby.get("/agent-approvals?status=pending").ok()["approvals"].take();
    thread::scope(|scope| {
        let call = scope.spawn(|| standby.for_agent("support").post(CHAT, request));
        let id =
            eventually("an approval", || pending().list().first().map(|own| own["id"].string()));
        assert!(leader.terminate().success());
        let reply = call.join().unwrap();
        reply.holds(&format!("/ui/approvals/{id}"));
        assert!(!reply.text.contains("tool_calls"), "{reply:?}");
    });
    assert_eq!(pending().list().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dead_connection_costs_no_write_and_a_stalled_leader_holds_no_request() {
    let postgres = Postgres::new("");
    let leader = ready(node(&postgres.url()));
    let run = leader.run_of(json!({}));
    let appending = "query = 'SELECT' OR query LIKE '%INTO checkrein_log%'";
    let own = "application_name = 'checkrein'";
    postgres.sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {own} AND ({appending})"
    ));
    wait_for_sql(&postgres, "epoch = 2 FROM checkrein_lease");
    run.spend(1, 0.0).ok();

    let standby = ready(node(&postgres.url()).set("LEASE_DURATION", "1s"));
    kill_process(Pid::from_raw(leader.pid() as i32).unwrap(), Signal::STOP).unwrap();
    thread::scope(|scope| {
        let in_flight = scope.spawn(|| run.by(&standby).spend(1, 0.0));
        postgres.crash();
        assert!([500, 503].contains(&in_flight.join().unwrap().status));
    });
    run.by(&standby).spend(1, 0.0).refused(503, "unavailable");
}
