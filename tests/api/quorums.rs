//! Who must agree: `approvers`, `approvals_needed`, edits and late decisions.

use crate::bundles::bundle;
use crate::support::*;

fn approver(server: &Server, name: &str) -> Client {
    server.new_key(json!({"name": name, "role": "approver"}))
}

fn needing(approvers: Value, needed: u64) -> Value {
    refunding(
        json!({"requires_approval": true, "approvers": approvers, "approvals_needed": needed}),
    )
}

fn over(limit: u64, approvers: Value) -> Value {
    json!({"field": "amount_usd", "limit": limit, "on_violation": "escalate", "approvers": approvers})
}

#[track_caller]
fn stands(approval: &Value, status: &str, signers: &[&str]) {
    approval.has(json!({"status": status}))["approvals"].each("by").is(json!(signers));
}

#[test]
fn two_people_must_sign_and_their_signatures_survive_a_crash() {
    let server = Server::new();
    let run = server.run_of(needing(json!(["ana", "bo", "cy"]), 2));
    let [ana, bo, dee] = ["ana", "bo", "dee"].map(|name| approver(&server, name));
    let approval = run.escalates(REFUND, refund(40));
    approval.read().has(json!({"approvals_needed": 2, "waiting_for": "2 of `ana`, `bo`, `cy`"}));
    approval.by(&dee).approve().refused(403, "forbidden")["message"].mentions("`ana`");
    approval.by(&dee).deny().refused(403, "forbidden");

    let first = approval.by(&ana).approve().ok();
    stands(&first, "pending", &["ana"]);
    first.has(json!({"decided_by": null, "requirements": [{"still_needed": 1}]}));
    server.crash();
    assert_eq!(approval.by(&ana).approve().ok(), first);
    approval.claim().refused(409, "not_approved");
    stands(&approval.by(&bo).approve().ok(), "approved", &["ana", "bo"]);
    server.crash();
    approval.claim().ok().is(json!({"validated_args": refund(40)}));

    let denied = run.escalates(REFUND, refund(41));
    denied.by(&ana).approve().ok();
    stands(&denied.by(&bo).deny().ok(), "denied", &["ana"]);
}

#[test]
fn one_person_counts_once_by_whatever_key_or_name() {
    let server = Server::new();
    let run = server.run_of(needing(json!([]), 3));
    let approval = run.escalates(REFUND, refund(40));
    let boss = server.new_key(json!({"name": "boss", "role": "admin"}));
    let bot = server.new_key(json!({"name": "bot", "role": "approver", "acts_for_others": true}));
    let sign =
        |key: &Client, name: &str| approval.by(key).post("/approve", json!({"decided_by": name}));

    sign(&server, "zed").refused(403, "forbidden")["message"].mentions("made the call");
    stands(&sign(&boss, "ana").ok(), "pending", &["ana"]);
    sign(&boss, "bo").refused(409, "already_signed")["message"].mentions("`ana`");
    approval.by(&boss).approve().refused(409, "already_signed");
    sign(&bot, "boss").refused(409, "already_signed");
    for repeat in [approval.by(&approver(&server, "ana")).approve(), sign(&bot, " ANA")] {
        stands(&repeat.ok(), "pending", &["ana"]);
    }
    for _ in 0..2 {
        stands(&approval.by(&approver(&server, "bo")).approve().ok(), "pending", &["ana", "bo"]);
    }
    stands(&sign(&bot, "cy").ok(), "approved", &["ana", "bo", "cy"]);
}

#[test]
fn a_key_cannot_pose_as_an_address_or_a_group() {
    let server = Server::new();
    let listed = json!(["Kim@Acme.com", "group:finance", "key:ops@acme.com"]);
    let run = server.run_of(needing(listed, 1));
    let ask = || run.escalates(REFUND, refund(1));
    for name in ["Kim@Acme.com", "group:finance", "finance", "key:ops@acme.com"] {
        ask().by(&approver(&server, name)).approve().refused(403, "forbidden");
    }
    for name in ["group:finance", "finance", "\u{212a}im@acme.com"] {
        ask().post("/approve", json!({"decided_by": name})).refused(403, "forbidden");
    }
    stands(
        &ask().post("/approve", json!({"decided_by": "kim@ACME.com"})).ok(),
        "approved",
        &["kim@ACME.com"],
    );
    ask().by(&approver(&server, "ops@acme.com")).approve().ok();
}

#[test]
fn an_edit_starts_the_count_again_and_a_stale_decision_is_refused() {
    let server = Server::new();
    let total = json!({"max_total": {"field": "amount_usd", "limit": 100, "period": "run"}});
    let tool = json!({"requires_approval": true, "approvals_needed": 2, "policy": total});
    let run = server.run_of(refunding(tool));
    let [ana, bo] = ["ana", "bo"].map(|name| approver(&server, name));
    let approval = run.escalates(REFUND, refund(40));
    approval.by(&ana).post("/approve", json!({"revision": 0})).ok();

    let edited = approval.by(&bo).post("/approve", json!({"args": refund(90), "revision": 0})).ok();
    stands(&edited, "pending", &["bo"]);
    edited.has(json!({"args": refund(40), "edited_args": refund(90)}));
    run.blocks(REFUND, refund(11));
    server.crash();
    assert_eq!(
        approval.by(&bo).post("/approve", json!({"args": refund(90), "revision": 0})).ok(),
        edited
    );
    for verb in ["/approve", "/deny"] {
        let stale = approval.by(&ana).post(verb, json!({"revision": 0}));
        stale.refused(409, "edited_since")["message"].mentions("too late");
    }
    let seen = json!({"revision": edited["revision"]});
    stands(&approval.by(&ana).post("/approve", seen).ok(), "approved", &["bo", "ana"]);
    approval.claim().ok().is(json!({"validated_args": refund(90)}));

    // A denial gives back what the edit took, and not what the proposal did.
    let small = run.escalates(REFUND, refund(2));
    small.by(&ana).post("/approve", json!({"args": refund(10)})).ok();
    small.by(&bo).deny().ok();
    run.blocks(REFUND, refund(11));
    run.escalates(REFUND, refund(10));
}

#[test]
fn a_call_must_satisfy_every_rule_that_it_breaks() {
    let server = Server::new();
    let require = json!([
        {"id": "round", "that": "args.amount_usd < 150", "approvers": ["cy"]},
        {"id": "unbroken", "that": "args.amount_usd < 9000", "approvers": ["nobody"]},
    ]);
    let policy = json!({"max_value": [over(100, json!(["ana"])), over(120, json!(["bo"]))], "require": require});
    let shared = json!({"tools": "*", "on_violation": "escalate", "approvers": "dee", "policy": rate_limit(0)});
    let then = json!({"decision": "require_approval", "approval_config": {"approvers": ["ana", "eve"], "approvals_needed": 2}});
    let others =
        json!({"policies": [shared], "bundle": bundle(json!([{"id": "all", "then": then}]))});
    let run = server
        .run_of(merged(refunding(json!({"on_violation": "escalate", "policy": policy})), others));
    let approval = run.escalates(REFUND, refund(200));
    assert_eq!(approval.read()["requirements"].list().len(), 5);
    for name in ["ana", "bo", "cy", "dee"] {
        approval.by(&approver(&server, name)).approve().ok().has(json!({"status": "pending"}));
    }
    approval.read().has(json!({"waiting_for": "1 more of `ana`, `eve`"}));
    approval.by(&approver(&server, "eve")).approve().ok();
    approval.claim().ok();
}

#[test]
fn a_bundles_rule_that_may_match_must_be_satisfied_too() {
    let server = Server::new();
    let rule = |id: &str, when: Value| {
        let then = json!({"decision": "require_approval", "approval_config": {"approvers": [id]}});
        json!({"id": id, "when": when, "then": then})
    };
    let rules =
        [rule("cfo", json!({"expr": "args.missing > 1"})), rule("ana", json!({"target": REFUND}))];
    let run = server.run_of(json!({"bundle": bundle(json!(rules))}));
    run.escalates(REFUND, refund(1)).read().has(json!({"waiting_for": "`ana`, and `cfo`"}));
}

#[test]
fn the_live_feed_and_the_inbox_show_each_signature() {
    let server = Server::new();
    let run = server.run_of(needing(json!([]), 2));
    let approval = run.escalates(REFUND, refund(1));
    let mut stream = Stream::open(&server, "");
    let signed = approval.by(&approver(&server, "ana")).approve().ok();
    stream.event().has(json!({"type": "approval.updated", "data": signed}));
    server.get("/agent-approvals?status=pending").ok()["approvals"].is(json!([signed]));
}

#[test]
fn a_tools_approvers_serve_the_rules_that_name_none() {
    let tool = |policy| {
        refunding(json!({"approvers": ["ana", "bo"], "approvals_needed": 2, "policy": policy}))
    };
    let escalating = bundle(json!([{"id": "all", "then": {"decision": "require_approval"}}]));
    let shared = json!([{"tools": "*", "on_violation": "escalate", "policy": refund_cap(1)}]);
    for (config, waiting_for) in [
        (tool(json!({"max_value": over(1, json!([]))})), "2 of `ana`, `bo`"),
        (tool(json!({"max_value": over(1, json!(["cfo"]))})), "`cfo`"),
        (merged(tool(json!({})), json!({"policies": shared})), "2 of `ana`, `bo`"),
        (merged(tool(json!({})), json!({"bundle": escalating})), "2 of `ana`, `bo`"),
    ] {
        let server = Server::new();
        let approval = server.run_of(config).escalates(REFUND, refund(5));
        approval.read().has(json!({"waiting_for": waiting_for}));
    }
}

#[test]
fn an_edit_adds_the_rules_that_it_newly_breaks_and_escapes_none() {
    let server = Server::new();
    let policy = json!({"max_value": [over(100, json!(["ana"])), over(1000, json!(["cfo"]))]});
    let run = server.run_of(refunding(json!({"policy": policy})));
    let [ana, cfo] = ["ana", "cfo"].map(|name| approver(&server, name));
    let edit = |approval: &Approval, amount: u64| {
        approval.by(&ana).post("/approve", json!({"args": refund(amount)})).ok()
    };
    let [raised, undone, lowered] = [200, 200, 5000].map(|n| run.escalates(REFUND, refund(n)));
    edit(&raised, 5000).has(json!({"status": "pending", "waiting_for": "`cfo`"}));
    stands(&raised.by(&cfo).approve().ok(), "approved", &["ana", "cfo"]);
    raised.claim().ok().is(json!({"validated_args": refund(5000)}));
    edit(&undone, 5000);
    stands(&edit(&undone, 300), "approved", &["ana"]);
    edit(&lowered, 50).has(json!({"status": "pending", "waiting_for": "`cfo`"}));
}

#[test]
fn a_rule_that_is_tightened_binds_what_is_pending_and_what_is_unclaimed() {
    let rate = |needed| json!({"rate_limit": {"max": 0, "period": "daily", "on_violation": "escalate", "approvals_needed": needed}});
    let tools: [&dyn Fn(u64) -> Value; 2] = [&|needed| needing(json!([]), needed), &|needed| {
        refunding(json!({"policy": rate(needed)}))
    }];
    for tool in tools {
        let server = Server::new();
        let run = server.run_of(tool(1));
        let [ana, bo] = ["ana", "bo"].map(|name| approver(&server, name));
        let [approved, pending] = [1, 2].map(|n| run.escalates(REFUND, refund(n)));
        approved.by(&ana).approve().ok();
        server.edit(tool(2));
        approved.claim().refused(409, "no_longer_allowed")["message"].mentions("2 approvers");
        stands(&pending.by(&ana).approve().ok(), "pending", &["ana"]);
        pending.by(&bo).approve().ok();
        pending.claim().ok();
    }
}

#[test]
fn a_late_approver_is_told_what_happened() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let [ana, bo] = ["ana", "bo"].map(|name| approver(&server, name));
    let approval = run.escalates(REFUND, refund(40));
    approval.by(&ana).post("/approve", json!({"args": refund(4)})).ok().lacks("too_late");
    approval.by(&ana).approve().ok().lacks("too_late");
    let told = "this decision came too late: the call is already approved with an edit by `ana`";
    approval.by(&bo).approve().ok().has(json!({"too_late": told, "decided_by": "ana"}));
    let seen = json!({"revision": approval.read()["revision"]});
    for late in [approval.by(&bo).post("/approve", seen), approval.by(&bo).deny()] {
        late.refused(409, "already_decided").has(json!({"message": told}));
    }
    let halted = run.escalates(REFUND, refund(41));
    run.halt();
    halted.approve().refused(409, "already_decided")["message"].mentions("its run was halted");
}

#[test]
fn settings_that_no_one_could_meet_are_refused() {
    let server = Server::new();
    let in_bundle = |config| {
        let then = json!({"decision": "require_approval", "approval_config": config});
        json!({"bundle": bundle(json!([{"id": "a", "then": then}]))})
    };
    let rule = |more| {
        let rule = merged(over(1, json!([])), more);
        refunding(json!({"approvers": ["ana"], "policy": {"max_value": rule}}))
    };
    for (config, cause) in [
        (needing(json!(["ana"]), 2), "names only 1"),
        (needing(json!(["ana@acme.com", "ANA@acme.com"]), 2), "names only 1"),
        (needing(json!(["ana", "key:ana"]), 2), "names only 1"),
        (needing(json!([]), 0), "from 1 to 10"),
        (needing(json!([]), 11), "from 1 to 10"),
        (needing(json!([" "]), 1), "approvers"),
        (needing(json!(["group:"]), 1), "empty name"),
        (needing(json!(["Groups:finance"]), 1), "`group:NAME`"),
        (needing(json!(["*@acme.com"]), 1), "one whole address"),
        (rule(json!({"approvals_needed": 2})), "max_value.approvals_needed is 2"),
        (rule(json!({"on_violation": "block", "approvers": ["bo"]})), "on_violation: escalate"),
        (json!({"policies": [{"tools": "*", "approvals_needed": 2}]}), "on_violation: escalate"),
        (in_bundle(json!({"approvers": ["ana"], "approvals_needed": 2})), "names only 1"),
        (in_bundle(json!({"approvals_needed": 0})), "above zero"),
    ] {
        server.post("/agents", merged(json!({"name": "support"}), config)).invalid(cause);
    }
    server.agent(needing(json!(["group:finance"]), 10));
    let shown = json!({"approvers": ["group:finance"], "approvals_needed": 10});
    server.get("/agents/support").ok()["tools"][0].has(shown);
}

#[test]
fn an_approval_outlasts_a_cap_and_is_claimed_after_a_top_up() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"max_tokens": 10})));
    let approval = run.escalates(REFUND, refund(40));
    run.spend(10, 0.0).ok().has(json!({"halt": true}));
    run.end("failed");
    server.crash();
    approval.approve().ok().has(json!({"status": "approved"}));
    approval.claim().refused(409, "run_stopped").has(json!({"halt_reason": "budget_tokens"}));
    run.top_up(json!({"max_tokens": 100}));
    approval.claim().ok().is(json!({"validated_args": refund(40)}));
}

#[test]
fn a_halt_by_hand_stops_the_calls_of_a_run_that_has_already_stopped() {
    let server = Server::new();
    server.agent(supervised(json!({"max_tokens": 10})));
    let stops: [fn(&Run) -> Value; 2] = [|run| run.spend(10, 0.0).ok(), |run| run.end("completed")];
    for stop in stops {
        let run = server.run();
        let [pending, approved] = [1, 2].map(|amount| run.escalates(REFUND, refund(amount)));
        approved.approve().ok();
        stop(&run);
        run.halt().has(json!({"halt_reason": "manual"}));
        server.crash();
        pending.read().has(json!({"status": "expired", "closed_reason": "run_halted"}));
        run.top_up(json!({"max_tokens": 100}));
        approved.claim().refused(409, "run_stopped");
    }
}

/// Random rules and random decisions, against a count that is kept here.
#[test]
fn a_call_is_approved_exactly_when_each_broken_rule_has_its_signatures() {
    const NAMES: [&str; 5] = ["ana", "bo", "cy", "dee", "eve"];
    let server = Server::new();
    let keys = NAMES.map(|name| [(); 2].map(|()| approver(&server, name)));
    server.agent(json!({}));
    let (mut approved, mut edits) = (0, 0);
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rules = [0, 100, 200].map(|limit| {
            let count = random.usize(1..=4);
            (limit, random.choose_multiple(NAMES, count), random.usize(1..=count.min(3)))
        });
        let written = rules.each_ref().map(|(limit, names, needed)| {
            merged(over(*limit, json!(names)), json!({"approvals_needed": needed}))
        });
        server.edit(refunding(json!({"policy": {"max_value": written}})));
        let run = server.run();
        let proposed = random.u64(1..300);
        let approval = run.escalates(REFUND, refund(proposed));
        let (mut amount, mut signed) = (proposed, Vec::new());
        let broken = |amount: u64| rules.iter().filter(move |rule| amount.max(proposed) > rule.0);
        for _ in 0..25 {
            let who = random.usize(..NAMES.len());
            let edit = (random.u8(..6) == 0).then(|| random.u64(1..300)).filter(|n| *n != amount);
            let body = json!({"args": edit.map(refund)});
            let reply = approval.by(&keys[who][random.usize(..2)]).post("/approve", body);
            if !broken(amount).any(|(_, names, _)| names.contains(&NAMES[who]))
                && (edit.is_some() || !signed.contains(&NAMES[who]))
            {
                reply.refused(403, "forbidden");
                continue;
            }
            if let Some(edit) = edit {
                (amount, signed, edits) = (edit, Vec::new(), edits + 1);
            }
            signed.extend(Some(NAMES[who]).filter(|name| !signed.contains(name)));
            let is_met = broken(amount).all(|(_, names, needed)| {
                names.iter().filter(|name| signed.contains(name)).count() >= *needed
            });
            stands(&reply.ok(), if is_met { "approved" } else { "pending" }, &signed);
            if is_met {
                approval.claim().ok().is(json!({"validated_args": refund(amount)}));
                approved += 1;
                break;
            }
            approval.claim().refused(409, "not_approved");
        }
    }
    assert!(approved > 10 && edits > 10, "{approved} approved, {edits} edits");
}
