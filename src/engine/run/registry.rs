//! Which runs are in memory. A run loads with its first message and leaves when idle.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::RunActor;
use crate::domain::access::Caller;
use crate::domain::id::{Id, RunId};
use crate::engine::limits::admission::Ticket;
use crate::engine::mailbox::{Mailbox, Reply};
use crate::engine::{Engine, Result};
use crate::memory::{Account, Use};

const SHARDS: usize = 64;
/// With more runs in memory than this, they leave as soon as they pause.
const CROWDED: usize = 150_000;
/// The same under a small budget, which has room for one run in this many bytes.
const BUDGET_PER_RUN: usize = 16 << 10;
/// At this many times `run_memory_bytes`, so do those that hold much and cannot let go of it.
const OVERFULL: usize = 4;

pub struct Registry {
    shards: [Mutex<HashMap<RunId, Arc<Entry>>>; SHARDS],
    held_bytes: AtomicUsize,
    /// The part of that which is the histories of families and sessions.
    group_bytes: AtomicUsize,
    /// The count of sweeps, one a second. Unlike the clock, it never jumps.
    tick: AtomicU64,
}

/// Every message in flight holds a reference, which is what keeps a busy run loaded.
pub struct Entry {
    /// `None` until loaded.
    pub(super) mailbox: Mailbox<Option<RunActor>>,
    usage: Usage,
}

/// What the sweep needs to know. Its lock and the reference count order the writes.
#[derive(Default)]
struct Usage {
    last_record: AtomicU64,
    held_bytes: AtomicUsize,
    /// If it has a charge, which unloading it would free.
    payer: OnceLock<Account>,
    /// The tick until which it would like to stay, and the one until which it must.
    wants: AtomicU64,
    needs: AtomicU64,
}

impl Entry {
    /// Call it at the end of each turn.
    pub(super) fn note_use(&self, engine: &Engine, actor: &mut RunActor) {
        self.usage.note(engine, actor);
    }
}

impl Usage {
    fn note(&self, engine: &Engine, actor: &mut RunActor) {
        let tick = engine.core.runs.tick.load(Relaxed);
        let running = actor.live.run.is_running();
        // An abridged run may fit whole the next time.
        let stay = if running && !actor.is_abridged {
            engine.core.options.unload_after.as_secs()
        } else {
            0
        };
        self.wants.store(tick.saturating_add(stay), Relaxed);
        // Only this actor knows of the calls that wrote nothing, and they hold off the timeout.
        let unrecorded = running && actor.heard_at > actor.live.run.updated_at;
        let timeout = unrecorded.then(|| actor.agent.idle_timeout()).flatten();
        // The same goes for heartbeats, which hold off the end of a lease.
        let leased = actor.live.run.execution.as_ref().is_some_and(|own| own.in_flight().is_some());
        let needs =
            if leased { u64::MAX } else { tick + timeout.map_or(0, |span| span.as_secs() + 2) };
        self.needs.store(needs, Relaxed);
        self.last_record.store(actor.journal.last, Relaxed);
        self.settle_memory(engine, actor);
    }

    /// Keeps the total of all runs' memory, and makes this run give way when that is too high.
    fn settle_memory(&self, engine: &Engine, actor: &mut RunActor) {
        let (total, limit) = (&engine.core.runs.held_bytes, engine.core.options.run_memory_bytes);
        if total.load(Relaxed) > limit {
            actor.forget_folded(engine.core.backlog.folded());
            if total.load(Relaxed) / OVERFULL > limit && actor.bulk().is_some() {
                self.wants.store(0, Relaxed);
            }
        }
        actor.settle_charge();
        if actor.charge.bytes() > 0 || actor.history.is_some() {
            self.payer.get_or_init(|| actor.charge.account().clone());
        }
        let (before, after) = (self.held_bytes.load(Relaxed), actor.held_bytes());
        if before != after {
            self.held_bytes.store(after, Relaxed);
            total.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Registry {
    pub fn new() -> Self {
        let (held_bytes, group_bytes, tick) = Default::default();
        Self { shards: std::array::from_fn(|_| Mutex::default()), held_bytes, group_bytes, tick }
    }

    fn shard(&self, id: RunId) -> &Mutex<HashMap<RunId, Arc<Entry>>> {
        &self.shards[id.ordinal() as usize % SHARDS]
    }

    /// The run stays loaded while this is held.
    pub fn entry(&self, id: RunId) -> Arc<Entry> {
        let unloaded = || Arc::new(Entry { mailbox: Mailbox::new(None), usage: Usage::default() });
        self.shard(id).lock().entry(id).or_insert_with(unloaded).clone()
    }

    /// Adds the run that `start` commits. The lock is held meanwhile, so no one who learns the id
    /// from the log can look for the run before it is here.
    pub fn add(&self, engine: &Engine, id: RunId, start: impl FnOnce() -> RunActor) {
        let mut shard = self.shard(id).lock();
        let (mut actor, usage) = (start(), Usage::default());
        usage.note(engine, &mut actor);
        shard.insert(id, Arc::new(Entry { mailbox: Mailbox::new(Some(actor)), usage }));
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    /// Unloads the runs that are idle and wholly folded, and trims the rest if memory is short.
    pub fn sweep(&self, engine: &Engine) {
        let (tick, folded) = (self.tick.fetch_add(1, Relaxed), engine.core.backlog.folded());
        let crowded = self.len() > CROWDED.min(engine.memory().limit() / BUDGET_PER_RUN);
        let limit = engine.core.options.run_memory_bytes;
        let in_groups = engine.core.groups.sweep(engine, self.held_bytes() / OVERFULL > limit);
        let before = self.group_bytes.swap(in_groups, Relaxed);
        self.held_bytes.fetch_add(in_groups.wrapping_sub(before), Relaxed);
        for shard in &self.shards {
            let short_of_memory = self.held_bytes() > engine.core.options.run_memory_bytes;
            let (mut leaving, mut trimming) = (Vec::new(), Vec::new());
            shard.lock().retain(|id, entry| {
                // Unlike a plain count, this sees all that the last holder wrote.
                let Some(Entry { usage: unused, .. }) = Arc::get_mut(entry) else { return true };
                let must_stay =
                    tick <= *unused.needs.get_mut() || *unused.last_record.get_mut() > folded;
                let gives_way = unused.payer.get().is_some_and(|own| own.is_hoarding(Use::Runs));
                let stays = must_stay || !crowded && !gives_way && tick <= *unused.wants.get_mut();
                if !stays {
                    self.held_bytes.fetch_sub(*unused.held_bytes.get_mut(), Relaxed);
                    leaving.push(entry.clone());
                } else if short_of_memory && *unused.held_bytes.get_mut() > 0 {
                    trimming.push((*id, entry.clone()));
                }
                stays
            });
            drop(leaving); // Outside the lock.
            trimming.sort_unstable_by_key(|(id, _)| *id); // So that a simulation can be replayed.
            for (_, entry) in trimming {
                let (held, for_actor) = (entry.clone(), engine.clone());
                entry.mailbox.tell(engine, async move |actor| {
                    actor.iter_mut().for_each(|actor| held.usage.settle_memory(&for_actor, actor));
                });
            }
        }
    }
}

impl Engine {
    /// Queues `work` for a run, which `caller` must reach if one is given.
    pub(in crate::engine) fn ask_run<T: Send + 'static>(
        &self,
        caller: Option<Caller>,
        id: RunId,
        ticket: Ticket,
        work: impl AsyncFnOnce(&mut RunActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let entry = self.core.runs.entry(id);
        let held = entry.clone();
        entry.mailbox.ask(self, ticket, async move |loaded, engine| {
            if loaded.is_none() {
                match Box::pin(RunActor::load(engine, id)).await {
                    Ok(actor) => *loaded = actor,
                    Err(error) => return (Err(error), 0),
                }
            }
            let Some(actor) = loaded else { return (Err(id.not_found().into()), 0) };
            let visible = !actor.erased && caller.is_none_or(|by| by.reaches_run(&actor.live.run));
            let ready = match (visible, actor.live.run.parent()) {
                (false, _) => Err(id.not_found().into()),
                (true, None) => Ok(()),
                (true, Some(_)) => Box::pin(actor.borrow_ancestors(engine)).await,
            };
            let answer = match ready {
                Ok(()) => work(actor, engine).await,
                Err(error) => Err(error),
            };
            actor.release_ancestors(engine);
            actor.redactor = None;
            held.note_use(engine, actor);
            (answer, actor.rests_on())
        })
    }
}
