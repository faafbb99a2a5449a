//! A history, and feeding it what happens in one or more runs.

use std::sync::Arc;

use foldhash::HashMap;

use super::room::GRAIN;
use crate::domain::guard::history::{Entry, Event, History, Membership, Scope};
use crate::domain::guard::{CallKind, Rules};
use crate::domain::id::RunId;
use crate::domain::json::QUICK_BYTES;
use crate::domain::run::{LiveRun, OpenCall};
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::{Engine, Result};
use crate::memory::{Account, Charge, Use};

/// Something that a history must take in.
pub(in crate::engine) struct Update {
    pub run: RunId,
    /// If it is about a call that is not logged yet: that call, whose earlier entries it replaces.
    pub open: Option<OpenCall>,
    pub event: Option<(Timestamp, Event)>,
}

impl Update {
    pub fn of_event(run: &LiveRun, event: (Timestamp, Event)) -> Self {
        Self { run: run.run.id, open: None, event: Some(event) }
    }

    pub fn of_open_call(run: &LiveRun, call: OpenCall) -> Self {
        Self { run: run.run.id, open: Some(call), event: run.open_call(call) }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.event.as_ref().map_or(0, |(_, event)| event.bytes())
    }
}

pub(super) struct Tracker {
    pub rules_version: u64,
    /// Of the enforced rules, and of the shadow.
    pub histories: [History; 2],
    scope: Scope,
    member: Membership,
    /// What each open call has added, and to which history.
    open: HashMap<(RunId, OpenCall), Vec<(usize, Entry)>>,
    /// The time of the latest event. A later one is newer, even if the clock has been set back.
    pub latest: Timestamp,
    /// For a group: the last record that it read from the store.
    pub stored_up_to: wal::Seq,
    charge: Charge,
}

impl Tracker {
    pub fn new(agent: &Published, scope: Scope, member: Membership, memory: &Account) -> Box<Self> {
        let (histories, open, latest, stored_up_to) = Default::default();
        Box::new(Self {
            rules_version: agent.rules_version,
            histories,
            scope,
            member,
            open,
            latest,
            stored_up_to,
            charge: memory.empty(Use::Runs),
        })
    }

    pub fn apply(&mut self, rules: &Rules, Update { run, open, event }: Update) {
        let open = open.map(|call| (run, call));
        for (set, entry) in open.and_then(|call| self.open.remove(&call)).into_iter().flatten() {
            self.histories[set].remove(&entry);
        }
        let Some((at, event)) = event else { return };
        self.latest = self.latest.max(at);
        for (set, rules) in rules.sets().enumerate() {
            for entry in rules.entries(&event, |own| own.is_held_by(self.scope, self.member)) {
                self.histories[set].add(&entry, self.latest);
                if let Some(call) = open {
                    self.open.entry(call).or_default().push((set, entry));
                }
            }
        }
    }

    /// Goes to the pool if they are large. The agent's rules must have been compiled.
    pub async fn apply_all(
        mut self: Box<Self>,
        engine: &Engine,
        agent: &Arc<Published>,
        updates: Vec<Update>,
    ) -> Result<Box<Self>> {
        let (agent, bytes) = (agent.clone(), updates.iter().map(Update::bytes).sum::<usize>());
        let apply = move || {
            updates.into_iter().for_each(|update| self.apply(agent.rules(), update));
            self.settle_charge().map(|()| self)
        };
        if bytes > QUICK_BYTES { Box::pin(engine.compute(apply)).await? } else { deciding(apply)? }
    }

    /// A history that does not fit must be dropped, and the call that needs it refused.
    pub fn settle_charge(&mut self) -> Result<()> {
        Ok(self.charge.resize(self.bytes() / GRAIN * GRAIN)?)
    }

    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        let open = self.open.len() * (size_of::<(RunId, OpenCall)>() + 2 * size_of::<Entry>());
        self.histories.iter().map(History::bytes).sum::<usize>() + open
    }
}

pub(super) fn remembers(rules: &Rules) -> impl Fn(CallKind, &str) -> bool + Copy {
    |kind, name| rules.sets().any(|rules| rules.remembers(kind, name))
}

pub(super) fn heeds(rules: &Rules, event: &Event) -> bool {
    rules.sets().any(|rules| rules.heeds(event))
}
