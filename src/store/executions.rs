//! Reading executions.

use super::index::{BLOCK, Bitmap, Page, Tag, Window, select};
use super::search::Search;
use super::tables::View;
use super::{Error, trace};
use crate::domain::execution::{ExecutionStatus, Ledger, Stage, Start};
use crate::domain::id::{AgentId, Id, KeyId, ProjectId, RunId};
use crate::domain::run::Run;
use crate::domain::search::Query;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct ExecutionFilter {
    /// In its ids, input or output, or in the arguments of its calls.
    pub words: Option<Query>,
    pub agent: Option<AgentId>,
    pub status: Option<ExecutionStatus>,
    pub session: Option<String>,
    pub idempotency_key: Option<String>,
    pub spawned_by: Option<RunId>,
    pub previous: Option<RunId>,
    /// Only those created before this one.
    pub before: Option<RunId>,
    /// The engine sets it from the caller's key.
    pub owner: Option<KeyId>,
}

impl ExecutionFilter {
    pub fn session(session: &str) -> Self {
        Self { session: Some(session.into()), ..Self::default() }
    }
}

impl View {
    pub fn execution_ordinals(
        &self,
        project: ProjectId,
        filter: &ExecutionFilter,
        take: u64,
    ) -> Result<Page<u64>, Error> {
        let tags = [
            filter.idempotency_key.as_deref().map(Tag::idempotency_key),
            filter.session.as_deref().map(Tag::session),
            filter.spawned_by.map(|id| Tag::ExecutionSpawnedBy(id.ordinal())),
            filter.previous.map(|id| Tag::ExecutionAfter(id.ordinal())),
            filter.owner.map(|key| Tag::RunOwnedBy(key.ordinal())),
            filter.status.map(Tag::ExecutionIn),
            filter.agent.map(|id| Tag::ExecutionOfAgent(id.ordinal())),
            Some(Tag::ExecutionOfProject(project.ordinal())),
        ];
        let end = filter.before.map_or(u64::MAX, Id::ordinal);
        let search = Search::runs(project, filter.words.as_ref());
        search.select(self, &Tag::given(tags), Window { skip: 0, take }, |block, mut bitmap| {
            if block > end / BLOCK {
                return Ok(Bitmap::default());
            }
            (end..(block + 1) * BLOCK).for_each(|later| bitmap.set(later, false));
            Ok(bitmap)
        })
    }

    /// The newest `take` that match, without their inputs and outputs.
    pub fn execution_runs(
        &self,
        project: ProjectId,
        filter: &ExecutionFilter,
        take: u64,
    ) -> Result<Vec<Run>, Error> {
        self.bare(self.execution_ordinals(project, filter, take)?)
    }

    fn bare(&self, ordinals: Page<u64>) -> Result<Vec<Run>, Error> {
        ordinals.items.into_iter().map(|ordinal| self.bare_run_at(ordinal)).collect()
    }

    /// Those that match and have not finished.
    pub fn live_executions(
        &self,
        project: ProjectId,
        filter: &ExecutionFilter,
    ) -> Result<Vec<Run>, Error> {
        let mut live = Vec::new();
        for status in ExecutionStatus::LIVE {
            let filter = ExecutionFilter { status: Some(status), ..filter.clone() };
            live.extend(self.execution_runs(project, &filter, u64::MAX)?);
        }
        Ok(live)
    }

    /// Of every project: those that the server may still have to act on.
    pub fn unsettled_executions(&self) -> Result<Vec<Run>, Error> {
        let mut unsettled = Vec::new();
        for tag in ExecutionStatus::LIVE
            .map(Tag::ExecutionIn)
            .into_iter()
            .chain([Tag::ExecutionOwingFollowUp])
        {
            unsettled.extend(self.bare(select(self, &[tag], Window::ALL)?)?);
        }
        Ok(unsettled)
    }

    /// The session's oldest pending execution, if no other is under way.
    pub fn next_in_session(&self, project: ProjectId, session: &str) -> Result<Option<Run>, Error> {
        let with = |status, take| {
            let filter =
                ExecutionFilter { status: Some(status), ..ExecutionFilter::session(session) };
            self.execution_ordinals(project, &filter, take)
        };
        if with(ExecutionStatus::Running, 0)?.total + with(ExecutionStatus::Blocked, 0)?.total > 0 {
            return Ok(None);
        }
        let oldest = with(ExecutionStatus::Pending, u64::MAX)?.items.pop();
        oldest.map(|ordinal| self.bare_run_at(ordinal)).transpose()
    }

    /// What an execution of `agent` inherits if it starts in `session` now.
    pub fn inheritance(
        &self,
        project: ProjectId,
        agent: AgentId,
        session: &str,
    ) -> Result<Start, Error> {
        let (agent, status) = (Some(agent), Some(ExecutionStatus::Completed));
        let completed = ExecutionFilter { agent, status, ..ExecutionFilter::session(session) };
        let previous = self.execution_runs(project, &completed, 1)?.pop().map(|run| run.id);
        for ordinal in
            self.execution_ordinals(project, &ExecutionFilter::session(session), u64::MAX)?.items
        {
            let run = self.bare_run_at(ordinal)?;
            if let Some(latest) = run.execution.filter(|latest| latest.stage != Stage::Pending) {
                let mut own_tokens = run.spent.tokens.saturating_add(run.late.tokens);
                if latest.has_children {
                    own_tokens = self.ledger(run.id)?.own_part_of(own_tokens);
                }
                return Ok(Start {
                    previous,
                    session_tokens: latest.session_tokens.saturating_add(own_tokens),
                });
            }
        }
        Ok(Start { previous, session_tokens: 0 })
    }

    pub fn ledger(&self, id: RunId) -> Result<Ledger, Error> {
        self.run_row(id)?
            .map_or_else(|| Ok(Ledger::default()), |row| trace::read_ledger(self, &row))
    }

    /// A session is erased only when all of it is old, since its next execution builds on it.
    pub(super) fn is_needed_by_session(&self, id: RunId, cutoff: Timestamp) -> Result<bool, Error> {
        let Run { project, execution, .. } = self.bare_run_at(id.ordinal())?;
        let Some(session) = execution.and_then(|execution| execution.session) else {
            return Ok(false);
        };
        let newest = self.execution_runs(project, &ExecutionFilter::session(&session), 1)?;
        Ok(newest.iter().any(|run| run.ended_at.is_none_or(|at| at >= cutoff)))
    }
}
