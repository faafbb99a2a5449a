//! The recipes, taken from the cookbook's page, and the airline example.

use crate::shell::{Shell, Text};
use crate::support::{Expect, Run, Server, Value, json, read_file, together};

fn recipes() -> Vec<String> {
    let page = read_file("docs/cookbook.md");
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let recipes = Vec::from_iter(blocks.map(String::from));
    assert_eq!(recipes.len(), page.matches("\n## ").count(), "each section has one");
    recipes
}

fn serving(agent: &str) -> Server {
    let server = Server::new();
    let recipe = recipes().into_iter().find(|own| own.starts_with(&format!("name: {agent}\n")));
    server.write("recipe.yaml", recipe.unwrap());
    server.cli("agents apply recipe.yaml").ok();
    server
}

fn call(run: &Run, tool: &str, args: Value, output: Value) {
    run.allows(tool, &args);
    run.step(json!({"type": "tool_call", "tool_name": tool, "input": args, "output": output})).ok();
}

#[test]
fn every_recipe_and_the_airline_example_pass_their_tests_with_no_warning() {
    let server = Server::new();
    for file in recipes().into_iter().chain([read_file("examples/airline/agent.yaml")]) {
        server.write("recipe.yaml", &file);
        let ended = server.cli("agents test recipe.yaml");
        assert_eq!(ended.err, "", "{}", ended.out);
        ended.ok().shows("passed, 0 failed");
    }
}

#[test]
fn refunds_that_race_in_one_conversation_stay_within_the_total() {
    let server = serving("refunds");
    let runs = [(); 6].map(|()| server.start(json!({"agent": "refunds", "session": "chat"})));
    let order = json!({"id": "o_1", "total_usd": 100, "refunded_usd": 0});
    call(&runs[0], "get_order", json!({"id": "o_1"}), order);
    let refund = |amount| json!({"order_id": "o_1", "amount_usd": amount});
    call(&runs[1], "issue_refund", refund(30), json!({"amount_usd": 30}));
    server.crash();
    let decisions = together(runs.len(), |n| runs[n].guard("issue_refund", refund(40)));
    assert_eq!(decisions.iter().filter(|own| own["decision"] == "allow").count(), 1);
}

#[test]
fn a_page_that_a_subagent_read_stops_its_parent_and_the_next_message() {
    let server = serving("researcher");
    server.agent(json!({"name": "reader"}));
    let start = |session| server.start(json!({"agent": "researcher", "session": session}));
    let first = start("chat");
    call(&first, "send_email", json!({}), json!("sent"));
    let reader = server.start(json!({"agent": "reader", "parent_run_id": first.id}));
    call(&reader, "fetch_url", json!({"url": "https://news.example"}), json!("<html>"));
    first.blocks("send_email", "{}").has(json!({"policy_rule": "not-after-the-web"}));
    first.end("completed");
    server.crash();
    start("chat").blocks("post_message", "{}").has(json!({"policy_rule": "not-after-the-web"}));
    start("other").allows("send_email", "{}");
}
