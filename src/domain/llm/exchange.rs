//! One request, the tries that answer it, and the one message that the client sees.

use super::answer::{Draft, MAX_HELD, Message, Outcome, Reader, check_for_error};
use super::bound::input_bound;
use super::conversation::id_key;
use super::edit::{array, edit, set};
use super::framing::{Framing, Splitter, Writer};
use super::kept::{self, Restored, results_entries};
use super::{Api, Call, Decision, Failure, Kept, Kind, Measured, Protocol, Request, plain};
use crate::domain::json::{Document, Json};
use crate::domain::record::Fingerprint;
use crate::domain::usage::{Bill, Tally};

/// OpenAI's largest batch of embeddings, as decimal numbers.
const MAX_EMBEDDINGS: usize = 128 << 20;

/// What the client was given. It must be durable before the client has the end of it.
#[derive(Debug, Default)]
pub struct Delivered {
    /// What later requests will know it by, and name things in it by.
    pub keys: Vec<Fingerprint>,
    /// For each call, what its result will know it by. `None` if it was refused.
    pub calls: Vec<Option<Fingerprint>>,
    /// For each choice in which something was hidden or changed.
    pub kept: Vec<Kept>,
    pub measured: Option<Measured>,
}

pub struct Exchange {
    request: Request,
    restored: Vec<Restored>,
    /// The earlier tries and their results.
    hidden: Vec<String>,
    bound: Option<u64>,
    /// `None` for an answer that has no calls to hold, such as embeddings.
    reader: Option<Box<dyn Reader>>,
    message: Message,
    current: Try,
}

struct Try {
    splitter: Splitter,
    draft: Draft,
    tally: Tally,
    /// Nothing is read or delivered after this.
    failure: Option<Failure>,
    has_ended: bool,
}

impl Try {
    fn new(request: &Request) -> Self {
        let limit = if request.kind == Kind::Embed { MAX_EMBEDDINGS } else { MAX_HELD };
        let (draft, tally, failure, has_ended) = Default::default();
        Self { splitter: Splitter::new(request.framing, limit), draft, tally, failure, has_ended }
    }
}

impl Exchange {
    /// `kept` has the run's kept turns, oldest first. `last` is its latest measured turn.
    pub fn new<'a>(
        request: Request,
        kept: impl IntoIterator<Item = &'a Kept>,
        last: Option<&Measured>,
    ) -> Self {
        let restored = kept::find(&request, kept.into_iter());
        let added = Vec::from_iter(restored.iter().map(|one| (one.entries.end, one.kept.bytes())));
        Self {
            bound: input_bound(&request, last, &added),
            restored,
            hidden: Vec::new(),
            reader: (request.kind == Kind::Generate).then(|| request.api.wire().reader(&request)),
            message: Self::new_message(&request),
            current: Try::new(&request),
            request,
        }
    }

    fn new_message(request: &Request) -> Message {
        let (writer, prefill) = (Writer::new(request.framing), request.conversation.prefill().0);
        Message { writer, prefill, shown: vec![], id: None, ids: vec![], is_continued: false }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The most tokens of input in the next try. `None` if only the context window bounds them.
    pub fn input_bound(&self) -> Option<u64> {
        self.bound
    }

    pub fn content_type(&self) -> &'static str {
        match self.request.framing {
            Framing::Events => "text/event-stream",
            Framing::Whole | Framing::Array => "application/json",
        }
    }

    /// Starts a try, and gives the body to send. Its output is held to `limit`.
    pub fn begin(&mut self, limit: Option<u64>) -> Vec<u8> {
        let (request, wire) = (&self.request, self.request.api.wire());
        self.current = Try::new(request);
        let mut changes = match &mut self.reader {
            Some(reader) => {
                reader.next_try();
                wire.settings(request, limit)
            }
            None => Vec::new(),
        };
        if !(self.restored.is_empty() && self.hidden.is_empty()) {
            let entries = kept::restore(request, &self.restored, 0);
            let entries = entries.iter().map(|entry| &**entry);
            let entries = entries.chain(self.hidden.iter().map(String::as_str));
            changes.push(set(wire.conversation(), array(entries)));
        }
        let stored = self.restored.first().filter(|first| first.entries.is_empty());
        changes.extend(stored.and_then(|one| wire.continuing(request, one.kept.id.as_ref()?)));
        edit(request.body.borrowed(), &changes).into_bytes()
    }

    /// Reads more of the provider's answer, and adds to `out` what the client may have now.
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
        self.reading(out, |exchange| {
            while let Some(event) = exchange.current.splitter.next(&mut bytes)? {
                exchange.read(&event)?;
            }
            Ok(())
        })
    }

    /// Ends the provider's answer, and gives the calls that wait for a decision.
    pub fn end(&mut self, out: &mut Vec<u8>) -> Result<Vec<Call>, Failure> {
        self.reading(out, |exchange| {
            if let Some(event) = exchange.current.splitter.end()? {
                exchange.read(&event)?;
            }
            let draft = &mut exchange.current.draft;
            exchange.reader.as_mut().map_or(Ok(()), |reader| reader.end(draft))
        })?;
        self.current.has_ended = true;
        let with_schema =
            |call: &Call| Call { schema: self.request.schema_of(call), ..call.clone() };
        Ok(self.current.draft.calls.iter().map(with_schema).collect())
    }

    fn reading(
        &mut self,
        out: &mut Vec<u8>,
        work: impl FnOnce(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        assert!(!self.current.has_ended, "a try is read only until it ends");
        if self.current.failure.is_none() {
            self.current.failure = work(self).err().map(Failure::in_answer);
            self.message.writer.flush(out);
        }
        self.current.failure.clone().map_or(Ok(()), Err)
    }

    fn read(&mut self, event: &str) -> Result<(), Failure> {
        let Try { draft, tally, .. } = &mut self.current;
        if self.request.is_stream && matches!(event.trim_ascii(), "" | "[DONE]") {
            return Ok(());
        }
        let json = Json::parse(event).ok().filter(|json| json.borrowed().is_object());
        let json = json.ok_or_else(|| Failure::unreadable("part of it is not a JSON object"))?;
        if !self.request.is_stream {
            draft.held += json.text().len();
            draft.whole = Some(json.clone());
        }
        tally.add(&json, self.request.is_stream);
        let Some(reader) = &mut self.reader else { return Ok(()) };
        let document = Document::read(&json)
            .map_err(|_| Failure::unreadable("it repeats a member or nests too deeply"))?;
        check_for_error(document.root())?;
        match self.request.is_stream {
            true => reader.event(document.root(), draft, &mut self.message),
            false => reader.whole(document.root(), draft, &mut self.message),
        }
    }

    /// What this try has used so far. Unless it ended well, it may have used more.
    pub fn bill(&self) -> Bill {
        self.current.tally.bill()
    }

    /// The parts of this try that say what it used, from which it can be priced again.
    pub fn usage(&self) -> Option<Json> {
        self.current.tally.stated()
    }

    /// What the model has said in this try's first choice.
    pub fn text(&self) -> &str {
        &self.current.draft.text
    }

    /// Its rough size in memory, without the request.
    pub fn held_bytes(&self) -> usize {
        let restored = self.restored.iter().map(|one| one.kept.bytes());
        let turns: usize = restored.chain(self.hidden.iter().map(String::len)).sum();
        turns + self.current.draft.held + self.current.splitter.pending()
    }

    pub fn can_ask_again(&self) -> bool {
        let Draft { calls, cut, .. } = &self.current.draft;
        self.request.choices == 1 && cut.is_empty() && calls.iter().all(|call| call.choice == 0)
    }

    /// Hides this try, and makes the guidance its calls' results in the next.
    pub fn ask_again(&mut self, decisions: &[Decision]) {
        let (wire, outcome) = (self.request.api.wire(), self.current.outcome(decisions));
        let results = outcome.calls(0).map(|(call, decision)| match decision {
            Decision::Refuse(guidance) => wire.refusal(call, guidance),
            _ => wire.refusal(call, "This call was not run, since another beside it was refused."),
        });
        let mut entries = self.reader.as_ref().map_or(vec![], |reader| reader.entries(0, &outcome));
        entries.extend(results_entries(wire, results.collect()));
        let added = entries.iter().map(|entry| entry.len() as u64).sum();
        // Uncounted reasoning that an entry names by its id may be of any size.
        let names_reasoning = self.request.api == Api::Responses && self.request.is_stored;
        let before = self.tokens().or(self.bound.filter(|_| !names_reasoning));
        let before = before.filter(|_| self.request.provider_tools.is_empty());
        self.bound = before.map(|tokens| tokens.saturating_add(added));
        self.hidden.extend(entries);
        match self.request.is_stream {
            true => self.message.is_continued = true,
            false => self.message = Self::new_message(&self.request),
        }
    }

    /// This try's input and output, if the provider counted them.
    fn tokens(&self) -> Option<u64> {
        Some(self.bill()).filter(Bill::is_counted).map(|bill| bill.usage().total())
    }

    /// Writes the rest of the message, with one decision for each call that `end` gave.
    pub fn finish(&mut self, decisions: &[Decision], out: &mut Vec<u8>) -> Delivered {
        let (tokens, outcome) = (self.tokens(), self.current.outcome(decisions));
        let (request, message) = (&self.request, &mut self.message);
        match &mut self.reader {
            Some(reader) => reader.close(&outcome, message),
            None => plain::close(request, outcome.draft, message),
        }
        message.writer.flush(out);

        let mut delivered = Delivered::default();
        for (call, decision) in outcome.draft.calls.iter().zip(&outcome.decisions) {
            let arguments = decision.edit().unwrap_or(&call.arguments);
            let key = decision.delivers().then(|| call.key(request.api, arguments));
            key.into_iter().for_each(|key| message.choice(call.choice).add_call(key));
            delivered.calls.push(key.map(|key| key.key));
        }
        let own_id = message.id.iter().filter(|_| request.is_stored);
        let ids = Vec::from_iter(own_id.chain(&message.ids).map(|id| id_key(id)));
        for (choice, print) in self.message.shown.iter().enumerate() {
            let keys = request.conversation.keys(print);
            let before = request.conversation.prefill().1.start;
            let exact = (!print.is_unique()).then(|| request.sizes.exact_key(before, &keys[0]));
            delivered.keys.extend(exact.into_iter().chain(keys));
            let keys = || keys.iter().chain(&ids).copied().collect();
            let kept = self.keep(choice, &outcome);
            let has_reasoning = print.has_reasoning;
            delivered.kept.extend(kept.map(|kept| Kept { keys: keys(), has_reasoning, ..kept }));
        }
        delivered.keys.extend(&ids);
        let tokens = tokens.filter(|_| request.kind == Kind::Generate);
        delivered.measured = tokens.map(|tokens| request.sizes.measured(tokens, ids));
        delivered
    }

    /// A choice as the model knows it, if the client knows it otherwise.
    fn keep(&self, choice: usize, outcome: &Outcome<'_>) -> Option<Kept> {
        let (request, wire) = (&self.request, self.request.api.wire());
        let is_allowed = |(_, decision)| matches!(decision, &Decision::Allow);
        if self.hidden.is_empty()
            && !outcome.is_cut(choice)
            && outcome.calls(choice).all(is_allowed)
        {
            return None;
        }
        let prefill =
            kept::restore(request, &self.restored, request.conversation.prefill().1.start);
        let mut entries = Vec::from_iter(prefill.into_iter().map(String::from));
        entries.extend(self.hidden.iter().cloned());
        entries.extend(self.reader.as_ref()?.entries(choice, outcome));
        let (mut results, mut edits) = (Vec::new(), Vec::new());
        for (place, (call, decision)) in (0..).zip(outcome.calls(choice)) {
            match decision {
                Decision::Refuse(guidance) => results.push((place, wire.refusal(call, guidance))),
                // These APIs sign calls, so the entry has to keep the model's own arguments.
                Decision::Edit(arguments) if wire.results_member().is_some() => {
                    edits.push(format!(
                        "A reviewer changed the call to `{}`. It ran with these arguments: {}",
                        call.name,
                        arguments.text()
                    ))
                }
                _ => {}
            }
        }
        Some(Kept {
            api: request.api,
            keys: Vec::new(),
            has_reasoning: false,
            entries,
            note: outcome.note(choice).filter(|_| !results.is_empty() && !outcome.delivers(choice)),
            results,
            edits: (!edits.is_empty()).then(|| edits.join("\n")),
            id: outcome.draft.id.clone(),
        })
    }

    /// Writes something that keeps a stream open, and that its client ignores.
    pub fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if let Some(reader) = self.reader.as_mut().filter(|_| self.request.is_stream) {
            reader.keep_alive(&mut self.message);
            self.message.writer.flush(out);
        }
    }

    /// Ends the client's stream with an error. If there is no stream, the error is the whole body.
    pub fn fail(&mut self, failure: &Failure, out: &mut Vec<u8>) {
        match self.reader.as_mut().filter(|_| self.request.is_stream) {
            Some(reader) => reader.fail(failure, &mut self.message),
            None if self.request.api == Api::Anthropic => {
                self.message.writer.raw(&failure.json(Protocol::Anthropic));
            }
            None => self.message.writer.raw(&failure.json(self.request.protocol)),
        }
        self.message.writer.flush(out);
    }
}

impl Try {
    fn outcome(&self, decisions: &[Decision]) -> Outcome<'_> {
        assert!(self.has_ended, "a try is decided only when it has ended well");
        assert_eq!(decisions.len(), self.draft.calls.len(), "each call has one decision");
        let checked = |(call, decision): (&Call, &Decision)| match (&call.flaw, decision) {
            (Some(flaw), Decision::Allow | Decision::Edit(_)) => Decision::Refuse(flaw.clone()),
            (_, Decision::Edit(arguments)) if *arguments == call.arguments => Decision::Allow,
            _ => decision.clone(),
        };
        let decisions = self.draft.calls.iter().zip(decisions).map(checked).collect();
        Outcome { draft: &self.draft, decisions }
    }
}
