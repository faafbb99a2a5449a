//! Our JSON splitter and rope, each beside the plain way to do the same.

use std::fmt;
use std::hint::black_box;

use checkrein::domain::json::{self, Json, JsonStr, Rope, nests_deeper_than};
use criterion::Criterion;
use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

const DEPTH_LIMIT: usize = 128;

fn step(rows: usize) -> String {
    let row = |n| json!({"id": n, "title": "A \"quoted\" search result", "tags": ["a", "b"]});
    let output = Vec::from_iter((0..rows).map(row));
    json!({"type": "tool_call", "tool_name": "search", "tokens": 120, "output": output}).to_string()
}

/// Counts the members that reading a request takes apart. Users' own JSON stays whole.
fn split(object: JsonStr) -> usize {
    let within = |(name, value): (std::borrow::Cow<str>, JsonStr)| match &*name {
        "items" => value.elements().map(split).sum(),
        "step" => split(value),
        _ => 1,
    };
    object.members().map(within).sum()
}

/// The same, with each level read by serde_json.
struct Split;

impl<'a> Visitor<'a> for Split {
    type Value = usize;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<usize, Map::Error> {
        let mut count = 0;
        while let Some((name, value)) = map.next_entry::<&str, &RawValue>()? {
            let items = || serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap();
            count += match name {
                "items" => items().iter().map(|item| split_plainly(item.get())).sum(),
                "step" => split_plainly(value.get()),
                _ => 1,
            };
        }
        Ok(count)
    }
}

fn split_plainly(text: &str) -> usize {
    serde_json::Deserializer::from_str(text).deserialize_map(Split).unwrap()
}

/// A `RawValue` may have any depth, so the limit needs a pass of its own.
fn is_too_deep_plainly(text: &str) -> bool {
    let (mut depth, mut bytes) = (0_usize, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' if depth == DEPTH_LIMIT => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while let Some(inside) = bytes.next().filter(|&inside| inside != b'"') {
                    if inside == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
    }
    false
}

pub fn splitter(criterion: &mut Criterion) {
    let item = format!(r#"{{"run_id":"01960000-0000-7000-8000-000000000000","step":{}}}"#, step(4));
    let batch = format!(r#"{{"items":[{}]}}"#, vec![item; 100].join(","));
    let mut group = criterion.benchmark_group("split");
    for (name, body) in [("step", step(4)), ("step of 1 MB", step(14_000)), ("batch of 100", batch)]
    {
        let ours =
            |text| (nests_deeper_than(text, DEPTH_LIMIT), split(JsonStr::parse(text).unwrap()));
        let plain = |text| (is_too_deep_plainly(text), split_plainly(text));
        assert_eq!(ours(&body), plain(&body));
        group.bench_function(format!("{name}/ours"), |b| b.iter(|| ours(black_box(&body))));
        group.bench_function(format!("{name}/plain"), |b| b.iter(|| plain(black_box(&body))));
    }
}

fn in_rope(answer: &impl Serialize) -> Rope {
    let mut out = Rope::default();
    json::write(&mut out, answer).unwrap();
    out
}

fn in_vector(answer: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(1 << 10);
    json::write(&mut out, answer).unwrap();
    out
}

/// Each reader's answer is held until all are written, as it is while a socket drains.
pub fn rope(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("answer");
    for (name, rows, steps, readers) in
        [("small", 4, 1, 1), ("3,000 steps", 4, 3000, 1), ("8 MB to 16 readers", 112_000, 1, 16)]
    {
        let answer = ("steps", vec![Json::parse(&step(rows)).unwrap(); steps], "end");
        let all = || (0..readers).map(|_| black_box(&answer));
        let (ropes, vectors) =
            (|| Vec::from_iter(all().map(in_rope)), || Vec::from_iter(all().map(in_vector)));
        group.bench_function(format!("{name}/rope"), |b| b.iter(ropes));
        group.bench_function(format!("{name}/vector"), |b| b.iter(vectors));
    }
}
