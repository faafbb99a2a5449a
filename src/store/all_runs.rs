//! Listing agent runs and durable executions together.

use std::cmp::Reverse;

use super::Error;
use super::index::{Page, Tag, Window};
use super::tables::View;
use crate::domain::execution::ExecutionStatus;
use crate::domain::id::{AgentId, Id, ProjectId};
use crate::domain::run::Phase;
use crate::domain::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct AllRunsFilter {
    pub agent: Option<AgentId>,
    pub phase: Option<Phase>,
    /// Started at or after this.
    pub since: Option<Timestamp>,
}

fn execution_statuses(phase: Phase) -> &'static [ExecutionStatus] {
    match phase {
        Phase::Running => &ExecutionStatus::LIVE,
        Phase::Completed => &[ExecutionStatus::Completed],
        Phase::Failed => &[ExecutionStatus::Failed],
        Phase::Halted => &[ExecutionStatus::Cancelled],
    }
}

impl View {
    pub fn all_run_ordinals(
        &self,
        project: ProjectId,
        AllRunsFilter { agent, phase, since }: AllRunsFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let (project, agent) = (project.ordinal(), agent.map(Id::ordinal));
        let of_runs =
            [phase.map(Tag::RunIn), agent.map(Tag::RunOfAgent), Some(Tag::RunOfProject(project))];
        let statuses = phase.map_or(&ExecutionStatus::ALL[..], execution_statuses);
        let of_executions = statuses.iter().map(|status| {
            let status = Some(Tag::ExecutionIn(*status));
            [status, agent.map(Tag::ExecutionOfAgent), Some(Tag::ExecutionOfProject(project))]
        });
        // Both kinds take their ordinals from one sequence, so sorting merges them by age.
        let newest = Window { skip: 0, take: window.skip.saturating_add(window.take) };
        let (span, mut all) = (since.unwrap_or_default()..Timestamp::MAX, Page::default());
        for tags in of_executions.chain([of_runs]) {
            let page = self.started_in(&Tag::given(tags), &span, newest)?;
            all.items.extend(page.items);
            all.total += page.total;
        }
        all.items.sort_unstable_by_key(|ordinal| Reverse(*ordinal));
        Ok(Page { total: all.total, ..window.of(all.items.into_iter()) })
    }
}
