//! Lines in which some server could find a tool call.

use super::*;

const PARAMS: &str = r#""params":{"name":"issue_refund","arguments":{}}"#;

/// Each with the code of the error that it gets.
pub fn ambiguous_lines() -> Vec<(String, i32)> {
    let with = |params: &str| format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#);
    vec![
        (format!(r#"{{"id":1,"method":"ping","method":"tools/call",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"m\u0065thod":"tools/call","method":"ping",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"method":"ping","Method":"tools/call",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"method\u0000":"tools/call",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"__proto__":{{"method":"tools/call",{PARAMS}}}}}"#), -32600),
        (format!(r#"{{"id":1,"method":"Tools/Call ",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"method":"tools/call\u0000x",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"method":["tools/call"],{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":null,"method":"tools/call",{PARAMS}}}"#), -32600),
        (format!(r#"{{"id":1,"method":"tools/call",{PARAMS},"paramſ":{{}}}}"#), -32600),
        (with(r#"{"name":"read","name":"wipe"}"#), -32600),
        (with(r#"{"name":"read","arguments":{},"Arguments":{"all":true}}"#), -32600),
        (with(r#"{"name":"read","arguments":"{}"}"#), -32600),
        (with(r#"{"name":["wipe"]}"#), -32600),
        (with(r#"["wipe",{}]"#), -32600),
        (with(r#"{"name":"wipe","arguments":{"n":NaN}}"#), -32700),
        (format!("\u{feff}{}", call(1, refund(1))), -32700),
        (format!(r#"{{"method":"ping"}}{}"#, call(1, refund(1))), -32700),
    ]
}

#[test]
fn a_line_that_parsers_may_read_differently_is_refused() {
    let session = Session::new(json!({}));
    for (line, code) in ambiguous_lines() {
        session.client_sends(&line);
        assert_eq!(session.proxy.lines.json()["error"]["code"], code, "{line}");
    }
    session.proxy.send(b"{\"id\":1,\"method\":\"tools/\xffcall\"}\n");
    session.proxy.lines.json()["error"].has(json!({"code": -32700}));
    session.nothing_got_through();
}

#[test]
fn a_call_in_a_batch_or_a_notification_is_never_relayed() {
    let session = Session::new(json!({}));
    session.client_sends(format!(r#"{{"method":"tools/call",{PARAMS}}}"#));
    session.client_sends(json!([[call(1, refund(1))]]));
    session.client_sends(json!([{"id": 7, "method": "ping"}, call(8, refund(1))]));
    let refusals = session.proxy.lines.json();
    refusals.each("id").is(json!([7, 8]));
    refusals[1]["error"]["message"].mentions("batch");
    session.nothing_got_through();
}

#[test]
fn a_carriage_return_cannot_start_a_second_message() {
    let session = Session::new(json!({}));
    let line = format!("{{\"method\":\"ping\",\"params\":\r{}\r}}", call(1, refund(1)));
    session.client_sends(&line);
    assert_eq!(session.requests.next(), line.replace('\r', " "));
}

#[test]
fn escapes_hide_no_call_and_no_repeated_argument() {
    let session = Session::new(refunding(json!({"policy": refund_cap(500)})));
    session.first_call(call(1, refund(900)).to_string().replace("tools/call", r"tools\/\u0063all"));
    session.is_blocked(1, "500");
    let twice = r#""\u0061mount_usd":900,"amount_usd""#;
    session.client_sends(call(2, refund(5)).to_string().replace(r#""amount_usd""#, twice));
    session.is_blocked(2, "duplicate key");
    session.end();
}

#[test]
fn another_request_cannot_pass_its_answer_off_as_a_calls_result() {
    let session = Session::new(json!({}));
    session.first_call(call(1, refund(5)));
    session.requests.json();
    for request in [json!({"id": "1", "method": "ping"}), call(1, refund(6))] {
        session.client_sends(request);
        session.proxy.lines.json()["error"]["message"].mentions("in progress");
    }
    session.nothing_got_through();
}

#[test]
fn no_mutation_of_a_forbidden_call_reaches_the_server_as_a_call() {
    let session = Session::new(json!({"kill_switch": true}));
    let (mut random, whole) = (fastrand::Rng::with_seed(13), call(1, refund(900)).to_string());
    let pieces = ["", " ", "\r", "\n", "\"", "[", "]", "{", "}", ",", "\\", "\\u0000", "ſ", "/**/"];
    for id in 0..400 {
        let mut line = whole.replace(":1,", &format!(":{id},"));
        let at = random.usize(..line.len());
        line.replace_range(at..at + random.usize(..2), random.choice(pieces).unwrap());
        session.client_sends(line);
    }
    session.client_sends(json!({"method": "notifications/marker"}));
    let relayed = std::iter::repeat_with(|| session.requests.json());
    let relayed =
        Vec::from_iter(relayed.take_while(|message| message["method"] != "notifications/marker"));
    assert!(!relayed.is_empty(), "some mutations are other messages");
    let mut session = session;
    session.proxy.end().ok();
    assert_eq!(session.requests.rest(), "");
    assert!(relayed.iter().all(|message| message["method"] != "tools/call"), "{relayed:?}");
}
