//! A child run's hold on its ancestors.
//!
//! For the length of each of its messages a child takes the turn of every ancestor, nearest
//! first. Waits go only upward, so nothing deadlocks, and no one else can spend from those budgets
//! between a decision and its record.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::registry::Entry;
use super::{BudgetOwner, RunActor};
use crate::domain::Error;
use crate::domain::run::{Run, SharedCaps};
use crate::engine::{Engine, Result};

pub(super) struct Borrowed {
    entry: Arc<Entry>,
    /// Never `None`.
    turn: OwnedMutexGuard<Option<RunActor>>,
}

impl Borrowed {
    pub fn actor(&mut self) -> Option<&mut RunActor> {
        self.turn.as_mut()
    }
}

impl RunActor {
    /// Halts the run if one of them has stopped it. An ancestor that has been erased is left out:
    /// that happens only once all below it have stopped.
    pub(super) async fn borrow_ancestors(&mut self, engine: &Engine) -> Result<()> {
        for id in self.live.run.shares().ancestors.clone() {
            let entry = engine.core.runs.entry(id);
            let mut turn = entry.mailbox.turn().await;
            if turn.is_none() {
                *turn = RunActor::load(engine, id).await?;
            }
            let Some(ancestor) = turn.as_ref().filter(|ancestor| !ancestor.erased) else {
                continue;
            };
            self.rest_on(ancestor.journal.last);
            self.ancestors.push(Borrowed { entry, turn });
        }
        (self.live.run.orphaned_by(self.ancestors()))
            .map_or(Ok(()), |reason| self.act(engine, |run, context| Ok(run.halt(reason, context))))
    }

    pub(super) fn release_ancestors(&mut self, engine: &Engine) {
        for Borrowed { entry, mut turn } in self.ancestors.drain(..).rev() {
            turn.iter_mut().for_each(|ancestor| entry.note_use(engine, ancestor));
        }
    }

    /// Nearest first, while it handles a message.
    pub fn ancestors(&self) -> impl Iterator<Item = &Run> {
        self.ancestors.iter().flat_map(|ancestor| &*ancestor.turn).map(|actor| &actor.live.run)
    }

    /// Adds its ancestors to `shared_caps`, and those of their agents that have budgets to `owners`.
    pub(super) fn add_ancestors(
        &mut self,
        shared_caps: &mut SharedCaps,
        owners: &mut Vec<BudgetOwner>,
    ) {
        let ancestors = self.ancestors.iter_mut().filter_map(Borrowed::actor);
        let seq = ancestors.map(|ancestor| ancestor.share_caps(shared_caps, owners)).max();
        self.rest_on(seq.unwrap_or(0));
    }

    /// What a new child of this run would share with its ancestors.
    pub(in crate::engine) fn caps_for_child(&mut self) -> (SharedCaps, Vec<BudgetOwner>) {
        let (mut shared_caps, mut owners) = Default::default();
        let seq = self.share_caps(&mut shared_caps, &mut owners);
        self.rest_on(seq);
        self.add_ancestors(&mut shared_caps, &mut owners);
        (shared_caps, owners)
    }

    /// Adds this run to what a descendant sees. Gives the record of its agent's version.
    fn share_caps(&self, shared_caps: &mut SharedCaps, owners: &mut Vec<BudgetOwner>) -> wal::Seq {
        let (agent, run) = (self.agent.published(), &self.live.run);
        shared_caps.add_ancestor(run, &agent.config.agent);
        if agent.has_budgets() {
            owners.push(BudgetOwner::new(
                &self.agent,
                agent.clone(),
                run.shares().subject.as_ref(),
            ));
        }
        agent.seq
    }

    /// Without all its ancestors, a run could spend past their caps, or act after they halted.
    pub fn refuse_if_ancestor_erased(&self) -> Result<(), Error> {
        if self.ancestors.len() < self.live.run.shares().ancestors.len() {
            return Err(Error::Conflict("a run that this one works for has been erased".into()));
        }
        Ok(())
    }

    /// Whether any descendant still runs, and so still spends from this run's budget.
    pub async fn is_needed_below(&self, engine: &Engine) -> Result<bool> {
        let run = &self.live.run;
        if !run.shares().has_children {
            return Ok(false);
        }
        let id = run.id;
        Ok(!engine.query_all_appended(move |view| view.running_descendants(id)).await?.is_empty())
    }
}
