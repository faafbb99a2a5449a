//! Putting one call to the agent's rules. Runs and executions both do it here.

use std::sync::Arc;

use serde::Serialize;

use super::RunActor;
use super::history::Histories;
use crate::domain;
use crate::domain::counter::Slot;
use crate::domain::guard::{
    Assessment, CallKind, Evaluation, Proposal, Stage, SuppliedSchemas, ToolCall,
};
use crate::domain::record::Idempotency;
use crate::domain::run::{Context, CountedSoFar, Decided, LiveRun};
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::{Engine, Result};

/// What the rules say of a call before it is weighed, under the agent's current version.
pub(super) struct Assessed<'a> {
    pub assessment: Assessment,
    /// What the call took before an approver edited it.
    pub replaced: &'a [Slot],
    pub histories: Histories,
    name: &'a str,
    agent: Arc<Published>,
    now: Timestamp,
}

impl RunActor {
    /// Does all that may take a while. Pass the result to `decide_by_rules` with no wait between.
    /// `proposed_at` is for a call that is past its first stage.
    pub(super) async fn assess<'a>(
        &mut self,
        engine: &Engine,
        call: &'a ToolCall,
        kind: CallKind,
        stage: (Stage, Option<Timestamp>),
    ) -> Result<Assessed<'a>> {
        self.assess_declared(engine, call, kind, stage, None).await
    }

    /// The same for a call that must also pass a schema which came with it.
    pub(super) async fn assess_declared<'a>(
        &mut self,
        engine: &Engine,
        call: &'a ToolCall,
        kind: CallKind,
        (stage, proposed_at): (Stage, Option<Timestamp>),
        declared: Option<Arc<SuppliedSchemas>>,
    ) -> Result<Assessed<'a>> {
        self.refuse_if_abridged()?;
        let name = &call.tool_name;
        loop {
            let mut agent = self.read_agent();
            if !agent.has_compiled_rules() {
                Box::pin(agent.compile_rules(engine)).await?;
            }
            let schemas = match &self.schemas {
                Some(own) => Some(own.compiled(engine, self.live.run.project).await?),
                None => None,
            };
            let schemas = match (&declared, schemas) {
                (Some(declared), Some(own)) => Some(Arc::new(declared.besides(own))),
                (declared, own) => declared.clone().or(own),
            };
            let read = agent.rules().histories_read(kind, name, self.live.run.membership());
            let mut histories = self.histories(engine, &agent, read).await?;
            let now = engine.now();
            let proposed_at = proposed_at.unwrap_or(now);
            let proposal = Proposal {
                stage,
                proposed_at,
                run: Some((&self.live.run, &self.live.labels)),
                schemas: schemas.as_deref(),
                work: Proposal::QUICK_WORK,
                ..Proposal::new(call, kind, now)
            };
            let quick = match agent.rules().is_slow(proposal) {
                true => None,
                false => Some(deciding(|| agent.rules().assess(proposal, &histories.pasts()))?),
            };
            let mut assessment;
            if let Some(quick) = quick.filter(|own| !own.needs_more_work) {
                assessment = quick;
            } else {
                let (agent, call) = (agent.clone(), call.clone());
                let run = self.labelled();
                (assessment, histories) = Box::pin(engine.compute(move || {
                    let (run, schemas) = (Some((&run.run, &run.labels)), schemas.as_deref());
                    let proposal = Proposal {
                        stage,
                        proposed_at,
                        run,
                        schemas,
                        ..Proposal::new(&call, kind, now)
                    };
                    (agent.rules().assess(proposal, &histories.pasts()), histories)
                }))
                .await?;
            }
            assessment.counts_in_history |=
                engine.core.watched.includes(self.live.run.project, name);

            // The agent may have changed during any of those waits.
            let rules_version = agent.rules_version;
            if !self.agent.is_current(&agent) {
                agent = self.read_agent();
            }
            if agent.rules_version == rules_version {
                return Ok(Assessed { assessment, replaced: &[], histories, name, agent, now });
            }
        }
    }

    /// Weighs the call against the counters, decides and commits, all under one lock.
    pub(super) fn decide_by_rules<Answer: Serialize + 'static>(
        &mut self,
        engine: &Engine,
        Assessed { assessment, replaced, mut histories, name, agent, now }: Assessed,
        idempotency: Option<Idempotency>,
        decide: impl FnOnce(&LiveRun, Evaluation, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let mut sources = self.sources(agent, assessment.reads_shared_counters());
        let mut inputs = self.lock(engine, &mut sources, now);
        let decided = deciding(|| {
            let so_far = CountedSoFar { now: inputs.now, counters: inputs.counters(), replaced };
            let evaluation = self.live.weigh(name, assessment, &mut histories.pasts(), so_far);
            decide(&self.live, evaluation, inputs.context(engine))
        })?;
        // Its own goes back first, so that it hears of what is committed. Other runs wait until then.
        self.history = histories.own.take().or(self.history.take());
        let (events, answer) = decided?;
        self.refuse_if_no_room(&mut inputs, &events)?;
        self.commit(engine, inputs, events, idempotency, &answer);
        Ok(answer)
    }
}
