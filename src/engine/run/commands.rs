//! The commands that need more than one decision: a repeat to look up, or a wait along the way.

use std::sync::Arc;

use super::RunActor;
use crate::domain;
use crate::domain::approval::{Approval, Asked, Decider};
use crate::domain::guard::CallKind;
use crate::domain::guard::{Args, Stage, SuppliedSchemas, ToolCall, ToolSchema};
use crate::domain::id::{ApprovalId, KeyId};
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::record::Idempotency;
use crate::domain::redact::Part;
use crate::domain::run::{
    Checkpoint, CheckpointMark, Choice, Context, GuardRequest, LabelledRun, LiveRun, Matches,
    Recheck, Review, RunEvent, StepAnswer, Verdict,
};
use crate::domain::step::{Decision, Report};
use crate::domain::time::Timestamp;
use crate::engine::{Engine, Result};

impl RunActor {
    pub async fn log_step(
        &mut self,
        engine: &Engine,
        report: Report,
        idempotency: Option<Idempotency>,
    ) -> Result<StepAnswer> {
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        match self.live.notes.is_empty() {
            true => self.log_step_with(engine, report, None, idempotency).await,
            false => Box::pin(self.log_step_once(engine, report, idempotency)).await,
        }
    }

    /// Logs the step as it is, with `more` in the same record.
    pub async fn log_step_with(
        &mut self,
        engine: &Engine,
        report: Report,
        more: Option<RunEvent>,
        idempotency: Option<Idempotency>,
    ) -> Result<StepAnswer> {
        if let Some(id) = report.approval {
            self.fetch_approval(engine, id).await?;
        }
        let report = engine.priced(self.live.run.project, report).await?;
        self.redact_step_ahead(engine, &report).await;
        let compared = match self.live.candidates(&report).filter(|_| !self.is_abridged) {
            Some(open) if open.is_slow() => {
                Some(Box::pin(engine.compute(|| open.compare())).await?)
            }
            open => open.map(|open| open.compare()),
        };
        let matches = compared.map_or_else(Matches::default, |own| self.live.matches(own));
        let allowed = self.live.recall(&report, &matches);
        self.decide(engine, idempotency, |run, context| {
            let (mut events, answer) = run.log_step(report, allowed, &matches, context)?;
            events.extend(more);
            Ok((events, answer))
        })
    }

    pub async fn guard(
        &mut self,
        engine: &Engine,
        key: KeyId,
        request: GuardRequest,
        mut idempotency: Option<Idempotency>,
    ) -> Result<Verdict> {
        if let Some(mut first) = self.journal.first_answer::<Verdict>(engine, idempotency).await? {
            // Arguments with a redacted value were not kept, and a repeat brings the same ones.
            if first.decision() != Decision::Block {
                first.args.get_or_insert_with(|| Args::new(request.call.args.as_ref()).json);
            }
            if self.are_brakes_off(engine)? || first.decision() != Decision::Allow {
                return Ok(first);
            }
            // The brakes are on, so the earlier allow no longer holds. The key keeps that answer.
            idempotency = None;
        }
        if !self.live.notes.is_empty()
            && let Some(allowed) =
                Box::pin(self.allow_delivered(engine, &request.call, idempotency)).await?
        {
            return Ok(allowed);
        }
        self.judge(engine, key, request, None, idempotency).await
    }

    pub(super) fn are_brakes_off(&mut self, engine: &Engine) -> Result<bool> {
        self.decide_once(engine, |run, context| {
            Ok((Vec::new(), run.brake(context).is_none() && run.refuse_dispatch(context).is_ok()))
        })
    }

    /// Puts a call to the rules. `declared` has the schema that came with it.
    pub async fn judge(
        &mut self,
        engine: &Engine,
        key: KeyId,
        GuardRequest { mut call, turn }: GuardRequest,
        declared: Option<Arc<SuppliedSchemas>>,
        idempotency: Option<Idempotency>,
    ) -> Result<Verdict> {
        self.live.refuse_if_execution()?;
        self.live.refuse_if_stopped()?;
        let asked = match turn {
            Some(turn)
                if call.args.as_ref().is_some_and(|args| args.text().len() > QUICK_BYTES) =>
            {
                let call = call.clone();
                Box::pin(engine.compute(move || Asked::new(&turn, &call))).await?
            }
            turn => turn.and_then(|turn| Asked::new(&turn, &call)),
        };
        let sent = [(call.args.as_ref(), Part::Args), (call.context.as_ref(), Part::Context)];
        self.redact_ahead(engine, sent).await;
        let stage = (Stage::Proposed, None);
        let assessed = self.assess_declared(engine, &call, CallKind::Tool, stage, declared).await?;
        let (assessment, position) = (&assessed.assessment, self.live.position());
        let replay_needs_it = assessment.reads_clock
            || assessment.is_counted()
            || assessed.histories.are_read()
            || call.context.is_some();
        let mut now = Timestamp::default();
        let verdict =
            self.decide_by_rules(engine, assessed, idempotency, |run, rules, context| {
                now = context.now;
                run.guard(&call, (key, asked), rules, context)
            })?;
        self.hear(now);
        engine.core.metrics.decided(verdict.decision());
        if verdict.decision() == Decision::Allow && replay_needs_it {
            call.args.clone_from(&verdict.args);
            self.live.remember(call, now, position);
        }
        Ok(verdict)
    }

    pub async fn save_checkpoint(
        &mut self,
        engine: &Engine,
        state: Json,
        cursor: Option<u64>,
        idempotency: Option<Idempotency>,
    ) -> Result<CheckpointMark> {
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        self.decide(engine, idempotency, |run, context| {
            run.save_checkpoint(Checkpoint { state, cursor, updated_at: context.now })
        })
    }

    /// Expires approval `only`, or else any, if it is overdue. Gives how many were.
    pub fn expire_due(&mut self, engine: &Engine, only: Option<ApprovalId>) -> Result<u64> {
        self.decide(engine, None, |run, context| {
            let events = run.expire_due(only, context);
            let count = events.iter().filter(|e| matches!(e, RunEvent::Approval(..))).count();
            Ok((events, count as u64))
        })
    }

    /// The approval as it stands at this instant.
    pub async fn approval(&mut self, engine: &Engine, id: ApprovalId) -> Result<Arc<Approval>> {
        self.fetch_approval(engine, id).await?;
        self.expire_due(engine, Some(id))?;
        Ok(self.live.approval(id)?.clone())
    }

    pub async fn decide_approval(
        &mut self,
        engine: &Engine,
        id: ApprovalId,
        by: Decider,
        review: Review,
        idempotency: Option<Idempotency>,
    ) -> Result<Arc<Approval>> {
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        let asked = self.approval(engine, id).await?;
        // Rules that have changed since it was asked for may need more approvers. An execution's
        // step is denied in that case, and its agent asks again.
        let may_need_more = asked.is_pending()
            && asked.step.is_none()
            && !self.is_abridged
            && self.read_agent().config.agent.updated_at >= asked.created_at;
        let (args, stage) = match &review.choice {
            Choice::Approve { edited_args: Some(args) } => (args, Stage::Edited),
            Choice::Approve { .. } if may_need_more => (asked.current_args(), Stage::Approved),
            Choice::Approve { .. } | Choice::Deny => {
                return self.decide(engine, idempotency, |run, context| {
                    run.review(id, by, &review, None, context)
                });
            }
        };
        let call = self.call_of(engine, &asked, args).await?;
        let mut assessed =
            self.assess(engine, &call, CallKind::Tool, (stage, Some(asked.created_at))).await?;
        assessed.replaced = &asked.slots;
        // It may have run out during that wait.
        self.expire_due(engine, Some(id))?;
        let recheck = if stage == Stage::Edited { Recheck::Edited } else { Recheck::Unedited };
        self.decide_by_rules(engine, assessed, idempotency, |run, rules, context| {
            run.review(id, by, &review, Some(recheck(rules)), context)
        })
    }

    pub async fn claim(
        &mut self,
        engine: &Engine,
        id: ApprovalId,
        idempotency: Option<Idempotency>,
    ) -> Result<Json> {
        self.refuse_if_ancestor_erased()?;
        if let Some(first) = self.journal.first_answer::<Json>(engine, idempotency).await? {
            self.refuse_dispatch(engine)?;
            if first != Json::null() {
                return Ok(first);
            }
            // They held a redacted value, so only the approval has them, until it closes.
            let approval = self.approval(engine, id).await?;
            let args = approval.approved_args().filter(|_| !approval.progress.is_redacted);
            return Ok(args.ok_or(domain::Error::AlreadyClaimed)?.clone());
        }
        let approval = self.approval(engine, id).await?;
        self.live.refuse_if_execution()?;
        let args = approval.approved_args().unwrap_or(&approval.args);
        let call = self.call_of(engine, &approval, args).await?;
        let stage = (Stage::Approved, Some(approval.created_at));
        let assessed = self.assess(engine, &call, CallKind::Tool, stage).await?;
        self.refuse_dispatch(engine)?;
        self.decide_by_rules(engine, assessed, idempotency, |run, rules, context| {
            run.claim(id, rules, context)
        })
    }

    /// The call that asked for the approval, with these arguments.
    async fn call_of(
        &mut self,
        engine: &Engine,
        approval: &Approval,
        args: &Json,
    ) -> Result<ToolCall> {
        let context =
            match approval.progress.redacted.as_ref().and_then(|own| own.real_context.clone()) {
                None => self.step_at(engine, approval.step_index).await?.report.context.clone(),
                real => real,
            };
        Ok(ToolCall { tool_name: approval.tool_name.clone(), args: Some(args.clone()), context })
    }

    /// Whether the brakes still let something go ahead that was granted earlier.
    pub fn refuse_dispatch(&mut self, engine: &Engine) -> Result<()> {
        Ok(self.decide_once(engine, |run, context| Ok(run.recheck_brakes(context)))??)
    }

    /// Commits a command whose answer is the run as it then stands.
    pub async fn change(
        &mut self,
        engine: &Engine,
        idempotency: Option<Idempotency>,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Vec<RunEvent>, domain::Error>,
    ) -> Result<LabelledRun> {
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        let mut changed = self.labelled();
        self.decide(engine, idempotency, |run, context| {
            let events = decide(run, context)?;
            events.iter().for_each(|event| changed.apply(event, context.now));
            Ok((events, changed))
        })
    }

    /// Marks the reservations that have run out. Gives how many there were.
    pub fn lapse_due(&mut self, engine: &Engine) -> Result<u64> {
        if self.live.holds.is_empty() {
            return Ok(0);
        }
        self.decide_once(engine, |run, context| {
            let events = run.lapse_due(context.now);
            let count = events.len() as u64;
            Ok((events, count))
        })
    }

    pub async fn supply_schemas(
        &mut self,
        engine: &Engine,
        schemas: Arc<[ToolSchema]>,
        compiled: Arc<SuppliedSchemas>,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        self.decide(engine, idempotency, |run, _| {
            run.refuse_if_execution()?;
            run.refuse_if_stopped()?;
            Ok((vec![RunEvent::SchemasSupplied(schemas.clone())], ()))
        })?;
        self.schemas = Some(self.agent.keep_run_schemas(schemas, Some(compiled)));
        Ok(())
    }

    /// Gives the number of runs erased: none, if it ended at or after `before`.
    pub async fn erase(&mut self, engine: &Engine, before: Timestamp) -> Result<u64> {
        if self.live.run.ended_at.is_some_and(|ended_at| ended_at >= before) {
            return Ok(0);
        }
        if !self.live.run.is_running() && self.is_needed_below(engine).await? {
            let why = "this run has a child that is still running; halt or end that first";
            return Err(domain::Error::Conflict(why.into()).into());
        }
        self.decide_once(engine, |run, context| Ok((run.erase(context)?, 1)))
    }

    /// Notes a sign of life that writes nothing.
    pub fn hear(&mut self, now: Timestamp) {
        self.heard_at = now;
    }

    /// Gives the number of runs ended: one or none.
    pub fn fail_if_idle(&mut self, engine: &Engine) -> Result<u64> {
        // Calls that wrote nothing are forgotten by a restart, and were not timed before the
        // agent had a timeout, so either gives the run a full term.
        let heard_at = self.heard_at.max(engine.core.opened_at);
        self.decide(engine, None, |run, context| {
            let events = run.end_if_idle(heard_at.max(context.agent.updated_at), context);
            let failed = u64::from(!events.is_empty());
            Ok((events, failed))
        })
    }
}
