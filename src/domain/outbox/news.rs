//! What has happened that a channel may want to hear of.

use std::time::Duration;

use crate::domain::approval::ApprovalEvent;
use crate::domain::budget::{Cap, HaltReason, Scope};
use crate::domain::counter::Bucket;
use crate::domain::delivery::{ApprovalOf, BudgetUse, Topic};
use crate::domain::id::{AgentId, ApprovalId, Id, RunId};
use crate::domain::run::{Run, RunEvent};
use crate::domain::spending::{Account, Balances, SharedBudget, owner_hash};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

const EARLIEST_REMINDER: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    Of(Topic),
    /// An approval that is still pending will expire at this time.
    Expiring(ApprovalOf, Timestamp),
    Blocked(AgentId),
    /// `is_short` if a run has halted because what is left of the budget is too little.
    Spent {
        usage: BudgetUse,
        is_short: bool,
    },
}

/// When a fifth of an approval's time is left, but at most an hour before it expires.
pub fn reminder_time(approval: ApprovalId, expiry: Timestamp) -> Timestamp {
    expiry.minus((expiry.since(approval.minted_at()) / 5).min(EARLIEST_REMINDER))
}

impl News {
    /// What one event of `run` says, apart from its spend.
    pub fn of_event(&Run { id: run, agent, .. }: &Run, event: &RunEvent) -> Option<Self> {
        let topic = match event {
            RunEvent::StepLogged(step) => {
                let is_block = step.guard_record()?.action == Action::Block;
                return is_block.then_some(Self::Blocked(agent));
            }
            RunEvent::Stopped { status, .. } => {
                Topic::RunHalted { run, agent, reason: status.halt_reason()? }
            }
            RunEvent::ApprovalRequested(approval) => Topic::ApprovalRequested((&**approval).into()),
            &RunEvent::Approval(id, ApprovalEvent::Resolved(_)) => {
                Topic::ApprovalResolved(ApprovalOf { id, run, agent })
            }
            &RunEvent::Approval(id, ApprovalEvent::Signed(_) | ApprovalEvent::Edited { .. }) => {
                Topic::ApprovalUpdated(ApprovalOf { id, run, agent })
            }
            _ => return None,
        };
        Some(Self::Of(topic))
    }

    /// How an agent's budgets will stand once `events` of `run` are entered in its `balances`.
    /// `spender` is that agent, the subject that the run spends as, and the periods in progress.
    pub fn of_budgets(
        run: RunId,
        events: &[RunEvent],
        spender: &Account,
        budgets: &[SharedBudget],
        balances: &Balances,
    ) -> Vec<Self> {
        let usage = |&SharedBudget { period, per_subject, caps }: &SharedBudget| {
            let subject = if per_subject { Some(spender.subject.clone()?) } else { None };
            let bucket: Bucket = spender.buckets[period as usize];
            let entries = events.iter().filter_map(|event| match event {
                RunEvent::Booked(entry) => Some(&**entry),
                _ => None,
            });
            let own = entries.filter(|(account, _)| {
                (account.agent, &account.subject) == (spender.agent, &subject)
                    && account.buckets[period as usize] == bucket
            });
            let before = balances.get(bucket, &subject);
            Some(BudgetUse {
                agent: spender.agent,
                period,
                bucket_start: bucket.start,
                caps,
                spent: own.fold(before, |balance, (_, moved)| balance.after(*moved)).spent,
                subject: subject.map(|name| (run, owner_hash(Some(&name)))),
            })
        };
        let all = Vec::from_iter(budgets.iter().filter_map(usage));
        let short = events.iter().find_map(|event| tightest(&all, event));
        all.iter()
            .map(|usage| Self::Spent { usage: *usage, is_short: short == Some(usage) })
            .collect()
    }
}

/// If `event` is a halt at a shared budget, the one that has least left.
fn tightest<'a>(all: &'a [BudgetUse], event: &RunEvent) -> Option<&'a BudgetUse> {
    let RunEvent::Stopped { status, .. } = event else { return None };
    let HaltReason::Shared(cap, scope) = status.halt_reason()? else { return None };
    let left = |usage: &BudgetUse| {
        let own_scope = if usage.subject.is_some() { Scope::Subject } else { Scope::Agent };
        let left = (own_scope == scope).then(|| usage.caps.left_after(usage.spent.into()))?;
        match cap {
            Cap::Usd => left.usd.map(|left| left.units()),
            Cap::Tokens => left.tokens.map(u128::from),
            Cap::Steps => None,
        }
    };
    all.iter().filter(|usage| left(usage).is_some()).min_by_key(|usage| left(usage))
}
