//! Recorded runs of an airline's support agent, from a folder with `agent.json` and `runs.jsonl`.

use std::path::Path;

use serde_json::{Value, json};

pub struct Airline {
    pub agent: Value,
    /// The events of each run: `{step}`, or `{guard, result}`.
    runs: Vec<Vec<Value>>,
}

impl Airline {
    pub fn read(folder: &Path) -> Self {
        let read = |name| {
            let path = folder.join(name);
            std::fs::read_to_string(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()))
        };
        let events = |line: &str| {
            let mut run: Value = line.parse().expect("a run on each line");
            serde_json::from_value(run["events"].take()).expect("a list of events")
        };
        Self {
            agent: read("agent.json").parse().expect("an agent"),
            runs: read("runs.jsonl").lines().map(events).collect(),
        }
    }

    /// For each run, the body of each guard call and what its tool returned.
    pub fn results(&self) -> Vec<Vec<(String, Value)>> {
        let call = |event: &Value| Some((event.get("guard")?.to_string(), event["result"].clone()));
        self.runs.iter().map(|events| events.iter().filter_map(call).collect()).collect()
    }

    /// The body of every guard call.
    pub fn calls(&self) -> Vec<String> {
        self.results().into_iter().flatten().map(|(call, _)| call).collect()
    }

    /// The steps of each run, had every call been allowed.
    pub fn traces(&self) -> Vec<Vec<Value>> {
        let step = |event: &Value| match event.get("guard") {
            Some(call) => json!({
                "type": "tool_call", "tool_name": call["tool_name"],
                "input": call["args"], "output": event["result"],
            }),
            None => event["step"].clone(),
        };
        self.runs.iter().map(|events| events.iter().map(step).collect()).collect()
    }
}
