//! What the engine asks of the store: state to load actors from, and history.

use std::ops::Range;
use std::sync::Arc;

use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::index::{Bitmap, Page, Tag, Window, select, select_narrowed};
use super::tables::{
    AGENT_VERSIONS, AGENTS, APPROVALS, CHECKPOINTS, DELIVERIES, DUE, ENDED, KEYS, Key, LABELS,
    PERMITS, POSITION, PROJECTS, RECEIPTS, REPLAYS, RUNS, Rows, RunRow, STARTS, TOKEN_BUCKETS,
    TOOLS, View,
};
use super::{Error, trace};
use crate::domain::access::{Key as ApiKey, Project};
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::approval::{Approval, ApprovalStatus};

use crate::domain::delivery::{Delivery, DeliveryStatus};
use crate::domain::id::{AgentId, ApprovalId, Id, Ordinals, ProjectId, ReplayId, RunId};
use crate::domain::record::{Fingerprint, Receipt, Scope};
use crate::domain::replay::Replay;
use crate::domain::run::{Checkpoint, LabelledRun, Permit, Phase};
use crate::domain::step::Step;
use crate::domain::throttle::TokenBuckets;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub agent: Option<AgentId>,
    pub phase: Option<Phase>,
    pub external_id: Option<String>,
    pub subject: Option<String>,
    pub parent: Option<RunId>,
    /// Started at or after this.
    pub since: Option<Timestamp>,
    /// Started before this.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ApprovalFilter {
    pub run: Option<RunId>,
    pub agent: Option<AgentId>,
    pub status: Option<ApprovalStatus>,
    /// Only those that hold up an execution's step.
    pub of_executions: bool,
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

/// Projects, keys and agents.
impl View {
    pub fn ordinals(&self) -> Result<Ordinals, Error> {
        Ok(self.require(POSITION, &Key::EMPTY)?.ordinals)
    }

    pub fn projects(&self) -> Result<Vec<Project>, Error> {
        self.all(PROJECTS, Key::EMPTY)
    }

    pub fn keys(&self) -> Result<Vec<ApiKey>, Error> {
        self.all(KEYS, Key::EMPTY)
    }

    pub fn agents(&self) -> Result<Vec<AgentConfig>, Error> {
        self.with_tools(self.all(AGENTS, Key::EMPTY)?)
    }

    pub fn agent_versions(&self, id: AgentId, window: Window) -> Result<Page<AgentConfig>, Error> {
        let total = self.require(AGENTS, &Key::of(id))?.version;
        let versions = (1..=total.saturating_sub(window.skip)).rev().take(window.take as usize);
        let agents =
            versions.map(|version| self.require(AGENT_VERSIONS, &Key::of(id).and(version)));
        Ok(Page { items: self.with_tools(agents.collect::<Result<_, _>>()?)?, total })
    }

    fn with_tools(&self, agents: Vec<Agent>) -> Result<Vec<AgentConfig>, Error> {
        let config = |agent: Agent| {
            let tools = match agent.tools_version {
                0 => Arc::default(),
                version => self.require(TOOLS, &Key::of(agent.id).and(version))?.into(),
            };
            Ok(AgentConfig { agent, tools })
        };
        agents.into_iter().map(config).collect()
    }

    pub fn token_buckets(&self, agent: AgentId) -> Result<TokenBuckets, Error> {
        let mut buckets = TokenBuckets::default();
        self.all(TOKEN_BUCKETS, Key::of(agent))?
            .into_iter()
            .for_each(|bucket| buckets.restore(bucket));
        Ok(buckets)
    }
}

/// Runs.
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

    /// Some of a run's steps from index `from` on. Empty only if there are no more.
    pub fn steps(&self, id: RunId, from: u64) -> Result<Vec<Step>, Error> {
        self.run_row(id)?.map_or(Ok(Vec::new()), |row| trace::read(self, &row, from))
    }

    pub fn permits(&self, run: RunId) -> Result<Vec<Permit>, Error> {
        self.all(PERMITS, Key::of(run))
    }

    pub fn checkpoint(&self, run: RunId) -> Result<Checkpoint, Error> {
        self.require(CHECKPOINTS, &Key::of(run))
    }

    pub fn runs(
        &self,
        project: ProjectId,
        filter: &RunFilter,
        window: Window,
    ) -> Result<Page<LabelledRun>, Error> {
        self.run_ordinals(project, filter, window)?.load(|key| self.labelled(&key))
    }

    pub(super) fn labelled(&self, key: &Key) -> Result<LabelledRun, Error> {
        Ok(LabelledRun { run: self.require(RUNS, key)?.run, labels: self.require(LABELS, key)? })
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
            filter.parent.map(|parent| Tag::RunChildOf(parent.ordinal())),
            filter.phase.map(Tag::RunIn),
            filter.agent.map(|agent| Tag::RunOfAgent(agent.ordinal())),
            Some(Tag::RunOfProject(project.ordinal())),
        ];
        let tags: Vec<_> = tags.into_iter().flatten().collect();

        let span = filter.since.unwrap_or_default()..filter.until.unwrap_or(Timestamp::MAX);
        self.started_in(&tags, &span, window)
    }

    pub(super) fn started_in(
        &self,
        tags: &[Tag],
        span: &Range<Timestamp>,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        if *span == (Timestamp::default()..Timestamp::MAX) {
            return select(self, tags, window);
        }
        select_narrowed(self, tags, window, |block, mut bitmap| {
            // The clock may have jumped, so order says nothing; but most blocks lie wholly on
            // one side of each bound.
            let (earliest, latest) = self.require(STARTS, &Key::number(block))?;
            if latest < span.start || earliest >= span.end {
                return Ok(Bitmap::default());
            }
            if !span.contains(&earliest) || !span.contains(&latest) {
                for ordinal in bitmap.ordinals(block) {
                    let started_at = self.require(RUNS, &Key::number(ordinal))?.run.started_at;
                    bitmap.set(ordinal, span.contains(&started_at));
                }
            }
            Ok(bitmap)
        })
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
            let run = self.require(RUNS, &Key::number(ordinal))?.run;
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
        Ok(self.get(REPLAYS, &Key::of(id))?.filter(|replay| replay.id == id))
    }

    pub fn replays(&self, run: RunId, window: Window) -> Result<Page<Replay>, Error> {
        let page = select(self, &[Tag::ReplayOfRun(run.ordinal())], window)?;
        page.load(|key| self.require(REPLAYS, &key))
    }
}

/// Approvals and webhooks.
impl View {
    pub fn approval(&self, id: ApprovalId) -> Result<Option<Approval>, Error> {
        Ok(self.approval_at(id.ordinal())?.filter(|approval| approval.id == id))
    }

    pub fn approval_at(&self, ordinal: u64) -> Result<Option<Approval>, Error> {
        self.get(APPROVALS, &Key::number(ordinal))
    }

    pub fn open_approvals(&self, run: RunId) -> Result<Vec<Approval>, Error> {
        let tags = [Tag::ApprovalOfRun(run.ordinal()), Tag::ApprovalOpen];
        Ok(select(self, &tags, Window::ALL)?.load(|key| self.require(APPROVALS, &key))?.items)
    }

    pub fn approvals(
        &self,
        project: ProjectId,
        filter: ApprovalFilter,
        window: Window,
    ) -> Result<Page<Approval>, Error> {
        self.approval_ordinals(project, filter, window)?.load(|key| self.require(APPROVALS, &key))
    }

    pub fn approval_ordinals(
        &self,
        project: ProjectId,
        filter: ApprovalFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let tags = [
            filter.run.map(|run| Tag::ApprovalOfRun(run.ordinal())),
            filter.status.map(Tag::ApprovalIn),
            filter.of_executions.then_some(Tag::ApprovalGatingStep),
            filter.agent.map(|agent| Tag::ApprovalOfAgent(agent.ordinal())),
            Some(Tag::ApprovalOfProject(project.ordinal())),
        ];
        let tags: Vec<_> = tags.into_iter().flatten().collect();
        select(self, &tags, window)
    }

    pub fn due_approvals(&self) -> Result<Vec<DueApproval>, Error> {
        self.all(DUE, Key::EMPTY)
    }

    /// Of every project, if none is given.
    pub fn deliveries(
        &self,
        project: Option<ProjectId>,
        agent: Option<AgentId>,
        status: Option<DeliveryStatus>,
        window: Window,
    ) -> Result<Page<Delivery>, Error> {
        let tags = [
            status.map(Tag::DeliveryIn),
            agent.map(|agent| Tag::DeliveryOfAgent(agent.ordinal())),
            project.map(|project| Tag::DeliveryOfProject(project.ordinal())),
        ];
        let tags: Vec<_> = tags.into_iter().flatten().collect();
        select(self, &tags, window)?.load(|key| self.require(DELIVERIES, &key))
    }
}

/// Idempotency keys.
impl View {
    pub fn receipt(&self, scope: Scope, key: &Fingerprint) -> Result<Option<Receipt>, Error> {
        self.get(RECEIPTS, &Key::scope(scope).and_bytes(key))
    }

    pub fn each_receipt_key(
        &self,
        scope: Scope,
        mut each: impl FnMut(&Fingerprint),
    ) -> Result<(), Error> {
        let span = Key::scope(scope).prefix();
        let receipts = self.table(RECEIPTS.number)?;
        for row in receipts.range(span.start.0.as_slice()..span.end.0.as_slice())? {
            row?.0.value().last_chunk().into_iter().for_each(&mut each);
        }
        Ok(())
    }
}
