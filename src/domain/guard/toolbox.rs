//! An agent's tools and `policies`, compiled once and shared by all its runs.

use std::sync::Arc;

use super::compiled::{Bound, CompiledTool, InvalidTool, MAX_NAME_CHARS, about, compile_shared};
use super::names::{Match, Names, main_shell_for, plain_name};
use super::policy::CompiledPolicy;
use super::warnings;
use crate::domain::condition::Regexes;
use crate::domain::json::{QUICK_BYTES, shorten};
use crate::domain::tool::{FactRule, SharedPolicy, Tool};

/// Matching is linear, but a large pattern makes each byte dear.
const QUICK_PATTERN_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Toolbox {
    tools: Arc<[Tool]>,
    /// In the order of `tools`.
    compiled: Vec<Result<CompiledTool, InvalidTool>>,
    policies: Arc<[SharedPolicy]>,
    /// In the order of `policies`.
    shared: Vec<(Bound, Result<CompiledPolicy, InvalidTool>)>,
    names: Names,
    warnings: Vec<String>,
}

impl Toolbox {
    pub fn compile(tools: Arc<[Tool]>, policies: Arc<[SharedPolicy]>) -> Result<Self, InvalidTool> {
        let toolbox = Self::reopen(tools, policies);
        let of_tools = toolbox.compiled.iter().filter_map(|own| own.as_ref().err());
        match of_tools.chain(toolbox.shared.iter().filter_map(|own| own.1.as_ref().err())).next() {
            Some(invalid) => Err(invalid.clone()),
            None => Ok(toolbox),
        }
    }

    /// For a stored config: a tool or a policy that no longer compiles blocks the calls it binds.
    pub fn reopen(tools: Arc<[Tool]>, policies: Arc<[SharedPolicy]>) -> Self {
        let regexes = &mut Regexes::default();
        let (bound, checked): (Vec<_>, Vec<_>) =
            policies.iter().map(|policy| Bound::compile(policy, regexes)).unzip();
        let binds = |bound: &Bound, tool: &Tool| bound.binds(&tool.name, Some(&tool.name));
        let compile_tool = |tool| {
            let binding = policies.iter().zip(&bound).filter(|(_, bound)| binds(bound, tool));
            let visible = names_of(binding.map(|(policy, _)| &policy.facts));
            CompiledTool::compile(tool, &visible, &tools, regexes)
        };
        let mut compiled = Vec::from_iter(tools.iter().map(compile_tool));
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
                Ok(own) => {
                    let of_schema =
                        own.schema.warnings().iter().map(|why| format!("args_schema {why}"));
                    let all = of_schema.chain(warnings::of_tool(tool, &own.policy, &tools));
                    warnings.extend(all.map(|warning| about(tool, &warning)));
                }
                Err(invalid) => warnings.push(invalid.message.clone()),
            }
        }
        let mut shared = Vec::new();
        for (at, (policy, (bound, checked))) in
            policies.iter().zip(bound.into_iter().zip(checked)).enumerate()
        {
            let its_tools = Vec::from_iter(tools.iter().filter(|tool| binds(&bound, tool)));
            // Which other policies bind the same tool is known only once it is called.
            let facts = its_tools.iter().map(|tool| &tool.facts);
            let visible = names_of(facts.chain(policies.iter().map(|other| &other.facts)));
            let own = checked.and_then(|()| compile_shared(policy, &visible, &tools, regexes));
            if let Ok(own) = &own {
                let found = warnings::of_shared(policy, own, &its_tools, &tools);
                warnings.extend(found.iter().map(|warning| format!("policies[{at}].{warning}")));
            }
            shared.push((bound, own.map_err(|problem| InvalidTool::in_policies(at, &problem))));
        }
        Self { tools, compiled, policies, shared, names, warnings }
    }

    pub fn tools(&self) -> &Arc<[Tool]> {
        &self.tools
    }

    pub fn policies(&self) -> &Arc<[SharedPolicy]> {
        &self.policies
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether assessing arguments of this length might hold a thread for more than a moment.
    pub(super) fn is_slow(&self, tool_name: &str, bytes: usize) -> bool {
        if bytes + tool_name.len() > QUICK_BYTES {
            return true;
        }
        let own = self.own(tool_name);
        let policies = own.map(|tool| &tool.policy).into_iter();
        let policies = policies.chain(self.shared_policies_for(tool_name, own).flatten());
        policies.map(|policy| policy.patterns).sum::<usize>() * bytes > QUICK_PATTERN_BYTES
            || own.is_some_and(|tool| tool.schema.is_slow(bytes))
    }

    /// Whose rules apply to a call, and whether it is an unregistered shell that borrows them.
    pub(super) fn find(&self, called: &str) -> (Match, bool) {
        match (self.names.find(called), main_shell_for(called).map(|main| self.names.find(main))) {
            (Match::Unknown, Some(main @ Match::Tool(_))) => (main, true),
            (found, _) => (found, false),
        }
    }

    /// The error is why it no longer compiles.
    pub(super) fn compiled(&self, position: usize) -> Result<&CompiledTool, &str> {
        self.compiled[position].as_ref().map_err(|invalid| &*invalid.message)
    }

    /// A misspelt call is blocked, but what it holds is still stored by its tool's rules.
    fn own(&self, called: &str) -> Option<&CompiledTool> {
        let (Match::Tool(position) | Match::NearMiss(position)) = self.find(called).0 else {
            return None;
        };
        self.compiled(position).ok()
    }

    /// The registered tool that a call of this name is guarded as.
    pub fn registered_name(&self, called: &str) -> Option<&str> {
        match self.names.find(called) {
            Match::Tool(position) => Some(&self.tools[position].name),
            Match::NearMiss(_) | Match::Unknown => None,
        }
    }

    /// Whether `hosted`, as in `mcp__files__read`, is the tool `plain`, and so has all its rules.
    pub fn stands_for(&self, hosted: &str, plain: &str) -> bool {
        match self.registered_name(hosted) {
            Some(registered) => registered == plain,
            None => {
                self.names.find(plain) == Match::Unknown
                    && plain_name(hosted).is_some_and(|own| own == plain)
            }
        }
    }

    /// The tool's own policy, and then the entries of `policies` that bind it.
    pub(super) fn policies_for<'a>(
        &'a self,
        called: &'a str,
    ) -> impl Iterator<Item = Result<&'a CompiledPolicy, &'a InvalidTool>> {
        let own = self.own(called);
        own.map(|tool| Ok(&tool.policy)).into_iter().chain(self.shared_policies_for(called, own))
    }

    pub(super) fn shared_policies_for<'a>(
        &'a self,
        called: &'a str,
        own: Option<&'a CompiledTool>,
    ) -> impl Iterator<Item = Result<&'a CompiledPolicy, &'a InvalidTool>> {
        let registered = own.map(|tool| &*tool.name);
        let binding = self.shared.iter().filter(move |(bound, _)| bound.binds(called, registered));
        binding.map(|(_, policy)| policy.as_ref())
    }

    /// Whether an entry of `policies` binds the name only while no tool is registered under it.
    pub(super) fn binds_loosely(&self, name: &str) -> bool {
        self.shared
            .iter()
            .any(|(bound, _)| bound.binds(name, None) != bound.binds(name, Some(name)))
    }

    pub(super) fn all_policies(&self) -> impl Iterator<Item = &CompiledPolicy> {
        let own = self.compiled.iter().flatten().map(|tool| &tool.policy);
        own.chain(self.shared.iter().flat_map(|(_, policy)| policy))
    }
}

fn names_of<'a>(facts: impl Iterator<Item = &'a Vec<FactRule>>) -> Vec<&'a str> {
    facts.flatten().map(|fact| &*fact.name).collect()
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
