//! The engine's own timed work. Every part of it is safe to repeat.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join3, join4};

use super::limits::admission::Ticket;
use super::run::RunActor;
use super::{Engine, Result};
use crate::domain::id::{ProjectId, RunId};
use crate::memory::Use;

const INTERVAL: Duration = Duration::from_secs(1);
/// Enough to share a sync, and few enough to leave the actors' threads to requests.
const AT_ONCE: usize = 256;
const ERASED_PER_ROUND: usize = 20_000;
const ROUNDS_BETWEEN_FORGETTING: u64 = 60;
const ROUNDS_BETWEEN_COMPLETING: u64 = 20;

impl Engine {
    pub(super) async fn keep_house(self) {
        let chores = async {
            let mut refusals = 0;
            for round in 1_u64.. {
                tokio::time::sleep(INTERVAL).await;
                self.unload_idle_runs();
                if round % ROUNDS_BETWEEN_FORGETTING == 0 {
                    self.forget_closed_periods();
                }
                if refusals < self.memory().refusals() {
                    refusals = self.memory().refusals();
                    self.drop_hoarded_caches();
                }
                self.measure_disk();
            }
        };
        let aging = async {
            for round in 1_u64.. {
                tokio::time::sleep(INTERVAL).await;
                report("retention", self.apply_retention().await);
                report("the idle timeout", self.fail_abandoned_runs().await);
                if round % ROUNDS_BETWEEN_COMPLETING == 0 {
                    report("completing conversations", self.complete_idle_conversations().await);
                }
            }
        };
        let expiry = async {
            loop {
                self.core.expiries.until_due(&self).await;
                if !report("approval expiry", self.expire_approvals(None).await) {
                    tokio::time::sleep(INTERVAL).await;
                }
            }
        };
        let lapsing = async {
            loop {
                self.core.lapses.until_due(&self).await;
                if !report("reservation expiry", self.lapse_reservations().await) {
                    tokio::time::sleep(INTERVAL).await;
                }
            }
        };
        let orphaning = async {
            loop {
                self.core.orphaning.until_due(&self).await;
                report("halting child runs", self.halt_orphans().await);
            }
        };
        tokio::select! {
            () = self.stopping() => {}
            _ = join4(chores, aging, join3(expiry, lapsing, orphaning), self.keep_waking()) => {}
        }
    }

    /// One sweep of the runs in memory. Each call counts as a second of idleness.
    pub fn unload_idle_runs(&self) {
        self.core.runs.sweep(self);
    }

    /// Frees old counters and balances, also of agents that count nothing any more.
    pub fn forget_closed_periods(&self) {
        for agent in self.core.directory.agents() {
            agent.totals().forget_closed(self.now());
        }
    }

    /// So that what one project once compiled does not keep others short of memory.
    fn drop_hoarded_caches(&self) {
        let agents = self.core.directory.agents();
        for project in
            BTreeSet::from_iter(agents.iter().map(|own| own.published().config.agent.project))
        {
            let account = self.memory_of(project);
            self.drop_compiled(project, || account.is_hoarding(Use::Compiled));
        }
    }

    /// Expires the overdue approvals of one project, or of all, and gives their number.
    pub(super) async fn expire_approvals(&self, project: Option<ProjectId>) -> Result<u64> {
        let mut due = self.core.expiries.due(self.now());
        due.retain(|due| project.is_none_or(|project| project == due.project));
        let expiries = due.into_iter().map(|due| {
            (due.run, async move |run: &mut RunActor, engine: &Engine| {
                run.expire_due(engine, Some(due.approval))
            })
        });
        self.ask_each(expiries.collect()).await
    }

    /// Marks the reservations that have run out as presumed spend, and gives their number.
    pub async fn lapse_reservations(&self) -> Result<u64> {
        let lapse = async |run: &mut RunActor, engine: &Engine| run.lapse_due(engine);
        let runs = BTreeSet::from_iter(self.core.lapses.due(self.now()));
        self.ask_each(runs.into_iter().map(|id| (id, lapse)).collect()).await
    }

    /// Halts the descendants of runs that have been stopped. One that a crash keeps this from
    /// reaching is halted by the next call or read that touches it.
    pub async fn halt_orphans(&self) -> Result<u64> {
        let mut halted = 0;
        while let Some(id) = self.core.orphaning.take_due(self.now()) {
            halted += self.halt_descendants(id).await?;
        }
        Ok(halted)
    }

    /// Any message to a child has it look at its ancestors first.
    pub(super) async fn halt_descendants(&self, id: RunId) -> Result<u64> {
        let running = self.query_all_appended(move |view| view.running_descendants(id)).await?;
        let touch = async |_: &mut RunActor, _: &Engine| Ok(1);
        self.ask_each(running.into_iter().map(|id| (id, touch)).collect()).await
    }

    /// Erases runs and extractions that stopped longer ago than the retention, if there is one.
    pub async fn apply_retention(&self) -> Result<u64> {
        let Some(retention) = self.core.options.retention else { return Ok(0) };
        let cutoff = self.now().minus(retention);
        let old = self.read(move |view| view.runs_ended_before(cutoff, ERASED_PER_ROUND)).await?;
        // One may have been resumed since, or have a child that has outlived it.
        let erase = async move |run: &mut RunActor, engine: &Engine| {
            if run.live.may_go_on(engine.now()) || run.is_needed_below(engine).await? {
                return Ok(0);
            }
            run.erase(engine, cutoff).await
        };
        let runs = self.ask_each(old.into_iter().map(|id| (id, erase)).collect()).await;
        Ok(self.erase_extractions_before(cutoff).await? + runs?)
    }

    /// Fails the runs that have outstayed their agent's idle timeout.
    pub async fn fail_abandoned_runs(&self) -> Result<u64> {
        let mut failed = 0;
        for handle in self.core.directory.agents() {
            let Some(timeout) = handle.idle_timeout() else { continue };
            let now = self.now();
            if !handle.is_idle_check_due(now, timeout) {
                continue;
            }
            let (agent, cutoff) = (handle.published().config.agent.id, now.minus(timeout));
            let silent = self.read(move |view| view.runs_silent_since(agent, cutoff)).await?;
            let fail = async |run: &mut RunActor, engine: &Engine| run.fail_if_idle(engine);
            failed += self.ask_each(silent.into_iter().map(|id| (id, fail)).collect()).await?;
        }
        Ok(failed)
    }

    /// Sums the runs' answers. One run's failure does not keep the work from the others.
    pub(super) async fn ask_each<Work>(&self, work: Vec<(RunId, Work)>) -> Result<u64>
    where
        Work: AsyncFnOnce(&mut RunActor, &Engine) -> Result<u64> + Send + 'static,
    {
        let mut total = Ok(0);
        let mut work = work.into_iter().peekable();
        while work.peek().is_some() {
            let ask = |(id, work)| self.ask_run(None, id, Ticket::EXEMPT, work);
            for reply in work.by_ref().take(AT_ONCE).map(ask).collect::<Vec<_>>() {
                match reply.durable(self).await {
                    Ok(count) => total = total.map(|total| total + count),
                    Err(error) if error.is_not_found() => {}
                    Err(error) => total = Err(error),
                }
            }
        }
        total
    }
}

fn report(chore: &str, result: Result<u64>) -> bool {
    result.inspect_err(|error| tracing::error!(%error, "{chore} failed")).is_ok()
}
