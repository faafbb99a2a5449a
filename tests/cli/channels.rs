use crate::shell::{Shell, Text, run};
use crate::support::*;

#[test]
fn a_channel_is_applied_tested_edited_and_deleted() {
    let (receiver, server) =
        (Receiver::scripted([Answer::Status(200), Answer::Status(410)]), Server::new());
    let file =
        format!("name: ops\ntype: webhook\nurl: {}\nsecret_env: OPS_SECRET\n", receiver.url());
    let apply = |text: &str| {
        server.write("ops.yaml", text);
        run(server.command(&["channels", "apply", "ops.yaml"]).env("OPS_SECRET", "from-the-shell"))
    };
    apply(&file).ok().shows("created ops, version 1");
    server.cli("channels apply ops.yaml").exits(1, "OPS_SECRET, which is not set");
    apply(&file).ok().shows("unchanged ops, version 1");
    apply("name: ops\nbudget_percent: 50\n").ok().shows("updated ops, version 2");
    assert!(apply("name: ops\nversion: 1\nbudget_percent: 60\n").err.contains("is at version 2"));

    server.cli("channels test ops").ok().shows("sent a test to ops");
    assert!(receiver.received()[0].is_signed_with("from-the-shell"));
    server.cli("channels test ops").exits(1, "HTTP 410");
    server.cli("channels list").ok().shows("ops webhook 2 all 8");
    let shown = server.cli("channels show ops").ok();
    assert!(shown.contains("budget_percent: 50") && !shown.contains("from-the-shell"), "{shown}");
    server.cli("channels delete ops").ok();
    server.get("/channels").ok().is(json!({"channels": []}));
}

#[test]
fn a_failed_delivery_is_listed_with_its_cause_and_sent_again() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let ops = json!({"name": "ops", "type": "webhook", "url": receiver.url(), "secret": "s"});
    server.post("/channels", ops).created();
    server.run_of(json!({})).halt();
    let id = receiver.wait_for(1)[0].delivery().to_owned();
    let list = || server.cli("deliveries list --channel ops --status delivered").ok();
    eventually("the record", || Some(list()).filter(|text| text.contains(&id)))
        .shows("delivered agent.run_halted webhook ops 1");
    server.cli(&format!("deliveries send {}", &id[28..])).ok();
    assert_eq!(receiver.wait_for(2)[1].delivery(), id);

    server.cli("channels delete ops").ok();
    server.cli(&format!("deliveries send {id}")).ok();
    let list = || server.cli("deliveries list --status failed").ok();
    eventually("the failure", || Some(list()).filter(|text| text.contains(&id)))
        .shows("the channel has been deleted");
}
