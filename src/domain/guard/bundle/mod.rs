//! Policy bundles: an agent's rules in YAML, of which the first that matches decides a call.

mod compile;
mod duration;
mod effect;
mod glob;
mod source;
#[cfg(test)]
mod tests;
pub mod yaml;

use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::duration::parse_duration;
pub use self::effect::{ApprovalConfig, Effect, RateLimit, TokenBudget};
use self::glob::Globs;
use super::history::{Clause, Query, Scope, Truth};
use super::names::main_shell_for;
use super::predicates::{Content, Predicates, Target};
use super::{CallKind, warnings};
use crate::domain::json::{QUICK_BYTES, Unreadable};
use crate::domain::tool::Action;

/// The `rule_id` of an allow by an agent that has no bundle.
pub const NO_BUNDLE: &str = "permissive";

/// In bytes scanned.
const QUICK_WORK: usize = 256 << 10;
/// The work of testing a call's kind and target.
const SELECTION_WORK: usize = 64;

#[derive(Debug)]
pub struct Bundle {
    rules: Vec<Rule>,
    unmatched: Arc<Effect>,
    unmatched_local: Arc<Effect>,
    /// How often, at worst, the arguments are scanned.
    passes: usize,
    selections: usize,
    /// The positions of the rules that have history clauses.
    with_history: Vec<usize>,
}

#[derive(Debug)]
struct Rule {
    targets: Targets,
    /// The agent must be in each.
    agents: Vec<Vec<String>>,
    arguments: Predicates,
    history: Vec<(Targets, Arc<Clause>)>,
    effect: Arc<Effect>,
}

#[derive(Debug)]
struct Targets {
    kind: Option<CallKind>,
    /// The name must match each.
    names: Vec<Globs>,
}

/// The rules that may decide a call, in order.
#[derive(Debug)]
pub struct Candidates {
    /// Each matches if its history clauses hold.
    conditional: Vec<(Vec<Query>, Arc<Effect>)>,
    otherwise: Arc<Effect>,
    /// For a shell that the bundle does not name: those of the main shell. The stricter decides.
    as_main_shell: Option<Box<Candidates>>,
}

impl Bundle {
    /// An error names the line at fault.
    pub fn compile(text: &str) -> Result<Self, String> {
        let hash = hash(text);
        let (rules, default_action) = compile::rules(text, &hash)?;
        let reason = default_action.map_or("default allow", |_| "no explicit allow rule matched");
        let unmatched = Effect::fixed(default_action, "default", reason, &hash);
        Ok(Self::new(rules, unmatched, Effect::fixed(None, "local", "local step", &hash)))
    }

    /// For a bundle that is being saved. Gives what is odd about it.
    pub fn check(text: &str) -> Result<Vec<String>, String> {
        let rules = Self::compile(text)?.rules;
        if text.lines().all(|line| {
            matches!(
                line.trim_matches(['\u{FEFF}', ' ', '\t', '-']).trim().chars().next(),
                None | Some('#')
            )
        }) {
            return Err(
                "it is blank, which would deny every call; to remove the bundle, send `\"\"`"
                    .into(),
            );
        }
        let mut warnings = Vec::new();
        let mut warn = |rule: &Rule, what| {
            warnings.push(format!("bundle rule `{}` {what}", rule.effect.rule_id))
        };
        for rule in &rules {
            let clauses = rule.history.iter().map(|(_, clause)| &clause.arguments);
            for condition in clauses.chain([&rule.arguments]).flat_map(|own| &own.conditions) {
                if let Some(why) = warnings::of_field(condition.path.text(), None) {
                    warn(rule, format!("reads {}, {why}", condition.path.quoted()));
                }
            }
        }
        let mut unreached = rules.iter().skip_while(|rule| !rule.matches_every_call());
        if let (Some(all), Some(next)) = (unreached.next(), unreached.next()) {
            warn(
                next,
                format!("is never reached, since `{}` matches every call", all.effect.rule_id),
            );
        }
        Ok(warnings)
    }

    /// For stored text: if it no longer compiles, every call is denied.
    pub fn reopen(text: &str) -> Self {
        Self::compile(text).unwrap_or_else(|_| {
            let (action, hash) = (Some(Action::Block), hash(text));
            let denial = Effect::fixed(action, "bundle-error", "policy_bundle_invalid", &hash);
            Self::new(Vec::new(), denial.clone(), denial)
        })
    }

    fn new(rules: Vec<Rule>, unmatched: Arc<Effect>, unmatched_local: Arc<Effect>) -> Self {
        let clauses = || rules.iter().flat_map(|rule| &rule.history);
        let own_passes: usize = rules.iter().map(|rule| rule.arguments.passes()).sum();
        Self {
            passes: own_passes + clauses().map(|(_, clause)| clause.passes()).sum::<usize>(),
            selections: rules.len() + clauses().count(),
            with_history: (0..rules.len()).filter(|&at| !rules[at].history.is_empty()).collect(),
            rules,
            unmatched,
            unmatched_local,
        }
    }

    /// The SHA-256 of its text, in hex.
    pub fn hash(&self) -> &str {
        &self.unmatched.policy_hash
    }

    pub fn rule_ids(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| &*rule.effect.rule_id)
    }

    pub(super) fn reads_session(&self) -> bool {
        self.clauses().any(|(_, clause)| clause.scope == Scope::Session)
    }

    /// The history clauses that select calls of this target.
    pub(super) fn clauses_about(&self, target: Target) -> impl Iterator<Item = &Arc<Clause>> {
        self.clauses().filter(move |(targets, _)| targets.cover(target)).map(|(_, clause)| clause)
    }

    fn clauses(&self) -> impl Iterator<Item = &(Targets, Arc<Clause>)> {
        self.with_history.iter().flat_map(|&at| &self.rules[at].history)
    }

    /// Whether arguments of this length might hold a thread for more than a moment.
    pub(super) fn is_slow(&self, bytes: usize) -> bool {
        let scanned = bytes.saturating_mul(self.passes);
        (self.passes > 0 && bytes > QUICK_BYTES)
            || scanned.saturating_add(self.selections * SELECTION_WORK) > QUICK_WORK
    }

    pub(super) fn candidates(&self, agent: &str, target: Target, args: &Content) -> Candidates {
        let main =
            main_shell_for(target.name).map(|name| Target { name, registered: None, ..target });
        let has_own_rule = |main| {
            self.rules.iter().any(|rule| rule.targets.cover(target) && !rule.targets.cover(main))
        };
        let main = main.filter(|main| !has_own_rule(*main));
        let as_main_shell = main.map(|main| Box::new(self.candidates(agent, main, args)));
        let mut conditional = Vec::new();
        for rule in &self.rules {
            let Effect { rule_id, policy_hash, .. } = &*rule.effect;
            let otherwise = match rule.queries(agent, target, args) {
                Ok(None) => continue,
                Ok(Some(queries)) if queries.is_empty() => rule.effect.clone(),
                Ok(Some(queries)) => {
                    conditional.push((queries, rule.effect.clone()));
                    continue;
                }
                Err(problem) => {
                    let reason = format!("the arguments {problem}");
                    Effect::fixed(Some(Action::Block), rule_id, &reason, policy_hash)
                }
            };
            return Candidates { conditional, otherwise, as_main_shell };
        }
        let is_local = target.kind == CallKind::Local;
        let otherwise = if is_local { &self.unmatched_local } else { &self.unmatched };
        Candidates { conditional, otherwise: otherwise.clone(), as_main_shell }
    }
}

fn hash(text: &str) -> Arc<str> {
    hex::encode(Sha256::digest(text)).into()
}

impl Rule {
    fn matches_every_call(&self) -> bool {
        let Self { targets, agents, arguments, history, .. } = self;
        targets.kind.is_none()
            && targets.names.is_empty()
            && agents.is_empty()
            && arguments.conditions.is_empty()
            && history.is_empty()
    }

    /// What must hold of earlier calls for it to match. `None` if it does not match this call.
    fn queries(
        &self,
        agent: &str,
        target: Target,
        args: &Content,
    ) -> Result<Option<Vec<Query>>, Unreadable> {
        if !self.targets.cover(target)
            || !self.agents.iter().all(|agents| agents.iter().any(|own| own == agent))
            || !self.arguments.hold(args)?
        {
            return Ok(None);
        }
        let clauses = self.history.iter();
        clauses
            .map(|(targets, clause)| clause.query(args, targets.cover(target)).map(Some))
            .collect()
    }
}

impl Targets {
    fn cover(&self, Target { kind, name, registered }: Target) -> bool {
        let alias = registered.filter(|registered| *registered != name);
        let matches =
            |globs: &Globs| globs.matches(name) || alias.is_some_and(|a| globs.matches(a));
        self.kind.is_none_or(|own| own == kind) && self.names.iter().all(matches)
    }
}

impl Candidates {
    pub(super) fn read_history(&self) -> bool {
        self.each().any(|own| !own.conditional.is_empty())
    }

    fn each(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.as_main_shell.as_deref())
    }

    pub(super) fn effects(&self) -> impl Iterator<Item = &Arc<Effect>> {
        self.each().flat_map(|own| {
            own.conditional.iter().map(|(_, effect)| effect).chain([&own.otherwise])
        })
    }

    /// The first that matches. When one may or may not match, the stricter outcome stands.
    pub(super) fn choose(self, mut answer: impl FnMut(&Query) -> Truth) -> Arc<Effect> {
        let stricter = |a: Arc<Effect>, b: Arc<Effect>| match b.strictness() > a.strictness() {
            true => b,
            false => a,
        };
        let (mut certain, mut doubtful) = (self.otherwise, Vec::new());
        for (queries, effect) in self.conditional {
            match queries.iter().map(&mut answer).min().unwrap_or(Truth::Yes) {
                Truth::No => {}
                Truth::Unknown => doubtful.push(effect),
                Truth::Yes => {
                    certain = effect;
                    break;
                }
            }
        }
        let as_main_shell = self.as_main_shell.map(|main| main.choose(answer));
        doubtful.into_iter().chain(as_main_shell).fold(certain, stricter)
    }
}
