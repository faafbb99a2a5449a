//! What a restore changes. The backup cannot know what ran after it was taken, so no approval
//! that was open in it may be used until a person has looked again.

use std::collections::BTreeMap;

use super::Round;
use crate::domain::approval::Approval;
use crate::domain::id::{Id, RunId};
use crate::domain::json::Json;
use crate::domain::record::Scope;
use crate::domain::run::{Run, Status};
use crate::store::index::{Tag, Window, select};
use crate::store::tables::{APPROVALS, Key, RECEIPTS, RUNS, Rows};
use crate::store::{Error, first_answer};

impl Round<'_> {
    pub(super) fn reopen_approvals(&mut self) -> Result<(), Error> {
        assert_eq!(self.records, 1, "a restore is the first record after its backup");
        let mut granted = BTreeMap::<RunId, Vec<u64>>::new();
        for ordinal in select(&self.writer, &[Tag::ApprovalOpen], Window::ALL)?.items {
            let before = self.writer.require(APPROVALS, &Key::number(ordinal))?;
            if may_still_call(&self.writer.require(RUNS, &Key::of(before.run))?.run) {
                self.replace_approval(Some(&before), Some(&before.clone().reopened(self.now)))?;
                if before.signatures().next().is_some() {
                    granted.entry(before.run).or_default().push(ordinal);
                }
            }
        }
        granted.into_iter().try_for_each(|(run, approvals)| self.forget_grants(run, &approvals))
    }

    /// Deletes the first answers to approving and claiming these, which a repeat would get.
    fn forget_grants(&mut self, run: RunId, approvals: &[u64]) -> Result<(), Error> {
        let mut stale = Vec::new();
        for row in self.writer.scan(RECEIPTS, Key::scope(Scope::Run(run)).prefix())? {
            let (key, receipt) = row?;
            let is_stale = match first_answer::<Approval>(&receipt) {
                Ok(decided) => approvals.contains(&decided.id.ordinal()),
                // A claim's answer does not name its approval. A repeat of any other is refused.
                Err(_) => first_answer::<Json>(&receipt)
                    .is_ok_and(|args| Json::parse(args.text()).is_ok()),
            };
            stale.extend(is_stale.then_some(key));
        }
        stale.iter().try_for_each(|key| self.writer.delete(RECEIPTS, key))
    }
}

/// A completed run's approved calls may still go ahead, and a halted run may be topped up.
fn may_still_call(run: &Run) -> bool {
    run.is_running() || (run.execution.is_none() && run.status != Status::Failed)
}
