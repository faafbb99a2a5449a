use crate::shell::{Shell, Text};
use crate::support::{Expect, Server, json};

#[test]
fn the_audit_log_is_listed_filtered_and_exported() {
    let server = Server::new();
    server.agent(json!({}));
    let key = server.new_key(json!({"name": "ana", "role": "approver"}));
    server.cli(&format!("agents kill support --key {}", key.key())).ok();
    server.cli(&format!("agents revive support --key {}", key.key())).exits(5, "role `admin`");
    server.cli("audit").ok().shows("agent.killed key:ana support");
    server
        .cli("audit --by ana --json")
        .json()
        .has(json!({"entries": [{"action": "agent.killed"}]}));
    let csv = server.cli("audit --agent support --export csv").ok();
    assert_eq!(csv.shows("\"agent.created\",\"admin\"").lines().count(), 3);
    server.cli("audit --agent suport").exits(4, "no agent");
}
