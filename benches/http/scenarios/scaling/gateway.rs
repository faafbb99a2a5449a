//! Calls that go on to a provider or an MCP server. Their times include that hop, which the floor lacks.

use super::inputs::{self, document};
use super::trial::Trial;
use crate::connection::{Endpoint, written};
use crate::floor::Floor::Synced;
use crate::scenarios::execute::provider::Provider;
use crate::scenarios::gateway::{PATH, TOOL, add_agent};
use crate::scenarios::prelude::*;

const RESULT_BYTES: usize = 800;

pub fn config(provider: &Provider) -> String {
    let (calling, mcp) = (provider.url("calling"), provider.url("mcp"));
    format!("\nproviders.bench.base_url = '{calling}'\nmcp_servers.survey.url = '{mcp}'")
}

/// A request whose last message holds `NUMBER`.
fn chat(tools: usize, results: usize) -> String {
    let tool = |n| {
        let function = json!({"name": format!("file_{n}"), "parameters": inputs::schema(n)});
        json!({"type": "function", "function": function})
    };
    let called = json!({"type": "function", "function": {"name": TOOL, "parameters": {}}});
    let exchange = |n: usize| {
        let (id, function) =
            (format!("call_{n:024}"), json!({"name": "file_0", "arguments": "{}"}));
        [
            json!({"role": "assistant", "tool_calls": [{"id": id, "function": function}]}),
            json!({"role": "tool", "tool_call_id": id, "content": document(RESULT_BYTES, n)}),
        ]
    };
    let last = json!({"role": "user", "content": "And site NUMBER?"});
    let messages = Value::from_iter((0..results).flat_map(exchange).chain([last]));
    let tools = Value::from_iter((1..tools).map(tool).chain([called]));
    json!({"model": "gpt-4o", "messages": messages, "tools": tools}).to_string()
}

fn post(door: &Endpoint, path: &str, headers: &str, body: &str) -> String {
    let headers = format!(
        "Authorization: Bearer {}\r\nContent-Type: application/json\r\n{headers}",
        door.key
    );
    written("POST", path, &headers, body)
}

fn turns(trial: &mut Trial, request: &str) {
    let door = add_agent(trial.server, AGENT);
    let turn = |headers: &str, n: usize| {
        post(&door, PATH, headers, &request.replace("NUMBER", &n.to_string()))
    };
    trial.time("gateway, a new run", Synced, (TOOL, 1), |n| turn("", n));
    let in_session = |n| turn("X-Checkrein-Session: survey\r\n", n);
    trial.time("gateway, a later turn", Synced, (TOOL, 1), in_session);
}

pub fn conversation(trial: &mut Trial) {
    let request = chat(1, trial.size / 1024);
    turns(trial, &request);
}

pub fn tools(trial: &mut Trial) {
    let request = chat(trial.size, 1);
    turns(trial, &request);
}

pub fn mcp_call(trial: &mut Trial) {
    let server = trial.server;
    server.agent(
        json!({"name": AGENT, "tools": [{"name": "file", "args_schema": inputs::schema(0)}]}),
    );
    let door = Endpoint { key: server.for_agent(AGENT).key().into(), ..server.endpoint() };
    let params = format!(r#"{{"name":"file","arguments":{}}}"#, document(trial.size, 6));
    let call = |n| {
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":{n},"method":"tools/call","params":{params}}}"#);
        post(&door, "/mcp/survey", "Accept: application/json, text/event-stream\r\n", &body)
    };
    trial.time("an MCP call", Synced, ("filed", 1), call);
}
