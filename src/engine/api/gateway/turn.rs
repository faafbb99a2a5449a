//! One request to the gateway, from its history to its answer.
//!
//! ```text
//! begin ─▶ hold ═▶ (the provider) ─▶ settle ─▶ guard ─▶ deliver ═▶ (the client)
//!           ▲                                    │
//!           └────────── after a block ───────────┘
//! ```
//!
//! Only the steps before a double arrow wait for the disk, so a turn takes two syncs.

use super::Conversant;
use crate::domain;
use crate::domain::access::{Drive, May};
use crate::domain::conversation::{DeliveredCall, Digest, Note, TurnNote};
use crate::domain::guard::{ToolCall, ToolSchema};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::llm::{Delivered, Exchange};
use crate::domain::record::Fingerprint;
use crate::domain::run::{GuardRequest, LlmCall, Status, Verdict};
use crate::domain::step::Report;
use crate::engine::api::brakes::stop_signals;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::live::signals::Listener;
use crate::engine::mailbox::Reply;
use crate::engine::run::{Asking, RunActor};
use crate::engine::{Engine, Error, MeteredCall, Result};

/// A tool call of the model's, with the schema that the request declares for it.
#[derive(Clone)]
pub struct Proposed {
    pub request: GuardRequest,
    pub schema: Option<Json>,
}

pub struct Turn {
    engine: Engine,
    pub who: Conversant,
    pub run: RunId,
    /// Its note's number, and its request's key.
    note: (u64, Fingerprint),
    model: String,
    stops: Listener,
    repeat: Repeat,
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(super) enum Begun {
    Turn(Turn, Exchange),
    /// The run may be that of another conversation, so the request needs a new one.
    OtherConversation(Asking),
}

/// Leads a repeat of the request to the same run, unless it has been answered.
struct Repeat(Option<(Engine, Digest, RunId)>);

impl Drop for Repeat {
    fn drop(&mut self) {
        if let Some((engine, digest, run)) = &self.0 {
            engine.core.digests.add(engine, &[*digest], *run, 0);
        }
    }
}

impl Turn {
    /// `by_history` if only the request's earlier answers have led to the run.
    pub(super) async fn begin(
        engine: &Engine,
        who: Conversant,
        (run, by_history): (RunId, bool),
        asking: Asking,
        unanswered: Option<Digest>,
    ) -> Result<Begun> {
        let (caller, mut repeat) =
            (*who.caller, Repeat(unanswered.map(|own| (engine.clone(), own, run))));
        let begin = async move |actor: &mut RunActor, engine: &Engine| {
            if by_history && !actor.live.is_continued_by(&asking.request, &asking.leads) {
                repeat.0.take();
                return Ok(Begun::OtherConversation(asking));
            }
            if let Err(refusal) = who.enter(actor, engine) {
                if matches!(refusal, Error::Refused(domain::Error::KillSwitch(_))) {
                    // Its results are of calls that have run, and so are still logged.
                    _ = actor.hear_request(engine, asking).await;
                }
                return Err(refusal);
            }
            let stops = actor.listen(engine, stop_signals);
            let (asking, number) = actor.hear_request(engine, asking).await?;
            let (engine, note) = (engine.clone(), (number, asking.request.key()));
            let model = asking.request.models.first().cloned().unwrap_or_default();
            let turn = Self { engine, who, run, note, model, stops, repeat };
            Ok(Begun::Turn(turn, actor.exchange_for(asking)))
        };
        engine.durable_if_refused(engine.ask_run(Some(caller), run, Ticket::EXEMPT, begin)).await
    }

    /// Holds a call's worst case, durably, with all that the turn has recorded before.
    pub fn hold(
        &self,
        call: LlmCall,
        if_interrupted: Report,
    ) -> impl Future<Output = Result<MeteredCall>> + use<> {
        let (engine, run) = (self.engine.clone(), self.run);
        let (caller, wait) = (self.who.caller, self.who.settings().wait());
        async move { engine.meter_call(caller, run, call, wait, if_interrupted).await }
    }

    /// Resolves, with why, once the run is halted or its agent is killed or deleted. It may be
    /// dropped and called again.
    pub async fn stopped(&mut self) -> Error {
        loop {
            self.stops.raised().await;
            let look = self.engine.ask_run(
                None,
                self.run,
                Ticket::of_item(Lane::Urgent),
                async |run, engine| {
                    let stops = run.listen(engine, stop_signals);
                    Ok((run.check_brakes(engine, true)?, stops))
                },
            );
            // The call is cut at once, and its settling waits for the disk.
            match Box::pin(look.early()).await.0 {
                Ok((Status::Running | Status::Completed, stops)) => self.stops = stops,
                Ok((status, _)) => return domain::Error::RunStopped(status).into(),
                Err(error) => return error,
            }
            if let Err(error) = self.who.handle.published().config.agent.refuse_if_deleted() {
                return error.into();
            }
        }
    }

    /// For a call that was refused because the brakes are on.
    pub async fn why_stopped(&self) -> Error {
        let look = self.engine.ask_run(None, self.run, Ticket::EXEMPT, async |run, engine| {
            run.check_brakes(engine, true)
        });
        let stopped = |status| domain::Error::RunStopped(status).into();
        look.durable(&self.engine).await.map_or_else(|error| error, stopped)
    }

    /// Waits until all that the turn has recorded is durable.
    pub async fn sync(&self) -> Result<()> {
        Ok(self.engine.core.log.wait(self.engine.core.log.appended()).await?)
    }

    /// Charges a call and judges the tool calls that it gave. Nothing may reach the client on the
    /// strength of this until `deliver` has returned.
    pub async fn settle_and_guard(
        &self,
        call: MeteredCall,
        report: Report,
        proposed: Vec<Proposed>,
    ) -> Result<Vec<Verdict>> {
        let key = self.who.caller.key;
        let guard = async move |run: &mut RunActor, engine: &Engine| {
            let mut verdicts = Vec::with_capacity(proposed.len());
            for Proposed { request, schema } in proposed {
                let declared = run.declared(engine, &request, schema).await?;
                let verdict = run.judge(engine, key, request, declared, None).await?;
                if !run.live.run.is_running() {
                    return Err(domain::Error::RunStopped(verdict.standing.status).into());
                }
                verdicts.push(verdict);
            }
            Ok(verdicts)
        };
        self.engine.durable_if_refused(call.settle_then(report, guard)).await
    }

    /// Records, durably, the answer that the client is about to get. `tokens` are its last try's.
    pub async fn deliver(
        &mut self,
        answer: Delivered,
        calls: Vec<DeliveredCall>,
        tokens: u64,
    ) -> Result<()> {
        if !self.engine.is_still_valid(&self.who.caller) {
            return Err(domain::Error::Forbidden("this key is no longer valid".into()).into());
        }
        let ((number, request), Delivered { keys, kept, measured, .. }) = (self.note, answer);
        let digests = keys.iter().map(|key| self.who.speaker.digest(key)).collect();
        let model = self.model.clone();
        let turn =
            (number, TurnNote { request, digests, measured, unreported_tokens: tokens, model });
        let kept = kept.into_iter().map(|own| Note::Kept(Box::new(own)));
        let more = kept.chain(calls.into_iter().map(Note::Call)).collect();
        let note = self.engine.ask_run(None, self.run, Ticket::EXEMPT, async move |run, engine| {
            run.note_answer(engine, turn, more)
        });
        note.durable(&self.engine).await?;
        self.repeat.0 = None;
        Ok(())
    }
}

impl Engine {
    /// Guards a call that comes with a schema of its own, which it must pass too.
    pub async fn guard_declared(
        &self,
        who: &Conversant,
        run: RunId,
        request: impl Into<GuardRequest>,
        schema: Option<Json>,
    ) -> Result<Verdict> {
        let (request, key) = (request.into(), who.caller.key);
        self.on_run(*who.caller, run, Lane::Write, async move |run, engine| {
            let declared = run.declared(engine, &request, schema).await?;
            run.judge(engine, key, request, declared, None).await
        })
        .await
    }

    /// The same for a call to an MCP server, which the gateway may have judged and counted already.
    pub async fn guard_listed(
        &self,
        caller: May<Drive>,
        run: RunId,
        call: ToolCall,
        schema: Option<Json>,
    ) -> Result<Verdict> {
        self.on_run(*caller, run, Lane::Write, async move |run, engine| {
            if let Some(allowed) = run.allow_delivered(engine, &call, None).await? {
                return Ok(allowed);
            }
            let request = call.into();
            let declared = run.declared(engine, &request, schema).await?;
            run.judge(engine, caller.key, request, declared, None).await
        })
        .await
    }

    /// Why an approver's edit fails the schema that came with the call, if it does.
    pub async fn misfit(
        &self,
        who: &Conversant,
        tool: ToolSchema,
        args: Json,
    ) -> Result<Option<String>> {
        let name = tool.name.clone();
        let schemas = who.handle.declared_schema(self, tool).await?;
        self.compute(move || Some(schemas.check(&name, &args)?.err()?.reason)).await
    }

    /// A refusal goes to the client at once. An answer leads to a later step, which waits for it.
    async fn durable_if_refused<T>(&self, reply: Reply<T>) -> Result<T> {
        let (answer, rests_on) = reply.early().await;
        if answer.is_err() {
            self.core.log.wait(rests_on).await?;
        }
        answer
    }
}
