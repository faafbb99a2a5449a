//! The most input that a request can be billed for.
//!
//! No tokenizer makes more tokens than a text has bytes. That is about four times too many, so
//! where a request begins as the last one did, the provider's own count stands for that part.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::conversation::digest_of;
use super::fields::{objects, spells};
use super::{Api, Request};
use crate::domain::json::{Kind, Node};
use crate::domain::record::{Fingerprint, fingerprint};

/// What a provider puts around a conversation, and its instructions on calling tools.
const FRAME_TOKENS: u64 = 100;
const TOOLS_TOKENS: u64 = 700;

/// The members beside the conversation that are large, and seldom change.
const TOOLS: [&str; 2] = ["tools", "functions"];
const SYSTEM: [&str; 3] = ["system", "instructions", "systemInstruction"];
/// The members that decide how much of the same conversation the model reads.
const READING: [&str; 7] = [
    "context_management",
    "truncation",
    "thinking",
    "reasoning",
    "previous_response_id",
    "thread",
    "generationConfig",
];

/// Part of a request: what it is, and the most tokens that it can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Section {
    digest: Fingerprint,
    tokens: u64,
}

impl Section {
    /// The most tokens by which it exceeds `earlier`.
    fn beyond(self, earlier: Self) -> u64 {
        self.tokens.saturating_sub(if self.digest == earlier.digest { earlier.tokens } else { 0 })
    }
}

/// A request and its answer, as the provider counted them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    tokens: u64,
    reading: Fingerprint,
    tools: Section,
    system: Section,
    entries: u64,
    conversation: Section,
    /// The keys of the ids in the answer.
    ids: Vec<Fingerprint>,
}

#[derive(Default)]
pub(super) struct Sizes {
    hash: Sha256,
    /// For each entry, the conversation up to its end.
    prefixes: Vec<Section>,
    /// Input of unknown size: how many entries had begun by then, and its id's key if it has one.
    unknown: Vec<(usize, Option<Fingerprint>)>,
    reading: Fingerprint,
    tools: Section,
    system: Section,
    rest: u64,
    /// Whether some tools are loaded only when needed, and so may not have been counted.
    pub defers_tools: bool,
}

impl Sizes {
    pub fn add_entry(&mut self, entry: Node<'_>) {
        hash_entry(&mut self.hash, entry, 0);
        let tokens = self.conversation().tokens + entry.text().len() as u64;
        self.prefixes.push(Section { digest: digest_of(&self.hash), tokens });
    }

    /// Notes an image, whose tokens do not depend on the bytes of `source`.
    pub fn add_image(&mut self, source: Node<'_>, tokens: u64) {
        match self.prefixes.last_mut() {
            Some(last) => {
                last.tokens = last.tokens.saturating_sub(source.text().len() as u64) + tokens;
            }
            None => self.rest += tokens,
        }
    }

    /// Notes input that may fill the context window, such as a PDF or something stored.
    pub fn add_unknown(&mut self, id: Option<Fingerprint>) {
        if self.unknown.last() != Some(&(self.prefixes.len(), id)) {
            self.unknown.push((self.prefixes.len(), id));
        }
    }

    /// Notes a tool whose definition the provider adds.
    pub fn add_built_in_tool(&mut self, tokens: u64) {
        self.tools.tokens += tokens;
    }

    pub fn end(&mut self, body: Node<'_>, api: Api, models: &[String]) {
        let [mut reading, mut tools, mut system] = [(); 3].map(|()| Sha256::new());
        models.iter().for_each(|model| reading.update(model));
        self.rest += FRAME_TOKENS;
        for (key, value) in body.members() {
            let (name, bytes) = (key.name(), value.text().len() as u64);
            let is_among = |names: &[&str]| names.iter().any(|known| spells(&name, known));
            if is_among(&TOOLS) {
                tools.update(value.text());
                self.tools.tokens += bytes + TOOLS_TOKENS;
            } else if is_among(&SYSTEM) {
                system.update(value.text());
                self.system.tokens += bytes;
            } else if name != api.wire().conversation() || self.prefixes.is_empty() {
                reading.update(if is_among(&READING) { value.text() } else { "" });
                self.rest += key.text().len() as u64 + bytes;
            }
        }
        [self.reading, self.tools.digest, self.system.digest] =
            [&reading, &tools, &system].map(digest_of);
    }

    fn conversation(&self) -> Section {
        self.prefixes.last().copied().unwrap_or_default()
    }

    pub fn digest(&self) -> Fingerprint {
        let conversation = self.conversation().digest;
        fingerprint(&[&self.reading, &self.tools.digest, &self.system.digest, &conversation])
    }

    /// An answer's `key`, tied to the system prompt and to all of the `entries` before it.
    pub fn exact_key(&self, entries: usize, key: &Fingerprint) -> Fingerprint {
        let before = entries.checked_sub(1).and_then(|last| self.prefixes.get(last));
        fingerprint(&[key, &self.system.digest, &before.copied().unwrap_or_default().digest])
    }

    pub fn measured(&self, tokens: u64, ids: Vec<Fingerprint>) -> Measured {
        let Self { reading, tools, system, .. } = *self;
        let (entries, conversation) = (self.prefixes.len() as u64, self.conversation());
        Measured { tokens, reading, tools, system, entries, conversation, ids }
    }

    /// Whether all the input of unknown size is in the first `entries`, or among `ids`.
    fn is_covered(&self, entries: usize, ids: &[Fingerprint]) -> bool {
        let is_known = |id: Option<Fingerprint>| id.is_some_and(|id| ids.contains(&id));
        self.unknown.iter().all(|(begun, id)| (1..=entries).contains(begun) || is_known(*id))
    }
}

/// `added` has the bytes that we put into the conversation, each after the entry where they end.
pub(super) fn input_bound(
    request: &Request,
    last: Option<&Measured>,
    added: &[(usize, usize)],
) -> Option<u64> {
    // What the provider's own tools find becomes input too.
    if !request.provider_tools.is_empty() {
        return None;
    }
    let sizes = &request.sizes;
    let added_from = |entry: usize| -> u64 {
        added.iter().filter(|(end, _)| *end >= entry).map(|(_, bytes)| *bytes as u64).sum()
    };
    let conversation = sizes.conversation().tokens;
    let all = sizes.rest + sizes.tools.tokens + sizes.system.tokens + conversation + added_from(0);
    let by_bytes = sizes.unknown.is_empty().then_some(all);
    let Some(last) = last else { return by_bytes };

    let continues = request.previous.is_some() && sizes.is_covered(0, &last.ids);
    let by_id = continues.then(|| last.tokens.saturating_add(all));

    let entries = last.entries as usize;
    let prefix = entries.checked_sub(1).and_then(|at| sizes.prefixes.get(at));
    let begins_alike = sizes.reading == last.reading
        && prefix.is_some_and(|prefix| prefix.digest == last.conversation.digest)
        && sizes.is_covered(entries, &last.ids);
    let by_prefix = begins_alike.then(|| {
        let tools = if sizes.defers_tools { Section::default() } else { last.tools };
        let head = sizes.rest + sizes.tools.beyond(tools) + sizes.system.beyond(last.system);
        let same = prefix.map_or(0, |prefix| prefix.tokens.min(last.conversation.tokens));
        last.tokens.saturating_add(head + conversation.saturating_sub(same) + added_from(entries))
    });
    [by_bytes, by_id, by_prefix].into_iter().flatten().min()
}

/// Leaves out what a client changes as it moves its cache's breakpoint: the marker, and whether a
/// text is a string or a block.
fn hash_entry(hash: &mut Sha256, entry: Node<'_>, depth: u8) {
    if entry.kind() != Kind::Object {
        return hash.update(entry.text());
    }
    for (key, value) in entry.members() {
        match (key.text(), value.text()) {
            (r#""cache_control""# | r#""prompt_cache_breakpoint""#, marker)
                if marker.len() < 80 => {}
            (r#""type""#, r#""text""#) => {}
            (r#""text""#, text) => hash.update(text),
            (name @ r#""content""#, _) if depth == 0 && value.kind() == Kind::Array => {
                hash.update(name);
                objects(value).for_each(|block| hash_entry(hash, block, 1));
            }
            (name, text) => [name, text].iter().for_each(|piece| hash.update(piece)),
        }
    }
}
