//! Seeded inputs unlike the refunds and airline steps of the other scenarios: a survey's readings,
//! with nesting, escapes, several scripts and awkward numbers.

use fastrand::Rng;

use crate::scenarios::prelude::*;

pub const TOOL: &str = "survey.file_0";

const WORDS: [&str; 8] =
    ["mørk", "河口", "tide\tline", "\"silt\"", "δέλτα", "c:\\logs", "🌊", "ebb"];

/// An object of about this many bytes that fits [`schema`].
pub fn document(bytes: usize, seed: usize) -> String {
    let (mut rng, mut readings, mut length) = (Rng::with_seed(seed as u64), Vec::new(), 0);
    while readings.is_empty() || length + 100 < bytes {
        let note = Vec::from_iter((0..rng.usize(1..4)).map(|_| WORDS[rng.usize(..WORDS.len())]));
        let reading = json!({
            "probe": format!("p-{:x}", rng.u32(..)), "note": note.join(" "), "wet": rng.bool(),
            "at": {"depth": [rng.i16(..), f64::from(rng.i32(..)) / 1e4]},
        });
        readings.push(reading.to_string());
        length += readings[readings.len() - 1].len() + 1;
    }
    format!(r#"{{"readings":[{}]}}"#, readings.join(","))
}

/// No two seeds give the same text, so no cache of compiled schemas helps.
pub fn schema(seed: usize) -> Value {
    let depth = json!({"type": "array", "items": {"type": "number"}, "maxItems": seed + 2});
    let reading = json!({
        "type": "object", "required": ["probe", "at"], "additionalProperties": false,
        "properties": {
            "probe": {"type": "string", "pattern": "^p-[0-9a-f]+$"}, "note": {"type": "string"},
            "wet": {"type": ["boolean", "null"]}, "at": {"properties": {"depth": depth}},
        },
    });
    json!({"required": ["readings"], "properties": {"readings": {"type": "array", "items": reading}}})
}

pub fn agent(name: &str, tools: usize, seed: usize) -> Value {
    let tool =
        |n| json!({"name": format!("survey.file_{n}"), "args_schema": schema(seed * tools + n)});
    json!({"name": name, "tools": Vec::from_iter((0..tools).map(tool))})
}

pub fn call(args: &str) -> String {
    format!(r#"{{"tool_name":"{TOOL}","args":{args}}}"#)
}

pub fn step(input: &str) -> String {
    format!(r#"{{"type":"tool_call","tool_name":"{TOOL}","input":{input},"tokens":7}}"#)
}

/// Of the usual size, and each different.
pub fn several(make: fn(&str) -> String) -> Vec<String> {
    (0..101).map(|seed| make(&document(300, seed))).collect()
}

/// Creates the agent, checks that it enforces its schema, and starts runs of it.
pub fn runs(server: &Server, tools: usize, count: usize) -> Vec<String> {
    let probe = server.run_of(agent(AGENT, tools, 0));
    probe.blocks(TOOL, document(100, 0).replace("p-", "q-"));
    probe.end("completed");
    server.delete(&probe.path("")).ok();
    workload::start_runs(server, AGENT, count)
}
