//! A run: its state and events here, and a file for each family of commands.

mod approving;
mod call_hold;
mod charging;
mod checkpoint;
mod conversing;
mod counting;
mod guarding;
mod history;
mod lifecycle;
mod live;
mod logging;
mod matching;
mod permits;
mod repricing;
mod reserving;
mod shadow;
mod shared_caps;
mod shares;
mod turn_hold;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use approving::{Choice, Recheck, Review, Reviewed};
pub use call_hold::{CallHold, HoldAnswer, LlmCall};
pub use charging::movement;
pub use checkpoint::{Checkpoint, CheckpointMark};
pub use conversing::IDLE_CONVERSATION;
pub use counting::CountedSoFar;
pub use guarding::{GuardRequest, Stop, Verdict};
pub use history::{Group, OpenCall};
pub use lifecycle::{Ending, NewRun};
pub use live::{Context, LiveRun};
pub use logging::{Permit, StepAnswer};
pub use matching::Matches;
pub(super) use permits::call_key;
pub use repricing::{Priceable, Repricing};
pub use reserving::{Hold, Reservation};
pub use shared_caps::SharedCaps;
pub use shares::Shares;
pub use turn_hold::TurnSizing;

use super::approval::{Approval, ApprovalEvent};
use super::budget::{Budget, HaltReason, Spend};
use super::conversation::NoteChange;
use super::counter::Slot;
use super::delivery::Delivery;
use super::execution::{Execution, ExecutionChange, Payloads};
use super::guard::ToolSchema;
use super::id::{AgentId, ApprovalId, KeyId, ProjectId, RunId};
use super::json::Json;
use super::redact::HiddenInLabels;
use super::replay::Replay;
use super::spending::{Account, Movement};
use super::step::Step;
use super::time::Timestamp;
use super::token_bucket::TokenBucket;

/// The part of a run whose size is bounded. Steps, approvals and the checkpoint are kept apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub project: ProjectId,
    pub agent: AgentId,
    pub budget: Budget,
    pub status: Status,
    pub spent: Spend,
    /// The steps that arrived after the run had stopped.
    pub late: Spend,
    /// The index of the next step.
    pub trace_length: u64,
    pub checkpoint: Option<CheckpointMark>,
    pub execution: Option<Box<Execution>>,
    /// Most runs have none. Read it through `shares()`.
    pub shares: Option<Box<Shares>>,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// The key that started it, if that is a key for one agent.
    #[serde(default)]
    pub owner: Option<KeyId>,
}

/// The part of a run that users wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub goal: Option<String>,
    pub external_id: Option<String>,
    pub summary: Option<String>,
    pub payloads: Option<Box<Payloads>>,
    #[serde(default)]
    pub hidden: Option<Box<HiddenInLabels>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelledRun {
    pub run: Run,
    pub labels: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Running,
    Completed,
    Failed,
    Halted(HaltReason),
}

/// A status without its reason, as lists filter by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Completed,
    Failed,
    Halted,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Running, Self::Completed, Self::Failed, Self::Halted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Halted => "halted",
        }
    }
}

impl Status {
    pub fn phase(self) -> Phase {
        match self {
            Self::Running => Phase::Running,
            Self::Completed => Phase::Completed,
            Self::Failed => Phase::Failed,
            Self::Halted(_) => Phase::Halted,
        }
    }

    pub fn name(self) -> &'static str {
        self.phase().name()
    }

    pub fn halt_reason(self) -> Option<HaltReason> {
        match self {
            Self::Halted(reason) => Some(reason),
            Self::Running | Self::Completed | Self::Failed => None,
        }
    }

    /// Halted or failed: nothing more may be dispatched, not even what was already permitted.
    pub fn is_aborted(self) -> bool {
        matches!(self, Self::Halted(_) | Self::Failed)
    }

    /// Halted by a cap, or by a step that it could not count against one. A top-up resumes it.
    pub fn is_at_cap(self) -> bool {
        self.halt_reason().is_some_and(|own| own.is_cap() || own == HaltReason::UnpricedUsage)
    }

    /// Why its descendants must halt, if they must.
    pub fn passed_down(self) -> Option<HaltReason> {
        let reason = if self.is_at_cap() { HaltReason::ParentAtCap } else { HaltReason::Parent };
        self.is_aborted().then_some(reason)
    }
}

/// Where a run stands once a command has been applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub status: Status,
    pub remaining: Budget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunEvent {
    StepLogged(Arc<Step>),
    Stopped {
        status: Status,
        summary: Option<String>,
    },
    SlotTaken(Slot),
    SlotReturned(Slot),
    ApprovalRequested(Arc<Approval>),
    Approval(ApprovalId, ApprovalEvent),
    CheckpointSaved(Checkpoint),
    DeliveryQueued(Box<Delivery>),
    Replayed(Arc<Replay>),
    Erased,
    TokenTaken(TokenBucket),
    Execution(ExecutionChange),
    Concluded {
        output: Option<Json>,
        state: Option<Json>,
        /// For a subagent's parent, if `output` has been redacted.
        #[serde(default)]
        real_output: Option<Json>,
    },
    Permitted(Box<Permit>),
    PermitUsed(u64),
    Reserved(Arc<Hold>),
    Lapsed(Reservation),
    /// Settled or released.
    Unreserved(Reservation),
    /// An entry in an agent's balances.
    Booked(Box<(Account, Movement)>),
    BudgetChanged(Budget),
    Resumed,
    /// It has its first child.
    Adopted,
    /// What a descendant has spent, held or released.
    ChargedBelow(Box<Movement>),
    SchemasSupplied(Arc<[ToolSchema]>),
    /// Steps of one page of its trace, in order, that have been given a price.
    Repriced(Vec<Repricing>),
    /// A change to what it remembers of its conversation through the gateway.
    Noted(NoteChange),
    /// Its record drops notes that held values which its agent redacts.
    RealValuesDropped,
}

/// What `decide` gives: the events of one atomic record, and the answer once they are durable.
pub type Decided<Answer> = (Vec<RunEvent>, Answer);

impl Run {
    /// Never refuses: live traffic and recovery both come through here.
    pub fn apply(&mut self, event: &RunEvent, at: Timestamp) {
        match event {
            RunEvent::StepLogged(step) => {
                let total = if step.late { &mut self.late } else { &mut self.spent };
                *total = total.plus(step.report.spend());
                self.trace_length += 1;
                if step.report.needs_pricing() {
                    self.count_unpriced();
                }
            }
            // A run that had stopped before it was halted by hand keeps its first end.
            RunEvent::Stopped { status, .. } => {
                (self.status, self.ended_at) = (*status, self.ended_at.or(Some(at)))
            }
            RunEvent::CheckpointSaved(saved) => {
                self.checkpoint = Some(CheckpointMark::after(self.checkpoint, saved));
            }
            RunEvent::Execution(change) => {
                self.execution.iter_mut().for_each(|own| own.apply(change))
            }
            RunEvent::BudgetChanged(budget) => self.budget = *budget,
            RunEvent::Resumed => {
                (self.status, self.ended_at) = (Status::Running, None);
                // The money was spent, so the new budget must cover it.
                self.spent = self.spent.plus(self.late.cost().into());
                self.late = Spend { steps: self.late.steps, ..Spend::default() };
            }
            RunEvent::Reserved(hold) => self.shares_mut().hold(&hold.reservation),
            RunEvent::Unreserved(reservation) => self.shares_mut().release(reservation),
            RunEvent::Adopted => self.shares_mut().has_children = true,
            RunEvent::ChargedBelow(movement) => self.charge_below(**movement),
            RunEvent::Booked(_)
            | RunEvent::Noted(_)
            | RunEvent::RealValuesDropped
            | RunEvent::SchemasSupplied(_)
            | RunEvent::SlotTaken(_)
            | RunEvent::TokenTaken(_)
            | RunEvent::Permitted(_)
            | RunEvent::PermitUsed(_)
            | RunEvent::Concluded { .. }
            | RunEvent::SlotReturned(_)
            | RunEvent::ApprovalRequested(_)
            | RunEvent::Approval(..) => {}
            // These are about the run, not by it, so they do not make it look active.
            RunEvent::Repriced(steps) => return steps.iter().for_each(|step| self.reprice(step)),
            RunEvent::Lapsed(reservation) => return self.shares_mut().lapse(reservation),
            RunEvent::DeliveryQueued(_) | RunEvent::Replayed(_) | RunEvent::Erased => return,
        }
        self.updated_at = at;
    }

    pub fn is_running(&self) -> bool {
        self.status == Status::Running
    }

    pub fn standing(&self) -> Standing {
        Standing { status: self.status, remaining: self.budget.left_after(self.spent) }
    }
}

impl LabelledRun {
    /// Why an execution failed or was cancelled.
    pub fn failure_reason(&self) -> Option<&str> {
        match self.run.status {
            Status::Running | Status::Completed => None,
            Status::Failed => self.labels.summary.as_deref(),
            Status::Halted(HaltReason::Manual) => Some("client_cancelled"),
            Status::Halted(HaltReason::Parent | HaltReason::ParentAtCap) => {
                Some("parent_agent_terminal")
            }
            Status::Halted(reason) => Some(reason.name()),
        }
    }

    pub fn apply(&mut self, event: &RunEvent, at: Timestamp) {
        self.run.apply(event, at);
        self.labels.apply(event);
    }
}

impl Labels {
    /// Roughly the bytes of memory that they hold.
    pub fn weight(&self) -> usize {
        let texts = [&self.goal, &self.external_id, &self.summary].into_iter().flatten();
        let payloads = self.payloads.iter().flat_map(|all| [&all.input, &all.output, &all.state]);
        let hidden = self.hidden.iter().map(|own| own.bytes());
        texts
            .map(String::len)
            .chain(payloads.flatten().map(|json| json.text().len()))
            .chain(hidden)
            .sum()
    }

    /// The stand-in for the words of its goal, if that has been redacted.
    pub fn hidden_goal(&self) -> Option<&Json> {
        self.hidden.as_ref()?.goal.as_ref()
    }

    /// Puts back the real input and output, for as long as those are kept.
    pub fn unredacted(mut self) -> Self {
        if let (Some(hidden), Some(payloads)) = (self.hidden.take(), &mut self.payloads) {
            payloads.input = hidden.input.or(payloads.input.take());
            payloads.output = hidden.output.or(payloads.output.take());
        }
        self
    }

    pub fn apply(&mut self, event: &RunEvent) {
        match (event, &mut self.payloads) {
            (RunEvent::Stopped { summary, .. }, _) => self.summary.clone_from(summary),
            (RunEvent::Execution(ExecutionChange::Finished), _) => {
                self.hidden.iter_mut().for_each(|own| own.input = None)
            }
            (RunEvent::Execution(ExecutionChange::FollowedUp), _) => {
                self.hidden.iter_mut().for_each(|own| own.output = None)
            }
            (RunEvent::Concluded { output, state, real_output }, Some(payloads)) => {
                if real_output.is_some() {
                    self.hidden.get_or_insert_default().output.clone_from(real_output);
                }
                (payloads.output, payloads.state) = (output.clone(), state.clone());
            }
            _ => {}
        }
    }
}
