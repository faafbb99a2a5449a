//! Starting, stopping and erasing a run.

use super::{Context, LabelledRun, Labels, LiveRun, Run, RunEvent, Shares, Status};
use crate::domain::Error;
use crate::domain::access::{Caller, Role};
use crate::domain::agent::Agent;
use crate::domain::approval::{ApprovalEvent, ClosedReason, Resolution};
use crate::domain::budget::{Budget, HaltReason, Spend};
use crate::domain::delivery::Topic;
use crate::domain::execution::ExecutionChange;
use crate::domain::id::RunId;
use crate::domain::redact::Redactor;
use crate::domain::spending::Subject;
use crate::domain::time::Timestamp;
use crate::domain::trace_context::TraceParent;

const MOST_ANCESTORS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct NewRun {
    pub goal: Option<String>,
    pub external_id: Option<String>,
    /// Each cap given here replaces the agent's.
    pub budget: Budget,
    /// If none is given, its parent's.
    pub subject: Option<Subject>,
    pub parent: Option<RunId>,
    /// A child has its parent's.
    pub session: Option<String>,
    /// If none is given, it joins its parent's trace.
    pub trace_parent: Option<TraceParent>,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub failed: bool,
    pub summary: Option<String>,
}

impl NewRun {
    /// `parent` is the run that `self.parent` names, or the execution that spawns this one.
    pub fn start(
        self,
        caller: &Caller,
        parent: Option<&Run>,
        context: Context,
    ) -> Result<LabelledRun, Error> {
        let Context { now, agent, ids, shared_caps, .. } = context;
        agent.refuse_if_deleted()?;
        assert!(caller.reaches_agent(agent), "a key started a run of an agent outside its scope");
        agent.refuse_if_killed()?;
        if caller.role != Role::Admin
            && let Some(cap) = self.budget.first_above(&agent.settings.budget)
        {
            return Err(Error::Forbidden(format!(
                "`{}` is above the agent's own; lower it, or start the run with an admin key",
                cap.name()
            )));
        }
        let shares = self.shares(parent, agent)?;
        shared_caps.refuse_if_orphaned()?;
        shared_caps.budgets().try_for_each(|state| state.refuse_if_reached())?;
        let budget = self.budget.or(agent.settings.budget);
        let halt = budget.reached_by(Spend::default()).map(|cap| cap.halt(None));
        let run = Run {
            id: ids.mint(now),
            project: agent.project,
            agent: agent.id,
            budget,
            status: halt.map_or(Status::Running, Status::Halted),
            spent: Spend::default(),
            late: Spend::default(),
            trace_length: 0,
            checkpoint: None,
            execution: None,
            shares: (shares != Shares::default()).then(|| Box::new(shares)),
            started_at: now,
            updated_at: now,
            ended_at: halt.map(|_| now),
            owner: caller.owner(),
        };
        let mut labels = self.labels();
        Redactor::of(agent).iter_mut().for_each(|own| own.goal(&mut labels));
        Ok(LabelledRun { run, labels })
    }

    pub fn subject<'a>(&'a self, parent: Option<&'a Run>) -> Option<&'a Subject> {
        self.subject.as_ref().or_else(|| parent?.shares().subject.as_ref())
    }

    fn shares(&self, parent: Option<&Run>, agent: &Agent) -> Result<Shares, Error> {
        let subject = self.subject(parent).cloned();
        if subject.is_none() && agent.settings.budgets.iter().any(|budget| budget.per_subject) {
            return Err(Error::Invalid(format!(
                "`subject` is required, since agent `{}` has a budget for each",
                agent.settings.name
            )));
        }
        let line =
            parent.into_iter().flat_map(|run| [&run.id].into_iter().chain(&run.shares().ancestors));
        let ancestors = Vec::from_iter(line.copied());
        if ancestors.len() > MOST_ANCESTORS {
            let field = if self.parent.is_some() { "parent_run_id" } else { "spawned_by" };
            return Err(Error::Invalid(format!(
                "`{field}` would nest runs more than {MOST_ANCESTORS} deep"
            )));
        }
        let session = parent.map_or(self.session.as_deref(), Run::session).map(String::from);
        if self.session.is_some() && self.session != session {
            let why = "`session` differs from the parent's, which a family shares; leave it out";
            return Err(Error::Invalid(why.into()));
        }
        let trace_parent =
            self.trace_parent.or_else(|| parent?.trace_parent_of_children()).map(Box::new);
        Ok(Shares { ancestors, subject, session, trace_parent, ..Shares::default() })
    }

    pub fn labels(self) -> Labels {
        Labels { goal: self.goal, external_id: self.external_id, ..Labels::default() }
    }
}

impl LiveRun {
    /// A run that has already stopped stays as it is.
    pub fn end(&self, ending: Ending, context: Context) -> Result<Vec<RunEvent>, Error> {
        self.refuse_if_execution()?;
        let status = if ending.failed { Status::Failed } else { Status::Completed };
        Ok(self.stop(status, ending.summary, context))
    }

    pub fn halt(&self, reason: HaltReason, context: Context) -> Vec<RunEvent> {
        self.stop(Status::Halted(reason), None, context)
    }

    /// Also halts a run that has completed or is at a cap, if a call could otherwise still start.
    pub fn halt_by_hand(&self, context: Context) -> Vec<RunEvent> {
        let (status, halted) = (self.run.status, Status::Halted(HaltReason::Manual));
        let has_calls = self.approvals().any(|approval| approval.is_unclaimed());
        let could_call = match status {
            Status::Completed => has_calls,
            _ => status.is_at_cap() && (has_calls || self.run.shares().has_children),
        };
        match could_call && self.run.execution.is_none() {
            true => self.stopping(halted, self.labels.summary.clone(), context),
            false => self.stop(halted, None, context),
        }
    }

    /// Fails a run that has been silent for the agent's idle timeout. `heard_at` is its last call,
    /// recorded or not. A run with a waiting call has not been abandoned.
    pub fn fail_if_idle(&self, heard_at: Timestamp, context: Context) -> Vec<RunEvent> {
        let silence = context.now.since(heard_at.max(self.run.updated_at));
        match context.agent.settings.idle_timeout {
            Some(limit) if silence >= limit && !self.has_waiting_call(context.now) => {
                let summary = format!("Abandoned: no call for {} seconds", limit.as_secs_f64());
                self.stop(Status::Failed, Some(summary), context)
            }
            _ => Vec::new(),
        }
    }

    /// Whether a call waits for a person, or is approved and its worker may yet come back for it.
    fn has_waiting_call(&self, now: Timestamp) -> bool {
        self.approvals().any(|own| {
            let is_in_time = own.expires_at.is_none_or(|at| now < at);
            own.is_pending() || (own.is_unclaimed() && own.step.is_none() && is_in_time)
        })
    }

    /// Whether retention must leave it. A cap must not cost a run the call that it waits on.
    pub fn may_go_on(&self, now: Timestamp) -> bool {
        self.run.is_running() || (self.run.status.is_at_cap() && self.has_waiting_call(now))
    }

    pub fn erase(&self, context: Context) -> Result<Vec<RunEvent>, Error> {
        if self.run.is_running()
            || self.run.execution.as_ref().is_some_and(|own| own.owes_follow_up)
        {
            return Err(Error::RunLive);
        }
        // A call that can no longer be approved should not go on holding its slots.
        let slots = self.pending_approvals().flat_map(|approval| approval.slots.clone());
        let closed = self.pending_approvals().filter(|_| context.agent.settings.notify_resolved);
        let told = closed.filter_map(|own| self.announce(Topic::ApprovalResolved, own.id, context));
        Ok(slots.map(RunEvent::SlotReturned).chain(told).chain([RunEvent::Erased]).collect())
    }

    pub(in crate::domain) fn stop(
        &self,
        status: Status,
        summary: Option<String>,
        context: Context,
    ) -> Vec<RunEvent> {
        if self.run.is_running() { self.stopping(status, summary, context) } else { Vec::new() }
    }

    fn stopping(&self, status: Status, summary: Option<String>, context: Context) -> Vec<RunEvent> {
        let finished =
            self.run.execution.as_ref().map(|_| RunEvent::Execution(ExecutionChange::Finished));
        let mut events = Vec::from_iter(finished);
        // A top-up resumes a run that is at a cap, though not an execution.
        if status.is_aborted() && (!status.is_at_cap() || self.run.execution.is_some()) {
            let failed = status == Status::Failed;
            let reason = if failed { ClosedReason::RunFailed } else { ClosedReason::RunHalted };
            for approval in self.pending_approvals() {
                events.extend(self.resolve(approval, Resolution::Expired(reason), context));
            }
        }
        if self.run.execution.is_some() || (status.is_aborted() && !status.is_at_cap()) {
            let unused = self.approvals_awaiting_step().filter(|own| own.is_unclaimed());
            let unused = unused.filter(|own| own.progress.redacted.is_some());
            events.extend(unused.map(|own| RunEvent::Approval(own.id, ApprovalEvent::Abandoned)));
        }
        if status.halt_reason().is_some() {
            events.extend(self.cancel_open_steps());
        }
        events.push(RunEvent::Stopped { status, summary });
        events
    }
}
