//! A run's trace as the events that rules keep a history of.

use std::sync::Arc;

use super::{LiveRun, Run, RunEvent};
use crate::domain::execution::{ExecutionChange, StepChange};
use crate::domain::guard::CallKind;
use crate::domain::guard::history::{CallEvent, Event, Membership, Progress, Scope};
use crate::domain::id::{ApprovalId, ProjectId, RunId};
use crate::domain::json::Json;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;

/// A call that has started and has not been logged yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpenCall {
    Permitted(u64),
    Claimed(ApprovalId),
}

impl OpenCall {
    /// The one that the event may open or close.
    pub fn changed_by(event: &RunEvent) -> Option<Self> {
        match event {
            RunEvent::Permitted(permit) => Some(Self::Permitted(permit.number)),
            RunEvent::PermitUsed(number) => Some(Self::Permitted(*number)),
            RunEvent::Approval(id, _) => Some(Self::Claimed(*id)),
            _ => None,
        }
    }
}

/// Runs that share a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// By its root.
    Family(RunId),
    Session(ProjectId, Fingerprint),
}

impl Group {
    pub fn session(project: ProjectId, name: &str) -> Self {
        Self::Session(project, fingerprint(&[name.as_bytes()]))
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Family(_) => Scope::Family,
            Self::Session(..) => Scope::Session,
        }
    }
}

impl Run {
    /// An execution's own, or else the one that it was given or inherited.
    pub fn session(&self) -> Option<&str> {
        let own = self.execution.as_ref().and_then(|execution| execution.session.as_deref());
        own.or(self.shares().session.as_deref())
    }

    pub fn membership(&self) -> Membership {
        let has_subagents = self.execution.as_ref().is_some_and(|own| own.has_children);
        let family = self.parent().is_some() || self.shares().has_children || has_subagents;
        Membership { family, session: self.session().is_some() }
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> {
        let root = self.shares().ancestors.last().copied().unwrap_or(self.id);
        let family = self.membership().family.then_some(Group::Family(root));
        family.into_iter().chain(self.session().map(|name| Group::session(self.project, name)))
    }
}

impl LiveRun {
    /// How many items its history is made from: a run's steps, or an execution's events.
    pub fn history_length(&self) -> u64 {
        self.ledger.as_ref().map_or(self.run.trace_length, |ledger| ledger.event_count())
    }

    /// What item `index` says, each event with its time. `step` reads the trace, and is not asked
    /// for the payloads of a call that is not `wanted`.
    pub fn events_at<E>(
        &self,
        index: u64,
        wanted: impl Fn(CallKind, &str) -> bool,
        mut step: impl FnMut(u64) -> Result<Arc<Step>, E>,
    ) -> Result<Vec<(Timestamp, Event)>, E> {
        let Some(ledger) = &self.ledger else {
            let step = step(index)?;
            return Ok(step.events(wanted).map(|event| (step.at, event)).collect());
        };
        let Some((at, ExecutionChange::Step(number, change))) = ledger.change_at(index) else {
            return Ok(Vec::new());
        };
        let state = &ledger.steps()[*number as usize];
        let (call, Some(started_at)) = (&state.call, state.started_at) else {
            return Ok(Vec::new());
        };
        if !wanted(call.kind, &call.target) {
            return Ok(Vec::new());
        }
        let progress = match change {
            StepChange::Executing => Progress::Started,
            StepChange::Succeeded { result_at, .. } => Progress::Succeeded(
                step(*result_at)?.payload_for_rules().unwrap_or_else(Json::null),
            ),
            StepChange::Failed(_) | StepChange::Cancelled => Progress::Failed,
            _ => return Ok(Vec::new()),
        };
        let (kind, name, args) =
            (call.kind, call.target.clone(), step(call.args_at)?.payload_for_rules());
        Ok(vec![(*at, Event::Call(CallEvent { kind, name, args, progress, started_at }))])
    }

    pub fn open_calls(&self) -> impl Iterator<Item = OpenCall> {
        let claimed = self.approvals_awaiting_step().map(|approval| OpenCall::Claimed(approval.id));
        self.permits.keys().copied().map(OpenCall::Permitted).chain(claimed)
    }

    /// The start of the call, if it is open.
    pub fn open_call(&self, call: OpenCall) -> Option<(Timestamp, Event)> {
        let (name, args, started_at) = match call {
            OpenCall::Permitted(number) => {
                self.permits.get(&number).map(|own| (&own.tool_name, &own.args, own.at))?
            }
            OpenCall::Claimed(id) => {
                let approval = self.approval(id).ok().filter(|own| own.awaits_step())?;
                (&approval.tool_name, approval.approved_args()?, approval.progress.claimed_at?)
            }
        };
        let (name, args, progress) = (name.clone(), Some(args.clone()), Progress::Started);
        let call = CallEvent { kind: CallKind::Tool, name, args, progress, started_at };
        Some((started_at, Event::Call(call)))
    }
}
