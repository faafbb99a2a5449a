//! What holds of any rules and any traffic. `RULE_SEEDS` sets how many agents are tried.

use fastrand::Rng;

use crate::bundles::bundle;
use crate::support::*;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RULE_SEEDS").map_or(12, |count| count.parse().unwrap())
}

/// Tool policies and a bundle, both of which count.
fn random_rules(random: &mut Rng) -> Value {
    let mut policy = json!({});
    for (name, rule) in [
        ("max_value", json!({"field": "amount_usd", "limit": 45})),
        ("rate_limit", json!({"max": 20, "period": "monthly"})),
        ("max_total", json!({"field": "amount_usd", "limit": 170, "period": "run"})),
        ("requires_prior", json!({"tool": "lookup", "same": ["order_id"]})),
        ("require", json!({"that": "order == null || order.paid || size(refunds) < 2"})),
        ("seen_in", json!({"field": "order_id", "tools": "lookup"})),
    ] {
        if let Some(action) = [None, None, Some("block"), Some("escalate")][random.usize(..4)] {
            policy[name] = merged(rule, json!({"on_violation": action}));
        }
    }
    let same_order = json!({"order_id": {"equals_arg": "order_id"}});
    let mut clauses = [
        json!({"target": REFUND, "sum": "amount_usd", "at_least": 140}),
        json!({"target": REFUND, "arguments": same_order, "at_least": 3, "within": "1000h"}),
        json!({"target": REFUND, "distinct": "order_id", "at_least": 3}),
        json!({"target": "lookup", "arguments": same_order, "result": {"paid": {"equals": true}}}),
        json!({"target": "lookup", "at_least": 0, "at_most": 0}),
    ];
    random.shuffle(&mut clauses);
    let mut then = || {
        let per_what = ["execution", "agent"][random.usize(..2)];
        let limit = json!({"max_calls": random.u8(2..9), "window": "1000h", "per_what": per_what});
        let decision = ["allow", "allow", "deny", "require_approval"][random.usize(..4)];
        let more =
            [json!({}), json!({"rate_limit": limit}), json!({"budget": {"max_tokens": 300}})];
        merged(json!({"decision": decision}), more[random.usize(..3)].clone())
    };
    let whens = clauses.iter().take(3).map(|one| json!({"target": REFUND, "history": [one]}));
    let rules = whens.chain([json!({"target": REFUND})]).zip(0..);
    let rules = rules.map(|(when, id)| json!({"id": id.to_string(), "when": when, "then": then()}));
    let facts = json!({
        "order": {"from": "lookup", "match": {"result.id": "order_id"}, "optional": true},
        "refunds": {"from": REFUND, "match": {"args.order_id": "order_id"}, "all": true},
    });
    json!({
        "tools": [refund_tool(json!({"policy": policy, "facts": facts})), {"name": "lookup", "args_schema": {}}],
        "bundle": bundle(rules.collect()),
    })
}

/// Two runs of one agent, which log calls late, out of order or never.
struct Traffic {
    runs: [(Run, Vec<Value>); 2],
    random: Rng,
}

impl Traffic {
    fn new(server: &Server, name: String, config: Value, seed: u64) -> Self {
        server.agent(merged(config, json!({"name": name})));
        let runs = [(); 2].map(|()| (server.start(json!({"agent": name})), Vec::new()));
        Self { runs, random: Rng::with_seed(seed) }
    }

    /// Gives the answer if it guarded a call. A `withheld` call is not sent.
    fn act(&mut self, withheld: bool) -> Option<Value> {
        let random = &mut self.random;
        let (run, running) = &mut self.runs[random.usize(..2)];
        let args = json!({"order_id": random.u8(..3).to_string(), "amount_usd": random.u8(1..50)});
        let (kind, pick, coin) = (random.u8(..10), random.usize(..100), random.bool());
        match kind {
            0 => drop(run.spend(100, 0.0).ok()),
            1 => {
                run.allows("lookup", &args);
                let lookup = json!({"tool_name": "lookup", "input": args, "output": {"id": args["order_id"], "paid": coin}});
                run.step(merged(lookup, json!({"type": "tool_call"}))).ok();
            }
            2..=4 if !running.is_empty() => {
                drop(run.called(REFUND, running.swap_remove(pick % running.len())));
            }
            _ if withheld => {}
            _ => {
                let answer = run.guard(REFUND, &args);
                running.extend((answer["decision"] == "allow").then_some(args));
                return Some(answer);
            }
        }
        None
    }
}

#[test]
fn replay_under_unchanged_rules_equals_live() {
    let (server, mut stopped_by_bundle) = (Server::new(), 0);
    for seed in seeds() {
        let config = random_rules(&mut Rng::with_seed(seed));
        let mut traffic = Traffic::new(&server, seed.to_string(), config, seed);
        (0..60).for_each(|_| drop(traffic.act(false)));
        let name = seed.to_string();
        let report = server.replay_all(&name, json!({"against": "record"}));
        assert_eq!(report["changes"], json!([]), "seed {seed}");
        assert!(report["unchanged"].as_u64().unwrap() > 10, "seed {seed}: {report}");
        let without = server.replay_all(&name, json!({"bundle": ""}));
        stopped_by_bundle += without["changes"].list().len();
    }
    assert!(stopped_by_bundle > 0, "no bundle stopped a call, so nothing was shown");
}

#[test]
fn a_shadow_equal_to_the_rules_never_disagrees() {
    let server = Server::new();
    for seed in seeds() {
        let mut config = random_rules(&mut Rng::with_seed(seed));
        config["shadow_tools"] = config["tools"].clone();
        let mut traffic = Traffic::new(&server, seed.to_string(), config, seed);
        for answer in (0..60).filter_map(|_| traffic.act(false)) {
            assert!(answer["shadow_decision"].is_null(), "seed {seed}: {answer}");
        }
    }
}

/// A twin that is never sent the blocked calls decides the others alike, across a restart too.
#[test]
fn a_block_changes_no_rate_limit_or_total() {
    let (server, mut blocks) = (Server::new(), 0);
    let mut pairs = Vec::from_iter(seeds().map(|seed| {
        let config = random_rules(&mut Rng::with_seed(seed));
        ["all", "twin"]
            .map(|name| Traffic::new(&server, format!("{name}{seed}"), config.clone(), seed))
    }));
    for _ in 0..2 {
        for (seed, [all, twin]) in pairs.iter_mut().enumerate() {
            for _ in 0..30 {
                let decision =
                    |answer: Value| (answer["decision"].string(), answer["rule"].clone());
                let decided = all.act(false).map(decision);
                let is_block = decided.as_ref().is_some_and(|(decision, _)| decision == "block");
                blocks += usize::from(is_block);
                let by_twin = twin.act(is_block).map(decision);
                assert_eq!(by_twin, decided.filter(|_| !is_block), "seed {seed}");
            }
        }
        server.crash();
    }
    assert!(blocks > 0, "no call was blocked, so nothing was shown");
}
