//! One tool's schema and rules, compiled.

use std::sync::Arc;

use super::args::Args;
use super::guidance::{Explanation, invalid_args};
use super::names::is_blank;
use super::policy::Requirements;
use super::predicates::Content;
use super::prerequisite::Prerequisite;
use super::quotas::{Quota, Quotas};
use super::{Assessment, Proposal, RuleSet, Stage, Violation};
use crate::domain::condition::Regexes;
use crate::domain::counter::Bucket;
use crate::domain::json::shorten;
use crate::domain::schema::Schema;
use crate::domain::tool::{Enforced, RequiresPrior, Tool};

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
pub struct CompiledTool {
    pub schema: Schema,
    requirements: Requirements,
    quotas: Quotas,
    pub prerequisites: Vec<Arc<Prerequisite>>,
    pub reads_args: bool,
    patterns: usize,
}

impl CompiledTool {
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
            requirements: Requirements::compile(tool, regexes).map_err(in_policy)?,
            quotas: Quotas::compile(tool).map_err(in_policy)?,
            prerequisites: prerequisites.collect::<Result<_, _>>().map_err(in_policy)?,
            reads_args: tool.policy.reads_args(),
            patterns: tool.policy.blocked_patterns.iter().map(|own| own.rule.patterns.len()).sum(),
        })
    }

    pub fn is_slow(&self, bytes: usize) -> bool {
        self.patterns * bytes > QUICK_PATTERN_BYTES || self.schema.is_slow(bytes)
    }

    /// Notes what the rules say. The error is what stands in the way of asking them.
    pub fn assess(
        &self,
        tool: &Tool,
        args: &Args,
        proposal: Proposal,
        rules: &RuleSet,
        assessment: &mut Assessment,
    ) -> Result<(), Violation> {
        let (name, stage) = (&proposal.call.tool_name, proposal.stage);
        let Assessment { violation, quotas, validated, prerequisites, .. } = assessment;
        let mut violated = |(action, explanation): (_, Explanation)| {
            explanation.violation(name, action).raise(violation);
        };
        let document = args.read_object().map_err(|error| invalid_args(name, vec![error]))?;
        let root = document.root();
        let buckets = || Bucket::all(proposal.at, rules.timezone);
        // Even a call that fails has its quotas, so that replay knows what it took when it passed.
        if stage == Stage::Proposed {
            quotas.extend(self.quotas.of_rates(buckets));
        }
        if stage != Stage::Approved {
            for total in self.quotas.of_totals(root, buckets) {
                total.map_or_else(&mut violated, |quota| quotas.push(quota));
            }
        }
        if let (Stage::Proposed, Some(most)) =
            (stage, tool.policy.max_repeats.or(rules.max_repeats))
        {
            quotas.push(Quota::of_repeats(&tool.name, root, most, tool.on_violation));
        }
        *validated = true;
        self.schema.validate_document(&document).map_err(|errors| invalid_args(name, errors))?;
        self.requirements.check(root, proposal, rules.timezone).into_iter().for_each(violated);
        if stage != Stage::Approved && !self.prerequisites.is_empty() {
            let args = Content::of(&args.json, document);
            for rule in &self.prerequisites {
                let query = rule.clause.query(&args, false).expect("the arguments have been read");
                prerequisites.push((rule.clone(), query));
            }
        }
        Ok(())
    }
}
