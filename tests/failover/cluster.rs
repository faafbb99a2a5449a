//! Starting nodes, and finding out which of them leads.

use crate::support::*;

pub const ADMIN_KEY: &str = "rel_0123456789abcdef0123456789abcdef";

/// Its lease is long, so that a busy machine does not cost it the lead.
pub fn node(url: &str) -> Launch {
    let launch = Launch::default().set("POSTGRES_URL", url).set("ADMIN_KEY", ADMIN_KEY);
    launch.set("LEASE_DURATION", "20s").set("WORKERS", "2")
}

pub fn is_leader(node: &Client) -> bool {
    node.try_send("GET", "/health", "").is_ok_and(|health| health.ok()["role"] == "leader")
}

#[track_caller]
pub fn wait_until_ready(node: &Client) {
    let is_ready = || node.try_send("GET", "/v0/ready", "").is_ok_and(|probe| probe.status == 200);
    eventually("a node to be ready", || is_ready().then_some(()));
}

#[track_caller]
pub fn ready(launch: Launch) -> Server {
    let node = launch.start();
    wait_until_ready(&node);
    node
}

#[track_caller]
pub fn wait_for_log(node: &Server, text: &str) {
    eventually(text, || node.logs().contains(text).then_some(()));
}

#[track_caller]
pub fn wait_for_sql(postgres: &Postgres, condition: &str) {
    eventually(condition, || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        (postgres.sql(&format!("SELECT {condition}")) == "t").then_some(())
    });
}
