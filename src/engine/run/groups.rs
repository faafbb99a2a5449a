//! The histories that the runs of a family or a session share.
//!
//! One is read from the store when a rule first asks for it. From then on each run of the group
//! posts its events to it as it commits them, so no run ever waits for another's turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use wal::Seq;

use super::RunActor;
use super::room::{Abridge, stored_run};
use super::tracker::{Tracker, Update, heeds, remembers};
use crate::domain::guard::CallKind;
use crate::domain::guard::history::Membership;
use crate::domain::id::{AgentId, Id};
use crate::domain::run::{Group, LabelledRun, Labels, OpenCall, Run};
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::api::{Cursor, LazyView, Steps};
use crate::engine::{Engine, Result};
use crate::memory::{Account, Use};

/// Past this, a history that no one asks is dropped, and read from the store when it is needed.
const MOST_POSTED_BYTES: usize = 4 << 20;
/// Sweeps, one a second, for which an unused history is kept.
const KEPT_FOR: u32 = 300;

/// Never `None` while a call holds it.
pub(super) type Held = OwnedMutexGuard<Option<Box<Tracker>>>;

#[derive(Default)]
pub(in crate::engine) struct Groups {
    /// A group has a history for each agent that reads it.
    all: Mutex<HashMap<Group, Vec<Arc<GroupHistory>>>>,
    /// So that a step need not take that lock while there are none.
    count: AtomicUsize,
}

struct GroupHistory {
    agent: AgentId,
    /// Held from reading it until the call's record is appended, so that limits are exact.
    tracker: Arc<tokio::sync::Mutex<Option<Box<Tracker>>>>,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    /// Whose rules say what to post. `None` once it has missed something.
    reader: Option<Arc<Published>>,
    posted: Vec<(Seq, Update)>,
    posted_bytes: usize,
    /// The latest record that has been posted.
    seq: Seq,
    tracker_bytes: usize,
    idle_for: u32,
}

impl Inbox {
    fn give_up(&mut self) {
        *self = Self { seq: self.seq, tracker_bytes: self.tracker_bytes, ..Self::default() };
    }
}

impl Groups {
    /// Gives the group's history, up to date, and the latest record that it reflects.
    pub(super) async fn hold(
        &self,
        engine: &Engine,
        group: Group,
        agent: &Arc<Published>,
        member: Membership,
    ) -> Result<(Held, Seq)> {
        let history = self.history(group, agent.config.agent.id);
        let mut held = history.tracker.clone().lock_owned().await;
        let mut kept = held.take().filter(|own| own.rules_version == agent.rules_version);
        loop {
            let posted = {
                let mut inbox = history.inbox.lock();
                if kept.is_none() || inbox.reader.is_none() {
                    // Posts begin before the store is read, so that nothing falls between.
                    inbox.give_up();
                    inbox.reader = Some(agent.clone());
                    None
                } else {
                    (inbox.posted_bytes, inbox.idle_for) = (0, 0);
                    Some((std::mem::take(&mut inbox.posted), inbox.seq))
                }
            };
            if let Some(((posted, seq), tracker)) = posted.zip(kept.take()) {
                let new = posted.into_iter().filter(|(seq, _)| *seq > tracker.stored_up_to);
                let new = new.map(|(_, update)| update).collect();
                let tracker = tracker.apply_all(engine, agent, new).await?;
                history.inbox.lock().tracker_bytes = tracker.bytes();
                *held = Some(tracker);
                return Ok((held, seq));
            }
            kept = Some(load(engine, group, agent, member).await?);
        }
    }

    fn history(&self, group: Group, agent: AgentId) -> Arc<GroupHistory> {
        let mut all = self.all.lock();
        let histories = all.entry(group).or_default();
        if let Some(found) = histories.iter().find(|own| own.agent == agent) {
            return found.clone();
        }
        self.count.fetch_add(1, Ordering::SeqCst);
        let history =
            Arc::new(GroupHistory { agent, tracker: Arc::default(), inbox: Mutex::default() });
        histories.push(history.clone());
        history
    }

    /// Drops those that are idle, or all that are not in use if memory is `short`. Gives the bytes
    /// that the rest hold.
    pub fn sweep(&self, engine: &Engine, short: bool) -> usize {
        let (mut dropped, mut bytes) = (Vec::new(), 0);
        self.all.lock().retain(|_, histories| {
            dropped.extend(histories.extract_if(.., |history| {
                let is_used = Arc::strong_count(history) + Arc::strong_count(&history.tracker) > 2;
                let mut inbox = history.inbox.lock();
                inbox.idle_for += 1;
                let payer =
                    inbox.reader.as_ref().map(|own| engine.memory_of(own.config.agent.project));
                let short = short || payer.is_some_and(|own| own.is_hoarding(Use::Runs));
                let stays = is_used || inbox.idle_for <= if short { 1 } else { KEPT_FOR };
                bytes += if stays { inbox.tracker_bytes + inbox.posted_bytes } else { 0 };
                !stays
            }));
            !histories.is_empty()
        });
        self.count.fetch_sub(dropped.len(), Ordering::SeqCst);
        bytes
    }
}

impl RunActor {
    /// Posts what its last record added, from `history_length` `from` on, to its groups.
    pub(super) fn post_to_groups(&self, engine: &Engine, from: u64, changed: &[OpenCall]) {
        let (groups, live) = (&engine.core.groups, &self.live);
        if groups.count.load(Ordering::SeqCst) == 0 {
            return;
        }
        for group in live.run.groups() {
            let histories = groups.all.lock().get(&group).cloned().unwrap_or_default();
            for history in histories {
                let mut inbox = history.inbox.lock();
                let Some(reader) = inbox.reader.clone() else { continue };
                let mut updates =
                    Vec::from_iter(changed.iter().map(|call| Update::of_open_call(live, *call)));
                let whole = (from..live.history_length()).try_for_each(|index| {
                    let step = |index| self.step_in_memory(index).ok_or(());
                    let events = live.events_at(index, remembers(reader.rules()), step)?;
                    let events =
                        events.into_iter().filter(|(_, event)| heeds(reader.rules(), event));
                    updates.extend(events.map(|event| Update::of_event(live, event)));
                    Ok::<_, ()>(())
                });
                if whole.is_err() || self.erased || inbox.posted_bytes > MOST_POSTED_BYTES {
                    inbox.give_up();
                } else if !updates.is_empty() {
                    inbox.posted_bytes += updates.iter().map(Update::bytes).sum::<usize>();
                    inbox.seq = inbox.seq.max(self.journal.last);
                    inbox.posted.extend(updates.into_iter().map(|own| (self.journal.last, own)));
                }
            }
        }
    }
}

async fn load(
    engine: &Engine,
    group: Group,
    agent: &Arc<Published>,
    member: Membership,
) -> Result<Box<Tracker>> {
    engine.core.log.wait(engine.core.log.appended()).await?;
    engine.catch_up().await?;
    let (agent, mut view) = (agent.clone(), LazyView::of(engine));
    let memory = engine.memory_of(agent.config.agent.project);
    let reading = engine.long_job(move || {
        let (rules, mut tracker) =
            (agent.rules(), Tracker::new(&agent, group.scope(), member, &memory));
        let mut latest = Timestamp::default();
        for run in view.get()?.members(group)? {
            tracker.latest = Timestamp::default();
            stored_updates(&mut view, run, &memory, remembers(rules), |own| {
                tracker.apply(rules, own);
                tracker.settle_charge()
            })?;
            latest = latest.max(tracker.latest);
        }
        (tracker.latest, tracker.stored_up_to) = (latest, view.get()?.folded()?);
        Ok(tracker)
    });
    reading.await
}

/// Everything that a history takes in from a run, as the store has it.
pub(in crate::engine) fn stored_updates(
    view: &mut LazyView,
    run: Run,
    memory: &Account,
    wanted: impl Fn(CallKind, &str) -> bool + Copy,
    mut each: impl FnMut(Update) -> Result<()>,
) -> Result<()> {
    let (id, mut steps) = (run.id, Cursor::new(Steps::stored(&run)));
    let (live, _) = stored_run(
        view.get()?,
        LabelledRun { run, labels: Labels::default() },
        memory,
        Abridge::Never,
    )?;
    for index in 0..live.history_length() {
        let step =
            |index| -> Result<_> { Ok(steps.step(view, index)?.ok_or_else(|| id.not_found())?) };
        let events = live.events_at(index, wanted, step)?;
        events.into_iter().try_for_each(|event| each(Update::of_event(&live, event)))?;
    }
    live.open_calls().try_for_each(|call| each(Update::of_open_call(&live, call)))
}
