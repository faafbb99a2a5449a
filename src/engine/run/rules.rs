//! Putting one call to the agent's rules. Runs and executions both do it here.

use std::sync::Arc;

use serde::Serialize;

use super::RunActor;
use crate::domain;
use crate::domain::counter::Slot;
use crate::domain::guard::{Assessment, CallKind, Evaluation, Proposal, Stage, ToolCall};
use crate::domain::record::Idempotency;
use crate::domain::run::{Context, CountedSoFar, Decided, LiveRun};
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::panics::deciding;
use crate::engine::{Engine, Result};

/// What the rules say of a call by itself, under the agent's current version.
pub(super) struct Assessed<'a> {
    pub assessment: Assessment,
    /// What the call took before an approver edited it.
    pub replaced: &'a [Slot],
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
        (stage, proposed_at): (Stage, Option<Timestamp>),
    ) -> Result<Assessed<'a>> {
        loop {
            let (mut agent, now) = (self.read_agent(), engine.now());
            let at = proposed_at.unwrap_or(now);
            let proposal = Proposal { call, kind, stage, at, schemas: self.schemas.as_deref() };
            let assessment = match agent.rules.get().filter(|rules| !rules.is_slow(proposal)) {
                Some(rules) => deciding(|| rules.assess(proposal))?,
                None => {
                    let (agent, call, schemas) =
                        (agent.clone(), call.clone(), self.schemas.clone());
                    Box::pin(engine.compute(move || {
                        let schemas = schemas.as_deref();
                        agent.rules().assess(Proposal { call: &call, kind, stage, at, schemas })
                    }))
                    .await?
                }
            };
            if assessment.reads_history() {
                Box::pin(self.update_history(engine, &agent)).await?;
            }
            // The agent may have changed during either wait.
            let rules_version = agent.rules_version;
            if !self.agent.is_current(&agent) {
                agent = self.read_agent();
            }
            if agent.rules_version == rules_version {
                return Ok(Assessed {
                    assessment,
                    replaced: &[],
                    name: &call.tool_name,
                    agent,
                    now,
                });
            }
        }
    }

    /// Weighs the call against the counters, decides and commits, all under one lock.
    pub(super) fn decide_by_rules<Answer: Serialize>(
        &mut self,
        engine: &Engine,
        Assessed { assessment, replaced, name, agent, now }: Assessed,
        idempotency: Option<Idempotency>,
        decide: impl FnOnce(&LiveRun, Evaluation, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let mut sources = self.sources(agent, assessment.reads_shared_counters());
        let mut inputs = self.lock(engine, &mut sources, now);
        let mut none = Default::default();
        let histories = self.history.as_mut().map_or(&mut none, |own| &mut own.histories);
        let (events, answer) = deciding(|| {
            let (now, counters) = (inputs.now, inputs.counters());
            let so_far = CountedSoFar { histories, counters, replaced, now };
            let evaluation = self.live.weigh(name, assessment, so_far);
            decide(&self.live, evaluation, inputs.context(engine))
        })??;
        self.commit(engine, inputs, events, idempotency, &answer);
        Ok(answer)
    }
}
