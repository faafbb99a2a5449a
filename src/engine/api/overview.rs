//! What a person looking over a project needs besides its runs: totals and names.

use std::collections::HashMap;
use std::ops::Range;

use super::listing::{LazyView, Source};
use crate::domain::access::{May, Oversee, Read};
use crate::domain::agent::Agent;
use crate::domain::approval::Approval;
use crate::domain::conversation::title;
use crate::domain::execution::Incidents;
use crate::domain::id::{AgentId, ApprovalId, Id, KeyId, ProjectId, RunId};
use crate::domain::run::LabelledRun;
use crate::domain::step::Step;
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Listing, Page, Result, Trace, Window};
use crate::store::{ActivityRow, AllRunsFilter, Disagreement, Grain, View};

fn needs_title(LabelledRun { run, labels }: &LabelledRun) -> bool {
    run.shares().is_conversation && labels.goal.is_none()
}

impl Listing<LabelledRun> {
    /// For people to read: a conversation's title stands in for the goal that it lacks.
    pub fn titled(self) -> Self {
        self.in_parts(|labelled| Untitled(Some(labelled)))
    }
}

struct Untitled(Option<LabelledRun>);

impl Source<LabelledRun> for Untitled {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<LabelledRun>> {
        if let Some(labelled) = self.0.as_mut().filter(|labelled| needs_title(labelled)) {
            labelled.labels.goal = title(&view.get()?.steps(labelled.run.id, 0)?);
        }
        Ok(self.0.take())
    }

    fn is_spent(&self) -> bool {
        self.0.is_none()
    }
}

impl Engine {
    /// As `Listing::titled`, for one run.
    pub async fn titled_trace(&self, caller: May<Read>, run: RunId) -> Result<Trace> {
        let mut trace = self.trace(caller, run).await?;
        if needs_title(&trace.run) {
            trace.run.labels.goal = title(self.steps(&trace, 0).await?.iter().map(AsRef::as_ref));
        }
        Ok(trace)
    }

    /// The rows that begin within `starts`, oldest first.
    pub async fn activity(
        &self,
        caller: May<Oversee>,
        grain: Grain,
        starts: Range<Timestamp>,
    ) -> Result<Vec<ActivityRow>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| view.activity(caller.project, grain, starts)).await
    }

    /// Agent runs and durable executions together, newest first and titled.
    pub async fn all_runs(
        &self,
        caller: May<Oversee>,
        filter: AllRunsFilter,
        window: Window,
    ) -> Result<Listing<LabelledRun>> {
        let _ticket = self.admit(Lane::Read).await?;
        let choose = move |view: &View| view.all_run_ordinals(caller.project, filter, window);
        Ok(self.list(choose, View::run_at).await?.titled())
    }

    /// The steps in which the agent's shadow decided otherwise, newest first. They are not counted.
    pub async fn disagreements(
        &self,
        caller: May<Oversee>,
        agent: &Agent,
        window: Window,
    ) -> Result<Listing<(Disagreement, Step)>> {
        let id = agent.id;
        if agent.project != caller.project {
            return Err(id.not_found().into());
        }
        let _ticket = self.admit(Lane::Read).await?;
        let choose =
            move |view: &View| Ok(Page { items: view.disagreements(id, window)?, total: 0 });
        self.list(choose, View::step_of).await
    }

    /// What went wrong on an execution's way, with the repeats of the steps at `indexes`.
    pub async fn incidents(
        &self,
        caller: May<Oversee>,
        execution: RunId,
        indexes: Range<u64>,
    ) -> Result<Incidents> {
        self.on_run(*caller, execution, Lane::Read, async move |run, _| {
            Ok(run.live.execution()?.1.incidents(indexes))
        })
        .await
    }

    /// Holds only what `keep` makes of each approval.
    pub async fn approvals_by_id<T: Send + 'static>(
        &self,
        caller: May<Oversee>,
        ids: Vec<ApprovalId>,
        keep: fn(&Approval) -> T,
    ) -> Result<HashMap<ApprovalId, T>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| {
            let mut kept = HashMap::new();
            for id in ids {
                let own = view.approval(id)?.filter(|found| found.project == caller.project);
                kept.extend(own.map(|approval| (id, keep(&approval))));
            }
            Ok(kept)
        })
        .await
    }

    /// The id must come from something that the caller has been given.
    pub fn is_killed(&self, agent: AgentId) -> bool {
        let agent = self.core.directory.agent(agent);
        agent.is_ok_and(|agent| agent.published().config.agent.settings.kill_switch)
    }

    pub fn project_name(&self, id: ProjectId) -> String {
        let projects = self.core.directory.project_names.read();
        projects.iter().find(|own| own.id == id).map(|own| own.name.clone()).unwrap_or_default()
    }

    /// Of people and of revoked keys too, since history names them.
    pub async fn key_names(
        &self,
        caller: May<Oversee>,
        ids: Vec<KeyId>,
    ) -> Result<HashMap<KeyId, String>> {
        let ticket = self.admit(Lane::Read).await?;
        let names = self.ask_project(caller.project, ticket, async move |actor, engine| {
            let people = ids.iter().filter_map(|&id| Some((id, engine.person_label(id)?)));
            let wanted = actor.keys.iter().filter(|key| ids.contains(&key.id));
            Ok(wanted.map(|key| (key.id, key.name.clone())).chain(people).collect())
        });
        names.await
    }
}
