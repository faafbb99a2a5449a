//! Suggested rules: what is learnt, what is kept, and that the evidence is true.

use fastrand::Rng;

use crate::support::*;

fn suggest(server: &Server) -> Value {
    server.post("/agents/support/suggest", "{}").ok()
}

fn tool<'a>(suggestion: &'a Value, name: &str) -> &'a Value {
    let found = suggestion["tools"].list().iter().find(|tool| tool["name"] == name);
    found.unwrap_or_else(|| panic!("no `{name}` in {suggestion}"))
}

fn call(tool: &str, args: Value, result: Value) -> Value {
    json!({"type": "tool_call", "tool_name": tool, "input": args, "output": result})
}

/// Forty runs of four customers, each of which looks up an order and refunds it.
fn shop(server: &Server) {
    for number in 0..40 {
        let customer = ["alice", "bob", "carol", "dave"][number % 4];
        let (run, order) = (server.start(json!({"subject": customer})), format!("ord_{number}x"));
        let mut args = json!({
            "order_id": order, "amount": 10 + number, "reason": (["late", "broken", "lost"][number % 3]),
            "greeting": customer, "shares": {customer: 1, format!("{customer}@example.com"): 2},
        });
        if number % 2 == 1 {
            args["fee"] = json!(2);
        }
        let found =
            json!({"content": [{"type": "text", "text": json!({"id": order}).to_string()}]});
        let steps =
            [call("look_up", json!({"order_id": order}), found), call("refund", args, json!("ok"))];
        run.log(steps);
    }
}

#[test]
fn suggested_rules_escalate_what_is_new_and_let_ordinary_calls_through() {
    let server = Server::new();
    server.agent(json!({}));
    shop(&server);
    let suggestion = suggest(&server);
    suggestion.has(json!({"runs": 40, "calls": 80, "omitted": []}));
    tool(&suggestion, "refund").has(json!({
        "on_violation": "escalate",
        "args_schema": {
            "required": ["amount", "greeting", "order_id", "reason", "shares"],
            "properties": {
                "amount": {"type": "number"}, "fee": {"type": ["number", "null"]},
                "reason": {"enum": ["broken", "late", "lost"]},
            },
        },
        "policy": {
            "max_value": {"field": "amount", "limit": 200}, "max_repeats": 3,
            "requires_prior": {"tool": "look_up", "same": ["order_id"]},
            "seen_in": {"field": "order_id"},
            "require": [{"that": "args.amount >= 0"}, {"id": "fee-ceiling"}, {"id": "fee-floor"}],
        },
    }));
    tool(&suggestion, "look_up")["policy"].is(json!({"max_repeats": 3}));
    for own in ["alice", "bob", "carol", "dave", "ord_"] {
        assert!(!suggestion.to_string().contains(own), "{own} is in {suggestion}");
    }

    server.edit(json!({"tools": suggestion["tools"]})).lacks("warnings");
    suggest(&server).has(json!({"evidence": []}))["tools"].is(suggestion["tools"].clone());
    let run = server.run();
    run.step(call("look_up", json!({"order_id": "new"}), json!({"id": "new"}))).ok();
    let usual = json!({"order_id": "new", "amount": 99.5, "reason": "late", "greeting": "eve", "shares": {}});
    let with = |change| merged(usual.clone(), change);
    run.allows("refund", with(json!({"fee": null, "note": "a new field"})));
    for change in [
        json!({"order_id": "guess"}),
        json!({"amount": 1000}),
        json!({"amount": -1}),
        json!({"fee": 200}),
    ] {
        run.escalates("refund", with(change));
    }
}

#[test]
fn a_suggestion_is_the_same_after_a_restart_and_reads_only_its_span() {
    let server = Server::new();
    server.agent(json!({}));
    shop(&server);
    let first = server.post("/agents/support/suggest", "").text;
    server.crash();
    assert_eq!(server.post("/agents/support/suggest", "").raw(200), first);
    for span in [json!({"until": "2020-01-01"}), json!({"since": "2999-01-01"})] {
        let none = json!({"runs": 0, "tools": [], "evidence": []});
        server.post("/agents/support/suggest", span).ok().has(none);
    }
    server.post("/agents/support/suggest", json!({"since": "soon"})).invalid("since");
    server.post("/agents/nobody/suggest", "").refused(404, "not_found");
}

#[test]
fn the_rules_that_exist_are_kept_and_a_blocked_call_teaches_nothing() {
    let server = Server::new();
    let policy = json!({"blocked_values": {"field": "order_id", "values": ["frozen"]}});
    let idle = json!({"name": "idle", "args_schema": {}, "requires_approval": true});
    let before = server.agent(json!({"tools": [refund_tool(json!({"policy": policy})), idle]}));
    for _ in 0..6 {
        let run = server.run();
        run.called(REFUND, refund(20));
        run.blocks(REFUND, json!({"order_id": "frozen", "amount_usd": 90_000}));
    }
    let suggestion = suggest(&server);
    suggestion["tools"].has(before["tools"].clone());
    let ceiling = json!({"field": "amount_usd", "limit": 80, "on_violation": "escalate"});
    tool(&suggestion, REFUND)["policy"].has(json!({"max_value": ceiling})).lacks("max_repeats");
}

#[test]
fn registering_a_tool_loosens_no_rule_and_blocks_no_ordinary_call() {
    let server = Server::new();
    let no_rm = json!({"blocked_patterns": {"field": "command", "patterns": ["rm"]}});
    server.agent(json!({
        "tools": [{"name": "Bash", "args_schema": {}, "policy": no_rm}],
        "policies": [{"tools": ["send_*"], "policy": no_rm}],
    }));
    let run = server.run();
    for name in ["PowerShell", "mcp__mail__send_note", "bash", "get_user", "getUser", "fine"] {
        run.called(name, json!({"command": "ls"}));
    }
    run.called("search", json!("plain text"));
    let suggestion = suggest(&server);
    suggestion["tools"].each("name").is(json!(["Bash", "fine"]));
    assert_eq!(suggestion["omitted"].list().len(), 6, "{suggestion}");

    server.edit(json!({"unknown_tools": "escalate"}));
    tool(&suggest(&server), "fine").has(json!({"requires_approval": true}));
    server.edit(json!({"unknown_tools": "block"}));
    suggest(&server)["tools"].each("name").is(json!(["Bash"]));

    server.edit(json!({"unknown_tools": "allow", "max_repeats": 1}));
    server.edit(json!({"tools": suggest(&server)["tools"]}));
    let run = server.run();
    run.allows("fine", "{}");
    run.blocks("fine", "{}");
}

#[test]
fn a_result_that_came_after_a_call_was_allowed_does_not_vouch_for_it() {
    let server = Server::new();
    let run = server.run_of(json!({"tools": [refund_tool(json!({"policy": rate_limit(99)}))]}));
    run.allows(REFUND, refund(5));
    run.step(call("look_up", json!({"order_id": "o_991"}), json!({"id": "o_991"}))).ok();
    run.called(REFUND, refund(5));
    tool(&suggest(&server), REFUND)["policy"].lacks("seen_in").lacks("requires_prior");
}

#[test]
fn a_suggestion_fits_the_server_whatever_the_traffic() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let word = |number: usize| {
        String::from_iter(number.to_string().bytes().map(|digit| char::from(digit + 49)))
    };
    let wide = Value::from_iter((0..100).map(|number| (word(number), json!(number))));
    let deep = (0..100).fold(json!(1), |inner, _| json!({"a": inner}));
    let args =
        |number| if number < 300 { merged(wide.clone(), json!({"a": deep})) } else { json!({}) };
    run.log((0..2_100).map(|number| call(&word(number), args(number), json!(1))));
    let suggestion = suggest(&server);
    assert_eq!(["tools", "omitted"].map(|list| suggestion[list].list().len()), [1_000, 1_000]);
    assert!(suggestion["evidence"].list().len() <= 21_000);
    server.edit(json!({"tools": suggestion["tools"]}));
}

/// Mostly orderly, with every kind of slip now and then.
fn random_run(server: &Server, rng: &mut Rng) {
    let rarely = |rng: &mut Rng| rng.u8(..50) == 0;
    let (order, item) = (format!("o_{}", rng.u32(..)), rng.u32(1_000..));
    let run = server
        .start(json!({"goal": if rng.bool() { format!("See {order}.") } else { "Hi".into() }}));
    let mut steps = vec![json!({"type": "user_message", "input": format!("I am u_{item}!")})];
    steps.extend(
        (!rarely(rng))
            .then(|| call("sign_in", json!({"user_id": format!("u_{item}")}), json!(true))),
    );
    let found = json!({"orders": {&order: [item.to_string()]}});
    let mut look_up = call(
        "look_up",
        json!({"order_id": order}),
        if rng.bool() { json!(found.to_string()) } else { found },
    );
    if rarely(rng) {
        look_up["error"] = json!("timed out");
    }
    steps.push(look_up);
    for _ in 0..rng.u8(1..4) {
        let amount = |rng: &mut Rng| match rng.u16(..500) {
            0 => json!(1e9),
            1 => json!(-3),
            _ => json!(f64::from(rng.u16(..4_000)) / 8.0),
        };
        let line = |rng: &mut Rng| match rng.u8(..8) {
            0 => Value::Null,
            1 => json!({"item_id": item + u32::from(rarely(rng))}),
            _ => json!({"item_id": item, "in": [amount(rng)], "unit-price": amount(rng)}),
        };
        let lines = Vec::from_iter((0..rng.u8(..3)).map(|_| line(rng)));
        let mixed = [json!("a"), json!({"n": 1}), json!([2]), json!(true)][rng.usize(..4)].clone();
        let order = if rarely(rng) { "guess" } else { &order };
        let args =
            json!({"order_id": order, "amount": amount(rng), "lines": lines, "mixed": mixed});
        let args = match rng.u8(..100) {
            0 => json!("{broken"),
            1..20 => json!(args.to_string()),
            _ => args,
        };
        let repeats = if rng.u16(..250) == 0 { 6 } else { 1 };
        steps.extend(vec![call("refund", args, Value::Null); repeats]);
    }
    run.log(steps);
}

/// The suggested tool with no rule but the one that `evidence` is for.
fn with_only(tool: &Value, evidence: &Value) -> Value {
    let (kind, field) = (evidence["rule"].string(), &evidence["field"]);
    let is_it = |rule: &&Value| match &*kind {
        "require" => rule["reason"] == evidence["summary"],
        "requires_prior" => rule["same"][0] == *field,
        _ => rule["field"] == *field,
    };
    let policy = match &tool["policy"][&kind] {
        Value::Null => json!({}),
        Value::Array(rules) => json!({&kind: rules.iter().find(is_it).unwrap()}),
        rule => json!({&kind: rule}),
    };
    merged(tool.clone(), json!({"policy": policy}))
}

#[test]
fn any_suggestion_is_accepted_and_each_rule_stops_in_replay_what_its_evidence_says() {
    let mut stopping = std::collections::BTreeSet::new();
    let per_seed = together(6, |seed| {
        let (server, rng) = (Server::new(), &mut Rng::with_seed(seed as u64));
        server.agent(json!({}));
        (0..[1, 8, 40, 130, 130, 130][seed]).for_each(|_| random_run(&server, rng));
        let suggestion = suggest(&server);
        server
            .replay_all("support", json!({"tools": suggestion["tools"]}))
            .has(json!({"newly_blocked": 0}));
        for evidence in suggestion["evidence"].list() {
            let own = with_only(tool(&suggestion, &evidence["tool"].string()), evidence);
            let first = own["policy"]["requires_prior"].get("tool");
            let first = first.map(|name| json!({"name": name, "args_schema": {}}));
            let tools = Vec::from_iter(first.into_iter().chain([own]));
            let report = server.replay_all("support", json!({"tools": tools}));
            let is_schema = evidence["rule"] == "args_schema";
            let count = if is_schema { "validation_now_failing" } else { "escalation_changes" };
            assert_eq!(report[count], evidence["stopped"], "seed {seed}: {evidence} and {report}");
        }
        server.edit(json!({"tools": suggestion["tools"]})).lacks("warnings");
        suggestion["evidence"].list().to_vec()
    });
    for evidence in per_seed.into_iter().flatten().filter(|own| own["stopped"] != 0) {
        stopping.insert(evidence["rule"].string());
    }
    let all = ["args_schema", "max_repeats", "max_value", "require", "requires_prior", "seen_in"];
    assert_eq!(Vec::from_iter(stopping), all);
}
