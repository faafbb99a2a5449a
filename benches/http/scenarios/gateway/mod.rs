//! What the gateway adds to a provider's own time, with budgets, the guard, the trace and syncs on.

pub mod streams;

use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::execute::provider::{COMPLETION, Provider};
use super::prelude::*;
use crate::connection::Endpoint;
use crate::peers::{self, Peer};
use crate::wrk::{Load, Requests};

pub const PATH: &str = "/gateway/bench/v1/chat/completions";
pub const TOOL: &str = "get_user_details";
/// The first is a proxy that reads nothing, and so the floor.
const PEERS: &[&str] = &["nginx", "portkey", "tensorzero", "litellm"];
const USUAL_SHARES: &[(&str, f64)] =
    &[("portkey", 0.027), ("tensorzero", 0.02), ("litellm", 0.003)];

pub fn run(options: &Options, table: &mut Table) {
    let (upstream, request) = (Upstream::start(options), request(options));
    let race = |connections, peers| {
        let (upstream, request) = (&upstream, &request);
        let ours =
            Contender::new("checkrein", move || time(options, upstream, request, connections));
        let alone = Contender::new("the provider alone", move || {
            Load::new(upstream.endpoint(), &requests(request), connections).time(options.seconds())
        });
        let theirs = peers::contenders(options, "chat", connections, peers);
        alternate(options, [ours, alone].into_iter().chain(theirs))
    };
    table
        .timings("64 connections", &race(64, PEERS))
        .usually("nginx", USUAL_SHARES)
        .rate(&["portkey", "tensorzero"], AtLeast(8.0))
        .rate(&["litellm"], AtLeast(70.0));
    let single = race(1, &[]);
    table.timings("1 connection", &single);
    table.judge("1 connection: added at p50", added(&single), Under(1.0));
    large_conversation(options, table, &request);
    streams::run(options, table);
}

/// By the first to the second.
fn added(timings: &[(&str, Timing)]) -> Figure {
    Figure::millis(timings[0].1.p50_ms - timings[1].1.p50_ms)
}

/// The peers' own provider if there is a kit, so that all face the same one.
enum Upstream {
    Kit { address: String, _running: (Peer, TempDir) },
    Ours(Provider),
}

impl Upstream {
    fn start(options: &Options) -> Self {
        let Some(kit) = &options.peers else { return Self::Ours(Provider::answering(COMPLETION)) };
        let (address, folder) = (peers::free_address(), TempDir::new().expect("a folder"));
        let mut start =
            Command::new(kit.join("provider/start").canonicalize().expect("the kit's provider"));
        let running = Peer::start(
            start.current_dir(&folder).env("PROVIDER_PORT", address.port().to_string()),
        );
        eventually("the provider", || std::net::TcpStream::connect(address).ok());
        Self::Kit { address: address.to_string(), _running: (running, folder) }
    }

    fn endpoint(&self) -> Endpoint {
        let address = match self {
            Self::Kit { address, .. } => address,
            Self::Ours(provider) => &provider.endpoint.address,
        };
        Endpoint { address: address.clone(), key: String::new() }
    }
}

/// The kit's request, or one of the same size and shape.
fn request(options: &Options) -> Value {
    if let Some(kit) = &options.peers {
        let text =
            std::fs::read_to_string(kit.join("workloads/chat.json")).expect("the kit's request");
        return text.parse().expect("JSON");
    }
    let tool = |number| {
        let name = if number == 0 { TOOL.into() } else { format!("tool_{number}") };
        let id = json!({"type": "string", "description": "The id of a user. ".repeat(25)});
        let parameters =
            json!({"type": "object", "properties": {"user_id": id}, "required": ["user_id"]});
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    let turn = |number: usize| json!({"role": if number.is_multiple_of(2) { "user" } else { "assistant" }, "content": "Some words. ".repeat(15)});
    let system = json!({"role": "system", "content": "A rule of the airline. ".repeat(270)});
    let messages = Value::from_iter([system].into_iter().chain((0..5).map(turn)));
    json!({"model": "gpt-4o", "max_tokens": 1024, "messages": messages, "tools": Value::from_iter((0..13).map(tool))})
}

fn requests(request: &Value) -> Requests {
    Requests::new([(PATH.into(), request.to_string())].into_iter())
}

fn serving(options: &Options, provider: &str, config: &str) -> (Server, Endpoint) {
    let server = Server::configured(options, &format!("{config}\n{}", self::config(provider)));
    let door = add_agent(&server, AGENT);
    (server, door)
}

pub fn config(provider: &str) -> String {
    format!("providers.bench.base_url = 'http://{provider}/v1'")
}

/// An agent with every kind of budget and a rule for the tool. Gives the way in with its key.
pub fn add_agent(server: &Server, name: &str) -> Endpoint {
    let mut agent = merged(workload::agent(name), monthly_usd(1e9));
    let policy = json!({"blocked_values": {"field": "user_id", "values": ["root"]}});
    let tool = json!({"name": TOOL, "args_schema": {"required": ["user_id"]}, "policy": policy});
    agent["tools"].as_array_mut().expect("tools").push(tool);
    server.agent(agent);
    Endpoint { key: server.for_agent(name).key().into(), ..server.endpoint() }
}

fn time(options: &Options, upstream: &Upstream, request: &Value, connections: u32) -> Timing {
    let (server, door) = serving(options, &upstream.endpoint().address, "");
    let first = door.connect().call("POST", PATH, &request.to_string()).expect(200);
    assert_eq!(first["choices"][0]["message"]["tool_calls"][0]["function"]["name"], TOOL);
    let load = Load::new(door, &requests(request), connections).served_by(server.usage());
    let timing = load.time(options.seconds());
    let spend = server.get(&format!("/agents/{AGENT}/spend")).ok();
    let tokens = first["usage"]["total_tokens"].as_u64().expect("a usage")
        * (timing.answered - timing.errors);
    assert!(
        spend["buckets"][0]["spent"]["tokens"].as_u64() >= Some(tokens),
        "not all was charged: {spend}"
    );
    timing
}

/// One session, whose every turn adds a little to a megabyte of calls and results.
fn large_conversation(options: &Options, table: &mut Table, request: &Value) {
    let provider = Provider::answering(COMPLETION);
    let mut request = request.clone();
    for number in 0..400 {
        let (id, flights) =
            (format!("call_{number:024}"), vec![json!({"flight": "HAT069", "seats": 12}); 64]);
        let function = json!({"name": TOOL, "arguments": json!({"user_id": number}).to_string()});
        request["messages"].as_array_mut().expect("messages").extend([
            json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}),
            json!({"role": "tool", "tool_call_id": id, "content": json!(flights).to_string()}),
        ]);
    }
    request["messages"]
        .as_array_mut()
        .expect("messages")
        .push(json!({"role": "user", "content": "NUMBER"}));
    let body = request.to_string();
    table.show("a large conversation", Figure::megabytes(body.len() as f64));
    let one_by_one = |endpoint: &Endpoint| {
        let mut connection = endpoint.connect().with_header("x-checkrein-session", "large");
        let mut time = |number: u64| {
            let (elapsed, answer) =
                connection.time("POST", PATH, &body.replace("NUMBER", &number.to_string()));
            answer.text(200);
            elapsed
        };
        let (_, end) = (time(0), Instant::now() + Duration::from_secs(options.seconds()));
        Timing::of((1..).take_while(|_| Instant::now() < end).map(time))
    };
    let ours = || {
        let (_server, door) = serving(options, &provider.endpoint.address, "");
        one_by_one(&door)
    };
    let alone = Contender::new("the provider alone", || one_by_one(&provider.endpoint));
    let timings = alternate(options, [Contender::new("checkrein", ours), alone]);
    table.timings("a large conversation", &timings);
    table.judge("a large conversation: added at p50", added(&timings), Under(10.0));
}
