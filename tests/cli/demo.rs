use rustix::process::Signal;

use crate::shell::{Running, Text, checkrein, run};
use crate::support::{Expect, json};

#[test]
fn the_demo_plays_every_outcome_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = checkrein(&["demo"]);
    let mut demo = Running::start(command.env("TMPDIR", folder.path()).current_dir(&folder));
    let mut printed = String::new();
    while !printed.contains("Ctrl-C") {
        printed += &(demo.lines.next() + "\n");
    }
    for outcome in
        ["is scripted", "allowed issue_refund", "blocked send_email", "escalated", "halted"]
    {
        printed.shows(outcome);
    }
    let (url, key) = printed.lines().find_map(|line| line.split_once("/sign-in#key=")).unwrap();
    let cli =
        |args: &[&str]| run(checkrein(args).args(["--url", url.trim(), "--key", key, "--json"]));
    let runs = cli(&["runs", "list"]).json()["runs"].take();
    runs.each("status").is(json!(["running", "halted", "completed", "completed"]));

    let approval = cli(&["approvals", "list"]).json()["approvals"][0]["id"].string();
    printed.shows(&format!("{url}/ui/approvals/{approval}"));
    cli(&["approvals", "approve", &approval]).ok();
    cli(&["runs", "tail", &runs[0]["id"].string()]).ok().shows("refunded");

    demo.signal(Signal::INT);
    demo.wait().ok();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
