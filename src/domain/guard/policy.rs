//! The rules of one tool, or of one entry of `policies`, compiled.

use std::sync::Arc;

use super::Rule;
use super::content::BlockedContent;
use super::enforcement::{Enforcement, Escalation};
use super::fact::{self, Fact};
use super::guidance::quote;
use super::history::Scope;
use super::prerequisite::Prerequisite;
use super::quotas::Quotas;
use super::require::Required;
use super::requirements::ValueRules;
use super::seen_in::SeenIn;
use crate::domain::approval::Quorum;
use crate::domain::condition::Regexes;
use crate::domain::json::Json;
use crate::domain::tool::{Action, Enforced, FactRule, Policy, Require, SharedPolicy, Tool};
use crate::memory::Footprint;

/// A policy and its facts as they were written.
#[derive(Clone, Copy)]
pub struct PolicySource<'a> {
    /// Its counters go by this.
    pub name: &'a str,
    pub policy: &'a Policy,
    pub facts: &'a [FactRule],
    pub on_violation: Action,
    pub quorum: &'a Quorum,
    pub is_shared: bool,
}

#[derive(Debug)]
pub struct CompiledPolicy {
    pub values: ValueRules,
    pub quotas: Quotas,
    pub max_repeats: Option<u64>,
    /// Also for the agent's own `max_repeats`.
    pub on_repeat: Enforcement,
    /// Its escalating rules that are not applied again to a call that a person has seen.
    pub judged_once: Vec<Arc<Escalation>>,
    pub prerequisites: Vec<Arc<Prerequisite>>,
    pub facts: Vec<Arc<Fact>>,
    pub required: Vec<Required>,
    pub seen_in: Vec<Arc<SeenIn>>,
    pub content: Vec<BlockedContent>,
    pub safe_result: Option<Json>,
    pub reads_args: bool,
    /// Whether the same call could be decided otherwise at another time.
    pub reads_clock: bool,
    /// How often, at worst, patterns scan the arguments.
    pub patterns: usize,
    _footprint: Footprint,
}

impl<'a> From<&'a Tool> for PolicySource<'a> {
    fn from(Tool { name, policy, facts, on_violation, quorum, .. }: &'a Tool) -> Self {
        Self { name, policy, facts, on_violation: *on_violation, quorum, is_shared: false }
    }
}

impl<'a> PolicySource<'a> {
    pub fn shared(name: &'a str, shared: &'a SharedPolicy) -> Self {
        let SharedPolicy { policy, facts, on_violation, quorum, .. } = shared;
        Self { name, policy, facts, on_violation: *on_violation, quorum, is_shared: true }
    }

    /// Whether breaking any of its rules could ask a person.
    pub fn escalates(&self) -> bool {
        let mut actions = self.policy.settings().into_iter().filter_map(|(action, _)| action);
        self.on_violation == Action::Escalate || actions.any(|own| own == Action::Escalate)
    }

    fn each<R, Compiled, Kept: From<Compiled>>(
        &self,
        kind: Rule,
        rules: &[Enforced<R>],
        mut compile: impl FnMut(&R, Enforcement) -> Result<Compiled, String>,
    ) -> Result<Vec<Kept>, String> {
        let all = self.enforced(kind, rules).map_err(in_policy)?.into_iter();
        let all = all.map(|(rule, enforcement)| compile(rule, enforcement).map(Kept::from));
        all.collect::<Result<_, _>>().map_err(in_policy)
    }
}

fn in_policy(problem: String) -> String {
    format!("policy.{problem}")
}

/// Roughly, and apart from its patterns and conditions, which are charged by themselves.
fn compiled_bytes(PolicySource { name, policy, facts, quorum, .. }: PolicySource) -> usize {
    let lists = policy.allowed_values.iter().chain(&policy.blocked_values);
    let values = lists.flat_map(|list| &list.rule.values).map(|value| 64 + 2 * value.text().len());
    let paths = facts.iter().flat_map(|fact| &fact.matching).flat_map(|(a, b)| [&**a, &**b]);
    let paths = paths.chain(policy.fields().into_iter().map(|(_, path)| path));
    let rules = paths.map(|path| 512 + 32 * path.len()).sum::<usize>();
    let others = 1 + facts.len() + policy.require.len();
    // Each rule may keep a copy of the policy's approvers, and so do three that it does not list.
    let settings = policy.settings();
    let of = |own: &Quorum| 128 + own.approvers.iter().map(|name| 24 + name.len()).sum::<usize>();
    let quorums = settings.iter().map(|(_, own)| of(own)).sum::<usize>();
    let rules = rules + quorums + (settings.len() + 3) * of(quorum);
    2 * size_of::<CompiledPolicy>() * others + 4 * name.len() + rules + values.sum::<usize>()
}

impl CompiledPolicy {
    /// `visible` are the facts of others that its conditions may name. An error starts with the
    /// field at fault.
    pub fn compile(
        source: PolicySource,
        visible: &[&str],
        tools: &[Tool],
        regexes: &mut Regexes,
    ) -> Result<Self, String> {
        let policy = source.policy;
        let _footprint = Footprint::of(compiled_bytes(source))?;
        let mut names = Vec::from_iter(
            source.facts.iter().map(|fact| &*fact.name).chain(visible.iter().copied()),
        );
        names.sort_unstable();
        names.dedup();
        source.quorum.check()?;
        let facts = fact::compile_all(source.facts)?;
        let require = |own: &Enforced<Require>| Required::compile(own, source, &names, regexes);
        let required = policy.require.iter().map(require).collect::<Result<Vec<_>, _>>();
        let required = required.map_err(in_policy)?;
        let prerequisites =
            source.each(Rule::RequiresPrior, &policy.requires_prior, |rule, enforcement| {
                if tools.iter().all(|known| known.name != rule.tool) {
                    let name = quote(&rule.tool);
                    return Err(format!(
                        "requires_prior.tool \"{name}\" is not one of the agent's tools"
                    ));
                }
                Prerequisite::compile(rule, enforcement)
            })?;
        let patterns = policy.blocked_patterns.iter().map(|own| own.rule.patterns.len());
        let values = ValueRules::compile(source, regexes).map_err(in_policy)?;
        let quotas = Quotas::compile(source).map_err(in_policy)?;
        let content: Vec<BlockedContent> =
            source.each(Rule::BlockedContent, &policy.blocked_content, BlockedContent::compile)?;
        let on_repeat = source.usual_enforcement(Rule::MaxRepeats);
        let enforcements = (values.enforcements().chain(quotas.enforcements()))
            .chain(content.iter().map(|rule| &rule.enforcement))
            .chain([&on_repeat]);
        let escalations = enforcements.filter_map(Enforcement::escalation);
        Ok(Self {
            judged_once: escalations.filter(|own| own.is_judged_once()).cloned().collect(),
            values,
            quotas,
            max_repeats: policy.max_repeats,
            on_repeat,
            seen_in: source.each(Rule::SeenIn, &policy.seen_in, SeenIn::compile)?,
            content,
            safe_result: policy.safe_result.clone(),
            reads_args: policy.reads_args()
                || source.facts.iter().any(|fact| !fact.matching.is_empty())
                || required.iter().any(|rule| rule.formula.reads_args()),
            reads_clock: !policy.active_hours.is_empty() || !required.is_empty(),
            patterns: patterns.sum::<usize>() + policy.blocked_content.len(),
            prerequisites,
            facts,
            required,
            _footprint,
        })
    }

    /// Of its rules that look at earlier calls.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        let of_facts = self.facts.iter().map(|fact| fact.scope);
        let of_priors = self.prerequisites.iter().map(|rule| rule.clause.scope);
        of_facts.chain(of_priors).chain(self.seen_in.iter().map(|rule| rule.scope))
    }

    /// Whether what came before a call could change what it says of it.
    pub fn depends_on_past(&self) -> bool {
        !self.quotas.is_empty()
            || self.max_repeats.is_some()
            || self.scopes().next().is_some()
            || self.required.iter().any(|rule| rule.formula.reads_spend())
    }
}
