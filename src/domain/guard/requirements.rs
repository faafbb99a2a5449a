//! The rules that judge a call by itself, compiled. A rule that cannot be evaluated is violated.

use super::enforcement::Enforcement;
use super::guidance::{Explanation, describe, quote};
use super::hours::Window;
use super::policy::PolicySource;
use super::{Proposal, Rule, Stage};
use crate::domain::condition::{Condition, Found, Holds, Path, Regexes, Test};
use crate::domain::json::{Document, Json, Kind, Node, Number, ValueSet};
use crate::domain::tool::{MaxValue, Patterns, ValueList};
use crate::domain::zone::Zone;

/// Allowed values that a message repeats.
const MAX_LISTED: usize = 10;

/// Those that block come first.
#[derive(Debug)]
pub struct ValueRules(Vec<(Enforcement, Requirement)>);

#[derive(Debug)]
enum Requirement {
    Confidence(Json),
    Value(ValueRule),
    Hours(Window),
}

#[derive(Debug)]
struct ValueRule {
    rule: Rule,
    condition: Condition,
    advice: String,
}

impl ValueRules {
    /// An error starts with the field at fault.
    pub fn compile(source: PolicySource, regexes: &mut Regexes) -> Result<Self, String> {
        let (policy, mut rules) = (source.policy, Vec::new());
        if let Some(minimum) = &policy.confidence_min {
            let number = Number::parse(minimum.text());
            if !(Number::parse("0")..=Number::parse("1")).contains(&number) {
                return Err("confidence_min must be a number from 0 to 1".to_owned());
            }
            let enforcement = source.usual_enforcement(Rule::ConfidenceMin);
            rules.push((enforcement, Requirement::Confidence(minimum.clone())));
        }
        for (rule, enforcement) in source.enforced(Rule::MaxValue, &policy.max_value)? {
            rules.push((enforcement, Requirement::Value(at_most(rule)?)));
        }
        for (rule, enforcement) in source.enforced(Rule::AllowedValues, &policy.allowed_values)? {
            rules.push((enforcement, Requirement::Value(allowing(rule)?)));
        }
        for (rule, enforcement) in source.enforced(Rule::BlockedValues, &policy.blocked_values)? {
            rules.push((enforcement, Requirement::Value(blocking(rule)?)));
        }
        for (rule, enforcement) in
            source.enforced(Rule::BlockedPatterns, &policy.blocked_patterns)?
        {
            for rule in blocking_patterns(rule, regexes)? {
                rules.push((enforcement.clone(), Requirement::Value(rule)));
            }
        }
        for (rule, enforcement) in source.enforced(Rule::ActiveHours, &policy.active_hours)? {
            let window = Window::compile(rule).map_err(|cure| format!("active_hours {cure}"))?;
            rules.push((enforcement, Requirement::Hours(window)));
        }
        rules.sort_by_key(|(enforcement, _)| enforcement.action());
        Ok(Self(rules))
    }

    pub fn enforcements(&self) -> impl Iterator<Item = &Enforcement> {
        self.0.iter().map(|(enforcement, _)| enforcement)
    }

    pub fn violations(
        &self,
        args: Node<'_>,
        Proposal { call, stage, proposed_at, .. }: Proposal,
        timezone: Zone,
    ) -> impl Iterator<Item = (&Enforcement, Explanation)> {
        self.0.iter().filter_map(move |(enforcement, rule)| {
            let checked = match rule {
                Requirement::Value(rule) => rule.check(args),
                _ if stage != Stage::Proposed => Ok(()),
                Requirement::Confidence(minimum) => {
                    check_confidence(minimum, call.context.as_ref())
                }
                Requirement::Hours(window) => window.check(proposed_at, timezone),
            };
            Some((enforcement, checked.err()?))
        })
    }
}

/// `key` is the rule's member that holds `text`.
pub(super) fn path(rule: Rule, key: &str, text: &str) -> Result<Path, String> {
    Path::parse(text).map_err(|cure| format!("{}.{key} {cure}", rule.name()))
}

fn at_most(MaxValue { field, limit }: &MaxValue) -> Result<ValueRule, String> {
    Number::parse(limit.text()).ok_or("max_value.limit must be a number")?;
    let (rule, test) = (Rule::MaxValue, Test::AtMost(limit.clone()));
    let path = path(rule, "field", field)?;
    let advice = format!(
        "{} must be a number no greater than {}. Do not split the call to get under the limit; if \
         more is needed, tell the user.",
        path.quoted(),
        quote(limit.text())
    );
    Ok(ValueRule { rule, condition: Condition { path, holds: Holds::ForEach, test }, advice })
}

fn allowing(list: &ValueList) -> Result<ValueRule, String> {
    let rule = Rule::AllowedValues;
    Ok(ValueRule {
        rule,
        condition: listed(rule, list, Holds::ForEach)?,
        advice: offer(&list.values),
    })
}

fn blocking(list: &ValueList) -> Result<ValueRule, String> {
    let rule = Rule::BlockedValues;
    let condition = listed(rule, list, Holds::Nowhere)?;
    let field = condition.path.quoted();
    let advice = format!("Use another value for {field}, or tell the user that you cannot.");
    Ok(ValueRule { rule, condition, advice })
}

/// The model is not shown the pattern, which would only help it to word its way round.
fn blocking_patterns(list: &Patterns, regexes: &mut Regexes) -> Result<Vec<ValueRule>, String> {
    let rule = Rule::BlockedPatterns;
    if list.patterns.is_empty() {
        return Err("blocked_patterns.patterns is empty; add one or remove the rule".into());
    }
    let compile = |(index, pattern): (usize, &String)| {
        let regex = regexes.re2(pattern);
        let regex = regex.map_err(|why| format!("blocked_patterns.patterns[{index}] {why}"))?;
        let (path, test) = (path(rule, "field", &list.field)?, Test::Matches(regex));
        let advice = "Do not reword it to get past the rule; tell the user that you cannot.".into();
        Ok(ValueRule { rule, condition: Condition { path, holds: Holds::Nowhere, test }, advice })
    };
    list.patterns.iter().enumerate().map(compile).collect()
}

fn listed(rule: Rule, list: &ValueList, holds: Holds) -> Result<Condition, String> {
    let mut set = ValueSet::default();
    for value in &list.values {
        let value =
            Document::read(value).map_err(|cure| format!("{}.values {cure}", rule.name()))?;
        set.insert(value.root());
    }
    Ok(Condition { path: path(rule, "field", &list.field)?, holds, test: Test::OneOf(set) })
}

fn offer(values: &[Json]) -> String {
    let listed: Vec<_> = values.iter().take(MAX_LISTED).map(|value| quote(value.text())).collect();
    match values.len() - listed.len() {
        _ if listed.is_empty() => "No value is allowed, so do not retry.".to_owned(),
        0 => format!("The allowed values are {}.", listed.join(", ")),
        more => format!("The allowed values are {} and {more} more.", listed.join(", ")),
    }
}

fn check_confidence(minimum: &Json, context: Option<&Json>) -> Result<(), Explanation> {
    let stated =
        context.and_then(|context| Some(context.borrowed().sole_member("confidence")?.text()));
    let problem = match stated.and_then(|text| Some((text, Number::parse(text)?))) {
        Some((_, number)) if Number::parse(minimum.text()).is_some_and(|min| number >= min) => {
            return Ok(());
        }
        Some((text, _)) => format!("confidence ({}) is below", quote(text)),
        None => "context.confidence is missing or not a number, so it does not meet".to_owned(),
    };
    Err(Explanation {
        rule: Rule::ConfidenceMin,
        reason: format!("{problem} the minimum of {}", quote(minimum.text())),
        advice: "Check the facts or ask the user before you try again.".to_owned(),
    })
}

impl ValueRule {
    fn check(&self, args: Node<'_>) -> Result<(), Explanation> {
        self.condition.check(args).map_err(|culprit| self.explain(culprit))
    }

    #[cold]
    fn explain(&self, culprit: Found<'_>) -> Explanation {
        let field = self.condition.path.quoted();
        let reason = match (culprit, &self.condition.test) {
            (Found::Nothing, _) => format!("{field} is missing"),
            (Found::DeadEnd(node), _) => {
                format!(
                    "{} is not an object or a list, so {field} cannot be checked",
                    describe(node)
                )
            }
            (Found::Value(node), Test::AtMost(limit)) if node.kind() == Kind::Number => {
                format!("{} exceeds the limit of {}", describe(node), quote(limit.text()))
            }
            (Found::Value(node), _) => {
                let problem = match self.rule {
                    Rule::MaxValue => "is not a number",
                    Rule::BlockedValues => "is a blocked value",
                    Rule::BlockedPatterns => "matches a blocked pattern",
                    _ => "is not one of the allowed values",
                };
                format!("{} {problem}", describe(node))
            }
        };
        Explanation { rule: self.rule, reason, advice: self.advice.clone() }
    }
}
