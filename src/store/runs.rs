//! Reading runs, and their replays.

use std::ops::Range;

use super::index::{Bitmap, Page, Tag, Window, has_all, select, select_narrowed, within};
use super::search::Search;
use super::tables::{
    CHECKPOINTS, ENDED, Key, LABELS, PERMITS, REPLAYS, RUNS, Rows, RunRow, STARTS, View,
};
use super::{Error, trace};
use crate::domain::id::{AgentId, Id, KeyId, ProjectId, ReplayId, RunId};
use crate::domain::replay::Replay;
use crate::domain::run::{Checkpoint, LabelledRun, Permit, Phase, Run};
use crate::domain::search::Query;
use crate::domain::step::Step;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// In its ids, goal or summary, or in the arguments of its calls.
    pub words: Option<Query>,
    pub agent: Option<AgentId>,
    pub phase: Option<Phase>,
    pub external_id: Option<String>,
    pub subject: Option<String>,
    pub session: Option<String>,
    pub parent: Option<RunId>,
    /// Started at or after this.
    pub since: Option<Timestamp>,
    /// Started before this.
    pub until: Option<Timestamp>,
    /// The engine sets these two from the caller's key.
    pub owner: Option<KeyId>,
    pub only: Option<RunId>,
}

impl View {
    pub(super) fn run_row(&self, id: RunId) -> Result<Option<RunRow>, Error> {
        Ok(self.get(RUNS, &Key::of(id))?.filter(|row| row.run.id == id))
    }

    pub fn run(&self, id: RunId) -> Result<Option<LabelledRun>, Error> {
        Ok(self.run_at(id.ordinal())?.filter(|labelled| labelled.run.id == id))
    }

    pub fn run_at(&self, ordinal: u64) -> Result<Option<LabelledRun>, Error> {
        let key = Key::number(ordinal);
        let Some(row) = self.get(RUNS, &key)? else { return Ok(None) };
        Ok(Some(LabelledRun { run: row.run, labels: self.require(LABELS, &key)? }))
    }

    /// Without its labels, which may be large. An index in this view must have named it.
    pub fn bare_run_at(&self, ordinal: u64) -> Result<Run, Error> {
        Ok(self.require(RUNS, &Key::number(ordinal))?.run)
    }

    /// Some of a run's steps from index `from` on. Empty only if there are no more.
    pub fn steps(&self, id: RunId, from: u64) -> Result<Vec<Step>, Error> {
        self.run_row(id)?.map_or(Ok(Vec::new()), |row| trace::read(self, &row, from))
    }

    pub fn permits(
        &self,
        run: RunId,
    ) -> Result<impl Iterator<Item = Result<Permit, Error>>, Error> {
        Ok(self.scan(PERMITS, Key::of(run).prefix())?.map(|row| Ok(row?.1)))
    }

    pub fn checkpoint(&self, run: RunId) -> Result<Checkpoint, Error> {
        self.require(CHECKPOINTS, &Key::of(run))
    }

    pub fn run_ordinals(
        &self,
        project: ProjectId,
        filter: &RunFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let tags = [
            filter.external_id.as_deref().map(Tag::external_id),
            filter.subject.as_deref().map(Tag::subject),
            filter.session.as_deref().map(Tag::shared_session),
            filter.parent.map(|parent| Tag::RunChildOf(parent.ordinal())),
            filter.owner.map(|key| Tag::RunOwnedBy(key.ordinal())),
            filter.phase.map(Tag::RunIn),
            filter.agent.map(|agent| Tag::RunOfAgent(agent.ordinal())),
            Some(Tag::RunOfProject(project.ordinal())),
        ];
        let span = filter.since.unwrap_or_default()..filter.until.unwrap_or(Timestamp::MAX);
        let search = Search::runs(project, filter.words.as_ref());
        let Some(only) = filter.only.map(Id::ordinal) else {
            return search.select(self, &Tag::given(tags), window, self.started_within(&span));
        };
        let is_found = has_all(self, &Tag::given(tags), only)?
            && span.contains(&self.bare_run_at(only)?.started_at)
            && search.matches(self, only)?;
        Ok(window.of(is_found.then_some(only).into_iter()))
    }

    pub(super) fn started_in(
        &self,
        tags: &[Tag],
        span: &Range<Timestamp>,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        select_narrowed(self, tags, window, self.started_within(span))
    }

    fn started_within(
        &self,
        span: &Range<Timestamp>,
    ) -> impl Fn(u64, Bitmap) -> Result<Bitmap, Error> {
        within(self, span, STARTS, move |ordinal| Ok(self.bare_run_at(ordinal)?.started_at))
    }

    /// The running runs of `agent` that have recorded nothing since `cutoff`.
    pub fn runs_silent_since(
        &self,
        agent: AgentId,
        cutoff: Timestamp,
    ) -> Result<Vec<RunId>, Error> {
        let tags = [Tag::RunIn(Phase::Running), Tag::RunOfAgent(agent.ordinal())];
        let mut silent = Vec::new();
        for ordinal in select(self, &tags, Window::ALL)?.items {
            let run = self.bare_run_at(ordinal)?;
            silent.extend((run.updated_at <= cutoff).then_some(run.id));
        }
        Ok(silent)
    }

    /// Oldest first.
    pub fn runs_ended_before(&self, cutoff: Timestamp, limit: usize) -> Result<Vec<RunId>, Error> {
        let mut old = Vec::new();
        for row in self.scan(ENDED, Key::EMPTY..Key::at(cutoff))? {
            let id = row?.1;
            if old.len() == limit {
                break;
            } else if !self.is_needed_by_session(id, cutoff)?
                && self.running_descendants(id)?.is_empty()
            {
                old.push(id);
            }
        }
        Ok(old)
    }

    pub fn replay(&self, id: ReplayId) -> Result<Option<Replay>, Error> {
        Ok(self.replay_at(id.ordinal())?.filter(|replay| replay.id == id))
    }

    pub fn replay_at(&self, ordinal: u64) -> Result<Option<Replay>, Error> {
        self.get(REPLAYS, &Key::number(ordinal))
    }

    pub fn replay_ordinals(&self, run: RunId, window: Window) -> Result<Page<u64>, Error> {
        select(self, &[Tag::ReplayOfRun(run.ordinal())], window)
    }
}
