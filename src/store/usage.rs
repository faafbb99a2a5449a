//! What each run spent on each model in each hour, so that a report reads few steps.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::index::{Tag, Window, select};
use super::tables::{Key, RUNS, Rows, USAGE, View};
use super::{Error, Grain, trace};
use crate::domain::id::{AgentId, ProjectId};
use crate::domain::time::Timestamp;
use crate::domain::usage_report::{GroupBy, UsageGroup, UsageQuery, Used};

/// So that no view is held for long.
const ROWS_PER_VIEW: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct UsageRow {
    pub spender: Spender,
    /// `None` for an extraction that is part of no run.
    pub agent: Option<AgentId>,
    pub model: Option<String>,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    /// The indexes of a run's first and last step among these.
    pub steps: (u64, u64),
    pub used: Used,
}

/// Each has its ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Spender {
    Run(u64),
    Extraction(u64),
    /// All that have been erased, together.
    Erased,
}

impl Spender {
    /// The prefix of its rows for the hour that holds `at`.
    pub fn key(self, project: ProjectId, at: Timestamp) -> Key {
        let (kind, ordinal) = match self {
            Self::Erased => (0, 0),
            Self::Extraction(ordinal) => (1, ordinal),
            Self::Run(ordinal) => (2, ordinal),
        };
        Key::of(project).and(Grain::Hour.floor(at).millis()).and_bytes(&[kind]).and(ordinal)
    }
}

impl UsageRow {
    pub fn add(&mut self, other: &Self) {
        self.used.add(other.used);
        self.first_at = self.first_at.min(other.first_at);
        self.last_at = self.last_at.max(other.last_at);
        self.steps = (self.steps.0.min(other.steps.0), self.steps.1.max(other.steps.1));
    }
}

type Parts = Vec<(UsageGroup, Used)>;

/// How far a report has read.
pub struct UsageCursor {
    from: Key,
    /// The ordinals of the runs of the report's subject, lowest first, once they have been read.
    runs: Option<Vec<u64>>,
}

impl UsageCursor {
    pub fn new(project: ProjectId, query: &UsageQuery) -> Self {
        Self { from: Spender::Erased.key(project, query.period.start), runs: None }
    }
}

/// Unless `row` is of one of `runs`: the next key at which one of theirs could be.
fn skip_to(project: ProjectId, row: &UsageRow, runs: &[u64]) -> Option<Key> {
    let own = if let Spender::Run(ordinal) = row.spender { ordinal } else { 0 };
    match runs.get(runs.partition_point(|run| *run < own)).copied().map(Spender::Run) {
        Some(next) if next == row.spender => None,
        Some(next) => Some(next.key(project, row.first_at)),
        None => Some(Spender::Erased.key(project, row.first_at.plus(Grain::Hour.span()))),
    }
}

impl View {
    /// The next parts of a report, which are still to be added up, and where more may follow.
    pub fn usage(
        &self,
        project: ProjectId,
        query: &UsageQuery,
        UsageCursor { mut from, mut runs }: UsageCursor,
    ) -> Result<(Parts, Option<UsageCursor>), Error> {
        if let Some(subject) = query.subject.as_ref().filter(|_| runs.is_none()) {
            runs = Some(select(self, &[Tag::subject(subject)], Window::ALL)?.reversed().items);
        }
        let (mut parts, end) = (Vec::new(), Key::of(project).and(query.period.end.millis()));
        let (mut wanted, mut count, mut next) = (Vec::new(), 0, None);
        'seeking: while from < end {
            for row in self.scan(USAGE, from..end.clone())? {
                let (key, row) = row?;
                if count == ROWS_PER_VIEW {
                    next = Some(UsageCursor { from: key, runs });
                    break 'seeking;
                }
                count += 1;
                if let Some(key) = runs.as_deref().and_then(|runs| skip_to(project, &row, runs)) {
                    from = key;
                    continue 'seeking;
                }
                let is_wanted = query.agent.is_none_or(|own| row.agent == Some(own))
                    && (query.model.is_none() || row.model == query.model)
                    && row.first_at < query.period.end
                    && row.last_at >= query.period.start;
                if is_wanted {
                    wanted.push(row);
                }
            }
            break;
        }
        let place = |row: &UsageRow| (row.spender, Grain::Hour.floor(row.first_at));
        for rows in wanted.chunk_by(|a, b| place(a) == place(b)) {
            self.usage_of(rows, query, &mut parts)?;
        }
        Ok((parts, next))
    }

    /// `rows` are one spender's in one hour. Its steps are read once for all of them, since a
    /// client may name any number of models.
    fn usage_of(
        &self,
        rows: &[UsageRow],
        query: &UsageQuery,
        parts: &mut Parts,
    ) -> Result<(), Error> {
        let is_split = |row: &UsageRow| !query.takes_whole(row.first_at, row.last_at);
        // The subject is read from the run, so that erasing the run leaves no name here.
        let needs_run = query.subject.is_some()
            || query.groups_by(GroupBy::Subject)
            || rows.iter().any(is_split);
        let run = match rows[0].spender {
            Spender::Run(ordinal) if needs_run => self.get(RUNS, &Key::number(ordinal))?,
            _ => None,
        };
        let subject = run.as_ref().and_then(|own| own.run.shares().subject.as_ref());
        if query.subject.is_some() && subject != query.subject.as_ref() {
            return Ok(());
        }
        let group = |row: &UsageRow, at: Timestamp| UsageGroup {
            day: query.day_of(at),
            agent: row.agent.filter(|_| query.groups_by(GroupBy::Agent)),
            subject: subject.filter(|_| query.groups_by(GroupBy::Subject)).cloned(),
            model: row.model.as_ref().filter(|_| query.groups_by(GroupBy::Model)).cloned(),
        };
        // An edge of the period or of a day falls among these rows' steps.
        let mut split = HashMap::<Option<&str>, &UsageRow>::default();
        let (mut index, mut last) = (u64::MAX, 0_u64);
        for row in rows {
            if run.is_some() && is_split(row) {
                split.insert(row.model.as_deref(), row);
                (index, last) = (index.min(row.steps.0), last.max(row.steps.1));
            } else if query.period.contains(&row.first_at) {
                parts.push((group(row, row.first_at), row.used));
            }
        }
        let Some(run) = run.as_ref() else { return Ok(()) };
        let mut sums = HashMap::<UsageGroup, Used>::default();
        while index <= last {
            let page = trace::read(self, run, index)?;
            for step in page.iter().take((last - index + 1) as usize) {
                let Some(&row) = split.get(&step.report.model()) else { continue };
                let is_counted = (row.first_at..=row.last_at).contains(&step.at)
                    && query.period.contains(&step.at);
                if let Some(used) = Used::by_step(&step.report).filter(|_| is_counted) {
                    sums.entry(group(row, step.at)).or_default().add(used);
                }
            }
            index += page.len().max(1) as u64;
        }
        parts.extend(sums);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::id::Id;

    #[test]
    fn skipping_passes_over_no_row_of_the_subject_in_any_hour() {
        let (project, runs) = (ProjectId::from_bits(0), [0, 3, 4, 7]);
        let others = [Spender::Erased, Spender::Extraction(3)];
        let rows = Vec::from_iter((0..3).flat_map(|hour| {
            let at = Timestamp::from_millis(hour * 3_600_000 + 5);
            let spenders = others.into_iter().chain((hour..9).map(Spender::Run));
            spenders.map(move |spender| UsageRow {
                spender,
                agent: None,
                model: None,
                first_at: at,
                last_at: at,
                steps: (0, 0),
                used: Used::default(),
            })
        }));
        let key = |row: &UsageRow| row.spender.key(project, row.first_at);
        let is_theirs = |row: &UsageRow| runs.map(Spender::Run).contains(&row.spender);
        for row in &rows {
            let next = skip_to(project, row, &runs);
            assert_eq!(next.is_none(), is_theirs(row));
            let Some(next) = next else { continue };
            let skipped = key(row)..next;
            assert!(!skipped.is_empty());
            assert!(!rows.iter().any(|own| is_theirs(own) && skipped.contains(&key(own))));
        }
    }
}
