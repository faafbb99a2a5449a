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
    for part in [
        "is scripted",
        r#"allowed refund {"order_id":"o_101","amount_usd":18}"#,
        "daily agent",
        "`amount_usd` must be at most 200",
        r#"refund {"order_id":"o_103","amount_usd":"seven"}"#,
        r#"allowed refund {"order_id":"o_103","amount_usd":7}"#,
        "halted",
        "escalated",
    ] {
        printed.shows(part);
    }
    assert!(!printed.contains(r#""amount_usd":95"#), "{printed}");
    let opening = printed.clone();
    let (url, key) = opening.lines().find_map(|line| line.split_once("/sign-in#key=")).unwrap();
    let cli =
        |args: &[&str]| run(checkrein(args).args(["--url", url.trim(), "--key", key, "--json"]));
    let runs = cli(&["runs", "list"]).json()["runs"].take();
    runs.each("status").is(json!(["running", "halted", "running", "running", "running"]));

    let approval = cli(&["approvals", "list"]).json()["approvals"][0]["id"].string();
    printed.shows(&format!("{url}/ui/approvals/{approval}"));
    cli(&["approvals", "approve", &approval]).ok();
    while !printed.contains("approved support") {
        printed += &(Vec::from_iter(demo.lines.next().split_whitespace()).join(" ") + "\n");
    }
    printed.shows(r#"allowed refund {"order_id":"o_991","amount_usd":95}"#);
    cli(&["runs", "show", &runs[0]["id"].string()]).ok().shows("refunded");

    demo.signal(Signal::INT);
    demo.wait().ok();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
