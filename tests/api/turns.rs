//! A call that the model repeats in a later turn, while its approval is open.

use crate::support::*;

fn ask(run: &Run, turn: &str, args: &str) -> Approval {
    let call = format!(r#"{{"tool_name": "{REFUND}", "args": {args}, "turn": "{turn}"}}"#);
    let answer = run.post("/guard-tool", call).ok();
    answer.has(json!({"decision": "escalate", "policy_rule": "requires_approval"}));
    run.approval(&answer["approval_id"])
}

const ARGS: &str = r#"{"order_id": "o_1", "amount_usd": 40}"#;
const RESPELT: &str = r#"{"amount_usd": 40.0, "order_id": "o_1"}"#;

#[test]
fn a_repeat_takes_up_the_open_approval_and_is_counted_once() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"requires_approval": true, "policy": rate_limit(2)})));
    let first = ask(&run, "one", ARGS);
    assert_eq!(ask(&run, "two", RESPELT).id, first.id);
    first.approve().ok();
    server.crash();
    assert_eq!(ask(&run, "three", ARGS).id, first.id);
    first.claim().ok();
    assert_ne!(ask(&run, "four", ARGS).id, first.id);
}

#[test]
fn equal_calls_of_one_turn_or_of_none_have_an_approval_each() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let ids = |turn| [(); 2].map(|()| ask(&run, turn, ARGS).id);
    let first = ids("one");
    assert_ne!(first[0], first[1]);
    assert_eq!(ids("two"), first);
    for other in
        [ask(&run, "two", ARGS), run.escalates(REFUND, ARGS), ask(&server.run(), "x", ARGS)]
    {
        assert!(!first.contains(&other.id));
    }
    assert!(!first.contains(&ask(&run, "three", &ARGS.replace("40", "41")).id));
}

#[test]
fn a_denied_call_is_asked_about_afresh() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let first = ask(&run, "one", ARGS);
    first.deny().ok();
    assert_ne!(ask(&run, "two", ARGS).id, first.id);
}
