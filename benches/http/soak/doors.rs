//! Cases for the gateway, remote MCP servers, notifications, searches and reports.

use super::Hog;
use super::upstream::{self, CALLING, SILENT, SILENT_RECEIVER, SILENT_TOOLS, TALKING};
use crate::connection::{Endpoint, written};
use crate::harness::json;

fn key_for_one_agent(hog: &Hog) -> Option<Endpoint> {
    hog.save_agent("door", json!({}))?;
    let request = json!({"name": "door", "role": "agent", "agent": "door"});
    let made = hog.insist(&hog.admin, "POST", "/keys", &request.to_string())?;
    Some(Endpoint { key: made["key"].as_str().expect("a key").into(), ..hog.admin.clone() })
}

fn turns(hog: &Hog, provider: &str, count: usize, bytes: usize) -> Option<()> {
    let messages = json!([{"role": "user", "content": "word ".repeat(bytes / 5)}]);
    let body = json!({"model": "gpt-4o", "stream": true, "messages": messages}).to_string();
    let path = format!("/gateway/{provider}/v1/chat/completions");
    hog.stall(hog.send_on_many(count, &key_for_one_agent(hog)?.request("POST", &path, &body)));
    Some(())
}

pub fn unanswered_turns(hog: &Hog) -> Option<()> {
    turns(hog, SILENT, 200, 1_000_000)
}

pub fn unread_streams(hog: &Hog) -> Option<()> {
    turns(hog, TALKING, 100, 100)
}

pub fn endless_tool_calls(hog: &Hog) -> Option<()> {
    turns(hog, CALLING, 100, 100)
}

pub fn unanswered_mcp_calls(hog: &Hog) -> Option<()> {
    let params = json!({"name": "work", "arguments": {"text": "x".repeat(200_000)}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let headers = format!(
        "Authorization: Bearer {}\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\n",
        key_for_one_agent(hog)?.key
    );
    let request = written("POST", &format!("/mcp/{SILENT_TOOLS}"), &headers, &call.to_string());
    hog.stall(hog.send_on_many(200, &request));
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
