//! The life of one `checkrein hook claude-code` process, from its start to its exit.

use super::cli::{command, time_to_exit};
use super::prelude::*;
use crate::common::disk_folder;

const HOOKS_PER_SECOND_OF_TIMING: u64 = 40;

pub fn run(options: &Options, table: &mut Table) {
    for (moment, event, sessions, target) in [
        ("before a tool", "PreToolUse", 1, Under(10.0)),
        ("after a tool", "PostToolUse", 1, Under(10.0)),
        ("the first of a session", "PreToolUse", u64::MAX, Shown),
    ] {
        let hook = Contender::new(moment, || time(options, event, sessions));
        let Timing { p50_ms, p99_ms, .. } = alternate(options, [hook])[0].1;
        table.judge(&format!("{moment}, p50"), Figure::millis(p50_ms), target);
        table.show(&format!("{moment}, p99"), Figure::millis(p99_ms));
    }
}

fn time(options: &Options, event: &str, sessions: u64) -> Timing {
    let ((server, _), home) = (workload::serving(options, 0), disk_folder());
    let mut hook = command(options, &server, server.as_role("agent").key());
    hook.args(["hook", "claude-code", "--agent", AGENT]).env("XDG_STATE_HOME", home.path());
    let effect = if event == "PreToolUse" { Effect::ALLOW } else { Effect::STEP };
    let once = |index: u64| {
        let input = json!({
            "hook_event_name": event, "session_id": (index % sessions).to_string(),
            "tool_use_id": index.to_string(), "tool_name": REFUND, "tool_input": refund(120),
            "tool_response": {"status": "refunded"},
        });
        let (elapsed, answer) = time_to_exit(&mut hook, &input.to_string());
        assert_eq!(answer, "{}\n");
        elapsed
    };
    let hooks = 0..=options.seconds() * HOOKS_PER_SECOND_OF_TIMING;
    effect.check(&server, || Timing::of(hooks.map(once).skip(1)))
}
