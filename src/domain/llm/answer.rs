//! What is the same in reading every protocol's answer.

use super::conversation::{CallKey, Print};
use super::edit::{Change, edit, quoted};
use super::framing::{Writer, too_large};
use super::request::MAX_CHOICES;
use super::{Api, Failure};
use crate::domain::json::{Json, JsonStr, Node, shorten};

/// The most that is held of one answer.
pub(super) const MAX_HELD: usize = 32 << 20;
pub(super) const MAX_CALLS: usize = 1_024;
/// The most blocks or items in one answer.
pub(super) const MAX_BLOCKS: usize = 4_096;

/// Why the model stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum Finish {
    Complete,
    /// It reached a limit on its output.
    Truncated,
    Refused(String),
    /// The provider could not hold it to a schema.
    Invalid,
    /// It may want tools to be called, under this reason.
    Calls(String),
    Unknown(String),
}

impl Finish {
    /// Whether the calls in the answer are all that the model meant them to be.
    pub(super) fn is_whole(&self) -> bool {
        matches!(self, Self::Complete | Self::Calls(_))
    }
}

/// A tool call that the client would run.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: Option<String>,
    /// As rules know it.
    pub name: String,
    /// Always an object. A freeform call's is `{"input": …}`.
    pub arguments: Json,
    /// As the request declares it, in JSON Schema.
    pub schema: Option<Json>,
    /// Guidance for a call whose arguments cannot be read. Such a call is never delivered.
    pub flaw: Option<String>,

    pub(super) namespace: String,
    pub(super) declared_name: String,
    /// The protocol's word for this kind of call.
    pub(super) kind: &'static str,
    pub(super) choice: usize,
    /// Its place among the blocks, items or calls of its choice.
    pub(super) at: usize,
}

impl Call {
    pub(super) fn new(kind: &'static str, id: &str, name: &str, arguments: &str) -> Self {
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let arguments = JsonStr::parse(arguments).ok().filter(|json| json.is_object());
        let flaw = || {
            let name = shorten(name, 80);
            format!("The call to `{name}` was not run: its arguments must be one JSON object.")
        };
        Self {
            id: (!id.is_empty()).then(|| id.into()),
            name: name.into(),
            arguments: arguments.unwrap_or(JsonStr::EMPTY_OBJECT).into(),
            schema: None,
            flaw: arguments.is_none().then(flaw),
            namespace: String::new(),
            declared_name: name.into(),
            kind,
            choice: 0,
            at: 0,
        }
    }

    pub(super) fn freeform(kind: &'static str, id: &str, name: &str, input: &str) -> Self {
        Self::new(kind, id, name, &format!(r#"{{"input":{}}}"#, quoted(input)))
    }

    pub(super) fn quoted_id(&self) -> String {
        quoted(self.id.as_deref().unwrap_or_default())
    }

    /// What it is known by once it has been delivered with `arguments`.
    pub(super) fn key(&self, api: Api, arguments: &Json) -> CallKey {
        match &self.id {
            Some(id) if api != Api::Gemini => CallKey::of_id(id),
            _ => CallKey::of_content(&self.declared_name, arguments),
        }
    }
}

/// The input of a freeform call whose arguments were edited, as a JSON string.
pub(super) fn freeform_input(arguments: &Json) -> &str {
    let input = arguments.borrowed().sole_member("input").map(JsonStr::text);
    input.filter(|input| input.starts_with('"')).unwrap_or(r#""""#)
}

#[derive(Clone, Debug)]
pub enum Decision {
    Allow,
    /// Deliver it with these arguments.
    Edit(Json),
    /// The text is the call's result for the model, and what the client is told.
    Refuse(String),
}

impl Decision {
    pub(super) fn delivers(&self) -> bool {
        !matches!(self, Self::Refuse(_))
    }

    pub(super) fn edit(&self) -> Option<&Json> {
        if let Self::Edit(arguments) = self { Some(arguments) } else { None }
    }
}

/// What is known of the try that is being read.
#[derive(Default)]
pub(super) struct Draft {
    /// The text of the first choice.
    pub text: String,
    pub calls: Vec<Call>,
    /// The choices that stopped before their calls were whole. None of those is delivered.
    pub cut: Vec<usize>,
    /// The provider's id for it.
    pub id: Option<String>,
    /// The body, if it is not streamed.
    pub whole: Option<Json>,
    pub held: usize,
}

impl Draft {
    /// Counts bytes that are kept until the try is over.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        self.held += bytes;
        if self.held > MAX_HELD { Err(too_large(MAX_HELD)) } else { Ok(()) }
    }

    pub fn keep(&mut self, json: JsonStr<'_>) -> Result<Json, Failure> {
        self.hold(json.text().len() + 64).map(|()| json.into())
    }

    pub fn say(&mut self, choice: usize, text: &str) -> Result<(), Failure> {
        let text = if choice == 0 { text } else { "" };
        self.text.push_str(text);
        self.hold(text.len())
    }

    pub fn add_call(&mut self, choice: usize, at: usize, call: Call) -> Result<(), Failure> {
        if call.name.is_empty() {
            return Err(Failure::unreadable("a tool call has no name"));
        }
        check_count(self.calls.len(), MAX_CALLS, "tool calls")?;
        self.hold(call.arguments.text().len())?;
        self.calls.push(Call { choice, at, ..call });
        Ok(())
    }
}

/// Fails unless there is room for one more.
pub(super) fn check_count(count: usize, most: usize, what: &str) -> Result<(), Failure> {
    match count < most {
        true => Ok(()),
        false => Err(Failure::unreadable(&format!("it has more than {most} {what}"))),
    }
}

/// The state of choice `index`, which is made if it is new.
pub(super) fn choice_at<T: Default>(all: &mut Vec<T>, index: usize) -> Result<&mut T, Failure> {
    check_count(index, MAX_CHOICES, "choices")?;
    all.resize_with(all.len().max(index + 1), T::default);
    Ok(&mut all[index])
}

/// The one message that the client sees, over all the tries.
pub(super) struct Message {
    pub writer: Writer,
    /// What each choice begins with.
    pub prefill: Print,
    pub shown: Vec<Print>,
    /// The id of the first try that the client saw.
    pub id: Option<String>,
    /// The ids in it that a later request may name.
    pub ids: Vec<String>,
    /// Whether part of an earlier try has been streamed.
    pub is_continued: bool,
}

impl Message {
    pub fn choice(&mut self, index: usize) -> &mut Print {
        self.shown.resize_with(self.shown.len().max(index + 1), || self.prefill.clone());
        &mut self.shown[index]
    }

    /// Notes that the client is shown `text`, and sets it apart from any text before it.
    pub fn after_text(&mut self, index: usize, text: &str) -> String {
        let gap = if self.choice(index).has_text() { "\n\n" } else { "" };
        self.choice(index).add_text(text);
        format!("{gap}{text}")
    }

    pub fn note_id(&mut self, id: &str, draft: &mut Draft) {
        if !id.is_empty() && draft.id.is_none() {
            draft.id = Some(id.into());
            self.id.get_or_insert_with(|| id.into());
        }
    }

    /// The change that gives a later try's event the first's id.
    pub fn same_id(&self, member: &'static str) -> Option<Change<'static>> {
        let id = self.id.as_ref().filter(|_| self.is_continued)?;
        Some((member, Some(quoted(id))))
    }

    /// Writes an answer that is not streamed. `edited` is called only if something has changed.
    pub fn write_whole(&mut self, outcome: &Outcome<'_>, edited: impl FnOnce(JsonStr) -> String) {
        match &outcome.draft.whole {
            Some(body) if outcome.is_unchanged() => self.writer.raw(body.text()),
            Some(body) => self.writer.raw(&edited(body.borrowed())),
            None => {}
        }
    }
}

/// A try that is over, with a decision for each of its calls.
pub(super) struct Outcome<'a> {
    pub draft: &'a Draft,
    pub decisions: Vec<Decision>,
}

impl Outcome<'_> {
    pub fn calls(&self, choice: usize) -> impl Iterator<Item = (&Call, &Decision)> {
        self.draft.calls.iter().zip(&self.decisions).filter(move |(call, _)| call.choice == choice)
    }

    /// `None` for a call that was cut off, and for what is not a call.
    pub fn call(&self, choice: usize, at: usize) -> Option<(&Call, &Decision)> {
        self.calls(choice).find(|(call, _)| call.at == at)
    }

    pub fn delivers(&self, choice: usize) -> bool {
        self.calls(choice).any(|(_, decision)| decision.delivers())
    }

    pub fn is_cut(&self, choice: usize) -> bool {
        self.draft.cut.contains(&choice)
    }

    pub fn is_unchanged(&self) -> bool {
        let is_allowed = |decision| matches!(decision, &Decision::Allow);
        self.draft.cut.is_empty() && self.decisions.iter().all(is_allowed)
    }

    /// What the client is told in place of the calls that it does not get.
    pub fn note(&self, choice: usize) -> Option<String> {
        if self.is_cut(choice) {
            return Some("The answer stopped in a tool call, so no call in it was run.".into());
        }
        let refusals =
            Vec::from_iter(self.calls(choice).filter_map(|(_, decision)| match decision {
                Decision::Refuse(why) => Some(why.as_str()),
                _ => None,
            }));
        (!refusals.is_empty()).then(|| refusals.join("\n\n"))
    }
}

/// One protocol's state in reading an answer. It writes nothing of a call before `close`.
pub(super) trait Reader: Send + Sync {
    fn event(
        &mut self,
        event: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure>;

    /// Reads an answer that is not streamed. By default that is a stream's only event.
    fn whole(
        &mut self,
        body: Node<'_>,
        draft: &mut Draft,
        to: &mut Message,
    ) -> Result<(), Failure> {
        self.event(body, draft, to)
    }

    /// Lists the calls in `draft`, or fails if the answer is not over.
    fn end(&mut self, draft: &mut Draft) -> Result<(), Failure>;

    /// A choice of this try, as entries for a later request.
    fn entries(&self, choice: usize, outcome: &Outcome<'_>) -> Vec<String>;

    /// Forgets this try, and keeps what makes the next part of the same stream.
    fn next_try(&mut self);

    /// Writes the calls that are delivered and the rest of the message.
    fn close(&mut self, outcome: &Outcome<'_>, to: &mut Message);

    fn keep_alive(&mut self, to: &mut Message);

    /// Ends a stream with an error.
    fn fail(&mut self, failure: &Failure, to: &mut Message);
}

/// Fails if the provider sent an error in place of an event or an answer.
pub(super) fn check_for_error(event: Node<'_>) -> Result<(), Failure> {
    match event.get("error").filter(|error| error.json() != JsonStr::NULL) {
        Some(_) => Err(Failure::of_event(event.json())),
        None => Ok(()),
    }
}

/// An object with only these members.
pub(super) fn object_of(members: &[Change<'_>]) -> String {
    edit(JsonStr::EMPTY_OBJECT, members)
}
