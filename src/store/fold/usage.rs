//! Adding up what is spent, for the usage report.

use foldhash::HashMap;

use super::Round;
use crate::domain::extraction::{AttemptResult, Extraction};
use crate::domain::id::{Id, ProjectId};
use crate::domain::record::fingerprint;
use crate::domain::run::{Repricing, Run};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;
use crate::domain::usage_report::Used;
use crate::store::tables::{Key, Rows, RunRow, USAGE};
use crate::store::usage::{Spender, UsageRow};
use crate::store::{Error, Grain, trace};

/// One round's spend, by project, hour and run. A run seldom has more than one row.
pub(super) type PendingUsage = HashMap<(ProjectId, Timestamp, u64), Vec<UsageRow>>;

fn key_of(project: ProjectId, row: &UsageRow) -> Key {
    let model = fingerprint(row.model.as_ref().map(String::as_bytes).as_slice());
    let key = row.spender.key(project, row.first_at).and_bytes(&model[..8]);
    match row.agent.filter(|_| row.spender == Spender::Erased) {
        Some(agent) => key.and(agent.ordinal()),
        None => key,
    }
}

fn row_of(run: &Run, index: u64, step: &Step, used: Used, model: Option<String>) -> UsageRow {
    UsageRow {
        spender: Spender::Run(run.id.ordinal()),
        agent: Some(run.agent),
        model,
        first_at: step.at,
        last_at: step.at,
        steps: (index, index),
        used,
    }
}

impl Round<'_> {
    pub(super) fn count_usage(&mut self, run: &Run, index: u64, step: &Step) {
        let Some(used) = Used::by_step(&step.report) else { return };
        let (hour, model) = (Grain::Hour.floor(step.at), step.report.model());
        let rows = self.usage.entry((run.project, hour, run.id.ordinal())).or_default();
        // Only the last few are looked at, since a client may name any number of models.
        match rows.iter_mut().rev().take(4).find(|row| row.model.as_deref() == model) {
            Some(row) => row.add(&row_of(run, index, step, used, None)),
            None => rows.push(row_of(run, index, step, used, model.map(Into::into))),
        }
    }

    /// An attempt that is part of a run is counted as that run's step.
    pub(super) fn count_attempt(
        &mut self,
        extraction: &Extraction,
        (model, at): (&str, Timestamp),
        result: &AttemptResult,
    ) -> Result<(), Error> {
        if extraction.run.is_some() {
            return Ok(());
        }
        let row = UsageRow {
            spender: Spender::Extraction(extraction.id.ordinal()),
            agent: None,
            model: Some(model.into()),
            first_at: at,
            last_at: at,
            steps: (0, 0),
            used: Used::by_attempt(result),
        };
        self.add_usage(extraction.project, row)
    }

    /// The trace must still have the steps as they were. Each cost goes to the hour of its step.
    pub(super) fn reprice_usage(&mut self, run: &RunRow, steps: &[Repricing]) -> Result<(), Error> {
        let Some(first) = steps.first().map(|own| own.index) else { return Ok(()) };
        self.close_usage()?;
        let (mut start, mut page) = (first, Vec::new());
        for repricing in steps {
            if repricing.index - start >= page.len() as u64 {
                (start, page) = (repricing.index, trace::read(&self.writer, run, repricing.index)?);
            }
            let Some(step) = page.get_mut((repricing.index - start) as usize) else { continue };
            let before = Used::by_step(&step.report).unwrap_or_default();
            repricing.apply(step);
            let after = Used::by_step(&step.report).unwrap_or_default();
            let row =
                row_of(&run.run, repricing.index, step, after, step.report.model().map(Into::into));
            let key = key_of(run.run.project, &row);
            let mut stored = self.writer.require(USAGE, &key)?;
            stored.used.take_out(before);
            stored.add(&row);
            self.writer.put(USAGE, &key, &stored)?;
        }
        Ok(())
    }

    /// Its spend stays, with that of all others that have been erased.
    pub(super) fn erase_usage(
        &mut self,
        project: ProjectId,
        spender: Spender,
        (first, last): (Timestamp, Timestamp),
    ) -> Result<(), Error> {
        let mut hour = Grain::Hour.floor(first);
        while hour <= last {
            let rows = self.writer.scan(USAGE, spender.key(project, hour).prefix())?;
            for (key, row) in rows.collect::<Result<Vec<_>, _>>()? {
                self.writer.delete(USAGE, &key)?;
                self.add_usage(
                    project,
                    UsageRow { spender: Spender::Erased, steps: (0, 0), ..row },
                )?;
            }
            hour = hour.plus(Grain::Hour.span());
        }
        Ok(())
    }

    pub(super) fn close_usage(&mut self) -> Result<(), Error> {
        let mut pending = Vec::from_iter(std::mem::take(&mut self.usage));
        pending.sort_unstable_by_key(|(key, _)| *key);
        for ((project, ..), rows) in pending {
            rows.into_iter().try_for_each(|row| self.add_usage(project, row))?;
        }
        Ok(())
    }

    fn add_usage(&mut self, project: ProjectId, mut row: UsageRow) -> Result<(), Error> {
        let key = key_of(project, &row);
        if let Some(stored) = self.writer.get(USAGE, &key)? {
            row.add(&stored);
        }
        self.writer.put(USAGE, &key, &row)
    }
}
