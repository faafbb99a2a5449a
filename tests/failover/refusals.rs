//! Databases that could lose acknowledged writes, or already have.

use crate::cluster::*;
use crate::data::{checkrein, on_folder};
use crate::link::Link;
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn settings_that_could_lose_a_write_are_refused() {
    let postgres = Postgres::new("synchronous_commit = off");
    let refusal = || node(&postgres.url()).refusal();
    let set = |name: &str, value: &str| {
        postgres.configure(&format!("{name} = {value}"));
        postgres.reload();
        wait_for_sql(&postgres, &format!("current_setting('{name}') = '{value}'"));
    };
    assert!(node(&(postgres.url() + "_absent")).refusal().contains("postgres_absent"));

    let lone = ready(node(&postgres.url()));
    postgres.sql(
        "ALTER TABLE checkrein_log ADD waits text DEFAULT current_setting('synchronous_commit')",
    );
    lone.agent(json!({}));
    assert_eq!(
        postgres.sql("SELECT waits FROM checkrein_log ORDER BY first_seq DESC LIMIT 1"),
        "on"
    );

    for name in ["fsync", "full_page_writes"] {
        set(name, "off");
        assert!(refusal().contains(&format!("`{name}` is off")));
        eventually("the leader to stop", || (lone.get("/agents").status == 503).then_some(()));
        set(name, "on");
        wait_until_ready(&lone);
    }
    lone.kill();
    postgres.sql("ALTER TABLE checkrein_log SET UNLOGGED");
    assert!(refusal().contains("checkrein_log is unlogged"));
    postgres
        .sql("ALTER TABLE checkrein_log SET LOGGED; UPDATE checkrein_lease SET is_released = true");

    let _replica = postgres.replica();
    wait_for_sql(
        &postgres,
        "EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'walreceiver')",
    );
    assert!(refusal().contains("none is synchronous"));
    ready(node(&postgres.url()).set("POSTGRES_ALLOW_ASYNC_REPLICAS", "true"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_has_gone_back_in_time_is_refused_and_a_node_can_seed_another() {
    let postgres = Postgres::new("");
    let link = Link::to(postgres.port);
    let url = format!("postgres://admin@127.0.0.1:{}/postgres", link.port);
    let witness = ready(node(&url));
    let run = witness.run_of(refunding(json!({})));
    let stale = postgres.replica();
    stale.promote();
    witness.edit(json!({"kill_switch": true}));

    link.lead_to(stale.port);
    postgres.crash();
    wait_for_log(&witness, "gone back in time");
    run.try_guard(REFUND, refund(1)).refused(503, "unavailable");
    // The witness has said how far the log went, so even a node with an empty disk knows.
    wait_for_sql(&stale, "is_released FROM checkrein_lease");
    assert!(node(&url).refusal().contains("gone back in time"));

    witness.kill();
    let folder = witness.path("data");
    stale.sql("CREATE DATABASE fresh");
    let fresh = format!("postgres://admin@127.0.0.1:{}/fresh", stale.port);
    for url in [&url, &fresh] {
        assert!(on_folder(node(url), &folder).refusal().contains("gone back in time"));
    }
    checkrein(&["detach"], &folder);
    let seeded = ready(on_folder(node(&fresh), &folder));
    seeded.get("/agents/support").ok().has(json!({"kill_switch": true}));
}
