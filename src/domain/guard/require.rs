//! The `require` rule: a condition that a call must meet.

use super::enforcement::Enforcement;
use super::guidance::quote;
use super::policy::PolicySource;
use super::variables::{Failure, Formula};
use super::{Cause, Violation};
use crate::domain::condition::Regexes;
use crate::domain::json::shorten;
use crate::domain::tool::{Enforced, Require};

#[derive(Debug)]
pub struct Required {
    id: String,
    pub formula: Formula,
    reason: String,
    pub enforcement: Enforcement,
}

impl Required {
    /// `facts` are those that it may name.
    pub fn compile(
        enforced: &Enforced<Require>,
        source: PolicySource,
        facts: &[&str],
        regexes: &mut Regexes,
    ) -> Result<Self, String> {
        let rule = &enforced.rule;
        let id = rule.id.clone().unwrap_or_else(|| "require".into());
        let in_rule = |why| match &rule.id {
            Some(id) => format!("require `{}`: {why}", quote(id)),
            None => format!("require: {why}"),
        };
        let formula = Formula::compile(&rule.that, facts, regexes).map_err(in_rule)?;
        let enforcement = source.enforcement(&id, None, enforced).map_err(in_rule)?;
        let unexplained = || format!("it does not meet `{}`", shorten(rule.that.trim(), 300));
        Ok(Self {
            id,
            formula,
            reason: rule.reason.clone().unwrap_or_else(unexplained),
            enforcement,
        })
    }

    pub fn violation(&self, tool_name: &str, Failure { doubt, compared }: Failure) -> Violation {
        let (reason, advice) = match doubt {
            None => (
                self.reason.clone(),
                "Change the call to meet that, or tell the user that you cannot.",
            ),
            Some(doubt) => (
                format!(
                    "{} (this could not be checked: {doubt})",
                    self.reason.trim_end_matches('.')
                ),
                "Supply what is lacking, or tell the user that you cannot.",
            ),
        };
        let cause = Cause::Require(self.id.clone());
        Violation {
            compared,
            ..Violation::new(tool_name, self.enforcement.action(), cause, reason, advice)
        }
    }
}
