//! A run's part in a turn of the gateway, and telling when a client repeats what that has done.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::RunActor;
use super::room::most_for_one_run;
use crate::domain::conversation::{
    DeliveredCall, Lead, Note, Speaker, TurnNote, before_host_default,
};
use crate::domain::guard::{Args, SuppliedSchemas, ToolCall, ToolSchema, without_model_prefix};
use crate::domain::json::{Comparand, Json, QUICK_BYTES};
use crate::domain::llm::{Exchange, Request, Said};
use crate::domain::record::Idempotency;
use crate::domain::run::{GuardRequest, StepAnswer, Verdict};
use crate::domain::step::{Report, StepKind};
use crate::engine::{Engine, Result};

/// For the calls and kept turns of one run.
const MOST_NOTED_BYTES: usize = 16 << 20;
/// How many keys of a request's last answers may lead to its run. A client can add answers.
const LEADS: usize = 48;
/// A request is compared with this many earlier ones, to tell how much of it they held.
const REQUESTS_COMPARED: usize = 256;
const MOST_DOUBTED_TOOLS: usize = 256;

/// A request, with what its last answers are known by.
pub struct Asking {
    pub request: Request,
    /// The surest first.
    pub leads: Vec<Lead>,
}

impl Asking {
    pub fn new(request: Request, speaker: Speaker) -> Self {
        let leads = request.answers().take(LEADS).map(|own| speaker.lead(own)).collect();
        Self { request, leads }
    }
}

/// A delivered call that a client names, with whether it does so by another of the tool's names.
struct Named {
    number: u64,
    call: DeliveredCall,
    by_other_name: bool,
}

impl Named {
    /// Whether a client has guarded it by this name, and has yet to log it.
    fn is_asked(&self) -> bool {
        self.call.guarded_again[usize::from(self.by_other_name)]
    }
}

impl RunActor {
    /// With the turns that belong back in the request, and the measure of the one before it.
    pub fn exchange_for(&self, Asking { request, leads }: Asking) -> Exchange {
        let last = self.live.notes.turn_of(&leads).and_then(|(.., turn)| turn.measured.as_ref());
        Exchange::new(request, self.live.notes.kept(), last)
    }

    /// Logs what is new in a request. Gives it back, with the number of its note.
    pub async fn hear_request(&mut self, engine: &Engine, asking: Asking) -> Result<(Asking, u64)> {
        let has_history = asking.request.tools_called().next().is_some();
        let asking = match has_history && self.live.run.trace_length == 0 {
            true => self.doubt_earlier_calls(engine, asking).await?,
            false => asking,
        };
        let (notes, key) = (&self.live.notes, asking.request.key());
        let earlier = || notes.turns().take(REQUESTS_COMPARED);
        let repeated = earlier().find(|(_, own)| own.request == key);
        if let Some((number, _)) = repeated.filter(|(_, own)| own.digests.is_empty()) {
            return Ok((asking, number));
        }
        let continued = notes.turn_of(&asking.leads);
        let after = match continued {
            Some((lead, ..)) => lead.after,
            None if earlier().next().is_none() => 0,
            // A history that has been rewritten tells nothing new before its last answer.
            None => asking.request.after_last_answer(),
        };
        let (turn, is_repeat) = (continued.map(|(_, number, _)| number), repeated.is_some());
        let heard = Vec::from_iter(earlier().map(|(_, own)| own.request));
        let is_large = asking.request.bytes() > 4 * QUICK_BYTES;
        let read = move || {
            let mut said = if is_repeat { Vec::new() } else { asking.request.said(after) };
            let is_heard =
                |(Said::User { key, .. } | Said::Result { key, .. }): &Said| heard.contains(key);
            said.drain(..said.iter().rposition(is_heard).map_or(0, |last| last + 1));
            let (mut results, mut messages) = (Vec::new(), Vec::new());
            for own in said {
                match own {
                    Said::User { text, .. } => messages.push(serde_json::Value::from(text).into()),
                    Said::Result { call, content, is_error, .. } => {
                        results.push((call, content, is_error))
                    }
                }
            }
            (asking, results, messages)
        };
        let (asking, results, messages) =
            if is_large { Box::pin(engine.parse(read)).await? } else { read() };
        for (call, content, is_error) in results {
            if let Some((number, call)) = self.live.notes.call_of(call, turn) {
                let (step, logged) = (call.step(content, is_error), call.logged(number));
                self.log_step_with(engine, step, Some(logged), None).await?;
            }
        }
        let number =
            self.decide(engine, None, |run, context| run.hear_messages(messages, key, context))?;
        Ok((asking, number))
    }

    /// For a conversation that began elsewhere. Its results cannot be trusted, but nor may a rule
    /// take its tools to be uncalled, so each that a rule heeds is logged as having failed.
    async fn doubt_earlier_calls(&mut self, engine: &Engine, asking: Asking) -> Result<Asking> {
        let agent = self.read_agent();
        let rules = Box::pin(agent.compile_rules(engine)).await?.enforced.clone();
        let is_large = asking.request.bytes() > 4 * QUICK_BYTES;
        let find = move || {
            let called = BTreeSet::from_iter(asking.request.tools_called());
            let heeded = called.into_iter().filter(|tool| rules.heeds_calls_of(tool));
            let heeded = Vec::from_iter(heeded.take(MOST_DOUBTED_TOOLS).map(String::from));
            (asking, heeded)
        };
        let (asking, heeded) = if is_large { Box::pin(engine.parse(find)).await? } else { find() };
        for tool in heeded {
            let why = "it was called before this run began, so its result is not known";
            let report = Report {
                kind: StepKind::ToolCall,
                tool_name: Some(tool),
                error: Some(serde_json::Value::from(why).into()),
                ..Report::default()
            };
            Box::pin(self.log_step_with(engine, report, None, None)).await?;
        }
        Ok(asking)
    }

    /// Notes what the client is about to be given, unless the brakes have come on meanwhile.
    pub fn note_answer(
        &mut self,
        engine: &Engine,
        turn: (u64, TurnNote),
        more: Vec<Note>,
    ) -> Result<()> {
        if more.iter().any(|note| matches!(note, Note::Call(_))) {
            self.refuse_dispatch(engine)?;
        }
        let most_bytes = MOST_NOTED_BYTES.min(most_for_one_run(self.charge.account()) / 2);
        let digests = turn.1.digests.clone();
        self.act(engine, |run, context| Ok(run.note_answer(turn, more, most_bytes, context)))?;
        engine.core.digests.add(engine, &digests, self.live.run.id, self.journal.last);
        Ok(())
    }

    /// Compiled once for the agent, however many requests declare it.
    pub async fn declared(
        &self,
        engine: &Engine,
        request: &GuardRequest,
        schema: Option<Json>,
    ) -> Result<Option<Arc<SuppliedSchemas>>> {
        let Some(schema) = schema else { return Ok(None) };
        let tool = ToolSchema { name: request.call.tool_name.clone(), schema };
        self.agent.declared_schema(engine, tool).await.map(Some)
    }

    /// The answer for a client that guards a call which the gateway has just allowed, once under
    /// each name: the hook and the proxy may both ask.
    pub async fn allow_delivered(
        &mut self,
        engine: &Engine,
        call: &ToolCall,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<Verdict>> {
        self.live.refuse_if_stopped()?;
        let named = self.delivered_calls(engine, &call.tool_name, call.args.as_ref()).await?;
        let agent = self.read_agent();
        let is_unasked = |own: &Named| {
            !own.is_asked()
                && !own.call.is_logged
                && own.call.agent_version == agent.config.agent.version
        };
        let Some(Named { number, call, by_other_name }) = named.into_iter().find(is_unasked) else {
            return Ok(None);
        };
        let is_free = self.are_brakes_off(engine)?;
        if !is_free || !agent.has_compiled_rules() {
            return Ok(None);
        }
        let registered = agent.rules().enforced.tools().registered_name(&call.tool_name).is_some();
        let allowed = self.decide(engine, idempotency, |run, _| {
            Ok(run.allow_again((number, call), by_other_name.into(), registered))
        });
        allowed.map(Some)
    }

    /// Logs a client's step, unless the gateway has logged the same turn or call.
    pub(super) async fn log_step_once(
        &mut self,
        engine: &Engine,
        mut report: Report,
        idempotency: Option<Idempotency>,
    ) -> Result<StepAnswer> {
        report = engine.priced(self.live.run.project, report).await?;
        let named = match (&report.tool_name, report.kind) {
            (Some(name), StepKind::ToolCall) => {
                let named = self.delivered_calls(engine, name, report.input.as_ref()).await?;
                let open = named.into_iter().filter(|own| own.is_asked() || !own.call.is_logged);
                open.min_by_key(|own| !own.is_asked())
            }
            _ => None,
        };
        let closed =
            named.as_ref().map(|own| own.call.reported(own.number, own.by_other_name.into()));
        let instead = match named {
            Some(own) if own.call.is_logged => Some(Vec::from_iter(closed.clone())),
            Some(Named { call, .. }) => {
                // Its permit and its approval are for the call as it was delivered.
                (report.tool_name, report.input) = (Some(call.tool_name), Some(call.args));
                report.approval = report.approval.or(call.approval);
                None
            }
            None => self.live.pass_over_turn(&report),
        };
        let Some(events) = instead else {
            return self.log_step_with(engine, report, closed, idempotency).await;
        };
        self.decide(engine, idempotency, |run, _| {
            let (index, late) = (run.run.trace_length.saturating_sub(1), !run.run.is_running());
            Ok((events, StepAnswer { index, late, standing: run.run.standing() }))
        })
    }

    /// Those of this tool with these arguments, oldest first.
    async fn delivered_calls(
        &mut self,
        engine: &Engine,
        tool_name: &str,
        args: Option<&Json>,
    ) -> Result<Vec<Named>> {
        if self.live.notes.calls().next().is_none() {
            return Ok(Vec::new());
        }
        let agent = self.read_agent();
        let tools = Box::pin(agent.compile_rules(engine)).await?.enforced.tools();
        let mut named = Vec::from_iter(self.live.notes.calls().filter_map(|(number, call)| {
            let by_other_name =
                without_model_prefix(&call.tool_name) != without_model_prefix(tool_name);
            (!by_other_name || tools.stands_for(&call.tool_name, tool_name)).then(|| Named {
                number,
                call: call.clone(),
                by_other_name,
            })
        }));
        let texts = named.iter().map(|own| &own.call.args).chain(args);
        let (is_slow, args) =
            (texts.map(|json| json.text().len()).sum::<usize>() > QUICK_BYTES, args.cloned());
        let tool_name = tool_name.to_owned();
        let compare = move || {
            let args = Args::new(args.as_ref()).json;
            let written = before_host_default(&tool_name, &args);
            let forms = Vec::from_iter(written.iter().chain([&args]).map(Comparand::new));
            named.retain(|own| forms.iter().any(|form| form.is(&own.call.args)));
            named
        };
        if is_slow { Box::pin(engine.compute(compare)).await } else { Ok(compare()) }
    }
}
