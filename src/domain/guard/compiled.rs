//! One tool's schema and rules, compiled.

use std::sync::Arc;

use super::args::Args;
use super::guidance::{Violation, invalid_args};
use super::names::is_blank;
use super::policy::Rules;
use super::priors::{Need, Prerequisite};
use super::quotas::{Quota, Quotas};
use super::{Judgement, Objection, Setting};
use crate::domain::condition::Regexes;
use crate::domain::json::{Node, shorten};
use crate::domain::schema::Schema;
use crate::domain::tool::{Action, Enforced, RequiresPrior, Tool};

pub const MAX_NAME_CHARS: usize = 256;

/// Matching is linear, but a large pattern makes each byte dear.
const QUICK_PATTERN_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InvalidTool {
    /// Whether the fault lies in `args_schema`.
    pub in_schema: bool,
    pub message: String,
}

impl InvalidTool {
    pub(super) fn new(tool: &Tool, in_schema: bool, problem: &str) -> Self {
        Self { in_schema, message: about(tool, problem) }
    }
}

pub fn about(tool: &Tool, text: &str) -> String {
    format!("tool \"{}\": {text}", shorten(&tool.name, MAX_NAME_CHARS))
}

#[derive(Debug)]
pub struct Guard {
    pub schema: Schema,
    rules: Rules,
    quotas: Quotas,
    pub prerequisites: Vec<Arc<Prerequisite>>,
    patterns: usize,
}

impl Guard {
    pub fn compile(
        tool: &Tool,
        tools: &[Tool],
        regexes: &mut Regexes,
    ) -> Result<Self, InvalidTool> {
        if is_blank(&tool.name) || tool.name.chars().count() > MAX_NAME_CHARS {
            let cure =
                format!("name must have 1 to {MAX_NAME_CHARS} characters besides separators");
            return Err(InvalidTool::new(tool, false, &cure));
        }
        let schema = Schema::compile(&tool.args_schema)
            .map_err(|problem| InvalidTool::new(tool, true, &format!("args_schema {problem}")))?;
        let in_policy = |problem| InvalidTool::new(tool, false, &format!("policy.{problem}"));
        let prerequisite = |Enforced { rule, on_violation }: &Enforced<RequiresPrior>| {
            if tools.iter().all(|known| known.name != rule.tool) {
                let name = shorten(&rule.tool, MAX_NAME_CHARS);
                return Err(format!(
                    "requires_prior.tool \"{name}\" is not one of the agent's tools"
                ));
            }
            Prerequisite::compile(rule, on_violation.unwrap_or(tool.on_violation)).map(Arc::new)
        };
        let prerequisites = tool.policy.requires_prior.iter().map(prerequisite);
        Ok(Self {
            schema,
            rules: Rules::compile(tool, regexes).map_err(in_policy)?,
            quotas: Quotas::compile(tool).map_err(in_policy)?,
            prerequisites: prerequisites.collect::<Result<_, _>>().map_err(in_policy)?,
            patterns: tool.policy.blocked_patterns.iter().map(|own| own.rule.patterns.len()).sum(),
        })
    }

    pub fn is_slow(&self, bytes: usize) -> bool {
        self.patterns * bytes > QUICK_PATTERN_BYTES || self.schema.is_slow(bytes)
    }

    /// Notes what the rules say. The error is what stands in the way of asking them.
    pub fn examine(
        &self,
        tool: &Tool,
        name: &str,
        args: &Args,
        setting: Setting,
        policy: impl FnOnce(&Rules, Node<'_>) -> Option<(Action, Violation)>,
        Judgement { validated, objection, quotas, needs, .. }: &mut Judgement,
    ) -> Result<(), Objection> {
        let mut violated = |(action, violation): (_, Violation)| {
            violation.objection(name, action).raise(objection);
        };
        let document = args.read_object().map_err(|error| invalid_args(name, vec![error]))?;
        let args = document.root();
        // Even a call that fails has its quotas, so that replay knows what it took when it passed.
        quotas.extend(self.quotas.of_rates(setting));
        for total in self.quotas.of_totals(args, setting) {
            total.map_or_else(&mut violated, |quota| quotas.push(quota));
        }
        let repeats = tool.policy.max_repeats.or(setting.max_repeats);
        quotas.extend(
            repeats.map(|most| Quota::of_repeats(&tool.name, args, most, tool.on_violation)),
        );
        *validated = true;
        self.schema.validate_document(&document).map_err(|errors| invalid_args(name, errors))?;
        policy(&self.rules, args).into_iter().for_each(violated);
        needs.extend(self.prerequisites.iter().map(|rule| Need::of(rule, args)));
        Ok(())
    }
}
