//! Policy bundles: an agent's rules in YAML, of which the first that matches decides a call.

mod compile;
mod duration;
mod effect;
mod source;
#[cfg(test)]
mod tests;
mod warnings;
pub mod yaml;

use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::duration::parse_duration;
pub use self::effect::{ApprovalConfig, Effect, RateLimit, TokenBudget};
use super::CallKind;
use super::fact::{Fact, Found};
use super::globs::Globs;
use super::guidance::Explanation;
use super::history::{Clause, Past, Query, Scope, Truth};
use super::names::{main_shell_for, plain_name, without_model_prefix};
use super::predicates::{Content, Predicates, Target};
use super::variables::{Formula, Variables};
use crate::domain::json::{QUICK_BYTES, Unreadable};
use crate::domain::redact::EarlierRead;
use crate::domain::tool::{Action, FactRule, Tool};
use crate::memory::Footprint;

/// The `rule_id` of an allow by an agent that has no bundle.
pub const NO_BUNDLE: &str = "permissive";

/// In bytes scanned.
const QUICK_WORK: usize = 256 << 10;
/// The work of testing a call's kind and target.
const SELECTION_WORK: usize = 64;

/// What its text comes to as lists, paths and values. Patterns and conditions are charged apart.
const BYTES_PER_LETTER: usize = 16;

#[derive(Debug)]
pub struct Bundle {
    rules: Vec<Rule>,
    unmatched: Arc<Effect>,
    unmatched_local: Arc<Effect>,
    /// How often, at worst, the arguments are scanned.
    passes: usize,
    selections: usize,
    /// The positions of the rules that may look at earlier calls.
    looking_back: Vec<usize>,
    facts: Vec<Arc<Fact>>,
    has_conditions: bool,
    depends_on_past: bool,
    _footprint: Footprint,
}

#[derive(Debug)]
struct Rule {
    targets: Targets,
    /// The agent must be in each.
    agents: Vec<Vec<String>>,
    arguments: Predicates,
    expr: Option<Formula>,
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
    /// Each matches as far as it did by itself and its history clauses hold.
    conditional: Vec<(Truth, Vec<Query>, Arc<Effect>)>,
    otherwise: Arc<Effect>,
    /// Those of the tool that it stands for, if that has another name. The stricter decides.
    as_alias: Option<Box<Candidates>>,
}

impl Bundle {
    /// An error names the line at fault.
    pub fn compile(text: &str) -> Result<Self, String> {
        let mut footprint = Footprint::of(BYTES_PER_LETTER * text.len())?;
        let hash = hash(text);
        let compile::Parts { rules, default_action, facts } = compile::parts(text, &hash)?;
        let reason = default_action.map_or("default allow", |_| "no explicit allow rule matched");
        let unmatched = Effect::fixed(default_action, "default", reason, &hash);
        footprint.grow(rules.len() * 2 * (size_of::<Rule>() + size_of::<Effect>()))?;
        let local = Effect::fixed(None, "local", "local step", &hash);
        Ok(Self { _footprint: footprint, ..Self::new(rules, facts, unmatched, local) })
    }

    /// For a bundle that is being saved beside these tools. Gives what is odd about it.
    pub fn check(text: &str, tools: &[Tool]) -> Result<Vec<String>, String> {
        let bundle = Self::compile(text)?;
        let is_filler = |letter: char| letter.is_whitespace() || matches!(letter, '\u{FEFF}' | '-');
        if text
            .lines()
            .all(|line| line.trim_matches(is_filler).chars().next().is_none_or(|own| own == '#'))
        {
            let cure = "to remove the bundle, send `\"\"`";
            return Err(format!("it is blank, which would deny every call; {cure}"));
        }
        Ok(warnings::of(&bundle, tools))
    }

    /// Those that its text declares, without compiling its rules.
    pub fn fact_rules(text: &str) -> Result<Vec<FactRule>, String> {
        compile::fact_rules(&compile::read(text)?)
    }

    /// For stored text: if it no longer compiles, every call is denied.
    pub fn reopen(text: &str) -> Self {
        Self::compile(text).unwrap_or_else(|_| {
            let (action, hash) = (Some(Action::Block), hash(text));
            let denial = Effect::fixed(action, "bundle-error", "policy_bundle_invalid", &hash);
            Self::new(Vec::new(), Vec::new(), denial.clone(), denial)
        })
    }

    fn new(
        rules: Vec<Rule>,
        facts: Vec<Arc<Fact>>,
        unmatched: Arc<Effect>,
        unmatched_local: Arc<Effect>,
    ) -> Self {
        let clauses = || rules.iter().flat_map(|rule| &rule.history);
        let own_passes = |rule: &Rule| rule.arguments.passes() + usize::from(rule.expr.is_some());
        let own_passes: usize = rules.iter().map(own_passes).sum();
        let looks_back = |Rule { history, expr, effect, .. }: &Rule| {
            let reads_past = |expr: &Formula| expr.facts().next().is_some() || expr.reads_spend();
            !history.is_empty() || effect.budget.is_some() || expr.as_ref().is_some_and(reads_past)
        };
        Self {
            passes: own_passes + clauses().map(|(_, clause)| clause.passes()).sum::<usize>(),
            _footprint: Footprint::default(),
            selections: rules.len() + clauses().count(),
            looking_back: (0..rules.len()).filter(|&at| looks_back(&rules[at])).collect(),
            has_conditions: rules.iter().any(|rule| rule.expr.is_some()),
            depends_on_past: rules
                .iter()
                .any(|own| looks_back(own) || own.effect.rate_limit.is_some()),
            facts,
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

    pub(super) fn facts(&self) -> &[Arc<Fact>] {
        &self.facts
    }

    pub(super) fn earlier_reads(&self) -> impl Iterator<Item = EarlierRead<'_>> {
        let of_facts = self.facts.iter().flat_map(|fact| fact.earlier_reads());
        let formulas = self.rules.iter().flat_map(|rule| &rule.expr);
        let of_clauses = self.clauses().flat_map(|(_, clause)| clause.earlier_reads());
        of_facts.chain(formulas.flat_map(|own| own.earlier_reads())).chain(of_clauses)
    }

    pub(super) fn has_conditions(&self) -> bool {
        self.has_conditions
    }

    pub(super) fn depends_on_past(&self) -> bool {
        self.depends_on_past
    }

    /// Whether a budget counts the tokens of a whole session.
    pub(super) fn budgets_session(&self) -> bool {
        self.rules.iter().any(|rule| rule.effect.budget.is_some_and(|own| own.scope != Scope::Run))
    }

    /// How far back its rules look: those that could match `target`, or else all.
    pub(super) fn scopes(&self, target: Option<Target>) -> impl Iterator<Item = Scope> {
        let alias = target.and_then(Alias::of);
        let may_match = move |rule: &&Rule| {
            target.is_none_or(|own| rule.targets.cover(own))
                || alias.as_ref().is_some_and(|own| rule.targets.cover(own.target()))
        };
        self.looking_back.iter().map(|&at| &self.rules[at]).filter(may_match).flat_map(|rule| {
            let clauses = rule.history.iter().map(|(_, clause)| clause.scope);
            let budget = rule.effect.budget.map(|own| own.scope).filter(|own| *own != Scope::Run);
            clauses.chain(budget).chain(rule.facts(&self.facts).map(|fact| fact.scope))
        })
    }

    /// The history clauses that select calls of this target.
    pub(super) fn clauses_about(&self, target: Target) -> impl Iterator<Item = &Arc<Clause>> {
        let alias = Alias::of(target).filter(|alias| !alias.is_shell);
        let selects = move |targets: &Targets| {
            targets.cover(target) || alias.as_ref().is_some_and(|own| targets.cover(own.target()))
        };
        self.clauses().filter(move |(targets, _)| selects(targets)).map(|(_, clause)| clause)
    }

    fn clauses(&self) -> impl Iterator<Item = &(Targets, Arc<Clause>)> {
        self.looking_back.iter().flat_map(|&at| &self.rules[at].history)
    }

    /// Whether arguments of this length might hold a thread for more than a moment.
    pub(super) fn is_slow(&self, bytes: usize) -> bool {
        let scanned = bytes.saturating_mul(self.passes);
        (self.passes > 0 && bytes > QUICK_BYTES)
            || scanned.saturating_add(self.selections * SELECTION_WORK) > QUICK_WORK
    }

    pub(super) fn candidates(
        &self,
        agent: &str,
        target: Target,
        args: &Content,
        past: &Past,
        variables: &mut Variables,
    ) -> Candidates {
        let mut matching = |target, unmatched| {
            self.matching(agent, target, args, (past, &mut *variables), unmatched)
        };
        let is_local = target.kind == CallKind::Local;
        let own = matching(target, if is_local { &self.unmatched_local } else { &self.unmatched });
        let Some(alias) = Alias::of(target) else { return own };
        let only_for = |one, other| {
            self.rules.iter().any(|rule| rule.targets.cover(one) && !rule.targets.cover(other))
        };
        let as_alias = match (alias.is_shell, alias.target()) {
            // A shell that has rules of its own is judged by those alone.
            (true, main) => (!only_for(target, main)).then(|| matching(main, &self.unmatched)),
            // The default is for the name that was called, so a plain name only adds its rules.
            (false, plain) => {
                only_for(plain, target).then(|| matching(plain, &self.unmatched_local))
            }
        };
        Candidates { as_alias: as_alias.map(Box::new), ..own }
    }

    fn matching(
        &self,
        agent: &str,
        target: Target,
        args: &Content,
        (past, variables): (&Past, &mut Variables),
        unmatched: &Arc<Effect>,
    ) -> Candidates {
        let mut conditional = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.binds(agent, target)) {
            let Effect { rule_id, policy_hash, .. } = &*rule.effect;
            let otherwise = match rule.test(target, args, (&self.facts, past), variables) {
                Ok((Truth::No, _)) => continue,
                Ok((Truth::Yes, queries)) if queries.is_empty() => rule.effect.clone(),
                Ok((truth, queries)) => {
                    conditional.push((truth, queries, rule.effect.clone()));
                    continue;
                }
                Err(Obstacle::Unreadable(problem)) => {
                    let reason = format!("the arguments {problem}");
                    Effect::fixed(Some(Action::Block), rule_id, &reason, policy_hash)
                }
                Err(Obstacle::NoFact(Explanation { rule, reason, advice })) => {
                    let reason = format!("{reason}. {advice}");
                    Effect::fixed(Some(Action::Block), rule.name(), &reason, policy_hash)
                }
            };
            return Candidates { conditional, otherwise, as_alias: None };
        }
        Candidates { conditional, otherwise: unmatched.clone(), as_alias: None }
    }
}

fn hash(text: &str) -> Arc<str> {
    hex::encode(Sha256::digest(text)).into()
}

/// The tool that a call stands for, when it is called by another name.
struct Alias {
    name: String,
    /// Whether it is a different shell, and not the same tool spelt otherwise.
    is_shell: bool,
}

impl Alias {
    fn of(Target { kind, name, registered }: Target) -> Option<Self> {
        match (kind, main_shell_for(name), registered) {
            (CallKind::Tool, Some(main), _) => Some(Self { name: main.into(), is_shell: true }),
            (CallKind::Tool, None, None) => Some(Self { name: plain_name(name)?, is_shell: false }),
            _ => None,
        }
    }

    fn target(&self) -> Target<'_> {
        Target { kind: CallKind::Tool, name: &self.name, registered: None }
    }
}

/// Why a rule cannot be put to a call, which denies the call.
enum Obstacle {
    Unreadable(Unreadable),
    NoFact(Explanation),
}

impl Rule {
    fn binds(&self, agent: &str, target: Target) -> bool {
        let is_listed = |agents: &Vec<String>| agents.iter().any(|own| own == agent);
        self.targets.cover(target) && self.agents.iter().all(is_listed)
    }

    /// Those of the bundle's that its expression reads.
    fn facts<'a>(&'a self, all: &'a [Arc<Fact>]) -> impl Iterator<Item = &'a Arc<Fact>> {
        let names = self.expr.iter().flat_map(Formula::facts);
        names.filter_map(|name| all.iter().find(|fact| fact.name == name))
    }

    /// Whether it matches the call by itself, and what must also hold of earlier calls.
    fn test(
        &self,
        target: Target,
        args: &Content,
        (facts, past): (&[Arc<Fact>], &Past),
        variables: &mut Variables,
    ) -> Result<(Truth, Vec<Query>), Obstacle> {
        if !self.arguments.hold(args).map_err(Obstacle::Unreadable)? {
            return Ok((Truth::No, Vec::new()));
        }
        let mut truth = Truth::Yes;
        if let Some(expr) = &self.expr {
            let look_up = |fact: &'_ Arc<Fact>| match fact.look_up(args, past) {
                Found::Missing(explanation) => Err(Obstacle::NoFact(explanation)),
                found => Ok(found),
            };
            let found = self.facts(facts).map(look_up).collect::<Result<Vec<_>, _>>()?;
            let fact = |name: &str| {
                let position = expr.facts().position(|own| own == name);
                found[position.expect("it asks only for those that it reads")].input()
            };
            truth = variables.holds(expr, args, fact);
        }
        let clauses = self.history.iter().filter(|_| truth != Truth::No);
        let queries = clauses.map(|(targets, clause)| clause.query(args, targets.cover(target)));
        Ok((truth, queries.collect::<Result<_, _>>().map_err(Obstacle::Unreadable)?))
    }
}

impl Targets {
    fn cover(&self, Target { kind, name, registered }: Target) -> bool {
        let others = [registered, (kind == CallKind::Tool).then(|| without_model_prefix(name))];
        let others = others.map(|other| other.filter(|other| *other != name));
        let matches = |globs: &Globs| {
            globs.matches(name) || others.iter().flatten().any(|other| globs.matches(other))
        };
        self.kind.is_none_or(|own| own == kind) && self.names.iter().all(matches)
    }
}

impl Candidates {
    fn each(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.as_alias.as_deref())
    }

    pub(super) fn effects(&self) -> impl Iterator<Item = &Arc<Effect>> {
        self.each().flat_map(|own| {
            own.conditional.iter().map(|(.., effect)| effect).chain([&own.otherwise])
        })
    }

    /// The first that matches. When one may or may not match, the stricter outcome stands, and
    /// the other joins `rivals` if it escalates, so that its approvers must agree too.
    pub(super) fn choose(
        self,
        answer: &mut impl FnMut(&Query) -> Truth,
        rivals: &mut Vec<Arc<Effect>>,
    ) -> Arc<Effect> {
        let (mut certain, mut doubtful) = (self.otherwise, Vec::new());
        for (truth, queries, effect) in self.conditional {
            match queries.iter().map(&mut *answer).fold(truth, Truth::min) {
                Truth::No => {}
                Truth::Unknown => doubtful.push(effect),
                Truth::Yes => {
                    certain = effect;
                    break;
                }
            }
        }
        let as_alias = self.as_alias.map(|main| main.choose(answer, rivals));
        let stricter = |a: Arc<Effect>, b: Arc<Effect>| {
            let (kept, other) = if b.strictness() > a.strictness() { (b, a) } else { (a, b) };
            rivals.extend(Some(other).filter(|own| own.action == Some(Action::Escalate)));
            kept
        };
        doubtful.into_iter().chain(as_alias).fold(certain, stricter)
    }
}
