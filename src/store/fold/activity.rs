//! Counting what agents do, for the dashboard.

use foldhash::HashMap;

use super::Round;
use crate::domain::id::{AgentId, ProjectId};
use crate::domain::run::{Run, RunEvent};
use crate::domain::step::Source;
use crate::domain::time::Timestamp;
use crate::store::activity::{Activity, ActivityRow, Grain};
use crate::store::tables::{ACTIVITY, DISAGREEMENTS, Rows};
use crate::store::{Disagreement, Error};

/// One round's counts, by agent and minute.
pub(super) type Counted = HashMap<(AgentId, Timestamp), (ProjectId, Activity)>;

impl Round<'_> {
    pub(super) fn count_start(&mut self, run: &Run) {
        let halts = run.status.halt_reason().is_some().into();
        self.count_activity(run, Activity { runs: 1, halts, ..Activity::default() });
    }

    /// `run` has had the event applied.
    pub(super) fn count_event(&mut self, run: &Run, event: &RunEvent) -> Result<(), Error> {
        if let Some(activity) = Activity::of(event) {
            self.count_activity(run, activity);
        }
        if matches!(event, RunEvent::StepLogged(step) if step.source == Source::Shadow) {
            let found = Disagreement { run: run.id, step_index: run.trace_length - 1 };
            let key = found.key(run.agent, self.now);
            self.forget_at(self.now.plus(Disagreement::KEPT_FOR), DISAGREEMENTS, &key)?;
            self.writer.put(DISAGREEMENTS, &key, &found)?;
        }
        Ok(())
    }

    fn count_activity(&mut self, run: &Run, activity: Activity) {
        let counted = self.activity.entry((run.agent, Grain::Minute.floor(self.now)));
        counted.or_insert((run.project, Activity::default())).1.add(activity);
    }

    pub(super) fn close_activity(&mut self) -> Result<(), Error> {
        // In order, so that the same log always gives the same file.
        let mut counted = Vec::from_iter(std::mem::take(&mut self.activity));
        counted.sort_unstable_by_key(|(key, _)| *key);
        for ((agent, minute), (project, activity)) in counted {
            for grain in Grain::ALL {
                let mut row = ActivityRow { start: grain.floor(minute), agent, activity };
                let key = row.key(project, grain);
                match self.writer.get(ACTIVITY, &key)? {
                    Some(stored) => row.activity.add(stored.activity),
                    None => self.forget_at(row.start.plus(grain.kept_for()), ACTIVITY, &key)?,
                }
                self.writer.put(ACTIVITY, &key, &row)?;
            }
        }
        Ok(())
    }
}
