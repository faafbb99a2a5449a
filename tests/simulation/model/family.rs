//! Child runs. One whose ancestor has stopped halts when a message next reaches it.

use checkrein::domain::budget::HaltReason;
use checkrein::domain::run::Status;

use super::{Millis, Run, State, Ticket, is_cap};

impl State {
    /// A run, and then those of its ancestors that have not been erased, nearest first.
    pub fn line(&self, run: Ticket) -> Vec<Ticket> {
        let runs = &self.visible.runs;
        let ancestors = runs[&run].ancestors.iter().filter(|it| runs.contains_key(it));
        [run].into_iter().chain(ancestors.copied()).collect()
    }

    /// Whether a run with the same root, which has not been erased, has seen the number.
    pub fn family_has_seen(&self, run: Ticket, number: u64) -> bool {
        let runs = &self.visible.runs;
        let root = |run: Ticket| runs[&run].ancestors.last().copied().unwrap_or(run);
        runs.keys().any(|&other| root(other) == root(run) && self.seen.contains(&(other, number)))
    }

    pub fn refuse_if_ancestor_erased(&self, run: Ticket) -> Result<(), &'static str> {
        let is_whole = self.line(run).len() > self.visible.runs[&run].ancestors.len();
        is_whole.then_some(()).ok_or("conflict")
    }

    pub fn is_killed(&self, runs: &[Ticket]) -> bool {
        runs.iter().any(|run| self.visible.agents[&self.visible.runs[run].agent].killed)
    }

    pub fn passed_down(&self, ancestors: &[Ticket]) -> Option<HaltReason> {
        ancestors.iter().find_map(|run| match self.visible.runs[run].status {
            Status::Running | Status::Completed => None,
            Status::Halted(reason) if is_cap(reason) || reason == HaltReason::UnpricedUsage => {
                Some(HaltReason::ParentAtCap)
            }
            Status::Halted(_) | Status::Failed => Some(HaltReason::Parent),
        })
    }

    fn orphaned(&self, run: Ticket) -> Option<HaltReason> {
        let is_running = self.visible.runs[&run].status == Status::Running;
        self.passed_down(&self.line(run)[1..]).filter(|_| is_running)
    }

    /// What every message to a run does first.
    pub fn reach(&mut self, run: Ticket, now: Millis) -> Result<&mut Run, &'static str> {
        self.run(run)?;
        if let Some(reason) = self.orphaned(run) {
            self.halt(run, reason, now);
            self.end_record();
        }
        self.run(run)
    }

    /// The running descendants of `run`, or else of any run.
    pub fn running_below(&self, run: Option<Ticket>) -> Vec<Ticket> {
        let is_below = |it: &Run| it.ancestors.iter().any(|it| run.is_none_or(|run| run == *it));
        let running = self.visible.runs.iter().filter(|(_, it)| it.status == Status::Running);
        running.filter(|(_, it)| is_below(it)).map(|(ticket, _)| *ticket).collect()
    }

    /// Reaches those, in an order of the engine's own, so a crash may keep any set of their halts.
    pub fn reach_below(&mut self, run: Option<Ticket>, now: Millis) {
        let mut orphans = self.running_below(run);
        orphans.retain(|run| self.orphaned(*run).is_some());
        if orphans.is_empty() {
            return;
        }
        let (mut midway, mut partial) = (std::mem::take(&mut self.midway), vec![self.clone()]);
        for orphan in orphans {
            let reason = self.orphaned(orphan).expect("it is an orphan");
            self.halt(orphan, reason, now);
            let mut further = partial.clone();
            further.iter_mut().for_each(|state| state.halt(orphan, reason, now));
            partial.extend(further);
        }
        midway.extend(partial);
        self.midway = midway;
    }
}
