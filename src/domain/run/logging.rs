//! Logging a step.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Context, Decided, LiveRun, Matches, RunEvent, Standing, Status};
use crate::domain::Error;
use crate::domain::approval::ApprovalEvent;
use crate::domain::budget::HaltReason;
use crate::domain::guard::ToolCall;
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::record::Fingerprint;
use crate::domain::spending::Account;
use crate::domain::step::{Position, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;

const CALLS_REMEMBERED: usize = 8;
const LARGEST_CALL_REMEMBERED: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepAnswer {
    pub index: u64,
    /// The run had already stopped. The step is kept, but the loop must not go on.
    pub late: bool,
    pub standing: Standing,
}

/// An allow writes nothing, so what replay will need waits here for the call's step.
#[derive(Debug)]
pub struct AllowedCall {
    pub(super) call: ToolCall,
    at: Timestamp,
    position: Position,
}

/// An allowed call that a bundle's `history` counts. It is recorded until its step is logged, since
/// forgetting it would let the next call past a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    /// Unique among the run's open permits.
    pub number: u64,
    pub tool_name: String,
    pub args: Json,
    pub at: Timestamp,
    /// The length of the trace at the time.
    #[serde(default)]
    pub next_step: u64,
    /// What its step will be known by, if `args` has been redacted.
    #[serde(default)]
    pub key: Option<Fingerprint>,
}

impl Permit {
    pub fn position(&self) -> Position {
        Position { step: self.next_step, order: 2 * self.number + 1 }
    }
}

impl LiveRun {
    pub(super) fn permit(&self, tool_name: &str, args: Json, at: Timestamp) -> RunEvent {
        let (number, next_step) = (self.next_permit(), self.run.trace_length);
        let permit = Permit { number, tool_name: tool_name.into(), args, at, next_step, key: None };
        RunEvent::Permitted(Box::new(permit))
    }

    fn next_permit(&self) -> u64 {
        self.permits.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// Where a call that is guarded now falls: just before the next permit.
    pub fn position(&self) -> Position {
        Position { step: self.run.trace_length, order: 2 * self.next_permit() }
    }

    /// Notes an allowed call. Its `args` are the ones that the guard answered with.
    pub fn remember(&mut self, call: ToolCall, at: Timestamp, position: Position) {
        let texts = [&call.args, &call.context].into_iter().flatten();
        if texts.map(|json| json.text().len()).sum::<usize>() > LARGEST_CALL_REMEMBERED {
            return;
        }
        if self.allowed.len() == CALLS_REMEMBERED {
            self.allowed.pop_front();
        }
        // Most runs have one such call at a time, and an idle run should hold no room for more.
        self.allowed.reserve_exact(1);
        self.allowed.push_back(AllowedCall { call, at, position });
    }

    /// Takes the remembered call that `report` is the outcome of.
    pub fn recall(&mut self, report: &Report, matches: &Matches) -> Option<AllowedCall> {
        let is_outcome = |AllowedCall { call, .. }: &AllowedCall| {
            report.kind == StepKind::ToolCall
                && report.tool_name.as_ref() == Some(&call.tool_name)
                && (report.input.is_none()
                    || call.args.as_ref().is_none_or(|args| matches.has(args)))
        };
        let position = self.allowed.iter().position(is_outcome)?;
        self.allowed.remove(position)
    }

    pub fn log_step(
        &self,
        mut report: Report,
        allowed: Option<AllowedCall>,
        matches: &Matches,
        context: Context,
    ) -> Result<Decided<StepAnswer>, Error> {
        self.refuse_if_execution()?;
        let remembered = allowed.as_ref().map(|allowed| (allowed.at, allowed.position));
        match allowed {
            Some(allowed) => report.context = report.context.or(allowed.call.context),
            None => {
                report.approval = report.approval.or_else(|| self.approval_run_by(&report, matches))
            }
        }
        let settled = self.approval_settled_by(&report)?;
        // The step takes a permit's place in the history only if it says what the arguments were.
        let permit =
            matches.permit.filter(|_| settled.is_none()).and_then(|own| self.permits.get(&own));
        let (allowed_at, position) =
            permit.map(|own| (own.at, own.position())).or(remembered).unzip();
        let used = settled.map(|id| RunEvent::Approval(id, ApprovalEvent::Logged));
        let used = used.or(permit.map(|permit| RunEvent::PermitUsed(permit.number)));
        // A hold outlives a step of unknown cost, since it is the best that is known of it.
        let reservation = report.billing.as_ref().and_then(|billing| billing.reservation);
        let reservation = reservation.filter(|_| !self.is_blind_to(&report, context));
        let hold = reservation.and_then(|id| self.holds.get(&id));
        if let Some(hold) = hold {
            self.charge_unstated(&mut report, hold, context);
        }
        self.charge_provisionally(&mut report, context);
        let step = Step {
            at: context.now,
            report,
            source: Source::Client { allowed_at, position },
            late: !self.run.is_running(),
        };
        let (index, late) = (self.run.trace_length, step.late);
        let (mut events, standing) =
            self.append(step, hold.map_or(&[], |hold| &hold.accounts), context);
        events.extend(used);
        events.extend(reservation.and_then(|id| self.unreserve(id)));
        Ok((events, StepAnswer { index, late, standing }))
    }

    /// Stores a step and applies the brakes. The money is already spent, so the step that reaches
    /// a cap still counts. `held_in` has the accounts of the hold that it settles.
    pub(super) fn append(
        &self,
        step: Step,
        held_in: &[Account],
        context: Context,
    ) -> Decided<Standing> {
        let (late, more) = (step.late, step.report.spend());
        let blind = self.is_blind_to(&step.report, context).then_some(HaltReason::UnpricedUsage);
        let mut events = vec![RunEvent::StepLogged(Arc::new(step))];
        if late {
            return (events, self.run.standing());
        }
        let spent = self.run.spent.plus(more);
        let halt = self.run.halt_after_settling(more, held_in, context);
        // More budget would not make the cost known, so this reason beats a cap.
        let halt = halt.filter(|reason| !reason.is_cap()).or(blind).or(halt);
        if let Some(reason) = halt {
            events.extend(self.halt(reason, context));
        }
        let status = halt.map_or(Status::Running, Status::Halted);
        (events, Standing { status, remaining: self.run.budget.left_after(spent) })
    }

    /// Whether a cap applies that this step cannot be counted against.
    fn is_blind_to(&self, report: &Report, context: Context) -> bool {
        (report.is_unpriced() && self.caps_dollars(context))
            || (report.is_unmeasured() && self.caps_tokens(context))
    }

    /// Clients need not name the approval: equal arguments identify it. A claimed one fits best.
    fn approval_run_by(&self, report: &Report, matches: &Matches) -> Option<ApprovalId> {
        let matching = self.approvals_awaiting_step().filter(|approval| {
            report.tool_name.as_ref() == Some(&approval.tool_name)
                && approval.approved_args().is_some_and(|args| matches.has(args))
        });
        matching.min_by_key(|approval| approval.progress.claimed_at.is_none()).map(|a| a.id)
    }

    fn approval_settled_by(&self, report: &Report) -> Result<Option<ApprovalId>, Error> {
        let Some(id) = report.approval else { return Ok(None) };
        let approval = self.approval(id).map_err(|_| {
            Error::Invalid(format!("`approval_id` {id} is not an approval of this run"))
        })?;
        Ok((report.kind == StepKind::ToolCall && approval.awaits_step()).then_some(id))
    }
}
