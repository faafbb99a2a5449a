//! Ways for one key to take all of something. Each gives `None` if its time ran out early.

use std::thread;
use std::time::Duration;

use super::{Hog, doors};
use crate::harness::{Value, json};

pub type Case = (&'static str, fn(&Hog) -> Option<()>);

/// Only one of these is played at a time, since each needs most of the file descriptors.
pub const CONNECTIONS: &[Case] = &[
    ("slow readers of small steps", |hog| slow_readers(hog, 1500, 20_000, 300)),
    ("slow readers of large steps", |hog| slow_readers(hog, 100, 9_000_000, 3)),
    ("stalled uploads", stalled_uploads),
    ("callers who leave", callers_who_leave),
    ("long heads", long_heads),
    ("pipelined requests", pipelined_requests),
];

pub const MEMORY: &[Case] = &[
    ("large compiled patterns", large_patterns),
    ("calls that are never logged", unlogged_calls),
    ("open approvals", open_approvals),
    ("many counters", many_counters),
    ("large facts", large_facts),
    ("replays of large calls", large_replays),
];

pub const POOL: &[Case] =
    &[("a batch over large schemas", large_schemas), ("costly conditions", costly_conditions)];

pub const DOORS: &[Case] = &[
    ("gateway calls with no answer", doors::unanswered_turns),
    ("gateway streams that no one reads", doors::unread_streams),
    ("padded gateway streams that no one reads", doors::unread_padded_streams),
    ("gateway tool calls without end", doors::endless_tool_calls),
    ("MCP calls with no answer", doors::unanswered_mcp_calls),
    ("MCP streams that no one reads", doors::unread_mcp_streams),
    ("notifications that no one takes", doors::owed_notifications),
    ("searches and reports", doors::searches_and_reports),
    ("erasures and wipes", doors::erased_subjects),
];

pub const GROUPS: &[&[Case]] = &[CONNECTIONS, MEMORY, POOL, DOORS];

/// As many clients as the mix has, each as busy as it can be with small guards and steps.
pub const ORDINARY: &[&[Case]] = &[ORDINARY_WORK; GROUPS.len()];
const ORDINARY_WORK: &[Case] = &[("ordinary work", ordinary_work)];

fn tool(name: &str, policy: Value) -> Value {
    json!({"name": name, "args_schema": {"type": "object"}, "policy": policy})
}

fn call(args: Value) -> Value {
    json!({"tool_name": "work", "args": args})
}

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn ordinary_work(hog: &Hog) -> Option<()> {
    hog.save_agent("ordinary", json!({"tools": [tool("work", json!({}))]}))?;
    let run = hog.start("ordinary")?;
    let guard = json!({"run_id": run, "guard": call(json!({"query": "shoes"}))});
    let step = json!({"run_id": run, "step": {"type": "llm_turn", "output": text(200)}});
    hog.times(100).for_each(|_| hog.batch([&guard, &step].into_iter().cycle().take(1000).cloned()));
    Some(())
}

fn slow_readers(hog: &Hog, readers: usize, step_bytes: usize, steps: usize) -> Option<()> {
    hog.save_agent("read", json!({}))?;
    let path = format!("/agent-runs/{}", hog.start("read")?);
    let step = json!({"type": "llm_turn", "output": text(step_bytes)}).to_string();
    for _ in 0..steps {
        hog.insist(&hog.agent, "POST", &format!("{path}/steps"), &step)?;
    }
    hog.stall(hog.send_on_many(readers, &hog.viewer.request("GET", &path, "")));
    Some(())
}

/// Some stop near their start, and some near their end.
fn stalled_uploads(hog: &Hog) -> Option<()> {
    hog.save_agent("upload", json!({}))?;
    let request = hog.agent.to_run(&hog.start("upload")?, "steps", &" ".repeat((64 << 20) / 7));
    let mut sockets = hog.send_on_many(7, &request[..17_000]);
    sockets.extend(hog.send_on_many(7, &request[..request.len() - 1]));
    hog.stall(sockets);
    Some(())
}

/// They never end, and so never show a key.
fn long_heads(hog: &Hog) -> Option<()> {
    let head = format!("GET /health HTTP/1.1\r\nX-Padding: {}", text(120_000));
    hog.stall(hog.send_on_many(1500, &head));
    hog.save_agent("heads", json!({}))
}

/// They wait behind a long poll.
fn pipelined_requests(hog: &Hog) -> Option<()> {
    hog.save_agent("poll", json!({}))?;
    let poll = format!("/agent-runs/{}/brakes?wait=30", hog.start("poll")?);
    let next = format!("GET /health HTTP/1.1\r\nX-Padding: {}\r\n\r\n", text(120_000));
    hog.stall(hog.send_on_many(600, &(hog.viewer.request("GET", &poll, "") + &next.repeat(15))));
    Some(())
}

/// Gives a run, and a call that takes it as long to judge as a call may take.
fn slow_run(hog: &Hog) -> Option<(String, Value)> {
    let that = "args.all.all(a, args.all.all(b, a + b >= 0))";
    let require = json!({"require": {"that": that, "reason": "None may be negative."}});
    hog.save_agent("slow", json!({"tools": [tool("work", require)]}))?;
    Some((hog.start("slow")?, call(json!({"all": Vec::from_iter(0..200)}))))
}

fn callers_who_leave(hog: &Hog) -> Option<()> {
    let (run, call) = slow_run(hog)?;
    let guard = hog.agent.to_run(&run, "guard-tool", &call.to_string());
    hog.times(1).for_each(|_| drop(hog.sized(1.0).send_on_many(4200, &guard)));
    hog.time_halt(&run);
    Some(())
}

fn costly_conditions(hog: &Hog) -> Option<()> {
    let runs: Option<Vec<_>> = hog.times(30).map(|_| slow_run(hog)).collect();
    let (runs, calls): (Vec<_>, Vec<_>) = runs?.into_iter().unzip();
    halt_under_a_batch(hog, &runs, calls.first()?);
    Some(())
}

fn large_schemas(hog: &Hog) -> Option<()> {
    hog.save_agent("schemas", json!({}))?;
    let with_schema = |_| {
        let run = hog.start("schemas")?;
        let fields =
            (0..7000).map(|n| (format!("field_{n}_{}", &run[24..]), json!({"type": "string"})));
        let schema = json!({"properties": serde_json::Map::from_iter(fields)});
        supply(hog, &run, json!([{"name": "work", "schema": schema}]));
        Some(run)
    };
    // Half of the time is left for the batch.
    let runs: Option<Vec<_>> =
        hog.for_at_most(hog.time_left() / 2).times(300).map(with_schema).collect();
    halt_under_a_batch(hog, &runs?, &call(json!({})));
    Some(())
}

/// Guards every run, and the first 200 times more. Halts that one meanwhile.
fn halt_under_a_batch(hog: &Hog, runs: &[String], call: &Value) {
    let Some(first) = runs.first() else { return };
    thread::scope(|scope| {
        for some in runs.chunks(800) {
            let all = some.iter().chain([first; 200]);
            scope.spawn(|| hog.batch(all.map(|run| json!({"run_id": run, "guard": call}))));
        }
        thread::sleep(Duration::from_millis(100));
        hog.time_halt(first);
    });
}

fn supply(hog: &Hog, run: &str, tools: Value) {
    let (path, body) = (format!("/agent-runs/{run}/tool-schemas"), json!({"tools": tools}));
    hog.ask(&hog.agent, "PUT", &path, &body.to_string());
}

/// No two patterns are equal, so none can be shared.
fn large_patterns(hog: &Hog) -> Option<()> {
    let tools = |count, field: &str, mark: &str| {
        Value::from_iter((0..count).map(|number| {
            let pattern = format!(r"^\p{{L}}{{1,64}} \p{{L}}{{1,64}}({mark}{number})?$");
            json!({"name": format!("t{number}"), field: {"pattern": pattern}})
        }))
    };
    hog.save_agent("patterns", json!({"idle_timeout_seconds": 5}))?;
    for round in hog.times(7) {
        let (run, count) = (hog.start("patterns")?, if round % 7 == 6 { 400 } else { 60 });
        supply(hog, &run, tools(count, "schema", &run[24..]));
        let agent = json!({"name": format!("patterns-{round}"), "tools": tools(count, "args_schema", &run[24..])});
        hog.ask(&hog.admin, "POST", "/agents", &agent.to_string());
    }
    Some(())
}

fn guard_large_calls(hog: &Hog, agent: &str, calls: usize) -> Option<()> {
    let (run, padding) = (hog.start(agent)?, text(5_000_000));
    for number in hog.times(calls) {
        let call = format!(r#"{{"tool_name":"work","args":{{"n":{number},"text":"{padding}"}}}}"#);
        hog.post(&run, "guard-tool", &call);
    }
    hog.time_halt(&run);
    Some(())
}

fn unlogged_calls(hog: &Hog) -> Option<()> {
    let rule = json!({
        "id": "few",
        "when": {"target": "work", "history": [{"target": "work", "at_most": 1_000_000}]},
        "then": {"decision": "allow"},
    });
    hog.save_agent("history", json!({"bundle": json!({"rules": [rule]}).to_string()}))?;
    guard_large_calls(hog, "history", 322)
}

fn open_approvals(hog: &Hog) -> Option<()> {
    let asks = json!({"require": {"that": "false", "reason": "Ask.", "on_violation": "escalate"}});
    hog.save_agent("approvals", json!({"tools": [tool("work", asks)]}))?;
    guard_large_calls(hog, "approvals", 298)
}

fn many_counters(hog: &Hog) -> Option<()> {
    let total = json!({"field": "usd", "limit": 10, "period": "hourly", "by": "customer"});
    hog.save_agent("counters", json!({"tools": [tool("work", json!({"max_total": total}))]}))?;
    let run = hog.start("counters")?;
    for round in hog.times(1000) {
        let args = |number| json!({"usd": 1, "customer": format!("{run}-{round}-{number}")});
        hog.batch((0..1000).map(|number| json!({"run_id": run, "guard": call(args(number))})));
    }
    Some(())
}

fn large_replays(hog: &Hog) -> Option<()> {
    hog.save_agent("replayed", json!({"tools": [tool("work", json!({"max_repeats": 9}))]}))?;
    let run = hog.start("replayed")?;
    let step =
        json!({"type": "tool_call", "tool_name": "work", "input": {"text": text(5_000_000)}});
    let step = step.to_string();
    hog.for_at_most(hog.time_left() / 2)
        .times(100)
        .for_each(|_| _ = hog.post(&run, "steps", &step));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| hog.ask(&hog.admin, "POST", "/agents/replayed/replay", "{}"));
        }
    });
    Some(())
}

fn large_facts(hog: &Hog) -> Option<()> {
    let require = json!({"that": "pages.all(page, page.text != args.text)", "reason": "Be new."});
    let mut work = tool("work", json!({"require": require}));
    work["facts"] = json!({"pages": {"from": "fetch", "all": true}});
    hog.save_agent("facts", json!({"tools": [work]}))?;
    let page =
        json!({"type": "tool_call", "tool_name": "fetch", "output": {"text": text(5_000_000)}});
    let (page, guard) = (page.to_string(), call(json!({"text": "new"})).to_string());
    for _ in hog.times(6) {
        let run = hog.start("facts")?;
        for _ in hog.sized(1.0).times(50) {
            hog.post(&run, "steps", &page);
            hog.post(&run, "guard-tool", &guard);
        }
    }
    Some(())
}
