//! Where each agent's shadow lately decided otherwise, so that listing those calls reads no other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::index::Window;
use super::tables::{DISAGREEMENTS, Key, Rows, View};
use crate::domain::id::{AgentId, Id, RunId};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;

/// Points at a step. It holds no user's text, and so may outlast an erased run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Disagreement {
    pub run: RunId,
    pub step_index: u64,
}

impl Disagreement {
    pub(super) const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

    pub(super) fn key(self, agent: AgentId, at: Timestamp) -> Key {
        Key::of(agent).and(at.millis()).and(self.run.ordinal()).and(self.step_index)
    }
}

impl View {
    /// Newest first, without those of erased runs.
    pub fn disagreements(
        &self,
        agent: AgentId,
        window: Window,
    ) -> Result<Vec<Disagreement>, Error> {
        let kept = self.scan(DISAGREEMENTS, Key::of(agent).prefix())?.rev().map(|row| {
            let (_, found) = row?;
            Ok(self.run_row(found.run)?.map(|_| found))
        });
        let kept = kept.filter_map(Result::transpose);
        kept.skip(window.skip as usize).take(window.take as usize).collect()
    }

    pub fn step_of(&self, found: Disagreement) -> Result<Option<(Disagreement, Step)>, Error> {
        let step = self.steps(found.run, found.step_index)?.into_iter().next();
        Ok(step.map(|step| (found, step)))
    }
}
