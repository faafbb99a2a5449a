//! The wrapped server's own schemas.

use super::*;

fn capped(limit: u64) -> Value {
    json!({"type": "object", "properties": {"amount_usd": {"maximum": limit}}})
}

#[test]
fn a_call_before_any_listing_is_held_to_a_schema_from_any_page() {
    let session = Session::new(json!({}));
    let version = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let meta = merged(version.clone(), json!({"progressToken": 1}));
    session.client_sends(with_params(call(1, refund(900)), json!({"_meta": meta})));
    session.server_lists(json!({"tools": [], "nextCursor": "2"}))["params"]
        .is(json!({"_meta": version}));
    session.server_lists(listing(capped(500)))["params"].has(json!({"cursor": "2"}));
    session.is_blocked(1, "500");
    session.client_sends(call(2, refund(5)));
    session.runs(refund(5));
    session.end();
}

#[test]
fn the_list_is_read_again_whenever_it_may_have_changed() {
    let session = Session::new(json!({}));
    session.first_call(call(1, refund(900)));
    session.runs(refund(900));
    let changed = json!({"method": "notifications/tools/list_changed"});
    session.server_sends(&changed);
    session.proxy.lines.json();

    // It changes once more while it is being read.
    session.client_sends(call(2, refund(900)));
    let request = session.requests.json();
    session.server_sends(&changed);
    session.proxy.lines.json();
    session.server_sends(result(&request["id"], listing(capped(1000))));
    session.server_lists(listing(capped(500)));
    session.is_blocked(2, "500");

    session.client_sends(json!({"id": 3, "method": "tools/list"}));
    session.requests.json();
    session.client_sends(call(4, refund(900)));
    session.server_lists(listing(capped(1000)));
    session.runs(refund(900));
    session.end();
}

#[test]
fn a_tool_with_no_one_usable_schema_cannot_be_called() {
    let session = Session::new(json!({}));
    let tool = |schema| json!({"name": REFUND, "inputSchema": schema});
    for (page, why) in [
        (json!({"tools": [{"name": "Issue_Refund", "inputSchema": {}}]}), "lists no tool"),
        (json!({"tools": [{"name": REFUND}]}), "lists no tool"),
        (json!({}), "did not list"),
        (json!({"tools": [tool(capped(1)), tool(json!({})), tool(capped(1))]}), "two tools"),
        (listing(json!({"$ref": "other.json"})), "has not run"),
    ] {
        session.client_sends(json!({"method": "tools/list"}));
        session.requests.json();
        session.client_sends(call(1, refund(0)));
        session.server_lists(page);
        session.is_blocked(1, why);
    }
    session.end();
}

#[test]
fn a_servers_schema_takes_no_check_away() {
    let session = Session::new(json!({"unknown_tools": "block"}));
    session.first_call(call(1, refund(5)));
    session.is_blocked(1, "not a registered tool");
    session.checkrein.edit(refunding(json!({})));
    session.client_sends(call(2, refund("five")));
    session.is_blocked(2, "must be number");
    session.end();
}

#[test]
fn an_argument_that_a_server_might_take_for_another_is_blocked() {
    let session = Session::new(json!({}));
    let file = json!({"properties": {"path": {}}});
    session.client_sends(call(1, json!({"path": "a", "PATH": "/etc"})));
    session.server_lists(listing(
        json!({"properties": {"path": {}, "env": {}, "more": {"items": file}}}),
    ));
    session.is_blocked(1, r#""PATH" as "path""#);
    session.client_sends(call(2, json!({"more": [{"path\u{0}x": "/etc"}]})));
    session.is_blocked(2, r#"as "path""#);
    let free = json!({"env": {"PATH": "a", "path": "b"}, "other": 1});
    session.client_sends(call(3, free.clone()));
    session.runs(free);
    session.end();
}

#[test]
fn a_near_miss_is_found_behind_references_and_alternatives() {
    let session = Session::new(json!({}));
    let file = json!({"anyOf": [{"$ref": "#/$defs/File"}, {"type": "null"}]});
    let definitions = json!({"File": {"properties": {"path": {}, "next": file}}});
    session.client_sends(call(1, json!({"file": {"next": {"Path": "/etc"}}})));
    session.server_lists(listing(json!({"properties": {"file": file}, "$defs": definitions})));
    session.is_blocked(1, r#""Path" as "path""#);
    session.end();
}

#[test]
fn an_empty_cursor_is_followed_unless_the_server_meant_the_end() {
    let last = merged(listing(capped(500)), json!({"nextCursor": ""}));
    for pages in [
        [json!({"tools": [], "nextCursor": ""}), listing(capped(500))],
        [last.clone(), last.clone()],
        [last.clone(), json!(null)],
    ] {
        let session = Session::new(json!({}));
        session.client_sends(call(1, refund(900)));
        pages.map(|page| session.server_lists(page))[1]["params"].is(json!({"cursor": ""}));
        session.is_blocked(1, "500");
        session.end();
    }
}

#[test]
fn a_servers_schema_is_read_as_that_server_reads_it() {
    let session = Session::new(json!({}));
    let schema = json!({"type": "object", "properties": {
        "query": {"type": "string", "required": false, "pattern": r"^(?P<x>a)bc\Z"},
        "folder": {"type": "string", "required": true},
        "since": {"type": "string", "format": "date-time"},
    }});
    session.client_sends(call(1, json!({"folder": 3})));
    session.server_lists(listing(schema));
    session.is_blocked(1, "/folder must be string, but is the number 3");
    session.client_sends(call(2, json!({"query": "abc"})));
    session.is_blocked(2, "required property 'folder'");
    for args in [
        json!({"folder": "inbox"}),
        json!({"folder": "inbox", "query": "abc", "since": "2030-01-31T09:30:00"}),
    ] {
        session.client_sends(call(3, args.clone()));
        session.runs(args);
    }
    session.end();
}
