//! A child run's hold on its ancestors.
//!
//! For the length of each of its messages a child takes the turn of every ancestor, nearest
//! first. Waits go only upward, so nothing deadlocks, and no one else can spend from those budgets
//! between a decision and its record.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::RunActor;
use super::registry::Entry;
use crate::domain::Error;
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
        let mut orphaned = None;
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
            orphaned = orphaned.or(ancestor.live.run.status.passed_down());
            self.ancestors.push(Borrowed { entry, turn });
        }
        orphaned
            .map_or(Ok(()), |reason| self.act(engine, |run, context| Ok(run.halt(reason, context))))
    }

    pub(super) fn release_ancestors(&mut self, engine: &Engine) {
        for Borrowed { entry, mut turn } in self.ancestors.drain(..).rev() {
            turn.iter_mut().for_each(|ancestor| entry.note_use(engine, ancestor));
        }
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
