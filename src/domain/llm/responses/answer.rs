//! Reading a Responses answer. The items that follow a call wait with it, to keep their order.
//!
//! A call is judged as its finished item. Its events, and the `output` of the closing event, are
//! written again from that item, so the client gets no other version of it.

use super::items::{CallKind, is_passed};
use crate::domain::json::{Document, Json, JsonStr, Node, string_lossy};
use crate::domain::llm::answer::{
    Draft, MAX_BLOCKS, Message, Outcome, Reader, check_count, check_for_error, object_of,
};
use crate::domain::llm::conversation::texts;
use crate::domain::llm::edit::{Change, array, edit, quoted, reread, set, unset};
use crate::domain::llm::fields::{count, field, get, list, object, text};
use crate::domain::llm::{Call, Decision, Failure, Wire};
use crate::domain::record::fingerprint;

const ADDED: &str = "response.output_item.added";
const DONE: &str = "response.output_item.done";

/// How the events of text and reasoning begin, after `response.`.
const TEXT_EVENTS: [&str; 5] = ["output_text.", "content_part.", "refusal.", "reasoning", "audio."];

pub(super) struct Answer {
    is_stored: bool,
    stream: Stream,
    /// The response as it began, for keep-alives and errors.
    snapshot: Option<Json>,
    /// The finished items that the client has, each with its index.
    output: Vec<(usize, Json)>,
    turn: Turn,
}

/// Numbers the client's events and items.
#[derive(Default)]
struct Stream {
    sequence: u64,
    items: usize,
}

#[derive(Default)]
struct Turn {
    items: Vec<Item>,
    first_call: Option<usize>,
    /// The closing event's type, the rest of that event, and its response without the output.
    ending: Option<(&'static str, Json, Json)>,
}

struct Item {
    kind: String,
    call: Option<&'static CallKind>,
    /// The provider's names for it.
    index: Option<u64>,
    id: String,
    call_id: String,
    shown_at: Option<usize>,
    json: Json,
    /// What a finished message says.
    text: String,
    has_deltas: bool,
    is_done: bool,
    /// Its events and their types, while they wait behind a call.
    held: Vec<(String, Json)>,
}

impl Stream {
    fn write(&mut self, name: &str, event: JsonStr, mut changes: Vec<Change>, to: &mut Message) {
        if to.writer.is_stream() {
            changes.push(set("sequence_number", self.sequence));
            self.sequence += 1;
            to.writer.event(name, &edit(event, &changes));
        }
    }

    fn write_own(&mut self, name: &str, members: Vec<Change<'_>>, to: &mut Message) {
        let members = std::iter::once(set("type", quoted(name))).chain(members).collect();
        self.write(name, JsonStr::EMPTY_OBJECT, members, to);
    }

    fn next_index(&mut self) -> usize {
        self.items += 1;
        self.items - 1
    }
}

impl Answer {
    pub fn new(is_stored: bool) -> Self {
        let (stream, snapshot, output, turn) = Default::default();
        Self { is_stored, stream, snapshot, output, turn }
    }

    /// Servers that leave out an item's index give its id.
    fn find(&self, index: Option<u64>, id: &str, call_id: &str) -> Option<usize> {
        self.turn.items.iter().rposition(|item| match (index, item.index) {
            (Some(index), Some(own)) => index == own,
            _ => {
                (!id.is_empty() && item.id == id)
                    || (!call_id.is_empty() && item.call_id == call_id)
            }
        })
    }

    /// Takes in a version of an item, and gives its place.
    fn read_item(
        &mut self,
        known: Option<usize>,
        (index, item): (Option<u64>, Node<'_>),
        is_done: bool,
        draft: &mut Draft,
    ) -> Result<usize, Failure> {
        let (kind, call, items) = (text(item, "type")?, CallKind::of(item)?, &mut self.turn.items);
        if call.is_none() && (!is_passed(&kind) || text(item, "execution")? == "client") {
            return Err(Failure::unknown("item", &kind));
        }
        let json = draft.keep(item.json())?;
        let at = known.unwrap_or(items.len());
        if at == items.len() {
            check_count(at, MAX_BLOCKS, "items")?;
            draft.hold(size_of::<Item>())?;
            let (id, call_id, shown_at, text, has_deltas, is_done, held) = Default::default();
            let (kind, json) = (kind.to_string(), json.clone());
            items.push(Item {
                kind,
                call,
                index,
                id,
                call_id,
                shown_at,
                json,
                text,
                has_deltas,
                is_done,
                held,
            });
        }
        let known = &mut items[at];
        if known.kind != kind || known.is_done || (known.call.is_none() && call.is_some()) {
            return Err(Failure::unreadable("an item changed its kind, or came twice"));
        }
        (known.id, known.call_id) = (text(item, "id")?.into(), text(item, "call_id")?.into());
        (known.json, known.is_done) = (json, is_done);
        if is_done && kind == "message" {
            known.text =
                field(item, "content")?.into_iter().flat_map(texts).map(Node::name).collect();
            draft.say(0, if known.has_deltas { "" } else { &known.text })?;
        }
        if known.call.is_some() {
            self.turn.first_call.get_or_insert(at);
        }
        Ok(at)
    }

    /// Sends an item's event on, or holds it if it follows a call. A call's own are never sent.
    fn pass(
        &mut self,
        at: usize,
        (name, event): (&str, JsonStr<'_>),
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        let item = &mut self.turn.items[at];
        if self.turn.first_call.is_none_or(|first| at < first) {
            self.write(at, name, event, to);
        } else if item.call.is_none() {
            item.held.push((name.into(), draft.keep(event)?));
        }
        Ok(())
    }

    fn write(&mut self, at: usize, name: &str, event: JsonStr<'_>, to: &mut Message) {
        let item = &mut self.turn.items[at];
        let index = *item.shown_at.get_or_insert_with(|| self.stream.next_index());
        self.stream.write(name, event, vec![set("output_index", index)], to);
        if name == DONE {
            to.choice(0).add_text(&item.text);
            let json = item.json.clone();
            self.add_output(index, json, to);
        }
    }

    fn add_output(&mut self, index: usize, item: Json, to: &mut Message) {
        let string = |name| string_lossy(get(item.borrowed(), name)?.text());
        let is_compaction = string("type").is_some_and(|kind| kind == "compaction");
        // Where nothing is stored, a client may still send reasoning back by its id alone.
        let is_bare =
            get(item.borrowed(), "summary").is_some() && string("encrypted_content").is_none();
        let is_named = self.is_stored || is_bare;
        let names =
            [("id", is_named), ("container_id", true), ("encrypted_content", is_compaction)];
        let names = names.into_iter().filter(|(_, is_named)| *is_named);
        to.ids.extend(names.filter_map(|(name, _)| string(name).map(String::from)));
        self.output.push((index, item));
    }

    /// An event that adds to an item. One that we cannot judge is not passed on.
    fn item_event(
        &mut self,
        name: &str,
        event: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_');
        let Some(subject) = name.strip_prefix("response.").filter(|_| name.bytes().all(is_name))
        else {
            return Ok(());
        };
        let is_text = TEXT_EVENTS.iter().any(|start| subject.starts_with(start));
        let at = self.find(count(event, "output_index")?, &text(event, "item_id")?, "");
        if let Some(part) = object(event, "part")?
            && CallKind::of(part)?.is_some()
        {
            return Err(Failure::unreadable("a tool call is out of its place"));
        }
        if subject == "output_text.delta" {
            draft.say(0, &text(event, "delta")?)?;
            at.into_iter().for_each(|at| self.turn.items[at].has_deltas = true);
        }
        match at {
            Some(at) if is_text || subject.starts_with(&self.turn.items[at].kind) => {
                self.pass(at, (name, event.json()), draft, to)?;
            }
            None if is_text => self.stream.write(name, event.json(), Vec::new(), to),
            _ => {}
        }
        Ok(())
    }

    /// Takes in the finished response, which may have items that no event gave.
    fn read_ending(
        &mut self,
        (name, event): (&'static str, JsonStr<'_>),
        response: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        check_for_error(response)?;
        to.note_id(&text(response, "id")?, draft);
        let streamed = self.turn.items.len();
        for (position, item) in list(response, "output")?.enumerate() {
            let (kind, id) = (text(item, "type")?, text(item, "id")?);
            // Some servers give an item another id here.
            let in_place = self.turn.items.get(position).is_some_and(|known| known.kind == kind);
            let known =
                self.find(None, &id, &text(item, "call_id")?).or(in_place.then_some(position));
            let known = known.filter(|at| *at < streamed);
            if known.is_some_and(|at| self.turn.items[at].is_done) {
                continue;
            }
            let at = self.read_item(known, (None, item), true, draft)?;
            let item = if to.writer.is_stream() { item.text() } else { "{}" };
            for name in known.is_none().then_some(ADDED).into_iter().chain([DONE]) {
                let event = object_of(&[set("type", quoted(name)), set("item", item)]);
                self.pass(at, (name, reread(&event)), draft, to)?;
            }
        }
        let event = edit(event, &[set("response", "null")]);
        let response = edit(response.json(), &[set("output", "[]")]);
        self.turn.ending =
            Some((name, draft.keep(reread(&event))?, draft.keep(reread(&response))?));
        Ok(())
    }

    fn write_note(&mut self, note: &str, to: &mut Message) {
        let id = fingerprint(&[to.id.as_deref().unwrap_or(note).as_bytes()]);
        let (id, note) =
            (quoted(&format!("msg_{}", hex::encode(id))), quoted(&to.after_text(0, note)));
        let part = |text| {
            format!(r#"{{"type":"output_text","text":{text},"annotations":[],"logprobs":[]}}"#)
        };
        let item = |status, content| {
            let rest = format!(r#""status":"{status}","role":"assistant","content":[{content}]"#);
            format!(r#"{{"id":{id},"type":"message",{rest}}}"#)
        };
        let (index, done) = (self.stream.next_index(), item("completed", part(&*note)));
        for (name, member, json) in [
            (ADDED, "item", item("in_progress", String::new())),
            ("response.content_part.added", "part", part(r#""""#)),
            ("response.output_text.delta", "delta", note.clone()),
            ("response.output_text.done", "text", note.clone()),
            ("response.content_part.done", "part", part(&*note)),
            (DONE, "item", done.clone()),
        ] {
            let mut members = vec![set("output_index", index), set(member, json)];
            if member != "item" {
                members.extend([set("item_id", &id), set("content_index", 0)]);
            }
            members.extend(name.contains("output_text").then(|| set("logprobs", "[]")));
            self.stream.write_own(name, members, to);
        }
        self.add_output(index, reread(&done).into(), to);
    }

    fn write_call(&mut self, at: usize, call: &Call, decision: &Decision, to: &mut Message) {
        let item = &self.turn.items[at];
        let Some(kind) = item.call else { return };
        let arguments = kind.with(call, decision.edit().unwrap_or(&call.arguments));
        let done = edit(item.json.borrowed(), &arguments);
        let mut begun = Vec::from_iter(kind.events.map(|_| set(kind.member, r#""""#)));
        begun
            .extend(get(item.json.borrowed(), "status").map(|_| set("status", r#""in_progress""#)));
        let (index, id) = (self.stream.next_index(), set("item_id", quoted(&item.id)));
        let place = set("output_index", index);
        let begun = set("item", edit(reread(&done), &begun));
        self.stream.write_own(ADDED, vec![place.clone(), begun], to);
        if let Some((events, (_, input))) = kind.events.zip(arguments.first()) {
            for (end, member) in [("delta", "delta"), ("done", kind.member)] {
                let mut members = vec![id.clone(), place.clone(), (member, input.clone())];
                members.extend(
                    (member == "arguments").then(|| set("name", quoted(&call.declared_name))),
                );
                self.stream.write_own(&format!("{events}.{end}"), members, to);
            }
        }
        self.stream.write_own(DONE, vec![place, set("item", &done)], to);
        self.add_output(index, reread(&done).into(), to);
    }

    fn output(&mut self) -> Change<'static> {
        self.output.sort_by_key(|(index, _)| *index);
        set("output", array(self.output.iter().map(|(_, item)| item.text())))
    }
}

impl Reader for Answer {
    fn event(
        &mut self,
        event: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        let name = text(event, "type")?;
        let part = |member| object(event, member)?.ok_or_else(Failure::unfinished);
        match &*name {
            _ if self.turn.ending.is_some() => Ok(()),
            "error" => Err(Failure::of_event(event.json())),
            "response.failed" => Err(Failure::of_event(part("response")?.json())),
            "response.created" | "response.queued" | "response.in_progress" => {
                let response = part("response")?;
                to.note_id(&text(response, "id")?, draft);
                let mut changes = vec![set("output", "[]")];
                if !to.is_continued {
                    let begun = set("response", edit(response.json(), &changes));
                    self.stream.write(&name, event.json(), vec![begun], to);
                    // These repeat much of the request.
                    changes.extend([set("instructions", "null"), set("tools", "[]")]);
                    self.snapshot = Some(reread(&edit(response.json(), &changes)).into());
                }
                Ok(())
            }
            ADDED | DONE => {
                let (index, item) = (count(event, "output_index")?, part("item")?);
                let known = self.find(index, &text(item, "id")?, &text(item, "call_id")?);
                let at = self.read_item(known, (index, item), name == DONE, draft)?;
                self.pass(at, (&name, event.json()), draft, to)
            }
            "response.completed" => {
                self.read_ending(("response.completed", event.json()), part("response")?, draft, to)
            }
            "response.incomplete" => self.read_ending(
                ("response.incomplete", event.json()),
                part("response")?,
                draft,
                to,
            ),
            name => self.item_event(name, event, draft, to),
        }
    }

    fn whole(
        &mut self,
        body: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        self.output.clear();
        let name = match &*text(body, "status")? {
            "completed" | "" if field(body, "output")?.is_some() => "response.completed",
            "incomplete" => "response.incomplete",
            _ => return Err(Failure::unfinished()),
        };
        self.read_ending((name, JsonStr::EMPTY_OBJECT), body, draft, to)
    }

    fn end(&mut self, draft: &mut Draft) -> Result<(), Failure> {
        let (name, _, response) = self.turn.ending.as_ref().ok_or_else(Failure::unfinished)?;
        let is_cut = |json: &Json| {
            get(json.borrowed(), "status").is_some_and(|status| status.text() == r#""incomplete""#)
        };
        let calls = || {
            self.turn.items.iter().enumerate().filter_map(|(at, one)| Some((at, one, one.call?)))
        };
        let is_whole = *name == "response.completed" && !is_cut(response);
        if calls().any(|(_, item, _)| !is_whole || !item.is_done || is_cut(&item.json)) {
            draft.cut = vec![0];
            return Ok(());
        }
        for (at, item, kind) in calls() {
            let document = Document::read(&item.json).map_err(|_| Failure::unfinished())?;
            draft.add_call(0, at, kind.read(document.root())?)?;
        }
        Ok(())
    }

    fn entries(&self, _: usize, outcome: &Outcome<'_>) -> Vec<String> {
        let mut items = &self.turn.items[..];
        if let Some(first) = self.turn.first_call.filter(|_| outcome.is_cut(0)) {
            items = &items[..first];
        }
        // Reasoning is refused without the item that followed it.
        items = &items
            [..items.iter().rposition(|item| item.kind != "reasoning").map_or(0, |at| at + 1)];
        // The provider cannot find reasoning that it did not store, nor the items tied to it by id.
        let is_lost = |item: &Item| {
            let has = |name| get(item.json.borrowed(), name).is_some();
            item.kind == "reasoning" && !self.is_stored && !has("encrypted_content")
        };
        let without_id = items.iter().any(is_lost).then(|| unset("id"));
        let kept = items.iter().enumerate().filter(|(_, item)| item.is_done && !is_lost(item));
        let entries = kept.map(|(at, item)| {
            let call = outcome.call(0, at).zip(item.call);
            let mut changes = call.map_or(Vec::new(), |((call, decision), kind)| {
                kind.with(call, decision.edit().unwrap_or(&call.arguments))
            });
            changes.extend(without_id.clone());
            edit(item.json.borrowed(), &changes)
        });
        let note = outcome.note(0).filter(|_| outcome.is_cut(0));
        entries.chain(note.map(|note| super::Responses.assistant_entry(&note))).collect()
    }

    fn next_try(&mut self) {
        self.turn = Turn::default();
    }

    fn close(&mut self, outcome: &Outcome<'_>, to: &mut Message) {
        to.choice(0);
        outcome.note(0).into_iter().for_each(|note| self.write_note(&note, to));
        let count = self.turn.items.len();
        for at in self.turn.first_call.filter(|_| !outcome.is_cut(0)).unwrap_or(count)..count {
            for (name, event) in std::mem::take(&mut self.turn.items[at].held) {
                self.write(at, &name, event.borrowed(), to);
            }
            if let Some((call, decision)) = outcome.call(0, at).filter(|(_, one)| one.delivers()) {
                self.write_call(at, call, decision, to);
            }
        }
        let mut changes = vec![self.output()];
        changes.extend(to.same_id("id"));
        if !outcome.is_unchanged() || to.is_continued {
            changes.push(unset("output_text"));
        }
        if let Some((name, event, response)) =
            self.turn.ending.as_ref().filter(|_| to.writer.is_stream())
        {
            let response = set("response", edit(response.borrowed(), &changes));
            self.stream.write(name, event.borrowed(), vec![response], to);
        }
        to.write_whole(outcome, |body| edit(body, &changes));
    }

    fn keep_alive(&mut self, to: &mut Message) {
        match &self.snapshot {
            Some(begun) => {
                self.stream.write_own(
                    "response.in_progress",
                    vec![set("response", begun.text())],
                    to,
                );
            }
            // OpenAI's SDK fails unless `response.created` is the first event.
            None => to.writer.raw(": keep-alive\n\n"),
        }
    }

    /// OpenAI's SDK raises only on an event with an `error`, and Codex reads only `response.failed`.
    fn fail(&mut self, failure: &Failure, to: &mut Message) {
        let message = set("message", quoted(&failure.message));
        let mut members =
            vec![set("code", quoted(&failure.code)), message.clone(), set("param", "null")];
        let nested = [members.as_slice(), &[set("type", quoted(&failure.code))]].concat();
        members.push(set("error", object_of(&nested)));
        self.stream.write_own("error", members, to);

        let error = object_of(&[set("code", quoted(failure.response_code())), message]);
        let changes = [set("status", r#""failed""#), set("error", error), self.output()];
        let unbegun = || reread(r#"{"id":"","object":"response"}"#);
        let response = edit(self.snapshot.as_ref().map_or_else(unbegun, Json::borrowed), &changes);
        self.stream.write_own("response.failed", vec![set("response", response)], to);
    }
}
