use crate::shell::{Shell, Text};
use crate::support::{Server, json};

#[test]
fn a_subject_is_erased_by_its_name() {
    let server = Server::new();
    server.agent(json!({}));
    let run = server.start(json!({"subject": "acme/ana@example.com"}));
    let erase = "subjects erase acme/ana@example.com";
    let viewer = server.as_role("viewer");
    server.cli(&format!("{erase} --key {}", viewer.key())).exits(5, "role `admin`");
    server.cli(erase).ok().shows("Runs erased 1");
    run.get("").refused(404, "not_found");
    server.cli(erase).ok().shows("nothing is kept");
}
