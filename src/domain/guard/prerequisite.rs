//! The `requires_prior` rule: a call that must come after another.

use std::sync::Arc;

use super::enforcement::Enforcement;
use super::guidance::{Explanation, quote};
use super::history::{Amount, Clause, Measure, Scope};
use super::predicates::{Link, Predicates};
use super::requirements::path;
use super::{Rule, Violation};
use crate::domain::record::fingerprint;
use crate::domain::tool::RequiresPrior;

#[derive(Debug)]
pub struct Prerequisite {
    pub tool: String,
    pub clause: Arc<Clause>,
    /// The fields that must agree, as messages say them.
    same: String,
    pub enforcement: Enforcement,
}

impl Prerequisite {
    pub fn compile(rule: &RequiresPrior, enforcement: Enforcement) -> Result<Self, String> {
        let paths = rule.same.iter().map(|field| path(Rule::RequiresPrior, "same", field));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let same = match Vec::from_iter(paths.iter().map(|path| path.quoted())).join(" and ") {
            fields if fields.is_empty() => fields,
            fields => format!(" with the same {fields}"),
        };
        let names = [&rule.tool].into_iter().chain(&rule.same).map(String::as_bytes);
        let clause = Clause {
            identity: fingerprint(&Vec::from_iter([&b"prior"[..]].into_iter().chain(names))),
            arguments: Predicates {
                conditions: Vec::new(),
                links: paths.into_iter().map(Link::Same).collect(),
            },
            result: Some(Predicates::default()),
            scope: Scope::Run,
            within: None,
            measure: Measure::Count,
            bounds: Amount::ONE..=Amount::MAX,
        };
        Ok(Self { tool: rule.tool.clone(), clause: Arc::new(clause), same, enforcement })
    }

    pub fn violation(&self, tool_name: &str) -> Violation {
        let (first, same) = (quote(&self.tool), &self.same);
        let explanation = Explanation {
            rule: Rule::RequiresPrior,
            reason: format!("no call to \"{first}\"{same} has succeeded in this run"),
            advice: format!("Call \"{first}\"{same} first, and check what it returns."),
        };
        explanation.violation(tool_name, self.enforcement.action())
    }
}
