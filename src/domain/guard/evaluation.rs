//! The rules' decision on a call, and what the call takes from their counters.

use std::sync::Arc;
use std::time::Duration;

use super::bundle::{ApprovalConfig, Effect};
use super::{Assessment, Cause, Span, Violation};
use crate::domain::approval::{Approval, Requirement, Requirements};
use crate::domain::counter::{Counted, Reading, Slot};
use crate::domain::record::Fingerprint;
use crate::domain::step::{Decision, GuardRecord};
use crate::domain::token_bucket::TokenBucket;
use crate::domain::tool::Action;

#[derive(Debug)]
pub struct Evaluation {
    pub assessment: Assessment,
    /// The one that prevails. `None` is an allow.
    pub violation: Option<Violation>,
    /// Of the bundle's rule that matched. `None` if there is no bundle.
    pub effect: Option<Arc<Effect>>,
    /// If the call is stopped: that rule, and any other that may match and would escalate it.
    pub(super) effects_to_satisfy: Vec<Arc<Effect>>,
    /// Of the counters that the call did not fit under.
    pub(super) readings: Vec<Reading>,
    /// That rule's bucket as it would stand after the call.
    pub(super) token: Option<TokenBucket>,
    /// If an empty bucket blocks the call: the time until it has a token.
    pub wait: Option<Duration>,
    pub shadow: Option<Box<Evaluation>>,
}

impl Evaluation {
    pub fn action(&self) -> Option<Action> {
        self.violation.as_ref().map(|violation| violation.action)
    }

    pub fn decision(&self) -> Decision {
        self.action().into()
    }

    pub fn approval_config(&self) -> Option<&ApprovalConfig> {
        self.effect.as_ref()?.approval.as_ref()
    }

    /// Who must agree to the call. `broken_before` is an approval's `judged_once`.
    pub fn requirements(&self, broken_before: &[Fingerprint]) -> Requirements {
        let escalations = &self.assessment.escalations;
        let mut all = escalations.requirements(broken_before);
        for effect in &self.effects_to_satisfy {
            let quorum = effect.approval.as_ref().map(|own| &own.quorum);
            quorum.into_iter().for_each(|quorum| all.add(&effect.rule_id, quorum));
            if effect.action.is_some() && quorum.is_none_or(|own| own.approvers.is_empty()) {
                escalations.add_tool(&effect.rule_id, &mut all);
            }
        }
        all
    }

    pub fn block(&self) -> Option<&Violation> {
        self.violation.as_ref().filter(|own| own.action == Action::Block)
    }

    /// What still stands in an approved call's way: a block, or a rule that its signatures do
    /// not satisfy.
    pub fn despite(&self, approval: &Approval) -> Option<Violation> {
        if let Some(block) = self.block() {
            return Some(block.clone());
        }
        let required = self.requirements(&approval.requirements().judged_once);
        let Requirement { rule, quorum } = approval.first_unmet(&required)?;
        let reason = format!("under rule `{rule}`, it must be approved by {quorum}");
        let named = self.violation.as_ref().filter(|own| own.cause.name() == rule);
        let cause = named.map_or_else(|| Cause::Require(rule.clone()), |own| own.cause.clone());
        Some(Violation::new(&approval.tool_name, Action::Escalate, cause, reason, ""))
    }

    /// What the call takes if `action` is done with it, each counter once. A block takes nothing
    /// but its count of repeats.
    pub fn slots(&self, action: Option<Action>) -> Vec<Slot> {
        let mut slots = Vec::<Slot>::new();
        for quota in &self.assessment.quotas {
            let counts = action != Some(Action::Block) || quota.slot.counts == Counted::Repeats;
            let is_new = !slots.iter().any(|taken| taken.shares_counter_with(&quota.slot));
            if counts && is_new && !matches!(quota.span, Span::Refilling { .. }) {
                slots.push(quota.slot);
            }
        }
        slots
    }

    /// Those slots, and the ones that only the shadow would have taken.
    pub fn slots_with_shadow(&self, action: Option<Action>) -> Vec<Slot> {
        let mut slots = self.slots(action);
        if let Some(shadow) = &self.shadow {
            let mut more = shadow.slots(shadow.action());
            more.retain(|slot| !slots.iter().any(|taken| taken.shares_counter_with(slot)));
            slots.extend(more.into_iter().map(Slot::in_shadow));
        }
        slots
    }

    /// The bucket that the call takes a token from if `action` is done with it.
    pub fn token(&self, action: Option<Action>) -> Option<TokenBucket> {
        self.token.filter(|_| action != Some(Action::Block))
    }

    /// What the trace keeps of a call that `violation` stopped.
    pub fn record(&self, violation: Violation, action: Action, agent_version: u64) -> GuardRecord {
        let (readings, Assessment { by_run_schema, is_masked, .. }) =
            (self.readings.clone(), &self.assessment);
        let (by_run_schema, is_masked) = (*by_run_schema, *is_masked);
        GuardRecord { violation, action, agent_version, readings, by_run_schema, is_masked }
    }
}
