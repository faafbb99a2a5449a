//! The rules that one tool's calls support.

use std::cmp::Reverse;

use super::bounds::Round;
use super::field::{Field, Priors};
use super::learner::{MOST_REPEATS, Usage};
use super::place::Place;
use super::{Evidence, schema};
use crate::domain::guard::RuleSet;
use crate::domain::guard::history::Scope;
use crate::domain::json::{Json, Kind};
use crate::domain::tool::{
    Action, Enforced, MaxValue, Policy, Require, RequiresPrior, SeenIn, Tool,
};

/// Of one kind on a tool, with those that it has.
const MOST_RULES: usize = 50;
/// Before a rule that no field's name speaks for.
const RUNS_FOR_A_HABIT: u64 = 5;
/// Two tools may often come in one order by chance.
const RUNS_FOR_AN_ORDER: u64 = 30;
/// A tool with more arguments does more than look something up.
const MOST_LOOKUP_FIELDS: usize = 3;
/// One distinct call in this many may be a loop, which sets no limit.
const CALLS_PER_LOOP: u64 = 100;
const LEAST_MAX_REPEATS: usize = 3;

/// A tool, as rules are added to it.
pub struct Draft<'a> {
    tool: Tool,
    evidence: Vec<Evidence>,
    usage: &'a Usage,
    /// Every tool that was counted, and whether the suggestion lists each.
    others: (&'a [Usage], &'a [bool]),
    may_limit_repeats: bool,
}

/// All but one in twenty, with some slack for a small sample.
fn is_nearly_all(kept: u64, calls: u64) -> bool {
    kept > 0 && calls - kept <= (calls / 20 + 2).min(calls / 6)
}

impl<'a> Draft<'a> {
    /// For the tool at `position` among `others`.
    pub fn new(
        rules: &RuleSet,
        registered: Option<&Tool>,
        others: (&'a [Usage], &'a [bool]),
        position: usize,
    ) -> Self {
        let usage = &others.0[position];
        let mut tool = registered.cloned().unwrap_or_else(|| Tool {
            requires_approval: rules.escalates_unknown_tools(),
            ..Tool::new(usage.name.clone(), Json::empty_object())
        });
        // The agent's limit takes the tool's action, and gives way to the tool's own limit.
        let has_limit = rules.limits_repeats() || tool.policy.max_repeats.is_some();
        let has_no_rules = Policy { safe_result: None, ..tool.policy.clone() } == Policy::default();
        let is_changing = registered.is_none() || usage.args.runs.count >= RUNS_FOR_A_HABIT;
        if has_no_rules && !has_limit && is_changing {
            tool.on_violation = Action::Escalate;
        }
        let may_limit_repeats = !has_limit && tool.on_violation == Action::Escalate;
        Self { tool, evidence: Vec::new(), usage, others, may_limit_repeats }
    }

    /// `blocked` are the calls that fail only because the tool is registered.
    pub fn add_schema(&mut self, blocked: u64, most_bytes: usize) {
        let (calls, schema) = (self.usage.args.values(), schema::of_args(&self.usage.args));
        if calls > 0 && schema::says_nothing(&self.tool.args_schema) {
            let is_new = self.tool.args_schema != schema && schema.text().len() <= most_bytes;
            if is_new {
                self.tool.args_schema = schema;
                let summary = "The arguments must have the shape that they have had.".into();
                self.note("args_schema", None, summary, (calls, blocked));
            }
        }
    }

    pub fn with_policy(mut self) -> (Tool, Vec<Evidence>) {
        let places = Place::all(&self.usage.args);
        let mut has_lookup = false;
        for place in &places {
            let Field { like_ids, runs, .. } = place.field;
            let is_habit =
                runs.count >= RUNS_FOR_A_HABIT && is_nearly_all(*like_ids, place.field.values());
            if place.is_named_as_an_id() || is_habit {
                has_lookup |= self.add_id_rules(place);
            } else if place.field.holds_only(&[Kind::Number]) {
                self.add_ceiling(place);
                self.add_floor(place);
            }
        }
        if !has_lookup {
            self.add_order();
        }
        self.add_max_repeats();
        (self.tool, self.evidence)
    }

    /// `counts` are the calls that support the rule, and those that it stops.
    fn note(
        &mut self,
        rule: &'static str,
        field: Option<String>,
        summary: String,
        counts: (u64, u64),
    ) {
        let (tool, (supported, stopped)) = (self.tool.name.clone(), counts);
        self.evidence.push(Evidence { tool, rule, field, summary, supported, stopped });
    }

    /// Adds a rule that escalates, unless it has a twin or there are too many. Says whether it did.
    fn add<Rule>(
        &mut self,
        list: fn(&mut Policy) -> &mut Vec<Enforced<Rule>>,
        rule: Rule,
        is_twin: impl Fn(&Rule) -> bool,
    ) -> bool {
        let on_violation = Some(Action::Escalate).filter(|own| *own != self.tool.on_violation);
        let rules = list(&mut self.tool.policy);
        let is_added = rules.len() < MOST_RULES && !rules.iter().any(|own| is_twin(&own.rule));
        rules.extend(is_added.then_some(Enforced { on_violation, ..rule.into() }));
        is_added
    }

    fn add_ceiling(&mut self, place: &Place) {
        let Field { positive, calls, has_fractions, .. } = place.field;
        let limit = match positive.ordinary(calls.count).map(Round::with_headroom) {
            Some(None) => return,
            Some(Some(limit)) if *has_fractions => limit,
            // A small count varies by more than its own size.
            limit => limit.flatten().unwrap_or(Round::TEN).max(Round::TEN),
        };
        let (path, stopped) = (place.path(), positive.beyond(Some(limit)));
        let summary = format!("`{path}` must be at most {limit}.");
        if self.tool.policy.max_value.iter().any(|own| place.is_named_by(&own.rule.field)) {
            return;
        }
        // A call that lacks the field violates `max_value`.
        if !place.is_always_there() {
            return self.add_condition(place, ("ceiling", format!("<= {limit}")), summary, stopped);
        }
        let limit = Json::parse(&limit.to_string()).expect("a round number is JSON");
        let rule = MaxValue { field: path.clone(), limit };
        if self.add(|policy| &mut policy.max_value, rule, |_| false) {
            self.note("max_value", Some(path), summary, (calls.count - stopped, stopped));
        }
    }

    fn add_floor(&mut self, place: &Place) {
        let Field { negative, calls, .. } = place.field;
        let depth = match negative.ordinary(calls.count).map(Round::with_headroom) {
            Some(None) => return,
            depth => depth.flatten(),
        };
        let floor = depth.map_or_else(|| "0".into(), |depth| format!("-{depth}"));
        let summary = format!("`{}` must be at least {floor}.", place.path());
        self.add_condition(
            place,
            ("floor", format!(">= {floor}")),
            summary,
            negative.beyond(depth),
        );
    }

    fn add_condition(
        &mut self,
        place: &Place,
        (bound, test): (&str, String),
        reason: String,
        stopped: u64,
    ) {
        let id = Some(format!("{}-{bound}", place.path()));
        let rule =
            Require { id: id.clone(), that: place.condition(&test), reason: Some(reason.clone()) };
        if self.add(|policy| &mut policy.require, rule, |own| own.id == id) {
            let counts = (place.field.calls.count - stopped, stopped);
            self.note("require", Some(place.path()), reason, counts);
        }
    }

    /// Says whether some tool looks the id up first.
    fn add_id_rules(&mut self, place: &Place) -> bool {
        let (path, Field { priors, unseen, calls, .. }) = (place.path(), place.field);
        let is_lookup = |other: &Usage| other.args.named_members(true).len() <= MOST_LOOKUP_FIELDS;
        let lookup = self.likeliest(priors, is_lookup).filter(|(_, followed)| {
            place.is_top_level() && place.is_always_there() && is_nearly_all(*followed, calls.count)
        });
        if let Some((lookup, followed)) = lookup {
            self.add_prior(lookup, Some(path.clone()), followed);
            // If the lookup does not return the id, then it was seen only by chance.
            let asked = lookup.args.member(&path);
            if !asked.is_some_and(|own| is_nearly_all(own.echoed, own.answered))
                && !self.is_well_known()
            {
                return true;
            }
        }
        let user = unseen[1].count < unseen[0].count;
        let stopped = unseen[usize::from(user)].count;
        let rule = SeenIn { field: path.clone(), tools: None, scope: Scope::Run, user };
        if is_nearly_all(calls.count - stopped, calls.count)
            && self.add(|policy| &mut policy.seen_in, rule, |own| place.is_named_by(&own.field))
        {
            let source = if user { "the user" } else { "the goal" };
            let summary = format!("`{path}` must come from an earlier result or from {source}.");
            self.note("seen_in", Some(path), summary, (calls.count - stopped, stopped));
        }
        lookup.is_some()
    }

    fn is_well_known(&self) -> bool {
        self.usage.args.runs.count >= RUNS_FOR_AN_ORDER
    }

    /// For a tool that has another before it in all but one call in a hundred.
    fn add_order(&mut self) {
        let calls = self.usage.args.values();
        if let Some((first, followed)) = self.likeliest(&self.usage.priors, |_| true)
            && self.is_well_known()
            && calls - followed <= calls / 100
        {
            self.add_prior(first, None, followed);
        }
    }

    /// The other tool that came first most often, and before how many calls.
    fn likeliest(
        &self,
        priors: &Priors,
        suits: impl Fn(&Usage) -> bool,
    ) -> Option<(&'a Usage, u64)> {
        let (all, listed) = self.others;
        let priors =
            priors.0.iter().filter(|(at, _)| listed[*at]).map(|(at, calls)| (&all[*at], *calls));
        let others = priors.filter(|(other, _)| other.name != self.usage.name && suits(other));
        others.max_by_key(|(other, followed)| (*followed, other.calls, Reverse(&other.name)))
    }

    fn add_prior(&mut self, first: &Usage, field: Option<String>, followed: u64) {
        let rule = RequiresPrior { tool: first.name.clone(), same: Vec::from_iter(field.clone()) };
        let is_twin = |own: &RequiresPrior| {
            own.tool == first.name && field.iter().all(|field| own.same.contains(field))
        };
        if self.add(|policy| &mut policy.requires_prior, rule, is_twin) {
            let same =
                field.as_ref().map(|own| format!(" with the same `{own}`")).unwrap_or_default();
            let summary = format!("`{}` must have succeeded first{same}.", first.name);
            self.note(
                "requires_prior",
                field,
                summary,
                (followed, self.usage.args.values() - followed),
            );
        }
    }

    fn add_max_repeats(&mut self) {
        let Usage { repeats, args, .. } = self.usage;
        let is_ordinary = |calls: &u64| calls * CALLS_PER_LOOP > repeats[0];
        let ordinary = repeats.iter().rposition(is_ordinary).map_or(0, |before| before + 1);
        let most = (2 * ordinary).max(LEAST_MAX_REPEATS);
        if self.may_limit_repeats && args.runs.count >= RUNS_FOR_A_HABIT && most <= MOST_REPEATS {
            let stopped: u64 = repeats.iter().skip(most).sum();
            self.tool.policy.max_repeats = Some(most as u64);
            let summary = format!("A run may make the same call {most} times.");
            self.note("max_repeats", None, summary, (args.values() - stopped, stopped));
        }
    }
}
