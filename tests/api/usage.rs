//! `GET /usage`.

use crate::support::*;

fn turn(model: &str, fields: Value) -> Value {
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100});
    merged(json!({"type": "llm_turn", "model": model, "usage": usage}), fields)
}

fn rows(server: &Client, query: &str) -> Value {
    server.get(&format!("/usage?{query}")).ok()["rows"].clone()
}

fn priced() -> Server {
    let server = Server::new();
    server.patch("/prices", json!({"models": {"house": {"input": 2, "output": 8}}})).ok();
    server.agent(json!({"name": "support"}));
    server
}

#[test]
fn spend_is_reported_with_no_budget_and_a_child_is_counted_once() {
    let server = priced();
    let ann = server.start(json!({"agent": "support", "subject": "ann"}));
    ann.step(turn("house", json!({}))).ok();
    server.agent(json!({"name": "helper"}));
    let parent = ann.trace()["id"].clone();
    let child = server.start(json!({"agent": "helper", "parent_run_id": parent}));
    child.step(turn("house", json!({"estimated": true}))).ok();
    server.start(json!({"agent": "support"})).spend(5, 1.0).ok();
    server.crash();

    rows(&server, "").has(json!([{"steps": 3, "tokens": 2205, "usd": 1.0056, "agent": null}]));
    rows(&server, "group_by=Subject, model").has(json!([
        {"subject": null, "model": null, "usd": 1},
        {"subject": "ann", "model": "house", "usd": 0.0056, "estimated_steps": 1, "estimated_usd": 0.0028},
    ]));
    rows(&server, "group_by=agent&subject=ann&agent_id=helper")
        .has(json!([{"agent": "helper", "tokens": 1100}]));
    assert_eq!(rows(&server, "until=2020-01-01"), json!([]));
    assert_eq!(rows(&server.new_project(), "group_by=day"), json!([]));
    server.get("/usage?group_by=customer").invalid("group_by");
    server.get("/usage?timezone=Mars").invalid("timezone");
    server.for_agent("support").get("/usage").refused(403, "forbidden");
}

#[test]
fn unpriced_spend_is_marked_until_it_has_a_price() {
    let server = priced();
    let run = server.start(json!({"agent": "support"}));
    run.step(turn("rare", json!({}))).ok();
    rows(&server, "group_by=model").has(json!([{"model": "rare", "usd": 0, "unpriced_steps": 1}]));
    server.patch("/prices", json!({"models": {"rare": {"input": 1, "output": 10}}})).ok();
    eventually("the price", || (rows(&server, "")[0]["unpriced_steps"] == 0).then_some(()));
    rows(&server, "").has(json!([{"steps": 1, "tokens": 1100, "usd": 0.002}]));
}

#[test]
fn an_erased_run_keeps_its_spend_and_loses_its_subject() {
    let server = priced();
    for _ in 0..2 {
        let run = server.start(json!({"agent": "support", "subject": "ann"}));
        run.step(turn("house", json!({}))).ok();
        run.end("completed");
        server.delete(&run.path("")).ok();
    }
    let kept = json!([{"agent": "support", "subject": null, "model": "house", "usd": 0.0056}]);
    rows(&server, "group_by=agent,subject,model").has(kept);
}

#[test]
fn a_name_in_the_csv_cannot_be_a_formula() {
    let server = priced();
    let run = server.start(json!({"agent": "support", "subject": "=1+1,\"x\""}));
    run.step(turn("house", json!({}))).ok();
    let csv = server.get("/usage?group_by=subject&format=csv");
    let lines = Vec::from_iter(csv.raw(200).lines());
    assert!(
        lines[0]
            .starts_with(r#""day","agent","agent_id","subject","model","steps","tokens","usd""#)
    );
    assert_eq!(lines[1..], [r#""","","","'=1+1,""x""","",1,1100,0.0028,0,0,0"#]);
}
