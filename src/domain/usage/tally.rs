//! The usage of an answer, read as its events arrive.

use super::Bill;
use super::response::{PAID_ITEMS, Stream, note_response};
use crate::domain::json::{Json, JsonStr};

/// The members that say what was used, and those that may hold such members.
const STATED: [&str; 5] = ["model", "modelVersion", "service_tier", "usage", "usageMetadata"];
const HOLDERS: [&str; 7] =
    ["message", "response", "x_groq", "choices", "candidates", "groundingMetadata", "output"];

#[derive(Default)]
pub struct Tally {
    stream: Stream,
    /// The first event with a usage, the last that used a tool, and the last with a usage.
    events: [Option<Json>; 3],
}

impl Tally {
    /// Takes in one event of a stream, or a whole answer.
    pub fn add(&mut self, json: &Json, is_event: bool) {
        let uses = |stream: &Stream| -> u128 {
            stream.reader.bill.tools.iter().map(|(_, uses)| u128::from(*uses)).sum()
        };
        let before = uses(&self.stream);
        let has_usage = match is_event {
            true => self.stream.note(json.borrowed()),
            false => note_response(&mut self.stream.reader, json.borrowed()),
        };
        if has_usage {
            let place = if self.events[0].is_none() { 0 } else { 2 };
            self.events[place] = Some(json.clone());
        }
        if uses(&self.stream) > before {
            self.events[1] = Some(json.clone());
        }
    }

    pub fn bill(&self) -> Bill {
        self.stream.clone().finish()
    }

    /// Only what says how much was used, by which the call can be priced later. It has none of
    /// what the model wrote.
    pub fn stated(&self) -> Option<Json> {
        let events = self.events.iter().flatten();
        let mut stated = Vec::from_iter(events.filter_map(|event| stated(event.borrowed(), 0)));
        stated.dedup();
        match stated.as_slice() {
            [] => None,
            [whole] => Json::parse(whole).ok(),
            events => Json::parse(&format!("[{}]", events.join(","))).ok(),
        }
    }
}

fn stated(value: JsonStr<'_>, depth: u8) -> Option<String> {
    let members = value.members().filter_map(|(name, value)| {
        let json = match &*name {
            // A search is counted, and its words are the model's.
            "webSearchQueries" => list(value.elements().map(|_| r#""""#.into()))?,
            name if STATED.contains(&name) => value.text().into(),
            name if HOLDERS.contains(&name) && depth < 8 => stated(value, depth + 1)?,
            "type" if PAID_ITEMS.contains(&value.text().trim_matches('"')) => value.text().into(),
            _ => return None,
        };
        Some(format!("\"{name}\":{json}"))
    });
    let members = Vec::from_iter(members).join(",");
    match members.is_empty() {
        true if depth < 8 => list(value.elements().filter_map(|one| stated(one, depth + 1))),
        true => None,
        false => Some(format!("{{{members}}}")),
    }
}

fn list(elements: impl Iterator<Item = String>) -> Option<String> {
    let elements = Vec::from_iter(elements).join(",");
    (!elements.is_empty()).then(|| format!("[{elements}]"))
}
