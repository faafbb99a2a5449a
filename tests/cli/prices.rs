use crate::shell::{Shell, Text};
use crate::support::{Expect, Server, json};

#[test]
fn a_price_is_set_shown_and_removed_and_frees_the_run_that_waited_for_it() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 5}));
    let usage = json!({"input_tokens": 1_000_000, "output_tokens": 0});
    run.step(json!({"type": "llm_turn", "model": "house-7b", "usage": usage})).ok();
    server.cli("prices show house-7b").exits(1, "has no price");
    server.cli("prices set house-7b --input 1.123456789012 --output 8").ok().shows("priced 1 step");
    run.top_up(json!({})).has(json!({"status": "running", "usd": 1.123456789012}));
    server.cli("prices list").ok().shows(r#"house-7b {"input":1.123456789012,"output":8}"#);
    server
        .cli("prices show gpt-5.4-mini --service-tier flex")
        .ok()
        .shows("0.375 0.0375 0.375 2.25");
    server.cli("prices remove House-7B").ok();
    server.cli("prices remove house-7b").exits(1, "no price of its own");
}

#[test]
fn a_price_file_may_be_yaml_json_or_toml() {
    let server = Server::new();
    for (number, (name, text)) in [
        ("a.yaml", "\u{FEFF}# ours\r\nm-0: { input: 0.5, output: 8 }\r\n"),
        ("b.json", r#"{"models": {"m-1": {"input": "0.5", "output": 8}}, "data": null}"#),
        ("c.toml", "[prices]\n\"m-2\" = { input = 0.5, output = 8 }"),
    ]
    .into_iter()
    .enumerate()
    {
        server.write(name, text);
        server.cli(&format!("prices apply {name}")).ok();
        server.cli(&format!("prices show m-{number}")).ok().shows("0.5 0.5 0.5 8");
    }
    server.write("empty.yaml", "m-0: null\n");
    server.cli("prices apply empty.yaml").exits(1, "`m-0` has no price");
    server.write("empty.toml", "");
    server.cli("prices apply empty.toml").exits(1, "it is empty");
    server.cli("prices load b.json").exits(1, "not genai-prices data");
}
