//! An agent's tools, compiled once and shared by all its runs.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::args::Args;
use super::compiled::{CompiledTool, InvalidTool, MAX_NAME_CHARS, about};
use super::guidance::{Explanation, invalid_args, unusable_tool};
use super::history::Clause;
use super::names::{Match, Names, main_shell_for};
use super::quotas::Quota;
use super::{Assessment, CallKind, Proposal, RuleSet, Stage, Violation};
use crate::domain::condition::Regexes;
use crate::domain::json::{QUICK_BYTES, shorten};
use crate::domain::tool::{Action, Tool};

#[derive(Debug)]
pub struct Toolbox {
    tools: Arc<[Tool]>,
    /// In the order of `tools`.
    compiled: Vec<Result<CompiledTool, InvalidTool>>,
    names: Names,
    /// The clauses of `requires_prior` rules, by the tool that they require.
    required: HashMap<String, Vec<Arc<Clause>>>,
    warnings: Vec<String>,
}

impl Toolbox {
    pub fn compile(tools: Arc<[Tool]>) -> Result<Self, InvalidTool> {
        let toolbox = Self::reopen(tools);
        match toolbox.compiled.iter().find_map(|own| own.as_ref().err()) {
            Some(invalid) => Err(invalid.clone()),
            None => Ok(toolbox),
        }
    }

    /// For a stored config: a tool that no longer compiles blocks every call to it.
    pub fn reopen(tools: Arc<[Tool]>) -> Self {
        let mut regexes = Regexes::default();
        let mut compiled = Vec::from_iter(
            tools.iter().map(|tool| CompiledTool::compile(tool, &tools, &mut regexes)),
        );
        let mut names = Names::default();
        for (position, tool) in tools.iter().enumerate() {
            if let Err(earlier) = names.insert(&tool.name, position) {
                let clash = name_clash(&tools[earlier], tool);
                (compiled[earlier], compiled[position]) = (Err(clash.clone()), Err(clash));
            }
        }
        let mut warnings = Vec::new();
        for (tool, own) in tools.iter().zip(&compiled) {
            match own {
                Ok(own) => warnings.extend(
                    (own.schema.warnings().iter())
                        .map(|warning| about(tool, &format!("args_schema {warning}"))),
                ),
                Err(invalid) => warnings.push(invalid.message.clone()),
            }
            warnings.extend(super::warnings::of_tool(tool).iter().map(|text| about(tool, text)));
        }
        // Equal rules of different tools share one total.
        let (mut required, mut seen) = (HashMap::<_, Vec<_>>::default(), HashSet::default());
        for rule in compiled.iter().flatten().flat_map(|tool| &tool.prerequisites) {
            if seen.insert(rule.clause.identity) {
                required.entry(rule.tool.clone()).or_default().push(rule.clause.clone());
            }
        }
        Self { tools, compiled, names, required, warnings }
    }

    pub fn tools(&self) -> &Arc<[Tool]> {
        &self.tools
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether assessing arguments of this length might hold a thread for more than a moment.
    pub(super) fn is_slow(&self, tool_name: &str, bytes: usize) -> bool {
        let is_slow = |tool: &CompiledTool| tool.is_slow(bytes);
        bytes + tool_name.len() > QUICK_BYTES
            || matches!(self.find(tool_name).0,
                Match::Tool(position) if self.compiled[position].as_ref().is_ok_and(is_slow))
    }

    /// Whose rules apply to a call, and whether it is an unregistered shell that borrows them.
    fn find(&self, called: &str) -> (Match, bool) {
        match (self.names.find(called), main_shell_for(called).map(|main| self.names.find(main))) {
            (Match::Unknown, Some(main @ Match::Tool(_))) => (main, true),
            (found, _) => (found, false),
        }
    }

    /// The registered tool that a call of this name is guarded as.
    pub fn registered_name(&self, called: &str) -> Option<&str> {
        match self.names.find(called) {
            Match::Tool(position) => Some(&self.tools[position].name),
            Match::NearMiss(_) | Match::Unknown => None,
        }
    }

    /// The clauses of the `requires_prior` rules that require this registered tool.
    pub(super) fn clauses_about(&self, tool: &str) -> &[Arc<Clause>] {
        self.required.get(tool).map_or(&[], Vec::as_slice)
    }

    pub(super) fn assess(&self, proposal: Proposal, rules: &RuleSet) -> Assessment {
        let (name, args) = (&proposal.call.tool_name, Args::new(proposal.call.args.as_ref()));
        let mut assessment = Assessment::new(args.json.clone(), proposal.stage);
        let (found, is_borrowed) = self.find(name);
        if is_borrowed
            && let Err(violation) = assess_unknown(&args, proposal, rules, &mut assessment)
        {
            violation.raise(&mut assessment.violation);
        }
        let outright = match found {
            Match::Tool(position) => {
                let tool = &self.tools[position];
                assessment.registered = true;
                assessment.requires_approval = tool.requires_approval;
                assessment.safe_result.clone_from(&tool.policy.safe_result);
                assessment.reads_clock = !tool.policy.active_hours.is_empty();
                assessment.reads_args |= rules.max_repeats.is_some()
                    || self.compiled[position].as_ref().is_ok_and(|own| own.reads_args);
                match &self.compiled[position] {
                    Ok(compiled) => compiled.assess(tool, &args, proposal, rules, &mut assessment),
                    Err(invalid) => Err(unusable_tool(name, &invalid.message)),
                }
            }
            Match::NearMiss(position) => {
                let explanation = Explanation::near_miss(name, &self.tools[position].name);
                Err(explanation.violation(name, Action::Block))
            }
            Match::Unknown => assess_unknown(&args, proposal, rules, &mut assessment),
        };
        outright.err().into_iter().for_each(|violation| violation.raise(&mut assessment.violation));
        assessment
    }
}

/// Arguments with two readings are blocked even here: the trace or an approver would see one, and
/// the tool perhaps the other.
fn assess_unknown(
    args: &Args,
    Proposal { call, kind, stage, .. }: Proposal,
    rules: &RuleSet,
    assessment: &mut Assessment,
) -> Result<(), Violation> {
    // An execution's local step is no tool, so it need not be registered.
    let (name, is_tool) = (&call.tool_name, kind == CallKind::Tool);
    let unknown_tools = rules.unknown_tools.filter(|_| is_tool);
    if unknown_tools != Some(Action::Block) {
        let args = args.read().map_err(|error| invalid_args(name, vec![error]))?;
        if let Some(most) = rules.max_repeats.filter(|_| is_tool && stage == Stage::Proposed) {
            assessment.quotas.push(Quota::of_repeats(name, args.root(), most, Action::Block));
            assessment.reads_args = true;
        }
    }
    unknown_tools
        .map_or(Ok(()), |action| Err(Explanation::unknown_tool(name).violation(name, action)))
}

fn name_clash(earlier: &Tool, later: &Tool) -> InvalidTool {
    let problem = if earlier.name == later.name {
        "name is used twice; remove or rename one".to_owned()
    } else {
        let other = shorten(&earlier.name, MAX_NAME_CHARS);
        format!("name differs from \"{other}\" only by case, spaces, - or _; rename one")
    };
    InvalidTool::new(later, false, &problem)
}
