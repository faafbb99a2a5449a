//! Erasing all that is kept about one subject.
//!
//! It takes many records. Runs go last, since they lead to the rest, so that a repeat finishes
//! whatever a crash has cut short.

use crate::domain::Error;
use crate::domain::access::{Administer, Key, May};
use crate::domain::audit::{Act, Action};
use crate::domain::budget::HaltReason;
use crate::domain::id::{ProjectId, RunId};
use crate::domain::spending::Subject;
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};
use crate::store::OfSubject;

/// So that no record is large.
const EXTRACTIONS_PER_RECORD: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ErasedSubject {
    /// Durable executions too.
    pub runs: u64,
    pub extractions: u64,
    pub keys: u64,
    /// By then, the wipe that takes its bytes out of the data folder has begun.
    pub wipe_begins_by: Timestamp,
}

impl Engine {
    /// Revokes the subject's keys, halts its runs, and erases those runs and its extractions.
    pub async fn erase_subject(
        &self,
        caller: May<Administer>,
        subject: Subject,
    ) -> Result<ErasedSubject> {
        let (project, _ticket) = (caller.project, self.admit(Lane::Urgent).await?);
        let mut found = self.find_subject(project, &subject).await?;
        let keys = self.erase_keys_of(caller, subject.clone(), &found).await?;
        // Until they had stopped, its runs and keys could start more.
        if keys > 0 || !found.unsettled.is_empty() {
            self.settle_runs(&found.unsettled).await?;
            found = self.find_subject(project, &subject).await?;
            self.settle_runs(&found.unsettled).await?;
        }
        if found.has_running_extraction {
            let why = "a call to `/execute` for this subject is still running; its runs are \
                       halted, so repeat this request once that has ended";
            return Err(Error::Conflict(why.into()).into());
        }
        for ids in found.extractions.chunks(EXTRACTIONS_PER_RECORD) {
            self.erase_extractions(project, ids.to_vec());
        }
        let erase = async |run: &mut RunActor, engine: &Engine| {
            // A new turn or a top-up may have resumed it.
            halt(run, engine)?;
            run.erase(engine, Timestamp::MAX).await
        };
        let runs = self.ask_each(found.runs.iter().map(|&id| (id, erase)).collect()).await?;
        self.query_all_appended(|_| Ok(())).await?;
        let extractions = found.extractions.len() as u64;
        Ok(ErasedSubject { runs, extractions, keys, wipe_begins_by: self.next_wipe_by() })
    }

    async fn find_subject(&self, project: ProjectId, subject: &Subject) -> Result<OfSubject> {
        let subject = subject.clone();
        self.query_all_appended(move |view| view.of_subject(project, &subject)).await
    }

    /// Gives their number. The audit entry is in their record, so nothing is erased without it.
    async fn erase_keys_of(
        &self,
        caller: May<Administer>,
        subject: Subject,
        found: &OfSubject,
    ) -> Result<u64> {
        let (runs, extractions) = (found.runs.len(), found.extractions.len());
        let erase = self.ask_project(caller.project, Ticket::EXEMPT, async move |actor, engine| {
            let own = actor.keys.iter().filter(|key| key.subject.as_ref() == Some(&subject));
            let revoked_at = |key: &Key| key.revoked_at.or(Some(engine.now()));
            let erased = |key: &Key| Key { revoked_at: revoked_at(key), ..key.without_subject() };
            let keys = Vec::from_iter(own.map(erased));
            let count = keys.len();
            if runs + extractions + count > 0 {
                // The entry is kept for ever, so it holds nothing that is made from the name.
                let counts = format!("runs {runs}, executions {extractions}, keys {count}");
                actor
                    .journal
                    .audit(Act::new(&caller, Action::SubjectErased, caller.project).detail(counts));
                actor.commit(engine, None, keys, None, &());
            }
            Ok(count as u64)
        });
        erase.await
    }

    /// Halts them, and tells their children, parents and sessions.
    async fn settle_runs(&self, runs: &[RunId]) -> Result<()> {
        let stop = async |run: &mut RunActor, engine: &Engine| halt(run, engine).map(|()| 1);
        self.ask_each(runs.iter().map(|&id| (id, stop)).collect()).await?;
        for &id in runs {
            let look = async |run: &mut RunActor, _: &Engine| Ok(run.live.run.clone());
            let run = match self.ask_run(None, id, Ticket::EXEMPT, look).early().await.0 {
                Err(error) if error.is_not_found() => continue,
                run => run?,
            };
            if run.execution.is_some() {
                self.wake(id).await;
            }
            if run.shares().has_children {
                self.halt_descendants(id).await?;
            }
        }
        Ok(())
    }
}

fn halt(run: &mut RunActor, engine: &Engine) -> Result<()> {
    run.act(engine, |run, context| Ok(run.halt(HaltReason::Manual, context)))
}
