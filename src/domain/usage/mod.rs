//! What an LLM call used, read from the way that any provider, cloud, router or framework says so.

mod counts;
mod response;
mod tally;
#[cfg(test)]
mod tests;

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

pub use self::tally::Tally;
use super::json::{Json, JsonStr, shorten, string_lossy};
use super::money::Money;

/// For text whose tokens nobody counted.
pub const BYTES_PER_TOKEN: u64 = 4;
pub const MAX_TOOLS: usize = 32;
const MAX_NAME_CHARS: usize = 64;

/// A call's tokens in sum, as they are stored and shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// All input, cached included.
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    /// All output, reasoning included.
    pub output: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// Something that may have a rate of its own. No token is in two parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Input,
    InputAudio,
    InputImage,
    InputVideo,
    CacheRead,
    CacheReadAudio,
    CacheReadImage,
    CacheWrite,
    CacheWrite1h,
    CacheWrite12h,
    Output,
    OutputAudio,
    OutputImage,
    OutputVideo,
    Reasoning,
    Citation,
    AudioSeconds,
}

/// A value for each [`Part`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerPart<T>(pub [T; Part::ALL.len()]);

impl Part {
    pub const ALL: [Self; 17] = [
        Self::Input,
        Self::InputAudio,
        Self::InputImage,
        Self::InputVideo,
        Self::CacheRead,
        Self::CacheReadAudio,
        Self::CacheReadImage,
        Self::CacheWrite,
        Self::CacheWrite1h,
        Self::CacheWrite12h,
        Self::Output,
        Self::OutputAudio,
        Self::OutputImage,
        Self::OutputVideo,
        Self::Reasoning,
        Self::Citation,
        Self::AudioSeconds,
    ];
}

impl<T> Index<Part> for PerPart<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        &self.0[part as usize]
    }
}

impl<T> IndexMut<Part> for PerPart<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        &mut self.0[part as usize]
    }
}

/// One run of a model over a prompt. A call has several if the provider compacted its context or
/// asked another model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// `None` for the call's own.
    pub model: Option<String>,
    /// An advisor runs at the standard speed, whatever the call's is.
    pub is_advisor: bool,
    pub counts: PerPart<u64>,
}

impl Pass {
    pub fn usage(&self) -> Usage {
        let sum = |first: Part, last: Part| {
            let counts = &self.counts.0[first as usize..=last as usize];
            counts.iter().fold(0, |sum: u64, count| sum.saturating_add(*count))
        };
        Usage {
            input: sum(Part::Input, Part::CacheWrite12h),
            cached_input: sum(Part::CacheRead, Part::CacheReadImage),
            cache_write: sum(Part::CacheWrite, Part::CacheWrite12h),
            output: sum(Part::Output, Part::Citation),
        }
    }
}

/// How a call was served, where that changes its rates. `None` is the standard way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub tier: Option<String>,
    pub speed: Option<String>,
    pub region: Option<String>,
}

impl Service {
    /// The name that prices know a tier, speed or region by. `None` for the standard one.
    pub fn name(text: &str) -> Option<String> {
        const STANDARD: [&str; 9] = [
            "",
            "auto",
            "default",
            "global",
            "not_available",
            "on_demand",
            "standard",
            "standard_only",
            "unspecified",
        ];
        let text = text.trim();
        if STANDARD.contains(&text) {
            return None;
        }
        // Python prints an enum's member after its type.
        let lower = shorten(text.rsplit('.').next()?, MAX_NAME_CHARS).to_lowercase();
        let prefixes = ["on_demand_", "service_tier_", "traffic_type_"];
        let name = prefixes.iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(&lower);
        (!STANDARD.contains(&name)).then(|| name.into())
    }
}

/// All that a call can be charged for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bill {
    pub passes: Vec<Pass>,
    /// The model that the response names.
    pub model: Option<String>,
    pub service: Service,
    /// How often the provider ran each of its own tools.
    pub tools: Vec<(String, u64)>,
    /// What the provider says that it charged.
    pub reported_cost: Option<Money>,
    /// What a framework worked out from a price list of its own.
    pub framework_cost: Option<Money>,
    /// Something could not be read, so the call may have used more than this.
    pub is_partial: bool,
    /// A stream was cut, and the rest of its output is worked out from its text.
    pub is_estimated: bool,
    /// The sum of the numbers under names that are not known, if it is partial. They may be tokens.
    pub unread: u64,
    /// It does not say how much output there was, as only an embedding may.
    pub lacks_output: bool,
}

impl Bill {
    /// From a usage, a whole response, server-sent events or a value per line.
    pub fn read(text: &str) -> Self {
        JsonStr::parse(text).map_or_else(|_| response::of_stream(text), response::of_json)
    }

    pub fn of_json(json: JsonStr) -> Self {
        string_lossy(json.text()).map_or_else(|| response::of_json(json), |text| Self::read(&text))
    }

    /// From the result of an LLM call: its `body` if it has one, else all of it.
    pub fn of_llm_result(result: &Json) -> Self {
        let body = result.borrowed().sole_member("body");
        let body = body.filter(|body| !matches!(body.text(), "null" | r#""""#));
        Self::of_json(body.unwrap_or(result.borrowed()))
    }

    pub fn usage(&self) -> Usage {
        self.passes.iter().map(Pass::usage).fold(Usage::default(), |a, b| Usage {
            input: a.input.saturating_add(b.input),
            cached_input: a.cached_input.saturating_add(b.cached_input),
            cache_write: a.cache_write.saturating_add(b.cache_write),
            output: a.output.saturating_add(b.output),
        })
    }

    /// Whether it is known in full. No prompt is empty, so a server that gives zeros has not counted.
    pub fn is_counted(&self) -> bool {
        !self.is_partial && self.passes.iter().any(|pass| pass.counts != PerPart::default())
    }

    /// Notes uses of a provider's tool. A count that is given twice counts once.
    pub fn note_tool(&mut self, name: &str, uses: u64) {
        if uses == 0 {
            return;
        }
        let name = tool_name(name);
        match self.tools.iter().position(|(known, _)| *known == name) {
            Some(at) => self.tools[at].1 = self.tools[at].1.max(uses),
            None if self.tools.len() < MAX_TOOLS => self.tools.push((name, uses)),
            None => self.is_partial = true,
        }
    }
}

/// The name that fees know a provider's tool by.
pub fn tool_name(given: &str) -> String {
    let mut name = String::new();
    for letter in given.chars().take(MAX_NAME_CHARS) {
        if letter.is_ascii_uppercase() && name.ends_with(|last: char| last.is_ascii_lowercase()) {
            name.push('_');
        }
        name.push(letter);
    }
    name.make_ascii_lowercase();
    let suffixes = ["_requests", "_calls", "_call", "_preview"];
    match suffixes.iter().fold(&*name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name)) {
        "google_search" | "search_web" | "num_search_queries" => "web_search".into(),
        "num_sources_used" => "search_source".into(),
        name => name.into(),
    }
}
