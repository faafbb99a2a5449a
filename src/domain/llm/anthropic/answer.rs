//! Reading an Anthropic answer. The blocks that follow a call wait with it, to keep their order.

use super::{Anthropic, is_reasoning};
use crate::domain::json::{Json, JsonStr, Node, string_lossy};
use crate::domain::llm::answer::{
    Draft, MAX_BLOCKS, Message, Outcome, Reader, check_count, object_of,
};
use crate::domain::llm::conversation::is_thought;
use crate::domain::llm::edit::{Pieces, array, edit, quoted, reread, set, unset};
use crate::domain::llm::fields::{count, flag, get, list, object, text, text_at};
use crate::domain::llm::{Call, Decision, Failure, Finish, Protocol, Wire};

/// The blocks that are not calls for the client, beside the results of the provider's own tools.
const PASSED: [&str; 10] = [
    "text",
    "connector_text",
    "thinking",
    "redacted_thinking",
    "compaction",
    "fallback",
    "server_tool_use",
    "mcp_tool_use",
    "mcp_tool_listing",
    "container_upload",
];

const START: &str = "content_block_start";
const DELTA: &str = "content_block_delta";
const STOP: &str = "content_block_stop";

#[derive(Default)]
pub(super) struct Answer {
    has_started: bool,
    /// The index that the client's next block gets.
    next_index: usize,
    turn: Turn,
}

#[derive(Default)]
struct Turn {
    blocks: Vec<Block>,
    first_call: Option<usize>,
    /// The usage in `message_start`.
    usage: Option<Json>,
    reason: String,
    /// `message_delta`.
    ending: Option<Json>,
    is_over: bool,
}

struct Block {
    kind: String,
    /// The provider's, and the client's once it has been given one.
    index: u64,
    shown_at: Option<usize>,
    start: Json,
    /// The members that deltas add to.
    pieces: Pieces,
    citations: Vec<Json>,
    /// Its events, while they wait behind a call.
    held: Vec<(&'static str, Json)>,
    is_closed: bool,
    /// The provider has withdrawn it, and gives its index to the next.
    is_withdrawn: bool,
}

impl Block {
    fn is_call(&self) -> bool {
        self.kind == "tool_use"
    }

    fn input(&self) -> String {
        let streamed = Some(self.pieces.text("partial_json")).filter(|json| !json.is_empty());
        streamed
            .or_else(|| Some(get(self.start.borrowed(), "input")?.text().into()))
            .unwrap_or_default()
    }

    fn string(&self, name: &str) -> String {
        let found = get(self.start.borrowed(), name);
        found.and_then(|text| string_lossy(text.text())).unwrap_or_default().into()
    }

    /// The whole block. `input` takes the place of a call's own.
    fn json(&self, input: Option<&Json>) -> String {
        let mut changes =
            Vec::from_iter(self.pieces.changes().filter(|one| one.0 != "partial_json"));
        if let Some(input) = input {
            changes.push(set("input", input.text()));
        } else if self.kind.ends_with("tool_use") {
            changes.push(set("input", reread(&self.input()).text()));
        }
        if !self.citations.is_empty() {
            changes.push(set("citations", array(self.citations.iter().map(Json::text))));
        }
        edit(self.start.borrowed(), &changes)
    }

    /// Notes that the client has it all.
    fn show(&self, to: &mut Message) {
        let print = to.choice(0);
        if !self.is_withdrawn {
            print.has_reasoning |= is_reasoning(&self.kind);
            print.add_text(&self.pieces.text("text"));
        }
    }
}

impl Answer {
    fn begin_block(
        &mut self,
        index: u64,
        block: Node<'_>,
        draft: &mut Draft,
    ) -> Result<(), Failure> {
        let (kind, turn) = (text(block, "type")?, &mut self.turn);
        check_count(turn.blocks.len(), MAX_BLOCKS, "blocks")?;
        if kind == "tool_use" {
            turn.first_call.get_or_insert(turn.blocks.len());
        } else if !PASSED.contains(&&*kind) && !kind.ends_with("_tool_result") {
            return Err(Failure::unknown("block", &kind));
        }
        let mut pieces = Pieces::default();
        for name in ["text", "thinking"] {
            let begun = block.get(name).map(|begun| pieces.add(name, begun)).transpose()?;
            draft.hold(begun.unwrap_or_default())?;
        }
        draft.say(0, &text(block, "text")?)?;
        draft.hold(size_of::<Block>() + kind.len())?;
        turn.blocks.push(Block {
            kind: kind.into(),
            index,
            shown_at: None,
            start: draft.keep(block.json())?,
            pieces,
            citations: Vec::new(),
            held: Vec::new(),
            is_closed: false,
            is_withdrawn: false,
        });
        Ok(())
    }

    fn block_event(
        &mut self,
        name: &'static str,
        event: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        let stray = || Failure::unreadable("an event belongs to no block");
        let index = count(event, "index")?.ok_or_else(stray)?;
        if name == START {
            self.begin_block(index, object(event, "content_block")?.ok_or_else(stray)?, draft)?;
        }
        let at =
            self.turn.blocks.iter().rposition(|block| block.index == index && !block.is_closed);
        let at = at.ok_or_else(stray)?;
        let block = &mut self.turn.blocks[at];
        if name == DELTA {
            read_delta(block, object(event, "delta")?.ok_or_else(stray)?, draft)?;
        } else if name == STOP {
            (block.is_closed, block.is_withdrawn) =
                (true, flag(event, "incomplete")? == Some(true));
        }
        self.pass(at, name, event.json(), draft, to)
    }

    /// Sends a block's event on, or holds it if it follows a call. A call's own are never sent.
    fn pass(
        &mut self,
        at: usize,
        name: &'static str,
        event: JsonStr<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        let block = &mut self.turn.blocks[at];
        if self.turn.first_call.is_none_or(|first| at < first) {
            self.write(at, name, event, to);
        } else if !block.is_call() {
            block.held.push((name, draft.keep(event)?));
        }
        Ok(())
    }

    fn write(&mut self, at: usize, name: &str, event: JsonStr<'_>, to: &mut Message) {
        let block = &mut self.turn.blocks[at];
        let index = *block.shown_at.get_or_insert(self.next_index);
        self.next_index = self.next_index.max(index + 1);
        if name == STOP {
            block.show(to);
            self.next_index -= usize::from(block.is_withdrawn && index + 1 == self.next_index);
        }
        match index as u64 == block.index {
            true => to.writer.event(name, event.text()),
            false => to.writer.event(name, &edit(event, &[set("index", index)])),
        }
    }

    /// Reads a message, which at the start of a stream may already have its content.
    fn read_message(
        &mut self,
        message: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        to.note_id(&text(message, "id")?, draft);
        self.turn.usage =
            get(message.json(), "usage").map(|usage| draft.keep(usage)).transpose()?;
        self.read_ending(message, to)?;
        for (index, block) in (0..).zip(list(message, "content")?) {
            self.begin_block(index, block, draft)?;
            let at = self.turn.blocks.len() - 1;
            self.turn.blocks[at].is_closed = true;
            let block = if to.writer.is_stream() { block.text() } else { "{}" };
            for (name, event) in block_events(index as usize, block, None) {
                self.pass(at, name, reread(&event), draft, to)?;
            }
        }
        Ok(())
    }

    fn read_ending(&mut self, ending: Node<'_>, to: &mut Message) -> Result<(), Failure> {
        let (reason, container) =
            (text(ending, "stop_reason")?, text_at(ending, &["container", "id"]));
        if !reason.is_empty() {
            self.turn.reason = reason.into();
        }
        if !container.is_empty() {
            to.ids = vec![container];
        }
        Ok(())
    }

    fn write_own(&mut self, block: &str, delta: &str, to: &mut Message) {
        for (name, event) in block_events(self.next_index, block, Some(delta)) {
            to.writer.event(name, &event);
        }
        self.next_index += 1;
    }

    fn write_note(&mut self, note: Option<String>, to: &mut Message) {
        let Some(note) = note else { return };
        let delta =
            format!(r#"{{"type":"text_delta","text":{}}}"#, quoted(&to.after_text(0, &note)));
        self.write_own(&Anthropic.text_part(""), &delta, to);
    }

    /// The blocks that the client gets, or with `is_all` those that the provider must see again.
    fn content(&self, outcome: &Outcome<'_>, is_all: bool) -> String {
        let is_cut = outcome.is_cut(0);
        let mut note = outcome.note(0).filter(|_| is_cut || !is_all);
        let mut blocks = Vec::new();
        for (at, block) in self.turn.blocks.iter().enumerate() {
            if block.is_call() {
                blocks.extend(note.take().map(|note| Anthropic.text_part(&note)));
                if is_cut {
                    break;
                }
            }
            let is_blank = block.kind == "text" && block.pieces.text("text").trim().is_empty();
            match outcome.call(0, at) {
                Some((call, _)) if is_all => blocks.push(block.json(Some(&call.arguments))),
                Some((_, Decision::Refuse(_))) => {}
                Some((_, decision)) => blocks.push(block.json(decision.edit())),
                None if block.is_withdrawn || block.is_call() || is_blank => {}
                None => blocks.push(block.json(None)),
            }
        }
        blocks.extend(note.map(|note| Anthropic.text_part(&note)));
        array(blocks)
    }

    fn reason(&self, outcome: &Outcome<'_>) -> String {
        let has_no_call = self.turn.reason == "tool_use" && !outcome.delivers(0);
        quoted(if has_no_call { "end_turn" } else { &self.turn.reason })
    }

    fn write_ending(&self, outcome: &Outcome<'_>, to: &mut Message) {
        let plain = r#"{"type":"message_delta","delta":{"stop_sequence":null}}"#;
        let ending = self.turn.ending.as_ref().map_or_else(|| reread(plain), Json::borrowed);
        let part = |name| get(ending, name).unwrap_or(JsonStr::EMPTY_OBJECT);
        let delta = edit(part("delta"), &[set("stop_reason", self.reason(outcome))]);
        let mut changes = vec![set("delta", delta)];
        // The client has the first try's counts of input, and these take their place.
        if let Some(start) = &self.turn.usage
            && (to.is_continued || self.turn.ending.is_none())
        {
            let given = part("usage").members().filter(|(_, value)| *value != JsonStr::NULL);
            let given = Vec::from_iter(given);
            let given = Vec::from_iter(given.iter().map(|(name, value)| set(name, value.text())));
            changes.push(set("usage", edit(start.borrowed(), &given)));
        }
        to.writer.event("message_delta", &edit(ending, &changes));
        to.writer.event("message_stop", r#"{"type":"message_stop"}"#);
    }
}

fn block_events(index: usize, block: &str, delta: Option<&str>) -> Vec<(&'static str, String)> {
    let event = |name: &'static str, member: Option<(&str, &str)>| {
        let mut members = vec![set("type", quoted(name)), set("index", index)];
        members.extend(member.map(|(member, json)| set(member, json)));
        (name, object_of(&members))
    };
    let delta = delta.map(|delta| event(DELTA, Some(("delta", delta))));
    [event(START, Some(("content_block", block)))]
        .into_iter()
        .chain(delta)
        .chain([event(STOP, None)])
        .collect()
}

fn read_delta(block: &mut Block, delta: Node<'_>, draft: &mut Draft) -> Result<(), Failure> {
    let kind = text(delta, "type")?;
    let fits = match &*kind {
        "input_json_delta" => block.kind.ends_with("tool_use"),
        "signature_delta" | "citations_delta" => !block.is_call(),
        other => other.strip_suffix("_delta") == Some(&block.kind),
    };
    if !fits {
        return Err(Failure::unknown("delta", &kind));
    }
    for (key, value) in delta.members() {
        match &*key.name() {
            "type" => {}
            "citation" => block.citations.push(draft.keep(value.json())?),
            name if block.is_call() && name != "partial_json" => {}
            name @ ("signature" | "encrypted_content") => {
                draft.hold(block.pieces.replace(name, value)?)?
            }
            name => draft.hold(block.pieces.add(name, value)?)?,
        }
    }
    draft.say(0, &text(delta, "text")?)
}

impl Reader for Answer {
    fn event(
        &mut self,
        event: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        match &*text(event, "type")? {
            "ping" => self.keep_alive(to),
            "message_start" => {
                let message = object(event, "message")?.ok_or_else(Failure::unfinished)?;
                if !std::mem::replace(&mut self.has_started, true) {
                    let mut empty = vec![set("content", "[]"), set("stop_reason", "null")];
                    empty.extend(
                        message.get("incomplete_content").map(|_| set("incomplete_content", "[]")),
                    );
                    let start = edit(event.json(), &[set("message", edit(message.json(), &empty))]);
                    to.writer.event("message_start", &start);
                }
                self.read_message(message, draft, to)?;
            }
            START => self.block_event(START, event, draft, to)?,
            DELTA => self.block_event(DELTA, event, draft, to)?,
            STOP => self.block_event(STOP, event, draft, to)?,
            "message_delta" => {
                list(event, "delta")?.try_for_each(|delta| self.read_ending(delta, to))?;
                self.turn.ending = Some(draft.keep(event.json())?);
            }
            "message_stop" => self.turn.is_over = true,
            // Anthropic adds kinds of event. One that we cannot judge is not passed on.
            _ => {}
        }
        Ok(())
    }

    fn whole(
        &mut self,
        body: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        self.turn.is_over = true;
        self.read_message(body, draft, to)?;
        // This member holds what there is of a call that was cut off.
        for block in list(body, "incomplete_content")? {
            if text(block, "type")? == "incomplete_tool_use" {
                draft.cut = vec![0];
            }
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) -> Result<(), Failure> {
        let Turn { blocks, first_call, reason, is_over, .. } = &self.turn;
        if !is_over || reason.is_empty() {
            return Err(Failure::unfinished());
        }
        let calls = || blocks.iter().enumerate().filter(|(_, block)| block.is_call());
        let is_whole = finish(reason).is_whole() && calls().all(|(_, call)| call.is_closed);
        if first_call.is_some() && !is_whole || !draft.cut.is_empty() {
            draft.cut = vec![0];
            return Ok(());
        }
        for (at, block) in calls().filter(|(_, call)| !call.is_withdrawn) {
            let call =
                Call::new("tool_use", &block.string("id"), &block.string("name"), &block.input());
            draft.add_call(0, at, Call { namespace: block.string("toolset_name"), ..call })?;
        }
        Ok(())
    }

    fn entries(&self, _: usize, outcome: &Outcome<'_>) -> Vec<String> {
        let content = Some(self.content(outcome, true)).filter(|content| content != "[]");
        Vec::from_iter(
            content.map(|content| format!(r#"{{"role":"assistant","content":{content}}}"#)),
        )
    }

    fn next_try(&mut self) {
        self.turn = Turn::default();
    }

    fn close(&mut self, outcome: &Outcome<'_>, to: &mut Message) {
        to.choice(0);
        self.write_note(outcome.note(0), to);
        let count = self.turn.blocks.len();
        for at in self.turn.first_call.filter(|_| !outcome.is_cut(0)).unwrap_or(count)..count {
            for (name, event) in std::mem::take(&mut self.turn.blocks[at].held) {
                self.write(at, name, event.borrowed(), to);
            }
            if let Some((call, decision)) = outcome.call(0, at).filter(|(_, one)| one.delivers()) {
                let input = quoted(decision.edit().unwrap_or(&call.arguments).text());
                let delta = format!(r#"{{"type":"input_json_delta","partial_json":{input}}}"#);
                self.write_own(&self.turn.blocks[at].json(Some(&Json::empty_object())), &delta, to);
            }
        }
        self.write_ending(outcome, to);
        to.write_whole(outcome, |body| {
            let content = set("content", self.content(outcome, false));
            let reason = set("stop_reason", self.reason(outcome));
            edit(body, &[content, reason, unset("incomplete_content")])
        });
    }

    fn keep_alive(&mut self, to: &mut Message) {
        to.writer.event("ping", r#"{"type":"ping"}"#);
    }

    fn fail(&mut self, failure: &Failure, to: &mut Message) {
        to.writer.event("error", &failure.json(Protocol::Anthropic));
    }
}

fn finish(reason: &str) -> Finish {
    match reason {
        "end_turn" => Finish::Complete,
        "tool_use" | "pause_turn" => Finish::Calls(reason.into()),
        "max_tokens" | "model_context_window_exceeded" => Finish::Truncated,
        "refusal" => Finish::Refused(reason.into()),
        "schema_enforcement_failed" => Finish::Invalid,
        _ => Finish::Unknown(reason.into()),
    }
}

pub(in crate::domain::llm) fn read_text(reply: Node<'_>) -> Option<(String, Finish)> {
    let why = text_at(reply, &["stop_details", "explanation"]);
    let finish = match finish(&text_at(reply, &["stop_reason"])) {
        Finish::Refused(_) if !why.is_empty() => Finish::Refused(why),
        finish => finish,
    };
    Some((joined_text(reply.get("content")?), finish))
}

/// Joins the blocks of type `text`, which leaves out the model's thinking.
pub(in crate::domain::llm) fn joined_text(blocks: Node<'_>) -> String {
    let texts = blocks.elements().filter(|block| text_at(*block, &["type"]) == "text");
    texts.filter(|block| !is_thought(*block)).map(|block| text_at(block, &["text"])).collect()
}
