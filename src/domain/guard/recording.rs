//! What a rule set keeps of each event, for the calls that follow.

use std::cell::LazyCell;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::bundle::Bundle;
use super::fact::Fact;
use super::history::{Addition, CallEvent, Clause, Entry, Event, Progress, Scope, read_result};
use super::predicates::{Content, Target};
use super::rule_set::arguments;
use super::seen_in::SeenIn;
use super::{CallKind, RuleSet, Toolbox};
use crate::domain::json::{Document, IndexedJson};
use crate::domain::redact::EarlierRead;

/// The rules that look at earlier calls. Those that keep the same things are listed once.
#[derive(Debug, Default)]
pub(super) struct Recorders {
    /// Of `requires_prior`, by the tool that they require.
    prerequisites: HashMap<String, Vec<Arc<Clause>>>,
    facts: Vec<Arc<Fact>>,
    seen_in: Vec<Arc<SeenIn>>,
    /// Whether a budget in the bundle spans a session.
    counts_tokens: bool,
    /// The scope of each.
    pub scopes: Vec<Scope>,
}

impl Recorders {
    pub fn of(tools: &Toolbox, bundle: Option<&Bundle>) -> Self {
        let (mut all, mut known) = (Self::default(), HashSet::default());
        let facts = tools.all_policies().flat_map(|policy| &policy.facts);
        for fact in facts.chain(bundle.into_iter().flat_map(Bundle::facts)) {
            if known.insert((fact.identity, fact.heeds_starts())) {
                all.facts.push(fact.clone());
            }
        }
        // One that heeds starts keeps all that its twin does.
        all.facts.retain(|fact| fact.heeds_starts() || !known.contains(&(fact.identity, true)));
        for policy in tools.all_policies() {
            let mut is_new = |identity| known.insert((identity, false));
            all.seen_in.extend(policy.seen_in.iter().filter(|rule| is_new(rule.identity)).cloned());
            for rule in policy.prerequisites.iter().filter(|rule| is_new(rule.clause.identity)) {
                all.prerequisites.entry(rule.tool.clone()).or_default().push(rule.clause.clone());
            }
        }
        all.counts_tokens = bundle.is_some_and(Bundle::budgets_session);
        let scopes = tools.all_policies().flat_map(|policy| policy.scopes());
        for scope in scopes.chain(bundle.into_iter().flat_map(|bundle| bundle.scopes(None))) {
            if !all.scopes.contains(&scope) {
                all.scopes.push(scope);
            }
        }
        all
    }
}

impl RuleSet {
    /// Whether any rule could keep something of such a call.
    pub fn remembers(&self, kind: CallKind, name: &str) -> bool {
        let target = self.target(kind, name);
        self.clauses_about(target).next().is_some()
            || self.facts_from(target).next().is_some()
            || self.seen_in_from(target).next().is_some()
    }

    /// The paths in earlier calls whose values its rules need.
    pub fn earlier_reads(&self) -> Vec<EarlierRead<'_>> {
        let mut all = Vec::from_iter(self.bundle.iter().flat_map(|own| own.earlier_reads()));
        for policy in self.tools.all_policies() {
            all.extend(policy.facts.iter().flat_map(|fact| fact.earlier_reads()));
            all.extend(policy.required.iter().flat_map(|rule| rule.formula.earlier_reads()));
        }
        all
    }

    pub fn heeds(&self, event: &Event) -> bool {
        match event {
            Event::Call(call) => self.remembers(call.kind, &call.name),
            Event::UserMessage(_) => self.recorders.seen_in.iter().any(|rule| rule.trusts_user),
            Event::Tokens(_) => self.recorders.counts_tokens,
        }
    }

    /// Whether a later call could be judged by this one's having started.
    pub(super) fn counts_start(&self, target: Target) -> bool {
        self.clauses_about(target).any(|clause| clause.result.is_none())
            || self.facts_from(target).any(Fact::heeds_starts)
    }

    /// What an event adds for the rules whose scope is `wanted`. It may be slow.
    pub fn entries(&self, event: &Event, wanted: impl Fn(Scope) -> bool) -> Vec<Entry> {
        match event {
            Event::Call(call) => self.entries_of_call(call, wanted),
            Event::UserMessage(message) => {
                let Ok(message) = Document::read(message) else { return Vec::new() };
                let rules = self.recorders.seen_in.iter();
                let rules = rules.filter(|rule| rule.trusts_user && wanted(rule.scope));
                rules.map(|rule| rule.entry_of_message(message.root())).collect()
            }
            Event::Tokens(tokens) => {
                let entry = Entry { scope: Scope::SessionOrRun, adds: Addition::Tokens(*tokens) };
                Vec::from_iter(
                    (self.recorders.counts_tokens && wanted(entry.scope)).then_some(entry),
                )
            }
        }
    }

    fn entries_of_call(&self, call: &CallEvent, wanted: impl Fn(Scope) -> bool) -> Vec<Entry> {
        let (target, args) =
            (self.target(call.kind, &call.name), arguments(call.kind, call.args.as_ref()));
        let (args, mut entries) = (Content::new(Some(&args)), Vec::new());
        // Each is read only if a rule gets that far.
        let result = LazyCell::new(|| match &call.progress {
            Progress::Succeeded(result) => read_result(result),
            Progress::Started | Progress::Failed => None,
        });
        let indexed = LazyCell::new(|| Some(Arc::new(IndexedJson::read(result.clone()?).ok()?)));
        let content = LazyCell::new(|| Content::new(result.as_ref()));
        for clause in self.clauses_about(target).filter(|clause| wanted(clause.scope)) {
            let counts = match clause.result {
                Some(_) => result.is_some(),
                None => call.progress == Progress::Started,
            };
            entries
                .extend(counts.then(|| clause.entry(&args, &content, call.started_at)).flatten());
        }
        for fact in self.facts_from(target).filter(|fact| wanted(fact.scope)) {
            // What a misspelt tool returns is no fact, but the call may have happened.
            let result = indexed.as_ref().filter(|_| fact.from.names_exactly(target));
            fact.enter(&args, &call.progress, result, |entry| entries.push(entry));
        }
        for rule in self.seen_in_from(target).filter(|rule| wanted(rule.scope)) {
            entries.extend(indexed.as_ref().map(|result| rule.entry_of_result(result.root())));
        }
        entries
    }

    fn clauses_about<'a>(&'a self, target: Target<'a>) -> impl Iterator<Item = &'a Arc<Clause>> {
        let of_bundle = self.bundle.iter().flat_map(move |bundle| bundle.clauses_about(target));
        let tool = target.registered.filter(|_| target.kind == CallKind::Tool);
        let required = tool.and_then(|tool| self.recorders.prerequisites.get(tool));
        required.into_iter().flatten().chain(of_bundle)
    }

    fn facts_from<'a>(&'a self, target: Target<'a>) -> impl Iterator<Item = &'a Fact> {
        let facts = self.recorders.facts.iter().map(|fact| &**fact);
        facts.filter(move |fact| fact.from.may_name(target))
    }

    fn seen_in_from<'a>(&'a self, target: Target<'a>) -> impl Iterator<Item = &'a SeenIn> {
        let rules = self.recorders.seen_in.iter().map(|rule| &**rule);
        rules.filter(move |rule| match &rule.tools {
            Some(tools) => tools.names_exactly(target),
            None => target.kind == CallKind::Tool,
        })
    }
}
