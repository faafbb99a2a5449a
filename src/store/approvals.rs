//! Reading approvals.

use serde::{Deserialize, Serialize};

use super::Error;
use super::index::{Page, Tag, Window, select};
use super::search::Search;
use super::tables::{APPROVALS, DUE, Key, Rows, View};
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::domain::id::{AgentId, ApprovalId, Id, KeyId, ProjectId, RunId};
use crate::domain::search::Query;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct ApprovalFilter {
    /// In its ids, its rule or the call as it was proposed.
    pub words: Option<Query>,
    pub run: Option<RunId>,
    pub agent: Option<AgentId>,
    pub status: Option<ApprovalStatus>,
    /// Only those that hold up an execution's step.
    pub of_executions: bool,
    /// The engine sets it from the caller's key.
    pub owner: Option<KeyId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DueApproval {
    pub at: Timestamp,
    pub project: ProjectId,
    pub run: RunId,
    pub approval: ApprovalId,
}

impl DueApproval {
    pub fn of(approval: &Approval) -> Option<Self> {
        let &Approval { id, project, run, .. } = approval;
        Some(Self { at: approval.next_due()?, project, run, approval: id })
    }
}

impl View {
    pub fn approval(&self, id: ApprovalId) -> Result<Option<Approval>, Error> {
        Ok(self.approval_at(id.ordinal())?.filter(|approval| approval.id == id))
    }

    pub fn approval_at(&self, ordinal: u64) -> Result<Option<Approval>, Error> {
        self.get(APPROVALS, &Key::number(ordinal))
    }

    pub fn open_approvals(
        &self,
        run: RunId,
    ) -> Result<impl Iterator<Item = Result<Approval, Error>>, Error> {
        let tags = [Tag::ApprovalOfRun(run.ordinal()), Tag::ApprovalOpen];
        let ordinals = select(self, &tags, Window::ALL)?.items.into_iter();
        Ok(ordinals.map(|ordinal| self.require(APPROVALS, &Key::number(ordinal))))
    }

    pub fn approval_ordinals(
        &self,
        project: ProjectId,
        filter: ApprovalFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let tags = [
            filter.run.map(|run| Tag::ApprovalOfRun(run.ordinal())),
            filter.owner.map(|key| Tag::ApprovalOwnedBy(key.ordinal())),
            filter.status.map(Tag::ApprovalIn),
            filter.of_executions.then_some(Tag::ApprovalGatingStep),
            filter.agent.map(|agent| Tag::ApprovalOfAgent(agent.ordinal())),
            Some(Tag::ApprovalOfProject(project.ordinal())),
        ];
        let search = Search::approvals(project, filter.words.as_ref());
        search.select(self, &Tag::given(tags), window, |_, bitmap| Ok(bitmap))
    }

    pub fn due_approvals(&self) -> Result<Vec<DueApproval>, Error> {
        self.all(DUE, Key::EMPTY)
    }
}
