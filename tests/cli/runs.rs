use unicode_width::UnicodeWidthStr;

use crate::shell::{Running, Shell, Text};
use crate::support::{Expect, REFUND, Server, Value, json, refund, refund_cap, refunding};

pub const HOSTILE: &str = "\u{1b}[2J\u{9b}31m\u{202e}evil\u{200b}\r\nforged";
pub const DEFUSED: &str = r"\u001b[2J\u009b31m\u202eevil\u200b\r\nforged";

#[test]
fn columns_line_up_whatever_their_script() {
    let server = Server::new();
    for name in ["a", "サポート係", "cafe\u{301}"] {
        server.run_of(json!({"name": name})).spend(name.len().pow(3) as u64, 0.5).ok();
    }
    let table = server.cli("runs list").ok();
    let before =
        |word| Vec::from_iter(table.lines().flat_map(|row| Some(row[..row.find(word)?].width())));
    assert_eq!(before("running"), before("STATUS").repeat(3), "{table}");
    assert_eq!(before("0.5 "), before("USD").repeat(3), "{table}");
}

#[test]
fn hostile_text_stays_text_and_json_keeps_its_meaning() {
    let server = Server::new();
    server.agent(json!({}));
    let run = server.start(json!({"goal": HOSTILE}));
    run.step(json!({"type": "tool_call", "tool_name": HOSTILE, "output": HOSTILE})).ok();
    run.end("completed");
    for command in ["list".into(), format!("show {}", run.id), format!("tail {}", run.id)] {
        for flag in ["", " --json"] {
            let printed = server.cli(&format!("runs {command}{flag}")).ok();
            assert!(printed.shows(DEFUSED).is_ascii() && !printed.contains(['\u{1b}', '\r']));
        }
    }
    assert_eq!(server.cli(&format!("runs show {} --json", run.id)).json(), run.trace());
    let complaint = server.cli("agents show \u{1b}[2J").err;
    assert!(!complaint.shows("[2J").contains('\u{1b}'));
}

#[test]
fn a_trace_with_no_one_reading_is_still_shown() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    run.blocks("pay", r#"{"a": 9007199254740993, "a": "\ud83e"}"#);
    server
        .cli(&format!("runs show {}", run.id))
        .ok()
        .shows(r#"{"a":9007199254740993,"a":"\ud83e"}"#);
}

#[test]
fn tail_prints_each_step_once_and_says_how_the_run_stopped() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(5)})));
    let step = json!({"run_id": run.id, "step": {"type": "llm_turn"}});
    for count in [1000, 1] {
        server.post("/agent-runs/batch", json!({"items": vec![&step; count]})).ok();
    }
    let mut tail = Running::start(&mut server.command(&["runs", "tail", &run.id, "--json"]));
    (0..=1000).for_each(|index| assert_eq!(tail.lines.json()["index"], index));
    run.blocks(REFUND, refund(6));
    tail.lines.json().has(json!({"index": 1001, "policy_decision": "block"}));
    server.cli(&format!("runs halt {}", &run.id[28..])).ok().shows("is halted (manual)");
    assert_eq!(tail.wait().exits(3, "the run halted (manual)"), "");
    let shown = server.cli(&format!("runs show {}", run.id)).ok();
    assert_eq!(shown.shows("tool_call block issue_refund").matches("llm_turn").count(), 1001);
}

#[test]
fn part_of_an_id_must_fit_just_one_run() {
    let server = Server::new();
    let (run, _) = (server.run_of(json!({})), server.run());
    server.cli(&format!("runs halt {}", &run.id[..4])).exits(2, "fits several runs");
    server.cli("runs halt zzzz").exits(4, "fits none");
    run.trace().has(json!({"status": "running"}));
}

#[test]
fn a_list_is_filtered_and_says_when_there_is_more() {
    let server = Server::new();
    let parent = server.run_of(json!({}));
    let child = server.start(json!({"parent_run_id": parent.id}));
    let billed = server.start(json!({"subject": "acme", "external_id": "t-1"}));
    billed.halt();
    let ids = |flags: &str| -> Value {
        server.cli(&format!("runs list --json {flags}")).json()["runs"].each("id")
    };
    ids(&format!("--parent {}", parent.id)).is(json!([child.id]));
    for flags in ["--subject acme", "--external-id t-1", "--status halted --agent support"] {
        ids(flags).is(json!([billed.id]));
    }
    ids("--limit 2 --page 2").is(json!([parent.id]));
    server.cli("runs list --limit 2").exits(0, "Page 1 of 2");
}

#[test]
fn a_top_up_resumes_a_run_only_if_it_is_enough() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1, "max_tokens": 50, "max_steps": 9}));
    run.spend(1, 2.0).ok();
    server.cli(&format!("runs top-up {}", run.id)).exits(2, "--max-usd");
    server.cli(&format!("runs top-up {} --max-usd 1.5", run.id)).exits(3, "still stopped");
    let enough = format!("runs resume {} --max-usd 123456.123456789012 --max-tokens none", run.id);
    server.cli(&enough).ok().shows("is running");
    run.get("").holds(r#"{"max_steps":9,"max_tokens":null,"max_usd":123456.123456789012}"#);
}
