//! Cases for the gateway, remote MCP servers, notifications, searches, reports and erasure.

use super::Hog;
use super::upstream::{
    self, CALLING, PADDING, SILENT, SILENT_RECEIVER, SILENT_TOOLS, TALKING, TALKING_TOOLS,
};
use crate::connection::{Endpoint, written};
use crate::harness::{PATIENCE, Value, json};

fn key_for_one_agent(hog: &Hog) -> Option<Endpoint> {
    hog.save_agent("door", json!({}))?;
    let request = json!({"name": "door", "role": "agent", "agent": "door"});
    let made = hog.insist(&hog.admin, "POST", "/keys", &request.to_string())?;
    Some(Endpoint { key: made["key"].as_str().expect("a key").into(), ..hog.admin.clone() })
}

/// As an MCP client sends them.
pub fn headers(key: &str) -> String {
    format!(
        "Authorization: Bearer {key}\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\n"
    )
}

/// On a busy machine, the clients could otherwise leave before any call has got through.
fn stall(hog: &Hog, receiver: &str, count: usize, request: &str) {
    let (sockets, waiting) = (hog.send_on_many(count, request), hog.for_at_most(PATIENCE));
    while !upstream::REACHED.lock().contains(receiver) && waiting.has_time() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    hog.stall(sockets);
}

fn turns(hog: &Hog, provider: &str, count: usize, bytes: usize) -> Option<()> {
    let messages = json!([{"role": "user", "content": "word ".repeat(bytes / 5)}]);
    let body = json!({"model": "gpt-4o", "stream": true, "messages": messages}).to_string();
    let path = format!("/gateway/{provider}/v1/chat/completions");
    stall(hog, provider, count, &key_for_one_agent(hog)?.request("POST", &path, &body));
    Some(())
}

pub fn unanswered_turns(hog: &Hog) -> Option<()> {
    turns(hog, SILENT, 200, 1_000_000)
}

pub fn unread_streams(hog: &Hog) -> Option<()> {
    turns(hog, TALKING, 100, 100)
}

pub fn unread_padded_streams(hog: &Hog) -> Option<()> {
    turns(hog, PADDING, 100, 100)
}

pub fn endless_tool_calls(hog: &Hog) -> Option<()> {
    turns(hog, CALLING, 100, 100)
}

pub fn unanswered_mcp_calls(hog: &Hog) -> Option<()> {
    let params = json!({"name": "work", "arguments": {"text": "x".repeat(200_000)}});
    mcp_requests(hog, SILENT_TOOLS, 200, "tools/call", params)
}

pub fn unread_mcp_streams(hog: &Hog) -> Option<()> {
    mcp_requests(hog, TALKING_TOOLS, 100, "ping", json!({}))
}

fn mcp_requests(hog: &Hog, server: &str, count: usize, method: &str, params: Value) -> Option<()> {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let headers = headers(&key_for_one_agent(hog)?.key);
    let request = written("POST", &format!("/mcp/{server}"), &headers, &call.to_string());
    stall(hog, server, count, &request);
    Some(())
}

/// Each run halts and tells a receiver that never answers.
pub fn owed_notifications(hog: &Hog) -> Option<()> {
    hog.save_agent("storm", json!({}))?;
    let url = upstream::url(SILENT_RECEIVER);
    for number in 0..10 {
        let name = format!("storm-{number}");
        let channel = json!({"name": name, "type": "webhook", "url": url, "secret": "s"});
        hog.ask(&hog.admin, "POST", "/channels", &channel.to_string());
    }
    for _ in hog.times(500) {
        hog.post(&hog.start("storm")?, "halt", "");
    }
    Some(())
}

/// Every step has a model and words of its own, and no one reads the answers.
pub fn searches_and_reports(hog: &Hog) -> Option<()> {
    hog.save_agent("found", json!({}))?;
    for _ in hog.times(20) {
        let run = hog.start("found")?;
        let step = |number| {
            let words = Vec::from_iter((0..50).map(|word| format!("{run}-{number}-{word}")));
            let step = json!({
                "type": "tool_call", "tool_name": "work", "input": {"common": words},
                "model": format!("{run}-{number}"), "tokens": 1, "cost_usd": 0,
            });
            json!({"run_id": run, "step": step})
        };
        hog.batch((0..1000).map(step));
    }
    let paths = [
        "/usage?group_by=model,day&format=csv",
        "/tool-calls?q=7+49&limit=100",
        "/audit?format=csv",
    ];
    let ask = |path| hog.send_on_many(20, &hog.admin.request("GET", path, ""));
    hog.stall(paths.into_iter().flat_map(ask).collect());
    Some(())
}

/// Each subject's runs are still going, and each erasure has the store copied to wipe their bytes.
pub fn erased_subjects(hog: &Hog) -> Option<()> {
    hog.save_agent("erased", json!({}))?;
    for subject in hog.times(20) {
        let start = json!({"agent": "erased", "subject": format!("customer-{subject}")});
        for _ in hog.sized(1.0).times(50) {
            let run = hog.insist(&hog.agent, "POST", "/agent-runs", &start.to_string())?;
            let input = json!({"text": format!("{} ", run["run_id"]).repeat(50)});
            let step = json!({"type": "tool_call", "tool_name": "work", "input": input});
            hog.batch((0..50).map(|_| json!({"run_id": run["run_id"], "step": step})));
        }
        hog.insist(&hog.admin, "DELETE", &format!("/subjects/customer-{subject}"), "")?;
    }
    // The wipe goes on meanwhile.
    hog.stall(Vec::new());
    Some(())
}
