//! An execution's steps are listed by id, whatever their size and wherever they are kept.

use crate::harness::*;

#[test]
fn large_steps_are_listed_by_id_in_little_memory() {
    let world = World::launched(Launch::default().without_caches(), "default_action: allow");
    let (attempt, mut expected) = (world.begin(), Vec::new());
    for number in 0..3 * LARGE_ITEMS {
        let (small, large) = (format!("small-{number}"), large_text(number));
        let [args, result] = match number % 6 {
            0 => [large, small],
            1 => [small, large],
            _ => [small.clone(), small + "!"],
        };
        let id = attempt.runs("weigh", format!(r#""{args}""#), format!(r#""{result}""#));
        expected.push([id, args, result]);
    }
    let unfinished = attempt.starts("weigh", "{}");
    expected.sort();
    let check = |reply: Reply| {
        let steps = reply.ok();
        let shown = steps
            .list()
            .iter()
            .map(|step| ["step_id", "args", "result"].map(|name| step[name].string()));
        assert!(Vec::from_iter(shown) == expected);
    };
    let (server, path) = (&world.server, attempt.path("/steps?status=terminal"));
    check(server.get(&path));
    server.restart();
    check(server.get_in_little_memory(server, &path));
    server.get(&attempt.path("/steps")).holds(&unfinished);
}

#[test]
fn an_execution_is_found_by_its_calls_and_its_output() {
    let world = World::new("default_action: allow");
    let (attempt, other) = (world.begin(), world.begin());
    attempt.runs("ship", json!({"parcel": "PX-17"}), json!("sent"));
    attempt.finish(json!({"note": "Left with a neighbour"}));
    other.runs("ship", json!({"parcel": "PX-18"}), json!("sent"));
    let (server, id) = (&world.server, attempt.read("")["id"].clone());
    for query in ["px-17", "NEIGHBOUR+ship", &id.string()] {
        let found = server.get(&format!("/v0/executions?q={query}")).ok();
        found.has(json!({"executions": [{"id": id}]}));
    }
    let agent = attempt.read("")["agent_id"].string();
    let calls = server.get(&format!("/tool-calls?q=px-17&agent_id={agent}")).ok();
    calls.has(json!({"calls": [{"run_id": id, "decision": "allow"}]}));
    server.get("/agent-runs?q=px-17").ok().has(json!({"runs": []}));
}
