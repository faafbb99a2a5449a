//! The `requires_prior` rule: a call that must come after another.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::guidance::{Violation, quote};
use super::policy::path;
use super::{Objection, Rule, Toolbox};
use crate::domain::condition::Path;
use crate::domain::json::{Node, canonical};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::step::{Source, Step, StepKind};
use crate::domain::tool::{Action, RequiresPrior};

#[derive(Debug)]
pub struct Prerequisite {
    pub(super) tool: String,
    same: Vec<Path>,
    /// Of the tool and the paths, so that equal rules of different tools share their evidence.
    identity: Fingerprint,
    pub(super) action: Action,
}

/// What one call needs to have come before it.
#[derive(Clone, Debug)]
pub struct Need {
    /// `None` if the call lacks an argument to compare, so that nothing could meet the need.
    evidence: Option<Fingerprint>,
    rule: Arc<Prerequisite>,
}

/// The evidence in a run's trace, for one toolbox's rules.
#[derive(Debug, Default)]
pub struct Priors {
    seen: HashSet<Fingerprint>,
    /// An execution's calls that have no outcome yet, by their index in the trace.
    running: HashMap<u64, Vec<Fingerprint>>,
}

impl Prerequisite {
    pub fn compile(rule: &RequiresPrior, action: Action) -> Result<Self, String> {
        let same = rule.same.iter().map(|field| path(Rule::RequiresPrior, "same", field));
        let names =
            Vec::from_iter([&rule.tool].into_iter().chain(&rule.same).map(String::as_bytes));
        let (same, identity) = (same.collect::<Result<_, _>>()?, fingerprint(&names));
        Ok(Self { tool: rule.tool.clone(), same, identity, action })
    }

    /// Equal for two calls that agree where the rule compares them.
    pub(super) fn evidence(&self, args: Option<Node<'_>>) -> Option<Fingerprint> {
        self.same.iter().try_fold(self.identity, |so_far, path| {
            let values: Vec<_> = path.values(args?)?.into_iter().flat_map(canonical).collect();
            Some(fingerprint(&[&so_far, &values]))
        })
    }
}

impl Need {
    pub(super) fn of(rule: &Arc<Prerequisite>, args: Node<'_>) -> Self {
        Self { evidence: rule.evidence(Some(args)), rule: rule.clone() }
    }

    /// `None` if it has been met.
    pub fn objection(&self, tool_name: &str, priors: &Priors) -> Option<Objection> {
        if self.evidence.is_some_and(|evidence| priors.seen.contains(&evidence)) {
            return None;
        }
        let (first, fields) = (quote(&self.rule.tool), self.rule.same.iter().map(Path::quoted));
        let alike = match Vec::from_iter(fields).join(" and ") {
            fields if fields.is_empty() => fields,
            fields => format!(" with the same {fields}"),
        };
        let violation = Violation {
            rule: Rule::RequiresPrior,
            reason: format!("no call to \"{first}\"{alike} has succeeded in this run"),
            advice: format!("Call \"{first}\"{alike} first, and check what it returns."),
        };
        Some(violation.objection(tool_name, self.rule.action))
    }
}

impl Priors {
    /// Whether `note` could learn anything from this step.
    pub fn heeds(step: &Step, toolbox: &Toolbox) -> bool {
        step.report.tool_name.as_ref().is_some_and(|name| toolbox.is_prerequisite(name))
    }

    /// Takes the trace's next step. An execution's call is traced before it runs, and counts once
    /// its outcome says that it succeeded.
    pub fn note(&mut self, index: u64, step: &Step, in_execution: bool, toolbox: &Toolbox) {
        let (report, Some(name)) = (&step.report, &step.report.tool_name) else { return };
        let evidence = || toolbox.evidence_from(name, report.input.as_ref());
        match (&step.source, report.kind) {
            (Source::Outcome { call, succeeded }, _) => {
                self.seen
                    .extend(self.running.remove(call).filter(|_| *succeeded).into_iter().flatten());
            }
            (Source::Client { .. }, StepKind::ToolCall)
            | (Source::Guard(_), StepKind::ApprovalGate)
                if in_execution =>
            {
                self.running.insert(index, evidence());
            }
            (Source::Client { .. }, StepKind::ToolCall) if report.error.is_none() => {
                self.seen.extend(evidence());
            }
            _ => {}
        }
    }
}
