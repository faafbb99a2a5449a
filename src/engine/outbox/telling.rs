//! Owing deliveries in the same record as what they tell of.

use std::time::Duration;

use crate::domain::agent::Agent;
use crate::domain::approval::ApprovalEvent;
use crate::domain::delivery::{Receiver, Topic};
use crate::domain::id::ProjectId;
use crate::domain::outbox::{MarkKey, News, Outbox, reminder_time};
use crate::domain::record::Change;
use crate::domain::run::{LiveRun, RunEvent};
use crate::domain::time::Timestamp;
use crate::engine::Engine;
use crate::store::DueApproval;

/// A receiver catches up within moments of a start, so this only has to outlast an outage.
const BEHIND_FOR: Duration = Duration::from_hours(365 * 24);

impl Engine {
    /// Has `commit` append `change` together with what `work` changes in the project's outbox.
    /// Gives `change` back.
    fn commit_with_outbox(
        &self,
        project: ProjectId,
        change: Change,
        commit: impl FnOnce(Change) -> Change,
        work: impl FnOnce(&mut Outbox),
    ) -> Change {
        let committed = self.with_outbox(project, |outbox| {
            work(outbox);
            let changes = outbox.take_changes();
            if changes.is_empty() {
                return Err((change, commit));
            }
            Ok(commit(Change::Together(vec![change, Change::Outbox { project, changes }])))
        });
        match committed {
            Ok(Change::Together(mut both)) => both.swap_remove(0),
            Ok(_) => unreachable!("a commit gives its change back"),
            Err((change, commit)) => commit(change),
        }
    }

    /// Has `commit` append `change` together with what the project's channels are owed for `news`.
    pub(in crate::engine) fn commit_with_news(
        &self,
        project: ProjectId,
        mut news: Vec<News>,
        change: Change,
        now: Timestamp,
        commit: impl FnOnce(Change) -> Change,
    ) -> Change {
        // Most steps leave a budget far from any threshold, and need no lock to find that out.
        news.retain(|news| {
            let News::Spent { usage, .. } = news else { return true };
            let all = self.core.outbox.channels.load();
            let mut channels = all.get(&project).into_iter().flat_map(|own| own.iter());
            channels.any(|channel| usage.has_reached(channel.settings.budget_percent))
        });
        if news.is_empty() {
            return commit(change);
        }
        self.commit_with_outbox(project, change, commit, |outbox| {
            outbox.tell_all(&news, &self.core.ids, now)
        })
    }

    /// What `events` say of a run whose project has channels. It keeps the run's reminders too.
    pub(in crate::engine) fn news_of_run(&self, run: &LiveRun, events: &[RunEvent]) -> Vec<News> {
        let reminders = &self.core.outbox.reminders;
        for event in events {
            match event {
                RunEvent::ApprovalRequested(approval) => {
                    DueApproval::of(approval).into_iter().for_each(|due| self.remind_of(due))
                }
                RunEvent::Approval(id, ApprovalEvent::Resolved(_)) => {
                    if let Some(expiry) = run.approval(*id).ok().and_then(|own| own.expires_at) {
                        reminders.remove(reminder_time(*id, expiry), *id);
                    }
                }
                _ => {}
            }
        }
        let is_erased = events.iter().any(|event| matches!(event, RunEvent::Erased));
        let closed = is_erased.then(|| run.pending_approvals()).into_iter().flatten();
        let closed = closed.map(|own| News::Of(Topic::ApprovalResolved((&**own).into())));
        events.iter().filter_map(|event| News::of_event(&run.run, event)).chain(closed).collect()
    }

    /// Has `commit` append an agent's new version, with what its channels and webhook are owed.
    /// Once that version is published, call `agent_published`.
    pub(in crate::engine) fn commit_agent(
        &self,
        (old, new): (&Agent, &Agent),
        change: Change,
        commit: impl FnOnce(Change) -> Change,
    ) {
        let (is_on, now) = (new.settings.kill_switch, new.updated_at);
        let switched = (is_on != old.settings.kill_switch
            && self.core.outbox.has_channels(new.project))
        .then_some(News::Of(Topic::KillSwitch { agent: new.id, is_on }));
        let is_behind = old.version > 0 && has_new_webhook(old, new);
        if switched.is_none() && !is_behind {
            return drop(commit(change));
        }
        self.commit_with_outbox(new.project, change, commit, |outbox| {
            outbox.tell_all(switched.as_slice(), &self.core.ids, now);
            if is_behind {
                mark_behind(outbox, Receiver::Agent(new.id), now);
            }
        });
    }

    pub(in crate::engine) fn agent_published(&self, old: &Agent, new: &Agent) {
        if old.version > 0 && has_new_webhook(old, new) {
            self.mended(new.project, Receiver::Agent(new.id));
            self.schedule_catch_up(new.project, Receiver::Agent(new.id));
        }
    }

    /// Call it once senders would find the receiver's new address. Attempts at the old one are
    /// given up, and all that is owed is sent at once.
    pub(in crate::engine) fn mended(&self, project: ProjectId, receiver: Receiver) {
        self.with_outbox(project, |outbox| {
            outbox.hurry(receiver, self.now());
            // Under the lock, so that no attempt which begins after the hurry is given up.
            self.core.outbox.attempts.lock().remove(&receiver);
        });
    }
}

/// Notes durably that a receiver has yet to hear of the approvals that are pending.
pub(in crate::engine) fn mark_behind(outbox: &mut Outbox, receiver: Receiver, now: Timestamp) {
    outbox.mark(MarkKey::behind(receiver), now.plus(BEHIND_FOR));
}

fn has_new_webhook(
    Agent { settings: old, .. }: &Agent,
    Agent { settings: new, .. }: &Agent,
) -> bool {
    new.webhook_url.is_some()
        && (&old.webhook_url, &old.webhook_secret) != (&new.webhook_url, &new.webhook_secret)
}
