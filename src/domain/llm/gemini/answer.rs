//! Reading a Gemini answer. The parts that follow a call wait with it, to keep their order.

use super::{Gemini, model_content};
use crate::domain::json::{Json, JsonStr, Node};
use crate::domain::llm::answer::{Draft, Message, Outcome, Reader, choice_at};
use crate::domain::llm::conversation::texts;
use crate::domain::llm::edit::{Change, array, edit, quoted, reread, set, unset};
use crate::domain::llm::fields::{count, field, get, list, object, spells, text, text_at};
use crate::domain::llm::framing::Framing;
use crate::domain::llm::{Call, Decision, Failure, Finish, Protocol, Wire};

/// The finish reasons that say a text was filtered.
const REFUSALS: [&str; 9] = [
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "LANGUAGE",
    "ESCALATION",
    "MODEL_ARMOR",
    "PUP_LIMITED_DISABLED",
];

/// The members that make a part text, media or the work of the provider's own tools.
const PASSED: [&str; 8] = [
    "text",
    "inlineData",
    "fileData",
    "executableCode",
    "codeExecutionResult",
    "toolCall",
    "toolResponse",
    "audioTranscription",
];
/// The members that a part may have with nothing else.
const MARKS: [&str; 3] = ["thought", "thoughtSignature", "partMetadata"];

#[derive(Default)]
pub(super) struct Answer {
    candidates: Vec<Candidate>,
    /// The last chunk without its candidates, once the answer has begun to end.
    ending: Option<Json>,
    /// Whether the prompt was refused, so that there is no candidate.
    is_blocked: bool,
}

#[derive(Default)]
struct Candidate {
    parts: Vec<Part>,
    /// How many of them the client has.
    shown: usize,
    has_call: bool,
    has_shown_text: bool,
    /// Why it ended, and the candidate that said so, without its content.
    ending: Option<(String, Json)>,
}

struct Part {
    json: Json,
    text: String,
    call: Option<Box<Call>>,
}

impl Part {
    fn read(part: Node<'_>, choice: usize, draft: &mut Draft) -> Result<Self, Failure> {
        let call = object(part, "functionCall")?.map(read_call).transpose()?;
        let names = || part.members().map(|(key, _)| key.name());
        let is_among = |names: &[&str], name: &str| names.iter().any(|known| spells(name, known));
        if call.is_none()
            && !names().any(|name| is_among(&PASSED, &name))
            && let Some(name) = names().find(|name| !is_among(&MARKS, name))
        {
            return Err(Failure::unknown("part", &name));
        }
        let text: String = texts(part).map(Node::name).collect();
        draft.say(choice, &text)?;
        draft.hold(text.len())?;
        Ok(Self { json: draft.keep(part.json())?, text, call: call.map(Box::new) })
    }

    fn with(&self, arguments: Option<&Json>) -> String {
        let (part, call) = (self.json.borrowed(), get(self.json.borrowed(), "functionCall"));
        let change = call.zip(arguments).map(|(call, arguments)| {
            set("functionCall", edit(call, &[set("args", arguments.text())]))
        });
        edit(part, change.as_slice())
    }
}

fn read_call(call: Node<'_>) -> Result<Call, Failure> {
    if field(call, "partialArgs")?.is_some()
        || field(call, "willContinue")?.is_some_and(|more| more.text() != "false")
    {
        return Err(Failure::unreadable("a tool call comes in pieces"));
    }
    let arguments = field(call, "args")?.map(Node::text).unwrap_or_default();
    Ok(Call::new("functionCall", &text(call, "id")?, &text(call, "name")?, arguments))
}

impl Candidate {
    /// The parts before `end` that the client has yet to get, as it is to get them.
    fn show(
        &mut self,
        index: usize,
        end: usize,
        outcome: Option<&Outcome>,
        to: &mut Message,
    ) -> Vec<String> {
        let mut note = outcome.and_then(|outcome| outcome.note(index));
        let mut parts = Vec::new();
        for at in std::mem::replace(&mut self.shown, end)..end {
            let part = &self.parts[at];
            if part.call.is_some() {
                parts
                    .extend(note.take().map(|note| Gemini.text_part(&to.after_text(index, &note))));
                match outcome.and_then(|outcome| outcome.call(index, at)) {
                    Some((_, Decision::Refuse(_))) => {}
                    Some((_, decision)) => {
                        to.choice(index).add_text(&part.text);
                        parts.push(part.with(decision.edit()));
                    }
                    None => break,
                }
            } else if to.is_continued && !part.text.is_empty() && !self.has_shown_text {
                self.has_shown_text = true;
                let spaced = set("text", quoted(&to.after_text(index, &part.text)));
                parts.push(edit(part.json.borrowed(), &[spaced]));
            } else {
                to.choice(index).add_text(&part.text);
                parts.push(part.json.text().into());
            }
        }
        parts
    }

    /// Its last piece, or all of it if it is not streamed.
    fn close(&mut self, index: usize, outcome: &Outcome<'_>, to: &mut Message) -> Option<String> {
        to.choice(index);
        let parts = self.show(index, self.parts.len(), Some(outcome), to);
        let (reason, ending) = self.ending.as_ref()?;
        let mut changes = Vec::new();
        changes.extend((!parts.is_empty()).then(|| set("content", model_content(&array(parts)))));
        // These may spell out a call that the client does not get.
        if quotes_a_call(reason) || !outcome.is_unchanged() {
            changes.extend([unset("finishMessage"), unset("logprobsResult")]);
        }
        Some(edit(ending.borrowed(), &changes))
    }
}

fn quotes_a_call(reason: &str) -> bool {
    reason.contains("CALL") || reason == "MALFORMED_RESPONSE"
}

impl Answer {
    /// Takes in a candidate, and gives what the client may have of it now.
    fn read_candidate(
        &mut self,
        (index, candidate): (usize, Node<'_>),
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<Option<String>, Failure> {
        let state = choice_at(&mut self.candidates, index)?;
        let (given, had_call) = (state.parts.len(), state.has_call);
        for content in list(candidate, "content")? {
            for part in list(content, "parts")? {
                state.parts.push(Part::read(part, index, draft)?);
            }
        }
        let first_call = state.parts[given..].iter().position(|part| part.call.is_some());
        state.has_call |= first_call.is_some();
        let reason = text(candidate, "finishReason")?;
        if !reason.is_empty() || !to.writer.is_stream() {
            let has_parts = state.parts.len() > given;
            let ending = edit(candidate.json(), has_parts.then(|| unset("content")).as_slice());
            state.ending = Some((reason.into(), draft.keep(reread(&ending))?));
        }
        // The last text goes with the end, unless a call would hold it up.
        if had_call || !to.writer.is_stream() || (state.ending.is_some() && !state.has_call) {
            return Ok(None);
        }
        let end = first_call.map_or(state.parts.len(), |first| given + first);
        let parts = state.show(index, end, None, to);
        if !state.has_call && !to.is_continued {
            return Ok(Some(candidate.text().into()));
        }
        let mut changes = vec![set("content", model_content(&array(&parts)))];
        changes.extend(["finishReason", "finishMessage", "logprobsResult"].map(unset));
        Ok((!parts.is_empty()).then(|| edit(candidate.json(), &changes)))
    }
}

fn write(chunk: JsonStr<'_>, mut changes: Vec<Change<'_>>, to: &mut Message) {
    changes.extend(to.same_id("responseId"));
    to.writer.data(&edit(chunk, &changes));
}

fn end_array(to: &mut Message) {
    if to.writer.framing == Framing::Array {
        to.writer.raw("]");
    }
}

impl Reader for Answer {
    fn event(
        &mut self,
        chunk: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        to.note_id(&text(chunk, "responseId")?, draft);
        self.is_blocked |= !text_at(chunk, &["promptFeedback", "blockReason"]).is_empty();
        let (mut passed, mut given) = (Vec::new(), 0);
        for candidate in list(chunk, "candidates")? {
            let index =
                count(candidate, "index")?.map_or(given, |index| index.min(1 << 16) as usize);
            passed.extend(self.read_candidate((index, candidate), draft, to)?);
            given += 1;
        }
        let is_ending = self.is_blocked || self.candidates.iter().any(|one| one.ending.is_some());
        if is_ending {
            self.ending = Some(reread(&edit(chunk.json(), &[unset("candidates")])).into());
        }
        if !passed.is_empty() {
            write(chunk.json(), vec![set("candidates", array(passed))], to);
        } else if given == 0 && !is_ending {
            write(chunk.json(), Vec::new(), to);
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) -> Result<(), Failure> {
        if self.candidates.is_empty() && !self.is_blocked {
            return Err(Failure::unfinished());
        }
        for (index, candidate) in self.candidates.iter().enumerate() {
            let (reason, _) = candidate.ending.as_ref().ok_or_else(Failure::unfinished)?;
            if candidate.has_call && !finish(reason).is_whole() {
                draft.cut.push(index);
                continue;
            }
            for (at, part) in candidate.parts.iter().enumerate() {
                part.call
                    .iter()
                    .try_for_each(|call| draft.add_call(index, at, (**call).clone()))?;
            }
        }
        Ok(())
    }

    fn entries(&self, index: usize, outcome: &Outcome<'_>) -> Vec<String> {
        let (all, is_cut) = (self.candidates.get(index).into_iter(), outcome.is_cut(index));
        let parts =
            all.flat_map(|one| &one.parts).take_while(|part| !is_cut || part.call.is_none());
        let is_blank = |part: &&Part| {
            part.text.is_empty() && part.json.borrowed().members().all(|(name, _)| name == "text")
        };
        let mut parts = Vec::from_iter(parts.filter(|part| !is_blank(part)).map(|part| {
            let flawed = part.call.as_ref().filter(|call| call.flaw.is_some());
            part.with(flawed.map(|call| &call.arguments))
        }));
        parts.extend(outcome.note(index).filter(|_| is_cut).map(|note| Gemini.text_part(&note)));
        Vec::from_iter((!parts.is_empty()).then(|| model_content(&array(parts))))
    }

    fn next_try(&mut self) {
        *self = Self::default();
    }

    fn close(&mut self, outcome: &Outcome<'_>, to: &mut Message) {
        let quotes =
            |one: &Candidate| one.ending.as_ref().is_some_and(|(why, _)| quotes_a_call(why));
        let is_verbatim = outcome.is_unchanged() && !self.candidates.iter().any(quotes);
        let candidates = self.candidates.iter_mut().enumerate();
        let candidates =
            Vec::from_iter(candidates.filter_map(|(at, one)| one.close(at, outcome, to)));
        let changes =
            Vec::from_iter((!candidates.is_empty()).then(|| set("candidates", array(candidates))));
        match (&outcome.draft.whole, &self.ending) {
            (Some(body), _) if is_verbatim => to.writer.raw(body.text()),
            (Some(body), _) => to.writer.raw(&edit(body.borrowed(), &changes)),
            (None, ending) => {
                ending.iter().for_each(|chunk| write(chunk.borrowed(), changes.clone(), to))
            }
        }
        end_array(to);
    }

    /// Google's SDK fails on a comment.
    fn keep_alive(&mut self, to: &mut Message) {
        to.writer.raw("\n\n");
    }

    fn fail(&mut self, failure: &Failure, to: &mut Message) {
        let error = failure.json(Protocol::Gemini);
        to.writer.data(&error);
        // Google's SDK for JavaScript raises only on an error outside an event.
        if to.writer.framing == Framing::Events {
            to.writer.raw(&error);
        }
        end_array(to);
    }
}

fn finish(reason: &str) -> Finish {
    match reason {
        "STOP" => Finish::Complete,
        "MAX_TOKENS" | "CONTINUATION" => Finish::Truncated,
        _ if REFUSALS.contains(&reason) => Finish::Refused(reason.into()),
        _ => Finish::Unknown(reason.into()),
    }
}

pub(in crate::domain::llm) fn read_text(reply: Node<'_>) -> Option<(String, Finish)> {
    let blocked = text_at(reply, &["promptFeedback", "blockReason"]);
    if !blocked.is_empty() {
        return Some((String::new(), Finish::Refused(blocked)));
    }
    let candidate = reply.get("candidates")?.elements().next()?;
    let parts = candidate.get("content").and_then(|content| content.get("parts"));
    let text = parts.into_iter().flat_map(texts).map(Node::name).collect();
    Some((text, finish(&text_at(candidate, &["finishReason"]))))
}
