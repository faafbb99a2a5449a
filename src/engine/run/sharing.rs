//! Locking the counters and balances of the agents that a command spends from.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::domain::id::{AgentId, RunId};
use crate::domain::outbox::News;
use crate::domain::run::{RunEvent, SharedCaps};
use crate::domain::spending::{Account, Subject};
use crate::domain::time::Timestamp;
use crate::engine::Engine;
use crate::engine::agent::{AgentHandle, AgentTotals, Published};

/// An agent whose budgets a run spends from, and the subject that it spends as.
pub(in crate::engine) struct BudgetOwner {
    handle: Arc<AgentHandle>,
    agent: Arc<Published>,
    subject: Option<Subject>,
}

/// What those agents' runs share, locked until the record is appended.
/// Each agent comes with every subject that the run spends as.
pub(in crate::engine) struct Locked<'a>(Vec<(&'a [BudgetOwner], MutexGuard<'a, AgentTotals>)>);

impl BudgetOwner {
    pub fn new(
        handle: &Arc<AgentHandle>,
        agent: Arc<Published>,
        subject: Option<&Subject>,
    ) -> Self {
        Self { handle: handle.clone(), agent, subject: subject.cloned() }
    }
}

impl<'a> Locked<'a> {
    /// Adds their budgets to `shared_caps`. Locks are taken in the order of agents' ids.
    pub fn new(
        owners: &'a mut [BudgetOwner],
        shared_caps: &mut SharedCaps,
        now: Timestamp,
    ) -> Self {
        owners.sort_by_key(|owner| owner.agent.config.agent.id);
        let mut locked = Self(Vec::new());
        for same_agent in owners.chunk_by(|a, b| Arc::ptr_eq(&a.handle, &b.handle)) {
            let totals = same_agent[0].handle.totals();
            for BudgetOwner { agent, subject, .. } in same_agent {
                if agent.has_budgets() {
                    let (buckets, agent) = (agent.calendar.buckets(now), &agent.config.agent);
                    shared_caps.add_budgets(agent, subject.as_ref(), &totals.balances, buckets);
                }
            }
            locked.0.push((same_agent, totals));
        }
        locked
    }

    pub(super) fn of(&mut self, agent: AgentId) -> Option<&mut AgentTotals> {
        let found = self.0.iter_mut().find(|(owners, _)| owners[0].agent.config.agent.id == agent);
        found.map(|(_, totals)| &mut **totals)
    }

    /// How the budgets will stand after `events`, if those spend or stop the run.
    pub(super) fn news(&self, run: RunId, events: &[RunEvent], now: Timestamp) -> Vec<News> {
        let mut news = Vec::new();
        if events.iter().any(|own| matches!(own, RunEvent::Booked(_) | RunEvent::Stopped { .. })) {
            for (owners, totals) in &self.0 {
                for BudgetOwner { agent, subject, .. } in *owners {
                    let (buckets, agent) = (agent.calendar.buckets(now), &agent.config.agent);
                    let spender = Account { agent: agent.id, subject: subject.clone(), buckets };
                    let budgets = &agent.settings.budgets;
                    news.extend(News::of_budgets(run, events, &spender, budgets, &totals.balances));
                }
            }
        }
        news
    }

    /// Enters what record `seq` counts and charges, and unlocks.
    pub(super) fn apply(
        mut self,
        engine: &Engine,
        own_agent: AgentId,
        events: &[RunEvent],
        seq: wal::Seq,
        now: Timestamp,
    ) {
        let mut unlocked = Vec::new();
        for event in events {
            let owner = match event {
                RunEvent::SlotTaken(slot) if slot.buckets.is_some() => own_agent,
                RunEvent::TokenTaken(_) => own_agent,
                RunEvent::Booked(entry) => entry.0.agent,
                _ => continue,
            };
            match self.of(owner) {
                Some(totals) => totals.apply(event, seq, now),
                None => unlocked.push((owner, event)),
            }
        }
        drop(self);
        // A hold outlasts the budget that it was taken under, and the ancestor that brought it.
        // The command did not read those balances, so it is enough to enter it after its record.
        for (owner, event) in unlocked {
            if let Ok(agent) = engine.core.directory.agent(owner) {
                agent.totals().apply(event, seq, now);
            }
        }
    }

    /// The latest record that any of it reflects.
    pub fn seq(&self) -> wal::Seq {
        self.0.iter().map(|(_, totals)| totals.seq).max().unwrap_or(0)
    }
}
