//! A request's conversation: users' messages, tool results and earlier answers.
//!
//! Clients change an answer when they send it back: they drop members and reasoning, split or trim
//! its text, and write its arguments again. So an answer is known by its first call, or if it has
//! none, by its text without white space.

use std::borrow::Cow;
use std::ops::Range;

use sha2::{Digest, Sha256};

use super::bound::Sizes;
use super::edit::{quoted, reread};
use super::fields::{get, literal, objects};
use super::tool_errors::is_failure;
use crate::domain::json::{Document, Json, JsonStr, Node, canonical, string_lossy};
use crate::domain::record::{Fingerprint, fingerprint};

/// A text this long, or a call's id this long, is unlikely to be in another conversation too.
const TELLING_TEXT: usize = 200;
const TELLING_ID: usize = 16;

/// An earlier answer in a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Earlier {
    pub key: Fingerprint,
    /// How many users' messages and tool results come before it.
    pub after: usize,
    pub sureness: Sureness,
}

/// Which other conversations can have the same key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sureness {
    /// None: it holds an id that the provider made up.
    Unique,
    /// Those that were equal up to that answer, in their system prompts and results too.
    Exact,
    /// Any that has said the same words.
    Loose,
}

/// Each `key` is the same if the request is repeated, and differs for the same words said again.
#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    User { key: Fingerprint, text: String },
    Result { key: Fingerprint, call: Fingerprint, content: Json, is_error: bool },
}

pub(super) fn id_key(id: &str) -> Fingerprint {
    fingerprint(&[b"id", id.as_bytes()])
}

pub(super) fn digest_of(hash: &Sha256) -> Fingerprint {
    let hash = hash.clone().finalize();
    std::array::from_fn(|index| hash[index])
}

/// What a call is known by when it comes back, and when its result does.
#[derive(Clone, Copy)]
pub(super) struct CallKey {
    pub key: Fingerprint,
    is_telling: bool,
}

impl CallKey {
    pub fn of_id(id: &str) -> Self {
        Self { key: fingerprint(&[b"call", id.as_bytes()]), is_telling: id.len() >= TELLING_ID }
    }

    /// For a call whose id may be missing, or made up by the client.
    pub fn of_content(name: &str, arguments: &Json) -> Self {
        let arguments = arguments.unwrapped().and_then(Result::ok).unwrap_or(arguments.clone());
        let document = Document::read(&arguments).ok();
        let value = document.as_ref().map(Document::root).filter(|value| !value.is_empty());
        let value = value.map(canonical).unwrap_or_default();
        Self { key: fingerprint(&[b"content", name.as_bytes(), &value]), is_telling: false }
    }
}

/// What an answer is known by. It is built in the same way as we deliver it and as it comes back.
#[derive(Clone, Default)]
pub(super) struct Print {
    text: Sha256,
    length: usize,
    call: Option<CallKey>,
    pub has_reasoning: bool,
}

impl Print {
    pub fn add_text(&mut self, text: &str) {
        let mut visible = [0; 256];
        for chunk in text.as_bytes().chunks(visible.len()) {
            let mut length = 0;
            for &byte in chunk {
                visible[length % 256] = byte;
                length += usize::from(byte > b' ');
            }
            self.text.update(&visible[..length]);
            self.length += length;
        }
    }

    pub fn add_call(&mut self, call: CallKey) {
        self.call.get_or_insert(call);
    }

    pub fn has_text(&self) -> bool {
        self.length > 0
    }

    pub fn is_unique(&self) -> bool {
        self.call.is_some_and(|call| call.is_telling)
    }

    fn digest(&self) -> Fingerprint {
        self.call.map_or_else(|| digest_of(&self.text), |call| call.key)
    }
}

/// An answer is a run of entries, since some APIs and clients split it into several.
pub(super) struct Answer {
    pub entries: Range<usize>,
    /// The first stands for the whole conversation up to here. The second outlasts a trimmed
    /// history, as do those of its ids, which follow.
    pub keys: Vec<Fingerprint>,
    pub has_reasoning: bool,
    is_unique: bool,
    after: usize,
}

impl Answer {
    /// Its keys, the surest first. `sizes` are those of its request.
    pub fn known_by(&self, sizes: &Sizes) -> impl Iterator<Item = Earlier> {
        let exact = (!self.is_unique).then(|| sizes.exact_key(self.entries.start, &self.keys[0]));
        let sureness =
            |at| if self.is_unique || at > 1 { Sureness::Unique } else { Sureness::Loose };
        let others = self.keys.iter().enumerate().map(move |(at, key)| (*key, sureness(at)));
        let all = exact.map(|key| (key, Sureness::Exact)).into_iter().chain(others);
        all.map(|(key, sureness)| Earlier { key, after: self.after, sureness })
    }
}

#[derive(Default)]
struct OpenAnswer {
    first_entry: usize,
    print: Print,
    ids: Vec<Fingerprint>,
}

struct Item {
    chain: Fingerprint,
    content: Range<usize>,
    /// For a result: its call, and whether it is an error.
    result: Option<(Fingerprint, bool)>,
}

/// A call that has no result yet, and that its id alone may not find.
struct Unanswered {
    id: String,
    name: String,
    key: Fingerprint,
}

pub(super) struct Conversation {
    body: Json,
    pub entries: Vec<Range<usize>>,
    pub answers: Vec<Answer>,
    items: Vec<Item>,
    /// Where the name of each earlier call is.
    called: Vec<Range<usize>>,
    /// The answer that is being read. At the end, one that the model is asked to go on with.
    open: Option<OpenAnswer>,
    unanswered: Vec<Unanswered>,
    /// Stands for every item and answer before `open`. System prompts change, so they are left out.
    chain: Fingerprint,
    /// Stands for the last of them.
    last: Fingerprint,
}

impl Conversation {
    pub fn new(body: Json) -> Self {
        let (entries, answers, items, open, unanswered, chain, last) = Default::default();
        Self { body, entries, answers, items, called: Vec::new(), open, unanswered, chain, last }
    }

    pub fn len(&self) -> usize {
        self.entries.len() + self.items.len()
    }

    pub fn span(&self, node: Node<'_>) -> Range<usize> {
        let start = node.text().as_ptr().addr() - self.body.text().as_ptr().addr();
        start..start + node.text().len()
    }

    /// An entry that is a bare string is written as the user's message that it stands for.
    pub fn entry(&self, at: usize) -> Cow<'_, str> {
        match &self.body.text()[self.entries[at].clone()] {
            text if text.starts_with('"') => {
                format!(r#"{{"role":"user","content":{text}}}"#).into()
            }
            entry => entry.into(),
        }
    }

    pub fn begin_after(&mut self, stored: Fingerprint) {
        self.chain = stored;
    }

    pub fn add_entry(&mut self, entry: Node<'_>, is_answer: bool) {
        if is_answer && self.open.is_none() {
            self.unanswered.clear();
            self.open = Some(OpenAnswer { first_entry: self.entries.len(), ..Default::default() });
        } else if !is_answer {
            self.end();
            self.open.take().into_iter().for_each(|open| self.link(open.print.digest()));
        }
        self.entries.push(self.span(entry));
    }

    /// Lists the answer that is being read.
    pub fn end(&mut self) {
        let Some(open) = &self.open else { return };
        self.answers.push(Answer {
            entries: open.first_entry..self.entries.len(),
            keys: self.keys(&open.print).into_iter().chain(open.ids.iter().copied()).collect(),
            has_reasoning: open.print.has_reasoning,
            is_unique: open.print.is_unique(),
            after: self.items.len(),
        });
    }

    fn link(&mut self, digest: Fingerprint) {
        (self.chain, self.last) = (fingerprint(&[&self.chain, &digest]), digest);
    }

    /// The keys of an answer that comes next.
    pub fn keys(&self, print: &Print) -> [Fingerprint; 2] {
        let is_telling = print.call.map_or(print.length >= TELLING_TEXT, |call| call.is_telling);
        let (digest, context) = (print.digest(), if is_telling { [0; 16] } else { self.last });
        [fingerprint(&[&self.chain, &digest]), fingerprint(&[b"loose", &context, &digest])]
    }

    /// What the next answer begins with, and the entries that hold that. It may be nothing.
    pub fn prefill(&self) -> (Print, Range<usize>) {
        let end = self.entries.len();
        let open = self.open.as_ref();
        open.map_or((Print::default(), end..end), |open| {
            (open.print.clone(), open.first_entry..end)
        })
    }

    /// `content` is a string, or parts of which some have a `text`.
    pub fn add_user(&mut self, content: Node<'_>) {
        let (mut hash, mut is_empty) = (Sha256::new(), true);
        for text in texts(content).filter_map(literal) {
            hash.update(text);
            is_empty = false;
        }
        if !is_empty {
            self.link(digest_of(&hash));
            self.items.push(Item { chain: self.chain, content: self.span(content), result: None });
        }
    }

    /// Clients clear old results to save room, so what one says is no part of the chain.
    pub fn add_result(&mut self, call: Fingerprint, content: Option<Node<'_>>, is_error: bool) {
        self.link(call);
        let content = content.map_or(0..0, |content| self.span(content));
        self.items.push(Item { chain: self.chain, content, result: Some((call, is_error)) });
    }

    /// As for [`Self::add_user`]. An answer's calls are best added first, which spares this work.
    pub fn add_answer_text(&mut self, content: Node<'_>) {
        if let Some(open) = self.open.as_mut().filter(|open| open.print.call.is_none()) {
            texts(content).for_each(|text| open.print.add_text(&text.name()));
        }
    }

    pub fn add_call(&mut self, call: CallKey) {
        self.open.iter_mut().for_each(|open| open.print.add_call(call));
    }

    /// `call` is the object that has its `name`.
    pub fn add_tool_of(&mut self, call: Node<'_>) {
        let name = call.get("name").map(|name| self.span(name));
        self.called.extend(name);
    }

    pub fn tools_called(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.called.iter().filter_map(|name| string_lossy(&self.body.text()[name.clone()]))
    }

    /// For a call whose result is found by [`Self::call_answered`].
    pub fn add_call_by_content(&mut self, id: &str, name: &str, arguments: Option<Node<'_>>) {
        let arguments = arguments.map_or(JsonStr::EMPTY_OBJECT, Node::json);
        let call = CallKey::of_content(name, &arguments.into());
        self.add_call(call);
        if self.unanswered.len() < super::answer::MAX_CALLS {
            self.unanswered.push(Unanswered { id: id.into(), name: name.into(), key: call.key });
        }
    }

    /// The call with this id, or else the first with this name that has no result yet.
    pub fn call_answered(&mut self, id: &str, name: &str) -> Fingerprint {
        let calls = || self.unanswered.iter();
        let by_id = calls().position(|call| !id.is_empty() && call.id == id);
        let at = by_id.or_else(|| calls().position(|call| name.is_empty() || call.name == name));
        at.map(|at| self.unanswered.remove(at).key).unwrap_or_default()
    }

    pub fn add_reasoning(&mut self) {
        self.open.iter_mut().for_each(|open| open.print.has_reasoning = true);
    }

    /// For an id that stands for part of an answer.
    pub fn add_answer_id(&mut self, id: &str) {
        self.open.iter_mut().for_each(|open| open.ids.push(id_key(id)));
    }

    /// Whether it was once a request with this key, which ended at or after item `from`.
    pub fn has_been(&self, key: Fingerprint, from: usize) -> bool {
        self.key() == key || self.items.iter().skip(from).any(|item| self.key_of(item) == key)
    }

    pub fn key(&self) -> Fingerprint {
        match (&self.open, self.items.last()) {
            (Some(open), _) => self.keys(&open.print)[0],
            (None, Some(last)) if last.chain == self.chain => self.key_of(last),
            _ => self.chain,
        }
    }

    fn key_of(&self, item: &Item) -> Fingerprint {
        let content = &self.body.text().as_bytes()[item.content.clone()];
        item.result.map_or(item.chain, |_| fingerprint(&[&item.chain, content]))
    }

    pub fn said(&self, after: usize) -> Vec<Said> {
        let said = |item: &Item| {
            let content = &self.body.text()[item.content.clone()];
            let content = reread(if content.is_empty() { r#""""# } else { content });
            let Some((call, is_error)) = item.result else {
                return Said::User { key: item.chain, text: text_of(content).unwrap_or_default() };
            };
            let content = result_of(content);
            let is_error = is_error || is_failure(content.borrowed());
            Said::Result { key: self.key_of(item), call, content, is_error }
        };
        self.items.iter().skip(after).map(said).collect()
    }
}

/// A string itself, or the texts of parts. Thoughts are left out.
pub(super) fn texts(content: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let parts = objects(content).filter(|part| !is_thought(*part));
    let texts = std::iter::once(content).chain(parts.filter_map(|part| part.get("text")));
    texts.filter(|text| literal(*text).is_some())
}

/// Gemini flags its thinking in this way, and routers pass the flag on.
pub(super) fn is_thought(part: Node<'_>) -> bool {
    part.get("thought").and_then(Node::as_bool) == Some(true)
}

/// `None` unless it is a string or has parts.
fn text_of(content: JsonStr<'_>) -> Option<String> {
    if let Some(text) = string_lossy(content.text()) {
        return Some(text.into_owned());
    }
    let parts = || content.is_object().then_some(content).into_iter().chain(content.elements());
    let texts = Vec::from_iter(parts().filter_map(|part| string_lossy(get(part, "text")?.text())));
    let is_media = |part| {
        let kind = get(part, "type").map(JsonStr::text).unwrap_or_default();
        ["image", "document", "file", "screenshot"].iter().any(|media| kind.contains(media))
    };
    (!texts.is_empty() || parts().any(is_media)).then(|| texts.join("\n"))
}

/// A text that spells an object or an array is taken for it, so that rules can read its members.
fn result_of(content: JsonStr<'_>) -> Json {
    let is_part = |part| get(part, "type").is_some();
    let is_data = match content.is_object() {
        true => get(content, "type").is_none_or(|kind| kind.text() != r#""computer_screenshot""#),
        false => !content.elements().all(is_part),
    };
    let Some(text) = text_of(content).filter(|_| !is_data) else { return content.into() };
    let spelt = JsonStr::parse(&text).ok().filter(|json| json.is_object() || json.is_array());
    spelt.map_or_else(|| reread(&quoted(&text)).into(), Json::from)
}
