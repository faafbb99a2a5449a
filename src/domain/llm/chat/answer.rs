//! Reading a Chat Completions answer.
//!
//! Clients differ in how they join the pieces of a call, so each call is written again in one
//! piece. What the client gets is then what was judged.

use super::LEGACY;
use crate::domain::json::{Json, JsonStr, Node};
use crate::domain::llm::answer::{
    Draft, MAX_CALLS, Message, Outcome, Reader, check_count, choice_at, freeform_input, object_of,
};
use crate::domain::llm::anthropic::joined_text;
use crate::domain::llm::conversation::texts;
use crate::domain::llm::edit::{Change, Pieces, array, edit, quoted, reread, set, unset};
use crate::domain::llm::fields::{count, field, get, list, object, objects, text, text_at};
use crate::domain::llm::{Call, Decision, Failure, Finish, Protocol};

/// The members of a message, beside its calls, that a provider may need to see again.
const RETURNED: [&str; 5] =
    ["content", "reasoning_content", "reasoning", "reasoning_details", "extra_content"];

/// The kinds of part in a `content` that is a list.
const PARTS: [&str; 5] = ["text", "thinking", "refusal", "reference", "image_url"];

pub(super) struct Answer {
    wants_usage: bool,
    /// The choices whose role the client has. It would join a second to the first.
    with_role: Vec<usize>,
    choices: Vec<Choice>,
    /// The chunk that follows the last choice's end.
    usage: Option<Json>,
}

#[derive(Default)]
struct Choice {
    message: Pieces,
    calls: Vec<Written>,
    has_text: bool,
    /// Why it ended, and the chunk and the choice that said so, without their content.
    ending: Option<(String, Json, Json)>,
}

/// A call, as far as it has come.
#[derive(Default)]
struct Written {
    kind: &'static str,
    index: Option<u64>,
    id: String,
    name: String,
    /// The members of `function` or `custom`, and those of the call around it.
    inner: Pieces,
    outer: Pieces,
}

impl Answer {
    pub fn new(wants_usage: bool) -> Self {
        Self { wants_usage, with_role: Vec::new(), choices: Vec::new(), usage: None }
    }

    /// Takes in a choice, and gives what the client may have of it now.
    fn read_choice(
        &mut self,
        (index, choice): (usize, Node<'_>),
        chunk: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<Option<String>, Failure> {
        let is_stream = to.writer.is_stream();
        let [own, other] = if is_stream { ["delta", "message"] } else { ["message", "delta"] };
        for stray in object(choice, other)?.into_iter().chain([choice]) {
            if list(stray, "tool_calls")?.chain(list(stray, LEGACY)?).next().is_some() {
                return Err(Failure::unreadable("a tool call is out of its place"));
            }
        }
        let state = choice_at(&mut self.choices, index)?;
        let (delta, reason) = (object(choice, own)?, text(choice, "finish_reason")?);
        let mut changes = Vec::new();
        if !reason.is_empty() {
            // A whole answer is kept as it is.
            let [chunk, choice] = [(chunk, "choices"), (choice, own)].map(|(node, content)| {
                let changes = [unset(content), unset("logprobs")];
                if is_stream { edit(node.json(), &changes) } else { "{}".into() }
            });
            let (chunk, choice) = (draft.keep(reread(&chunk))?, draft.keep(reread(&choice))?);
            state.ending = Some((reason.to_string(), chunk, choice));
            changes.push(set("finish_reason", "null"));
        }
        let Some(delta) = delta else {
            if !is_stream {
                return Err(Failure::unreadable("a choice has no message"));
            }
            return Ok(changes.is_empty().then(|| choice.text().into()));
        };

        let mut inner = Vec::new();
        if state.read_calls(delta, is_stream, draft)? {
            inner.extend([unset("tool_calls"), unset(LEGACY)]);
        }
        if !state.calls.is_empty() {
            // They would spell out the call.
            changes.extend(field(choice, "logprobs")?.map(|_| set("logprobs", "null")));
        }
        if field(delta, "role")?.is_some() {
            match self.with_role.contains(&index) {
                true => inner.extend(to.is_continued.then(|| unset("role"))),
                false => self.with_role.push(index),
            }
        }
        let said = state.read_content(delta, draft)?;
        if !said.is_empty() {
            let follows_a_try = !state.has_text && to.is_continued && to.choice(index).has_text();
            if follows_a_try && delta.get("content").is_some_and(|text| text.as_str().is_some()) {
                inner.push(set("content", quoted(&format!("\n\n{said}"))));
            }
            state.has_text = true;
        }
        draft.say(index, &said)?;
        to.choice(index).add_text(&said);
        let audio = object(delta, "audio")?.map(|audio| text_at(audio, &["id"]));
        if let Some(id) = audio.filter(|id| !id.is_empty() && to.ids.last() != Some(id)) {
            draft.hold(id.len() + 64)?;
            to.ids.push(id);
        }

        if !is_stream || (inner.is_empty() && changes.is_empty()) {
            return Ok(is_stream.then(|| choice.text().into()));
        }
        let delta = edit(delta.json(), &inner);
        let is_empty = |value: JsonStr<'_>| matches!(value.text(), "null" | r#""""# | "[]");
        if reread(&delta).members().all(|(_, value)| is_empty(value)) {
            return Ok(None);
        }
        changes.push(set("delta", delta));
        Ok(Some(edit(choice.json(), &changes)))
    }

    fn close_stream(&self, index: usize, outcome: &Outcome<'_>, to: &mut Message) {
        let Some((_, chunk, ending)) = &self.choices[index].ending else { return };
        let mut role = (!self.with_role.contains(&index)).then(|| set("role", r#""assistant""#));
        let note = outcome.note(index).map(|note| to.after_text(index, &note));
        let note = note.map(|note| vec![set("content", quoted(&note))]);
        let calls = self.choices[index].calls_member(index, outcome, Purpose::Stream);
        for mut delta in note.into_iter().chain((!calls.is_empty()).then_some(calls)) {
            delta.extend(role.take());
            let delta = object_of(&delta);
            let choice = format!(r#"[{{"index":{index},"delta":{delta},"finish_reason":null}}]"#);
            write(
                chunk.borrowed(),
                vec![set("choices", choice), unset("usage"), unset("x_groq")],
                to,
            );
        }
        let mut changes = vec![set("delta", object_of(role.as_slice()))];
        changes.extend(self.choices[index].new_reason(index, outcome));
        write(
            chunk.borrowed(),
            vec![set("choices", array([edit(ending.borrowed(), &changes)]))],
            to,
        );
    }

    fn close_whole(&self, index: usize, choice: JsonStr<'_>, outcome: &Outcome<'_>) -> String {
        let (state, Some(message)) = (&self.choices[index], get(choice, "message")) else {
            return choice.text().into();
        };
        let mut inner = state.calls_member(index, outcome, Purpose::Whole);
        inner.extend([unset("tool_calls"), unset(LEGACY)]);
        let note = outcome.note(index);
        inner.extend(note.map(|note| set("content", state.content_with(&note))));
        let mut changes = vec![set("message", edit(message, &inner))];
        changes.extend((!state.calls.is_empty()).then(|| set("logprobs", "null")));
        changes.extend(state.new_reason(index, outcome));
        edit(choice, &changes)
    }
}

fn write(chunk: JsonStr<'_>, mut changes: Vec<Change<'_>>, to: &mut Message) {
    changes.extend(to.same_id("id"));
    to.writer.data(&edit(chunk, &changes));
}

/// Who a choice's calls are written for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Stream,
    Whole,
    /// The provider sees the refused calls too.
    Provider,
}

impl Choice {
    /// Whether there were any.
    fn read_calls(
        &mut self,
        delta: Node<'_>,
        is_stream: bool,
        draft: &mut Draft,
    ) -> Result<bool, Failure> {
        let mut has_calls = false;
        for call in list(delta, "tool_calls")? {
            let (function, custom) = (object(call, "function")?, object(call, "custom")?);
            let kind = match (&*text(call, "type")?, function, custom) {
                ("function" | "", _, None) => "function",
                ("custom" | "", None, _) => "custom",
                (other, ..) => return Err(Failure::unknown("tool call", other)),
            };
            self.read_call(kind, Some(call), function.or(custom), is_stream, draft)?;
            has_calls = true;
        }
        if let Some(function) = object(delta, LEGACY)? {
            self.read_call(LEGACY, None, Some(function), is_stream, draft)?;
            has_calls = true;
        }
        Ok(has_calls)
    }

    fn read_call(
        &mut self,
        kind: &'static str,
        outer: Option<Node<'_>>,
        inner: Option<Node<'_>>,
        is_stream: bool,
        draft: &mut Draft,
    ) -> Result<(), Failure> {
        let index = outer.map(|call| count(call, "index")).transpose()?.flatten();
        let id = outer.map(|call| text(call, "id")).transpose()?.unwrap_or_default();
        let name = inner.map(|inner| text(inner, "name")).transpose()?.unwrap_or_default();
        let same_place = |call: &Written| {
            (call.kind == LEGACY) == (kind == LEGACY) && (index.is_none() || call.index == index)
        };
        // Some servers give every call the same index, or none.
        let is_another = |call: &Written| {
            let has_own_id = !id.is_empty() && call.id != id;
            let is_unmarked = kind != LEGACY && index.is_none() && id.is_empty();
            !name.is_empty() && !call.name.is_empty() && (has_own_id || is_unmarked)
        };
        let begun = self.calls.iter().rposition(same_place);
        let at = begun.filter(|at| is_stream && !is_another(&self.calls[*at]));
        if at.is_none() {
            check_count(self.calls.len(), MAX_CALLS, "tool calls")?;
            draft.hold(size_of::<Written>())?;
            self.calls.push(Written { kind, index, ..Written::default() });
        }
        let last = self.calls.len() - 1;
        let call = &mut self.calls[at.unwrap_or(last)];
        if call.id.is_empty() {
            draft.hold(id.len())?;
            call.id = id.into();
        }
        if call.name != name {
            draft.hold(name.len())?;
            call.name.push_str(&name);
        }
        for (key, value) in inner.into_iter().flat_map(Node::members) {
            if key.name() != "name" {
                draft.hold(call.inner.add(&key.name(), value)?)?;
            }
        }
        for (key, value) in outer.into_iter().flat_map(Node::members) {
            if !matches!(&*key.name(), "index" | "id" | "type" | "function" | "custom") {
                draft.hold(call.outer.replace(&key.name(), value)?)?;
            }
        }
        Ok(())
    }

    /// Gives the text in it.
    fn read_content(&mut self, delta: Node<'_>, draft: &mut Draft) -> Result<String, Failure> {
        for (key, value) in delta.members().filter(|(key, _)| RETURNED.contains(&&*key.name())) {
            draft.hold(self.message.add(&key.name(), value)?)?;
        }
        let Some(content) = field(delta, "content")? else { return Ok(String::new()) };
        for part in objects(content) {
            let kind = text(part, "type")?;
            if !PARTS.contains(&&*kind) {
                return Err(Failure::unknown("content", &kind));
            }
        }
        Ok(texts(content).map(Node::name).collect())
    }

    /// `tool_calls` and `function_call`, where they have anything in them.
    fn calls_member(
        &self,
        index: usize,
        outcome: &Outcome<'_>,
        purpose: Purpose,
    ) -> Vec<Change<'static>> {
        let (mut members, mut calls) = (Vec::new(), Vec::new());
        for (call, decision) in outcome.calls(index) {
            if !decision.delivers() && purpose != Purpose::Provider {
                continue;
            }
            let written = &self.calls[call.at];
            let inner = written.inner_json(call, decision);
            if call.kind == LEGACY {
                members.push(set(LEGACY, inner));
                continue;
            }
            let mut outer = Vec::new();
            outer.extend((purpose == Purpose::Stream).then(|| set("index", calls.len())));
            outer.extend([set("id", call.quoted_id()), set("type", quoted(call.kind))]);
            outer.push(set(call.kind, inner));
            outer.extend(written.outer.changes());
            calls.push(object_of(&outer));
        }
        members.extend((!calls.is_empty()).then(|| set("tool_calls", array(calls))));
        members
    }

    /// Its content with `note` at the end, as JSON.
    fn content_with(&self, note: &str) -> String {
        let content = self.message.json("content").unwrap_or_default();
        if content.starts_with('[') {
            let note = format!(r#"{{"type":"text","text":{}}}"#, quoted(note));
            return array(reread(&content).elements().map(JsonStr::text).chain([&*note]));
        }
        let said = self.message.text("content");
        quoted(&if said.is_empty() { note.into() } else { format!("{said}\n\n{note}") })
    }

    fn new_reason(&self, index: usize, outcome: &Outcome<'_>) -> Option<Change<'static>> {
        let asks_for_calls = matches!(finish(&self.ending.as_ref()?.0), Finish::Calls(_));
        (asks_for_calls && !outcome.delivers(index)).then(|| set("finish_reason", r#""stop""#))
    }
}

impl Written {
    fn call(&self) -> Call {
        match self.kind {
            "custom" => Call::freeform(self.kind, &self.id, &self.name, &self.inner.text("input")),
            _ => Call::new(self.kind, &self.id, &self.name, &self.inner.text("arguments")),
        }
    }

    fn inner_json(&self, call: &Call, decision: &Decision) -> String {
        let arguments = decision.edit().unwrap_or(&call.arguments);
        let input = match self.kind {
            "custom" => set("input", freeform_input(arguments)),
            _ => set("arguments", quoted(arguments.text())),
        };
        let others =
            self.inner.changes().filter(|(name, _)| !matches!(*name, "arguments" | "input"));
        object_of(&Vec::from_iter(
            [set("name", quoted(&self.name)), input].into_iter().chain(others),
        ))
    }
}

impl Reader for Answer {
    fn event(
        &mut self,
        chunk: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        to.note_id(&text(chunk, "id")?, draft);
        if field(chunk, "choices")?.or(field(chunk, "usage")?).is_none() {
            return Ok(());
        }
        let is_over =
            !self.choices.is_empty() && self.choices.iter().all(|one| one.ending.is_some());
        let (mut passed, mut given, mut is_verbatim, mut ends) = (Vec::new(), 0, true, false);
        for choice in list(chunk, "choices")? {
            let index = count(choice, "index")?.unwrap_or(0).try_into().unwrap_or(usize::MAX);
            let shown = self.read_choice((index, choice), chunk, draft, to)?;
            is_verbatim &= shown.as_deref() == Some(choice.text());
            ends |= !text(choice, "finish_reason")?.is_empty();
            given += 1;
            passed.extend(shown);
        }
        // The client gets only the last try's usage, so this waits for the end.
        let is_usage = field(chunk, "usage")?.is_some() && !ends && (given == 0 || is_over);
        if is_usage {
            self.usage = Some(reread(&edit(chunk.json(), &[set("choices", "[]")])).into());
        }
        if is_verbatim && !is_usage {
            write(chunk.json(), Vec::new(), to);
        } else if !passed.is_empty() {
            let changes = vec![set("choices", array(passed)), unset("usage"), unset("x_groq")];
            write(chunk.json(), changes, to);
        }
        Ok(())
    }

    fn whole(
        &mut self,
        body: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        for (index, choice) in list(body, "choices")?.enumerate() {
            self.read_choice((index, choice), body, draft, to)?;
            // A body that came whole is over, even if it does not say why.
            let unsaid = || (String::new(), Json::empty_object(), Json::empty_object());
            self.choices[index].ending.get_or_insert_with(unsaid);
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) -> Result<(), Failure> {
        if self.choices.is_empty() {
            return Err(Failure::unfinished());
        }
        for (index, choice) in self.choices.iter().enumerate() {
            let (reason, ..) = choice.ending.as_ref().ok_or_else(Failure::unfinished)?;
            if !choice.calls.is_empty() && !finish(reason).is_whole() {
                draft.cut.push(index);
                continue;
            }
            for (at, written) in choice.calls.iter().enumerate() {
                draft.add_call(index, at, written.call())?;
            }
        }
        Ok(())
    }

    fn entries(&self, index: usize, outcome: &Outcome<'_>) -> Vec<String> {
        let choice = &self.choices[index];
        let mut members = vec![set("role", r#""assistant""#)];
        members.extend(choice.message.changes().filter(|(name, _)| *name != "content"));
        let calls = choice.calls_member(index, outcome, Purpose::Provider);
        let content = match outcome.note(index).filter(|_| outcome.is_cut(index)) {
            Some(note) => Some(choice.content_with(&note)),
            None => choice.message.json("content"),
        };
        let nothing = if calls.is_empty() { r#""""# } else { "null" };
        members.push(set("content", content.as_deref().unwrap_or(nothing)));
        members.extend(calls);
        vec![object_of(&members)]
    }

    fn next_try(&mut self) {
        (self.choices, self.usage) = (Vec::new(), None);
    }

    fn close(&mut self, outcome: &Outcome<'_>, to: &mut Message) {
        let indexes = 0..self.choices.len();
        if to.writer.is_stream() {
            indexes.for_each(|index| self.close_stream(index, outcome, to));
            let usage = self.usage.iter().filter(|_| self.wants_usage);
            usage.for_each(|chunk| write(chunk.borrowed(), Vec::new(), to));
            return to.writer.data("[DONE]");
        }
        indexes
            .for_each(|index| to.choice(index).add_text(&outcome.note(index).unwrap_or_default()));
        to.write_whole(outcome, |body| {
            let choices = get(body, "choices").into_iter().flat_map(JsonStr::elements).enumerate();
            let choices = choices.map(|(index, choice)| self.close_whole(index, choice, outcome));
            edit(body, &[set("choices", array(choices))])
        });
    }

    fn keep_alive(&mut self, to: &mut Message) {
        to.writer.raw(": keep-alive\n\n");
    }

    fn fail(&mut self, failure: &Failure, to: &mut Message) {
        to.writer.data(&failure.json(Protocol::OpenAi));
    }
}

fn finish(reason: &str) -> Finish {
    match reason {
        "stop" => Finish::Complete,
        "tool_calls" | LEGACY => Finish::Calls(reason.into()),
        "length" | "model_length" => Finish::Truncated,
        "content_filter" => Finish::Refused(reason.into()),
        _ => Finish::Unknown(reason.into()),
    }
}

pub(in crate::domain::llm) fn read_text(reply: Node<'_>) -> Option<(String, Finish)> {
    let choice = reply.get("choices")?.elements().next()?;
    let content = choice.get("message")?.get("content");
    let text = content.map(|all| all.as_str().map_or_else(|| joined_text(all), String::from));
    let finish = match text_at(choice, &["message", "refusal"]) {
        refusal if refusal.is_empty() => finish(&text_at(choice, &["finish_reason"])),
        refusal => Finish::Refused(refusal),
    };
    Some((without_reasoning(choice, text.unwrap_or_default()), finish))
}

/// Some servers give the reasoning in a field of its own and leave it in the content as well.
fn without_reasoning(choice: Node<'_>, mut text: String) -> String {
    for field in ["reasoning_content", "reasoning", "thinking"] {
        let reasoning = text_at(choice, &["message", field]);
        if !reasoning.trim().is_empty()
            && let Some(answer) = text.trim_start().strip_prefix(reasoning.trim())
            && JsonStr::parse(&text).is_err()
        {
            text = answer.into();
        }
    }
    text
}
