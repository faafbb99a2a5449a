//! The sender's side of dispatch: what is to be delivered, and how it went.

use std::time::Duration;

use crate::domain::agent::Endpoint;
use crate::domain::execution::{Attempted, DispatchChange, ExecutionChange, Lease};
use crate::domain::id::{AgentId, RunId};
use crate::domain::run::RunEvent;
use crate::engine::limits::admission::Ticket;
use crate::engine::{Engine, Result};

/// An attempt that has been recorded and awaits its webhook.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub agent: AgentId,
    pub execution: RunId,
    pub lease: Lease,
}

pub struct Outgoing {
    pub endpoint: Endpoint,
    pub lease_term: Duration,
    pub agent_version: u64,
}

impl Engine {
    pub async fn next_claim(&self) -> Claim {
        self.core.claims.next(self).await
    }

    pub fn take_due_claim(&self) -> Option<Claim> {
        self.core.claims.take_due(self.now())
    }

    /// Starts the lease, and answers once the claim is durable. `None` if it is no longer worth
    /// sending; otherwise report back with `record_dispatch`.
    pub async fn begin_dispatch(&self, claim: Claim) -> Result<Option<Outgoing>> {
        let reply =
            self.ask_run(None, claim.execution, Ticket::EXEMPT, async move |run, engine| {
                run.apply_brakes(engine)?;
                if !run.live.holds_live_lease(claim.lease) {
                    let unsent =
                        run.live.execution()?.0.dispatch.is_some_and(|latest| !latest.heard);
                    let discarded = RunEvent::Execution(ExecutionChange::Dispatch(
                        claim.lease,
                        DispatchChange::Discarded,
                    ));
                    let events = (unsent && !run.live.run.is_running()).then_some(discarded);
                    return run.act(engine, |_, _| Ok(Vec::from_iter(events))).map(|()| None);
                }
                run.renew_lease(engine, engine.now());
                let agent = &run.read_agent().config.agent;
                let lease_term = agent.lease(&engine.core.options.terms);
                let (endpoint, agent_version) = (agent.settings.endpoint.clone(), agent.version);
                Ok(endpoint.map(|endpoint| Outgoing { endpoint, lease_term, agent_version }))
            });
        self.reported("dispatch", reply.durable(self).await)
    }

    pub async fn record_dispatch(
        &self,
        claim: Claim,
        how: Attempted,
        took: Duration,
    ) -> Result<()> {
        self.core.metrics.executions.attempted(&how, took.as_secs_f64());
        let reply =
            self.ask_run(None, claim.execution, Ticket::EXEMPT, async move |run, engine| {
                run.act(engine, |run, context| Ok(run.record_attempt(claim.lease, how, context)))
            });
        // Losing this record only means sending again, so no one waits for its sync.
        self.reported("dispatch", reply.early().await.0)
    }

    /// Logs a failure of background work. It ignores an execution that has been erased.
    pub(super) fn reported<T: Default>(
        &self,
        worker: &'static str,
        result: Result<T>,
    ) -> Result<T> {
        match result {
            Err(error) if error.is_not_found() => Ok(T::default()),
            Err(error) if self.is_ready() => {
                self.core.metrics.executions.worker_failed(worker);
                tracing::error!(%error, worker, "work on an execution failed");
                Err(error)
            }
            other => other,
        }
    }
}
