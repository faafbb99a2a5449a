//! The commands of a run that is driven through the gateway.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, Decided, LiveRun, RunEvent, Status, Verdict};
use crate::domain::Error;
use crate::domain::conversation::{DeliveredCall, Lead, Note, TurnNote};
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::llm::{Request, Sureness};
use crate::domain::prices::unversioned;
use crate::domain::record::Fingerprint;
use crate::domain::step::{Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;

/// After this long a run that the gateway started is complete, unless its agent sets another time.
pub const IDLE_CONVERSATION: Duration = Duration::from_mins(10);
/// An SDK logs a turn at once. An older one with as many tokens is another call.
const TURNS_REPORTED: usize = 16;

fn replacing(number: u64, note: Note) -> RunEvent {
    RunEvent::Noted((number, Some(Arc::new(note))))
}

/// A request and its answer may name a model with and without its provider and its date.
fn may_be_same_model(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| name.rsplit('/').next().unwrap_or(name));
    a == b || unversioned(a) == unversioned(b)
}

impl LiveRun {
    /// `heard_at` is its last call, recorded or not. A run that waits for a model is not idle.
    pub fn end_if_idle(&self, heard_at: Timestamp, context: Context) -> Vec<RunEvent> {
        match self.run.shares().is_conversation {
            _ if self.has_call_in_flight() => Vec::new(),
            true => self.complete_if_idle(heard_at, context),
            false => self.fail_if_idle(heard_at, context),
        }
    }

    /// A conversation has no end that we are told of, so a pause ends it until its next turn.
    fn complete_if_idle(&self, heard_at: Timestamp, context: Context) -> Vec<RunEvent> {
        let limit = context.agent.settings.idle_timeout.unwrap_or(IDLE_CONVERSATION);
        let is_idle = context.now.since(heard_at.max(self.run.updated_at)) >= limit
            && self.pending_approvals().next().is_none();
        if is_idle { self.stop(Status::Completed, None, context) } else { Vec::new() }
    }

    /// Whether the server is making an LLM call for it.
    pub(super) fn has_call_in_flight(&self) -> bool {
        self.holds.values().any(|hold| hold.if_interrupted.is_some())
    }

    /// Takes a completed conversation up again, with all that it has seen and spent.
    pub fn reopen(&self, context: Context) -> Result<Vec<RunEvent>, Error> {
        self.refuse_if_execution()?;
        context.agent.refuse_if_deleted()?;
        if self.run.status != Status::Completed || !self.run.shares().is_conversation {
            return Ok(Vec::new());
        }
        context.agent.refuse_if_killed()?;
        Ok(vec![RunEvent::Resumed])
    }

    /// Whether a request that holds one of its answers can only gain facts of its own here.
    ///
    /// Two conversations can have the same answer. So unless an id proves whose it is, the run must
    /// have heard nothing since that the request lacks.
    pub fn is_continued_by(&self, request: &Request, leads: &[Lead]) -> bool {
        let Some((lead, number, _)) = self.notes.turn_of(leads) else { return false };
        let later = || self.notes.turns().take_while(|(at, _)| *at > number).map(|(_, own)| own);
        // A request that was answered twice may have come from two conversations.
        let is_proof = |lead: &Lead| {
            let mut turns = self.notes.turns();
            lead.sureness == Sureness::Unique
                && self.notes.turn_of(&[*lead]).is_some_and(|(_, number, turn)| {
                    !turns.any(|(at, other)| at != number && other.request == turn.request)
                })
        };
        // Rewording a request that was refused must not get round a halt.
        let is_halted_here =
            || self.run.status.halt_reason().is_some() && later().all(|own| own.digests.is_empty());
        later().all(|own| request.follows(own.request, lead.after))
            || leads.iter().any(is_proof)
            || is_halted_here()
    }

    /// Logs a request's new messages, and notes that it has been read. Gives that note's number.
    pub fn hear_messages(
        &self,
        messages: Vec<Json>,
        request: Fingerprint,
        context: Context,
    ) -> Result<Decided<u64>, Error> {
        self.refuse_if_stopped()?;
        let step = |message| {
            let report =
                Report { kind: StepKind::UserMessage, input: Some(message), ..Report::default() };
            let step = Step { at: context.now, report, source: Source::CLIENT, late: false };
            RunEvent::StepLogged(Arc::new(step))
        };
        let note = Note::Turn(TurnNote { request, ..TurnNote::default() });
        let noted = self.notes.adding(vec![note], usize::MAX).into_iter().map(RunEvent::Noted);
        Ok((messages.into_iter().map(step).chain(noted).collect(), self.notes.next_number()))
    }

    /// Notes an answer in its request's note, and `more` beside it.
    pub fn note_answer(
        &self,
        (number, turn): (u64, TurnNote),
        mut more: Vec<Note>,
        most_bytes: usize,
        context: Context,
    ) -> Vec<RunEvent> {
        // Equal requests that are in flight together begin with one note.
        let own = self.notes.turns().find(|(at, _)| *at <= number);
        let is_free = own.is_some_and(|(at, own)| at == number && own.digests.is_empty());
        let number = if is_free { number } else { self.notes.next_number() };
        for note in &mut more {
            if let Note::Call(call) = note {
                call.turn = number;
                call.agent_version = context.agent.version;
            }
        }
        let mut events = Vec::new();
        match is_free {
            true => events.push(replacing(number, Note::Turn(turn))),
            false => more.insert(0, Note::Turn(turn)),
        }
        events.extend(self.notes.adding(more, most_bytes).into_iter().map(RunEvent::Noted));
        events
    }

    /// For a client that guards a call which the gateway has allowed and counted already.
    pub fn allow_again(
        &self,
        (number, mut call): (u64, DeliveredCall),
        way: usize,
        registered: bool,
    ) -> Decided<Verdict> {
        let (args, standing) = (Some(call.args.clone()), self.run.standing());
        let verdict =
            Verdict { registered, validated: true, args, stop: None, shadow: None, standing };
        call.guarded_again[way] = true;
        (vec![replacing(number, Note::Call(call))], verdict)
    }

    /// If a client's step is a turn that the gateway has charged, the events that take its place.
    pub fn pass_over_turn(&self, report: &Report) -> Option<Vec<RunEvent>> {
        let is_turn = report.kind == StepKind::LlmTurn && report.tokens > 0;
        let reservation = report.billing.as_ref().and_then(|billing| billing.reservation);
        let hold = reservation.and_then(|id| self.holds.get(&id));
        if !is_turn || hold.is_some_and(|hold| hold.if_interrupted.is_some()) {
            return None;
        }
        let mut recent = self.notes.turns().take(TURNS_REPORTED);
        let (number, turn) = recent.find(|(_, turn)| {
            turn.unreported_tokens == report.tokens
                && report.model().is_none_or(|model| may_be_same_model(model, &turn.model))
        })?;
        let reported = Note::Turn(TurnNote { unreported_tokens: 0, ..turn.clone() });
        let released = reservation.and_then(|id| self.unreserve(id));
        Some([replacing(number, reported)].into_iter().chain(released).collect())
    }
}

impl DeliveredCall {
    pub fn new(
        key: Fingerprint,
        tool_name: String,
        args: Json,
        approval: Option<ApprovalId>,
    ) -> Self {
        let (turn, agent_version, guarded_again, is_logged) = Default::default();
        Self { key, tool_name, args, approval, turn, agent_version, guarded_again, is_logged }
    }

    pub fn step(&self, result: Json, is_error: bool) -> Report {
        let (output, error) = if is_error { (None, Some(result)) } else { (Some(result), None) };
        Report {
            kind: StepKind::ToolCall,
            tool_name: Some(self.tool_name.clone()),
            input: Some(self.args.clone()),
            output,
            error,
            approval: self.approval,
            ..Report::default()
        }
    }

    /// What becomes of its note once a client has sent its step. The hook and the proxy both may.
    pub fn reported(&self, number: u64, way: usize) -> RunEvent {
        let mut call = self.clone();
        call.guarded_again[way] = false;
        call.logged(number)
    }

    /// What becomes of its note once its result is logged.
    pub fn logged(&self, number: u64) -> RunEvent {
        match self.guarded_again.contains(&true) {
            true => replacing(number, Note::Call(Self { is_logged: true, ..self.clone() })),
            false => RunEvent::Noted((number, None)),
        }
    }
}
