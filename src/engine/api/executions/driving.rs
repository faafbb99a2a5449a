//! What an agent does with its executions, under its own signature.

use crate::domain::Error;
use crate::domain::agent::{Edit, Profile};
use crate::domain::execution::{
    Conclusion, Credentials, Lease, StepId, StepStatus, Submission, Submitted,
};
use crate::domain::id::{AgentId, ProjectId, RunId};
use crate::domain::json::Json;
use crate::domain::redact::{Part, Redactor};
use crate::engine::limits::admission::Lane;
use crate::engine::live::deltas::Delta;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Party, Result};

/// Proof that a request was signed with an agent's secret.
#[derive(Clone, Debug)]
pub struct Signer {
    /// More than one only if projects have agents with the same name and the same secret.
    agents: Vec<(ProjectId, AgentId)>,
    credentials: Credentials,
}

impl Signer {
    pub fn party(&self) -> Party {
        let first = self.agents.first();
        first.map_or(Party::UNKNOWN, |&(project, agent)| Party::of_signer(project, agent))
    }

    pub fn with_lease(mut self, lease: Option<Lease>) -> Self {
        self.credentials.lease = lease;
        self
    }
}

impl Engine {
    /// Whether any project has an agent of this name that can sign.
    pub fn knows_signer(&self, name: &str) -> bool {
        let agents = self.core.directory.agents_named(name);
        agents.iter().any(|agent| agent.published().config.agent.settings.endpoint.is_some())
    }

    /// `verify` is given each candidate's secret. If the signature fits, it says whether that
    /// covers the whole request.
    pub fn signer(
        &self,
        name: &str,
        mut verify: impl FnMut(&str) -> Option<bool>,
    ) -> Option<Signer> {
        let (mut agents, mut whole_request) = (Vec::new(), None);
        for handle in self.core.directory.agents_named(name) {
            let agent = &handle.published().config.agent;
            if let Some(whole) =
                agent.settings.endpoint.as_ref().and_then(|own| verify(&own.secret.0))
            {
                agents.push((agent.project, agent.id));
                whole_request = Some(whole);
            }
        }
        Some(Signer {
            agents,
            credentials: Credentials { lease: None, whole_request: whole_request? },
        })
    }

    pub async fn submit_step(
        &self,
        signer: Signer,
        id: RunId,
        step: Submission,
    ) -> Result<Submitted> {
        self.as_agent(signer, id, Lane::Write, async move |run, engine, credentials| {
            run.submit(engine, step, credentials).await
        })
        .await
    }

    /// `outcome` is the step's result, or else its error.
    pub async fn settle_step(
        &self,
        signer: Signer,
        id: RunId,
        step: StepId,
        outcome: Result<Option<Json>, Option<Json>>,
    ) -> Result<Submitted> {
        self.as_agent(signer, id, Lane::Outcome, async move |run, engine, credentials| {
            run.settle(engine, step, outcome, credentials).await
        })
        .await
    }

    pub async fn heartbeat(&self, signer: Signer, id: RunId) -> Result<()> {
        self.as_agent(signer, id, Lane::Read, async |run, engine, credentials| {
            run.live.check_live_lease(credentials)?;
            run.renew_lease(engine, engine.now());
            Ok(())
        })
        .await
    }

    /// Gives whether there is anything to wait for.
    pub async fn suspend(&self, signer: Signer, id: RunId) -> Result<bool> {
        self.as_agent(signer, id, Lane::Write, async |run, engine, credentials| {
            run.decide(engine, None, |run, _| run.suspend(credentials))
        })
        .await
    }

    pub async fn conclude_execution(
        &self,
        signer: Signer,
        id: RunId,
        how: Conclusion,
    ) -> Result<()> {
        self.as_agent(signer, id, Lane::Outcome, async move |run, engine, credentials| {
            run.act(engine, |run, context| run.conclude(credentials, how, context))
        })
        .await
    }

    /// The lease is checked only if the request named one.
    pub async fn publish_delta(&self, signer: Signer, id: RunId, delta: Delta) -> Result<()> {
        self.as_agent(signer, id, Lane::Read, async move |run, engine, credentials| {
            let status = &run.live.execution()?.1.step(delta.step)?.1.status;
            if *status != StepStatus::Executing {
                return Err(Error::Conflict(format!(
                    "this step is {}, not executing",
                    status.name()
                ))
                .into());
            }
            if credentials.lease.is_some() {
                run.live.check_latest_lease(credentials)?;
            }
            let redactor = Redactor::of(&run.read_agent().config.agent);
            let hiding = redactor.and_then(|mut own| own.hide(&delta.data, Part::Other));
            let data = hiding.map_or(delta.data, |own| own.shown.clone());
            engine.core.feed.deltas.publish(id, Delta { data, ..delta });
            Ok(())
        })
        .await
    }

    /// An agent's own description and schemas. It can change nothing else about itself.
    pub async fn describe_agent(&self, signer: Signer, profile: Profile) -> Result<()> {
        for (_, id) in signer.agents {
            let handle = self.core.directory.agent(id)?;
            let edit = Edit { profile: Some(profile.clone()), ..Edit::default() };
            self.edit_in_place(&handle, handle.published().config.agent.updated_by, edit).await?;
        }
        Ok(())
    }

    /// Has the execution's actor check that it is the signer's own, apply the brakes, and work.
    pub(super) async fn as_agent<T: Send + 'static>(
        &self,
        Signer { agents, credentials }: Signer,
        id: RunId,
        lane: Lane,
        work: impl AsyncFnOnce(&mut RunActor, &Engine, Credentials) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ticket = self.admit(lane).await?;
        let reply = self.ask_run(None, id, ticket, async move |actor, engine| {
            let run = &actor.live.run;
            if run.execution.is_none() || !agents.iter().any(|(project, _)| *project == run.project)
            {
                return Err(Error::not_found("execution", &id.to_string()).into());
            }
            if !agents.contains(&(run.project, run.agent)) {
                return Err(Error::Forbidden("this execution is another agent's".into()).into());
            }
            actor.act(engine, |run, _| run.check_signature(credentials))?;
            actor.apply_brakes(engine)?;
            work(actor, engine, credentials).await
        });
        reply.durable(self).await
    }
}
