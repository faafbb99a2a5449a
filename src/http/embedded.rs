//! The gate's backend for the doors of this server, which ask the engine directly.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::agent_runs::parse_step;
use super::dashboard::approval_path;
use super::fields::well_formed;
use super::request::incoming::{LARGE_BODY, text_of};
use super::server::Services;
use super::{ApiError, Limits};
use crate::domain;
use crate::domain::access::{Drive, May};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::guard::{ToolCall, ToolSchema};
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::json::raw::Object;
use crate::domain::record::Idempotency;
use crate::engine::{self, Engine, Resumed};
use crate::gate::{Backend, Decision, OpenApproval, Outcome, Problem, Standing, ToolUse};

#[derive(Clone)]
pub struct Embedded {
    pub engine: Engine,
    pub caller: May<Drive>,
    pub(super) limits: Limits,
    public_url: Arc<str>,
    is_handing_over: watch::Receiver<bool>,
}

impl Embedded {
    pub(super) fn new(services: &Services, caller: May<Drive>) -> Self {
        let (engine, public_url) = (services.engine.clone(), services.outbound.public_url.clone());
        let is_handing_over = services.is_handing_over.subscribe();
        Self { engine, caller, limits: services.options.limits, public_url, is_handing_over }
    }
}

impl Backend for Embedded {
    async fn standing(&self, run: RunId) -> Result<Standing, Problem> {
        let Resumed { run, approvals, .. } = self.engine.resume(self.caller.read(), run).await?;
        Ok(Standing {
            stopped: Standing::stop_reason(run.run.status),
            external_id: run.labels.external_id,
            steps_left: run.run.standing().remaining.steps,
            approvals: approvals.iter().map(|approval| open(approval)).collect(),
        })
    }

    async fn guard(&self, run: RunId, call: &ToolUse) -> Result<Decision, Problem> {
        self.engine.refuse_after_wait(self.caller)?;
        let schema = call.schema.clone();
        let call = ToolCall {
            tool_name: call.tool.clone(),
            args: Some(call.args.clone()),
            context: call.context.as_ref().map(Object::to_json),
        };
        Ok(Decision::from(&self.engine.guard_listed(self.caller, run, call, schema).await?))
    }

    async fn approval(
        &self,
        run: RunId,
        id: ApprovalId,
        wait: Duration,
    ) -> Result<Outcome, Problem> {
        self.engine.refuse_after_wait(self.caller)?;
        let mut is_handing_over = self.is_handing_over.clone();
        let approval = tokio::select! {
            approval = self.engine.approval(self.caller.read(), run, id, wait) => approval?,
            Ok(_) = is_handing_over.wait_for(|it_is| *it_is), if !wait.is_zero() => {
                return Ok(Outcome::Pending);
            }
        };
        Ok(match &approval.progress.resolution {
            None => Outcome::Pending,
            Some((_, Resolution::Denied { by })) => Outcome::Denied { note: by.note.clone() },
            Some((_, Resolution::Expired(why))) => Outcome::Expired { reason: why.name().into() },
            Some((_, Resolution::Approved { .. })) => {
                Outcome::Approved(approval.current_args().clone())
            }
        })
    }

    fn can_wait(&self) -> bool {
        !*self.is_handing_over.borrow()
    }

    async fn claim(&self, run: RunId, id: ApprovalId) -> Result<Json, Problem> {
        self.engine.refuse_after_wait(self.caller)?;
        Ok(self.engine.claim(self.caller, run, id, None).await?)
    }

    async fn misfit(&self, call: &ToolUse, edit: &Json) -> Result<Option<String>, Problem> {
        let Some(schema) = call.schema.clone() else { return Ok(None) };
        let tool = ToolSchema { name: call.tool.clone(), schema };
        let who = self.engine.conversant(self.caller, None)?;
        Ok(self.engine.misfit(&who, tool, edit.clone()).await?)
    }

    /// The call has run, so its step is stored even if the key has since been revoked.
    async fn log(&self, run: RunId, name: &str, step: &Json) -> Result<Option<String>, Problem> {
        let (step, limits, bytes) = (step.clone(), self.limits, step.text().len());
        let parse = move || {
            limits.refuse_if_too_large(bytes)?;
            parse_step(well_formed(text_of(step.text().as_bytes(), limits.json_depth)?)?)
        };
        let report = if bytes > LARGE_BODY { self.engine.compute(parse).await? } else { parse() }?;
        let once = Some(Idempotency::new(&[name.as_bytes()], &[b"step"]));
        let answer = self.engine.log_step(self.caller, run, report, once).await?;
        Ok(Standing::stop_reason(answer.standing.status))
    }

    fn link(&self, id: ApprovalId) -> String {
        format!("{}{}", self.public_url, approval_path(id))
    }
}

fn open(approval: &Approval) -> OpenApproval {
    OpenApproval {
        id: approval.id,
        tool: approval.tool_name.clone(),
        args: approval.args.clone(),
        approved_args: approval.approved_args().cloned(),
        is_claimed: approval.progress.claimed_at.is_some(),
    }
}

impl From<ApiError> for Problem {
    fn from(ApiError { status, message, code, .. }: ApiError) -> Self {
        // A request that waits for this server to come back would only hold up its shutdown.
        let may_pass = status.is_server_error() && code != engine::Error::Stopping.code();
        let status = Some(status.as_u16());
        Self { message, status, code: code.into(), halt_reason: None, may_pass }
    }
}

impl From<engine::Error> for Problem {
    fn from(error: engine::Error) -> Self {
        let halt_reason = match &error {
            engine::Error::Refused(domain::Error::RunStopped(status)) => status.halt_reason(),
            _ => None,
        };
        let halt_reason = halt_reason.map(|reason| reason.name().into());
        Self { halt_reason, ..ApiError::from(error).into() }
    }
}
