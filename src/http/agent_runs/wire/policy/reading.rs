//! Reading a policy, as a patch to the one before it.

use serde_json::Value;

use super::quorum::{APPROVALS_NEEDED, APPROVERS, read_quorum};
use super::{action_name, per_name, span_name};
use crate::domain::guard::history::Scope;
use crate::domain::json::{Json, JsonStr, string_lossy};
use crate::domain::sensitive::ContentKind;
use crate::domain::tool::{
    Action, ActiveHours, BlockedContent, Enforced, MaxTotal, MaxValue, Patterns, Period, RateLimit,
    Require, RequiresPrior, SeenIn, ValueList,
};
use crate::domain::tool_patch::PolicyPatch;
use crate::http::fields::{Field, Fields, LONGEST_NAME, Parsed, Shape, fields};
use crate::http::openapi::{Unnamed, kind, optional, required};

const ACTIONS: [Action; 2] = [Action::Block, Action::Escalate];
const SPANS: [Option<Period>; 4] =
    [None, Some(Period::Hourly), Some(Period::Daily), Some(Period::Monthly)];
/// The most rules of one kind on a tool, and the most patterns or fields in a rule.
pub const MOST_RULES: usize = 100;

pub const ON_VIOLATION: Unnamed = optional(|| kind::one_of(&ACTIONS, action_name));
const FIELD: Unnamed = required(field_path);
pub const SCOPE: Unnamed = optional(|| kind::one_of(&Scope::KEPT, Scope::name));
pub const TOOLS: fn() -> Value =
    || kind::any_of([kind::name(), kind::list_up_to(MOST_RULES, kind::name())]);
const PER: Unnamed = optional(|| kind::one_of(&[false, true], per_name));

fields! {
    pub const POLICY: PolicyFields = {
        confidence_min: optional(kind::number),
        max_value: optional(|| one_or_more(&MAX_VALUE)),
        allowed_values: optional(|| one_or_more(&VALUE_LIST)),
        blocked_values: optional(|| one_or_more(&VALUE_LIST)),
        blocked_patterns: optional(|| one_or_more(&PATTERNS)),
        active_hours: optional(|| one_or_more(&ACTIVE_HOURS)),
        rate_limit: optional(|| one_or_more(&RATE_LIMIT)),
        max_total: optional(|| one_or_more(&MAX_TOTAL)),
        max_repeats: optional(kind::positive_count),
        requires_prior: optional(|| one_or_more(&REQUIRES_PRIOR)),
        require: optional(|| one_or_more(&REQUIRE)),
        seen_in: optional(|| one_or_more(&SEEN_IN)),
        blocked_content: optional(|| one_or_more(&BLOCKED_CONTENT)),
        safe_result: optional(kind::json),
    };
    const REQUIRE: RequireFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        id: optional(kind::name),
        that: required(|| kind::described(kind::filled_text(), "A condition in CEL.")),
        reason: optional(kind::text),
    };
    const SEEN_IN: SeenInFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        field: FIELD,
        tools: optional(TOOLS),
        scope: SCOPE,
        user: optional(kind::flag),
    };
    const BLOCKED_CONTENT: BlockedContentFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        kinds: required(|| kind::list(kind::one_of(&ContentKind::ALL, ContentKind::name))),
        field: optional(field_path),
    };
    const MAX_VALUE: MaxValueFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        field: FIELD,
        limit: required(kind::number),
    };
    const VALUE_LIST: ValueListFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        field: FIELD,
        values: required(|| kind::list(kind::json())),
    };
    const PATTERNS: PatternsFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        field: FIELD,
        patterns: required(|| kind::list_up_to(MOST_RULES, kind::described(kind::text(), "RE2."))),
    };
    const ACTIVE_HOURS: ActiveHoursFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        start: required(time_of_day),
        end: required(time_of_day),
        days: optional(|| kind::list(kind::between(0, 6))),
    };
    const RATE_LIMIT: RateLimitFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        max: required(kind::count),
        period: required(|| kind::one_of(&Period::ALL, Period::name)),
        per: PER,
    };
    const MAX_TOTAL: MaxTotalFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        field: FIELD,
        limit: required(kind::number),
        period: required(|| kind::one_of(&SPANS, span_name)),
        by: optional(field_path),
        per: PER,
    };
    const REQUIRES_PRIOR: RequiresPriorFields = {
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        tool: required(kind::name),
        same: optional(|| kind::list_up_to(MOST_RULES, field_path())),
    };
}

/// A rule, with the fields that every kind of rule has.
macro_rules! enforced {
    ($given:ident, $rule:expr) => {
        Ok(Enforced {
            rule: $rule,
            on_violation: read_action($given.on_violation)?,
            quorum: read_quorum($given.approvers, $given.approvals_needed)?,
        })
    };
}

fn one_or_more(rule: &Shape<impl Fields>) -> Value {
    kind::any_of([rule.schema(), kind::list_up_to(MOST_RULES, rule.schema())])
}

fn field_path() -> Value {
    kind::described(
        kind::filled_text(),
        "A dotted path into the arguments, such as `items.*.price`.",
    )
}

fn time_of_day() -> Value {
    kind::matching("^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")
}

pub fn read_action(field: Field) -> Parsed<Option<Action>> {
    field.one_of(&ACTIONS, action_name)
}

/// 0 could mean "no repeats" as well as "no calls".
pub fn read_repeats(field: Field) -> Parsed<Option<u64>> {
    match field.count()? {
        Some(0) => Err(field.invalid("must be at least 1, which allows a call and no repeat")),
        most => Ok(most),
    }
}

pub fn read_policy(given: PolicyFields<Field>) -> Parsed<PolicyPatch> {
    Ok(PolicyPatch {
        confidence_min: given.confidence_min.change(Field::number)?,
        max_value: rules(given.max_value, &MAX_VALUE, |rule| {
            let field = rule.field.required(Field::text)?;
            let limit = rule.limit.required(Field::number)?;
            enforced!(rule, MaxValue { field, limit })
        })?,
        allowed_values: rules(given.allowed_values, &VALUE_LIST, read_value_list)?,
        blocked_values: rules(given.blocked_values, &VALUE_LIST, read_value_list)?,
        blocked_patterns: rules(given.blocked_patterns, &PATTERNS, |rule| {
            let field = rule.field.required(Field::text)?;
            let patterns = rule.patterns.required(texts)?;
            enforced!(rule, Patterns { field, patterns })
        })?,
        active_hours: rules(given.active_hours, &ACTIVE_HOURS, read_active_hours)?,
        rate_limit: rules(given.rate_limit, &RATE_LIMIT, |rule| {
            let period = rule.period.required(|given| given.one_of(&Period::ALL, Period::name))?;
            let max = rule.max.required(Field::count)?;
            enforced!(rule, RateLimit { max, period, per_subject: read_per(rule.per)? })
        })?,
        max_total: rules(given.max_total, &MAX_TOTAL, |rule| {
            let total = MaxTotal {
                field: rule.field.required(Field::text)?,
                limit: rule.limit.required(Field::number)?,
                period: rule.period.required(|period| period.one_of(&SPANS, span_name))?,
                by: rule.by.text()?,
                per_subject: read_per(rule.per)?,
            };
            enforced!(rule, total)
        })?,
        max_repeats: given.max_repeats.change(read_repeats)?,
        requires_prior: rules(given.requires_prior, &REQUIRES_PRIOR, |rule| {
            let tool = rule.tool.required(Field::name)?;
            let same = texts(rule.same)?.unwrap_or_default();
            enforced!(rule, RequiresPrior { tool, same })
        })?,
        require: rules(given.require, &REQUIRE, |rule| {
            let (id, that) = (rule.id.name()?, rule.that.required(Field::text)?);
            enforced!(rule, Require { id, that, reason: rule.reason.text()? })
        })?,
        seen_in: rules(given.seen_in, &SEEN_IN, |rule| {
            let seen = SeenIn {
                field: rule.field.required(Field::text)?,
                tools: read_names(rule.tools)?,
                scope: read_scope(rule.scope)?,
                user: rule.user.flag()?.unwrap_or_default(),
            };
            enforced!(rule, seen)
        })?,
        blocked_content: rules(given.blocked_content, &BLOCKED_CONTENT, |rule| {
            let kind =
                |name: &String| ContentKind::ALL.into_iter().find(|kind| kind.name() == name);
            let kinds = rule.kinds.required(read_names)?.iter().map(kind).collect::<Option<_>>();
            let known = || rule.kinds.invalid("must list `card_number`, `secret` or both");
            let content =
                BlockedContent { kinds: kinds.ok_or_else(known)?, field: rule.field.text()? };
            enforced!(rule, content)
        })?,
        safe_result: given.safe_result.change(Field::json)?,
    })
}

/// One rule or a list of them. `None` if the key is absent.
fn rules<F: Fields, Rule>(
    key: Field,
    shape: &Shape<F>,
    read: impl Fn(F::Of<Field>) -> Parsed<Rule>,
) -> Parsed<Option<Vec<Rule>>> {
    let all = key.change(|key| match key.raw().is_some_and(JsonStr::is_array) {
        true => key.objects(MOST_RULES, shape, read),
        false => Ok(key.object(shape, read)?.map(|rule| vec![rule])),
    });
    Ok(all?.map(Option::unwrap_or_default))
}

fn read_per(field: Field) -> Parsed<bool> {
    Ok(field.one_of(&[false, true], per_name)?.unwrap_or_default())
}

pub fn read_scope(field: Field) -> Parsed<Scope> {
    Ok(field.one_of(&Scope::KEPT, Scope::name)?.unwrap_or_default())
}

/// One name or a list of them.
pub fn read_names(field: Field) -> Parsed<Option<Vec<String>>> {
    match field.raw().is_some_and(JsonStr::is_array) {
        true => {
            let is_name = |name: &String| !name.trim().is_empty() && name.len() <= LONGEST_NAME;
            let names = texts(field)?.filter(|names| names.iter().all(is_name));
            field.expect(format_args!("a list of names of 1 to {LONGEST_NAME} bytes"), |_| names)
        }
        false => Ok(field.name()?.map(|name| vec![name])),
    }
}

fn texts(field: Field) -> Parsed<Option<Vec<String>>> {
    let Some(items) = field.list(MOST_RULES)? else { return Ok(None) };
    let texts = items.iter().map(|item| Some(string_lossy(item.text())?.into_owned()));
    field.expect("an array of strings", |_| texts.collect())
}

fn read_value_list(rule: ValueListFields<Field>) -> Parsed<Enforced<ValueList>> {
    let values = rule.values.required(|values| values.list(usize::MAX))?;
    let values = values.into_iter().map(Json::from).collect();
    enforced!(rule, ValueList { field: rule.field.required(Field::text)?, values })
}

fn read_active_hours(rule: ActiveHoursFields<Field>) -> Parsed<Enforced<ActiveHours>> {
    let minutes = |field: Field| {
        field.expect("a time such as \"09:30\"", |text| {
            let text = string_lossy(text)?;
            let (hours, minutes) =
                text.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
            let total = u16::from(hours) * 60 + u16::from(minutes);
            (minutes < 60 && total <= 24 * 60).then_some(total)
        })
    };
    let days = rule.days.expect("an array of days from 0 (Sunday) to 6", |text| {
        serde_json::from_str::<Vec<u8>>(text).ok()
    })?;
    let (start, end) = (rule.start.required(minutes)?, rule.end.required(minutes)?);
    enforced!(rule, ActiveHours { start, end, days })
}
