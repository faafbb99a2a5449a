//! What a bundle's rule does with the calls that it matches.

use std::sync::Arc;
use std::time::Duration;

use crate::domain::approval::Quorum;
use crate::domain::guard::history::Scope;
use crate::domain::guard::{Cause, Violation};
use crate::domain::tool::Action;

#[derive(Clone, Debug)]
pub struct Effect {
    /// None allows.
    pub action: Option<Action>,
    pub rule_id: Arc<str>,
    /// The SHA-256 of the bundle's text, in hex.
    pub policy_hash: Arc<str>,
    pub reason: Option<Arc<str>>,
    /// Also on an allowing rule, for when its budget asks for approval.
    pub approval: Option<ApprovalConfig>,
    pub rate_limit: Option<RateLimit>,
    pub budget: Option<TokenBudget>,
}

#[derive(Clone, Debug, Default)]
pub struct ApprovalConfig {
    pub quorum: Quorum,
    pub timeout: Option<Duration>,
    pub message: Option<String>,
}

/// A token bucket. `max_calls` and `window` are never zero.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub max_calls: u64,
    pub window: Duration,
    /// What shares one bucket. `None` is the whole agent.
    pub per: Option<Scope>,
    pub max_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct TokenBudget {
    pub max_tokens: u64,
    pub on_exceed: Action,
    pub scope: Scope,
}

impl Effect {
    pub(super) fn fixed(
        action: Option<Action>,
        rule_id: &str,
        reason: &str,
        policy_hash: &Arc<str>,
    ) -> Arc<Self> {
        Arc::new(Self {
            action,
            rule_id: rule_id.into(),
            policy_hash: policy_hash.clone(),
            reason: Some(reason.into()),
            approval: None,
            rate_limit: None,
            budget: None,
        })
    }

    /// Turns an allow into what its budget says, once the budget is reached.
    pub fn after_spending(self: Arc<Self>, spent: impl FnOnce(Scope) -> u64) -> Arc<Self> {
        let budget = self.budget.filter(|_| self.action.is_none());
        match budget.filter(|budget| spent(budget.scope) >= budget.max_tokens) {
            Some(budget) => Arc::new(Self {
                action: Some(budget.on_exceed),
                reason: Some("execution_token_budget_exceeded".into()),
                ..Self::clone(&self)
            }),
            None => self,
        }
    }

    /// `None` if it allows.
    pub fn violation(&self, tool_name: &str) -> Option<Violation> {
        let (action, rule_id) = (self.action?, &self.rule_id);
        let reason = match (&self.reason, action) {
            (Some(reason), _) => reason.to_string(),
            (None, Action::Block) => format!("rule `{rule_id}` denies it"),
            (None, Action::Escalate) => format!("rule `{rule_id}` requires approval"),
        };
        let advice = "Do not repeat this call; try another way.";
        Some(Violation::new(tool_name, action, Cause::Bundle(rule_id.to_string()), reason, advice))
    }

    pub(super) fn strictness(&self) -> u8 {
        let names_approvers = self.approval.as_ref().is_some_and(|own| !own.quorum.is_any_one());
        match self.action {
            None => u8::from(self.rate_limit.is_some() || self.budget.is_some()),
            Some(Action::Escalate) => 2 + u8::from(names_approvers),
            Some(Action::Block) => 4,
        }
    }
}
