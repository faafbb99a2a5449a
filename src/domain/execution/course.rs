//! An execution's course: created, started, suspended, and finished one way or another.

use super::{
    Credentials, Execution, ExecutionChange, Ledger, Origin, Payloads, Stage, StepChange, StepId,
    StepStatus,
};
use crate::domain::Error;
use crate::domain::access::Caller;
use crate::domain::budget::HaltReason;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::redact::Redactor;
use crate::domain::run::{Context, Decided, LabelledRun, LiveRun, NewRun, Run, RunEvent, Status};
use crate::domain::spending::Subject;
use crate::domain::trace_context::TraceParent;

#[derive(Clone, Debug, Default)]
pub struct NewExecution {
    pub input: Option<Json>,
    pub session: Option<String>,
    pub previous: Option<RunId>,
    pub idempotency_key: Option<String>,
    pub spawned_by: Option<Origin>,
    /// Whose budget it spends from. If none is given, its parent's.
    pub subject: Option<Subject>,
    pub trace_parent: Option<TraceParent>,
}

/// What an execution inherits when its turn comes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub previous: Option<RunId>,
    pub session_tokens: u64,
}

/// How the agent says that an execution ended.
#[derive(Clone, Debug)]
pub enum Conclusion {
    Completed { output: Option<Json>, state: Option<Json> },
    Failed(String),
}

impl NewExecution {
    /// It is pending, and has no changes yet. `parent` is the execution that `spawned_by` names.
    pub fn create(
        self,
        caller: &Caller,
        parent: Option<&Run>,
        context: Context,
    ) -> Result<LabelledRun, Error> {
        let name = &context.agent.settings.name;
        let new =
            NewRun { subject: self.subject, trace_parent: self.trace_parent, ..NewRun::default() };
        let mut created = new.start(caller, parent, context).map_err(|error| match error {
            Error::KillSwitch(_) => Error::Forbidden(error.to_string()),
            other => other,
        })?;
        if !created.run.is_running() {
            return Err(Error::Forbidden(format!("agent `{name}` has a cap of 0; raise it first")));
        }
        if context.agent.settings.endpoint.is_none() {
            let cure = "register one with POST /v0/agents";
            return Err(Error::Invalid(format!("agent `{name}` has no `webhook_url`; {cure}")));
        }
        created.labels.payloads =
            Some(Box::new(Payloads { input: self.input, ..Payloads::default() }));
        Redactor::of(context.agent).iter_mut().for_each(|own| own.input(&mut created.labels));
        created.run.execution = Some(Box::new(Execution {
            stage: Stage::Pending,
            created_by: caller.key,
            deadline_at: context.terms.deadline.map(|span| context.now.plus(span)),
            session: self.session,
            previous: self.previous,
            session_tokens: 0,
            idempotency_key: self.idempotency_key,
            spawned_by: self.spawned_by,
            has_children: false,
            owes_follow_up: false,
            dispatch: None,
        }));
        Ok(created)
    }
}

pub(super) fn changes(changes: impl IntoIterator<Item = ExecutionChange>) -> Vec<RunEvent> {
    changes.into_iter().map(RunEvent::Execution).collect()
}

impl LiveRun {
    /// A run that is no execution is not found among them.
    pub fn execution(&self) -> Result<(&Execution, &Ledger), Error> {
        let both = self.run.execution.as_deref().zip(self.ledger.as_deref());
        both.ok_or_else(|| Error::not_found("execution", &self.run.id.to_string()))
    }

    /// Only its agent, holding the lease, may drive an execution.
    pub fn refuse_if_execution(&self) -> Result<(), Error> {
        match self.run.execution {
            Some(_) => {
                Err(Error::Conflict("this run is an execution; drive it through /v0".into()))
            }
            None => Ok(()),
        }
    }

    /// Does nothing unless it is still pending.
    pub fn begin(&self, start: Start, context: Context) -> Result<Vec<RunEvent>, Error> {
        let (execution, _) = self.execution()?;
        if !self.run.is_running() || execution.stage != Stage::Pending {
            return Ok(Vec::new());
        }
        let previous = execution.previous.or(start.previous);
        let mut events =
            changes([ExecutionChange::Started { previous, session_tokens: start.session_tokens }]);
        events.extend(self.dispatch_at(context.now, context));
        Ok(events)
    }

    pub fn conclude(
        &self,
        credentials: Credentials,
        conclusion: Conclusion,
        context: Context,
    ) -> Result<Vec<RunEvent>, Error> {
        self.refuse_if_finished()?;
        self.check_live_lease(credentials)?;
        Ok(match conclusion {
            Conclusion::Failed(reason) => self.stop(Status::Failed, Some(reason), context),
            Conclusion::Completed { output, state } => {
                let mut events = vec![RunEvent::Concluded { output, state, real_output: None }];
                events.extend(self.stop(Status::Completed, None, context));
                events
            }
        })
    }

    pub fn cancel(&self, reason: HaltReason, context: Context) -> Result<Vec<RunEvent>, Error> {
        self.refuse_if_finished()?;
        Ok(self.halt(reason, context))
    }

    pub(super) fn refuse_if_finished(&self) -> Result<(), Error> {
        self.execution()?;
        if self.run.is_running() { Ok(()) } else { Err(Error::ExecutionTerminal) }
    }

    /// Cancels it if the kill switch is on or its deadline has passed. Every call looks first.
    pub fn apply_brakes(&self, context: Context) -> Vec<RunEvent> {
        let Some(execution) = &self.run.execution else { return Vec::new() };
        let overdue = execution.deadline_at.filter(|deadline| *deadline <= context.now);
        let reason = context.agent.brake().or(overdue.map(|_| HaltReason::Deadline));
        reason.map(|reason| self.halt(reason, context)).unwrap_or_default()
    }

    /// The changes that go with an execution's stop, after its approvals have been closed.
    pub(in crate::domain) fn cancel_open_steps(&self) -> Vec<RunEvent> {
        let steps = self.ledger.iter().flat_map(|ledger| ledger.steps().iter().zip(0..));
        let open = steps
            .filter(|(step, _)| matches!(step.status, StepStatus::Executing | StepStatus::Allowed));
        changes(open.map(|(_, number)| ExecutionChange::Step(number, StepChange::Cancelled)))
    }

    /// Gives up the lease while there is something to wait for, and says whether there is.
    pub fn suspend(&self, credentials: Credentials) -> Result<Decided<bool>, Error> {
        let (execution, ledger) = self.execution()?;
        self.refuse_if_finished()?;
        // A sibling step may have blocked the execution a moment ago.
        if matches!(execution.stage, Stage::Blocked { .. }) {
            return self.check_latest_lease(credentials).map(|()| (Vec::new(), true));
        }
        self.check_live_lease(credentials)?;
        let waits = ledger.steps().iter().any(|step| step.awaits_child());
        Ok((changes(waits.then_some(ExecutionChange::Blocked { suspended: true })), waits))
    }

    /// Resumes a blocked execution if step `settled` was the last that it waited for.
    pub(super) fn resume_after(&self, settled: u32, context: Context) -> Vec<RunEvent> {
        let Ok((Execution { stage: Stage::Blocked { suspended }, .. }, ledger)) = self.execution()
        else {
            return Vec::new();
        };
        let waits = ledger.steps().iter().zip(0..).any(|(step, number)| {
            let waiting =
                step.status == StepStatus::AwaitingApproval || *suspended && step.awaits_child();
            waiting && number != settled
        });
        if waits {
            return Vec::new();
        }
        let mut events = changes([ExecutionChange::Resumed]);
        events.extend(self.dispatch_at(context.now, context));
        events
    }

    /// The number of `step`, if it can take a subagent that joins `session`.
    pub fn step_to_spawn_from<'a>(
        &'a self,
        step: StepId,
        session: Option<&str>,
        ancestors: impl Iterator<Item = &'a Run>,
    ) -> Result<u32, Error> {
        let (number, step) = self.execution()?.1.find(step).ok_or_else(|| {
            Error::Invalid("`spawned_by.step_id` is not a step of that execution".into())
        })?;
        let is_in_session = |run: &&Run| {
            session.is_some()
                && run.execution.as_ref().is_some_and(|own| own.session.as_deref() == session)
        };
        if let Some(Run { id, .. }) = [&self.run].into_iter().chain(ancestors).find(is_in_session) {
            return Err(Error::Invalid(format!(
                "a subagent cannot join the `session` of execution {id}, which it works for: each \
                 would wait for the other"
            )));
        }
        let conflict = match step {
            _ if !self.run.is_running() => "the parent execution has finished",
            step if step.status != StepStatus::Executing => "the parent's step is not executing",
            step if step.child.is_some() => "the parent's step already has a subagent",
            _ => return Ok(number),
        };
        Err(Error::Conflict(conflict.into()))
    }

    /// Makes `child` the subagent of that step.
    pub fn adopt(&self, step: u32, child: RunId) -> Vec<RunEvent> {
        let mut events = changes([ExecutionChange::Step(step, StepChange::Spawned(child))]);
        events.extend(self.run.adoption());
        events
    }
}
