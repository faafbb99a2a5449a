//! Showing a policy in the form that it is written in.

use serde::Serialize;
use utoipa::ToSchema;

use super::{QuorumView, action_name, per_name, span_name};
use crate::domain::json::Json;
use crate::domain::time::clock_time;
use crate::domain::tool::{
    ActiveHours, BlockedContent, Enforced, MaxTotal, MaxValue, Patterns, Policy, RateLimit,
    Require, RequiresPrior, SeenIn, ValueList,
};

#[derive(Serialize, ToSchema)]
pub struct PolicyView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence_min: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_value: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed_values: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_values: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_patterns: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_hours: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate_limit: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_total: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_repeats: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requires_prior: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    require: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seen_in: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_content: Option<RulesView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    safe_result: Option<&'a Json>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum RulesView<'a> {
    One(RuleView<'a>),
    More(Vec<RuleView<'a>>),
}

#[derive(Serialize, ToSchema)]
struct RuleView<'a> {
    #[serde(flatten)]
    terms: TermsView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_violation: Option<&'static str>,
    #[serde(flatten)]
    quorum: QuorumView<'a>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum TermsView<'a> {
    Limit {
        field: &'a str,
        limit: &'a Json,
    },
    Values {
        field: &'a str,
        values: &'a [Json],
    },
    Patterns {
        field: &'a str,
        patterns: &'a [String],
    },
    Hours {
        start: String,
        end: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        days: Option<&'a [u8]>,
    },
    Rate {
        max: u64,
        period: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        per: Option<&'static str>,
    },
    Total {
        field: &'a str,
        limit: &'a Json,
        period: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        by: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        per: Option<&'static str>,
    },
    Condition {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        that: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
    },
    Seen {
        field: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        tools: Option<&'a [String]>,
        scope: &'static str,
        user: bool,
    },
    Content {
        kinds: Vec<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        field: Option<&'a str>,
    },
    Prior {
        tool: &'a str,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        same: &'a [String],
    },
}

fn show<'a, Rule>(
    rules: &'a [Enforced<Rule>],
    terms: impl Fn(&'a Rule) -> TermsView<'a>,
) -> Option<RulesView<'a>> {
    let view = |Enforced { rule, on_violation, quorum }: &'a _| RuleView {
        terms: terms(rule),
        on_violation: on_violation.map(action_name),
        quorum: quorum.into(),
    };
    match rules {
        [] => None,
        [only] => Some(RulesView::One(view(only))),
        _ => Some(RulesView::More(rules.iter().map(view).collect())),
    }
}

impl<'a> From<&'a Policy> for PolicyView<'a> {
    fn from(policy: &'a Policy) -> Self {
        let values = |ValueList { field, values }: &'a _| TermsView::Values { field, values };
        let per = |per_subject: bool| per_subject.then(|| per_name(true));
        Self {
            confidence_min: policy.confidence_min.as_ref(),
            max_value: show(&policy.max_value, |MaxValue { field, limit }| TermsView::Limit {
                field,
                limit,
            }),
            allowed_values: show(&policy.allowed_values, values),
            blocked_values: show(&policy.blocked_values, values),
            blocked_patterns: show(&policy.blocked_patterns, |Patterns { field, patterns }| {
                TermsView::Patterns { field, patterns }
            }),
            active_hours: show(&policy.active_hours, |ActiveHours { start, end, days }| {
                TermsView::Hours {
                    start: clock_time(*start),
                    end: clock_time(*end),
                    days: days.as_deref(),
                }
            }),
            rate_limit: show(&policy.rate_limit, |&RateLimit { max, period, per_subject }| {
                TermsView::Rate { max, period: period.name(), per: per(per_subject) }
            }),
            max_total: show(
                &policy.max_total,
                |MaxTotal { field, limit, period, by, per_subject }| TermsView::Total {
                    field,
                    limit,
                    period: span_name(*period),
                    by: by.as_deref(),
                    per: per(*per_subject),
                },
            ),
            max_repeats: policy.max_repeats,
            requires_prior: show(&policy.requires_prior, |RequiresPrior { tool, same }| {
                TermsView::Prior { tool, same }
            }),
            require: show(&policy.require, |Require { id, that, reason }| TermsView::Condition {
                id: id.as_deref(),
                that,
                reason: reason.as_deref(),
            }),
            seen_in: show(&policy.seen_in, |SeenIn { field, tools, scope, user }| {
                TermsView::Seen { field, tools: tools.as_deref(), scope: scope.name(), user: *user }
            }),
            blocked_content: show(&policy.blocked_content, |BlockedContent { kinds, field }| {
                TermsView::Content {
                    kinds: kinds.iter().map(|kind| kind.name()).collect(),
                    field: field.as_deref(),
                }
            }),
            safe_result: policy.safe_result.as_ref(),
        }
    }
}
