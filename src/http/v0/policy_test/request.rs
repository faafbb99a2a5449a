//! The bundle and the cases that a request brings.

use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::guard::CallKind;
use crate::domain::guard::bundle::parse_duration;
use crate::domain::guard::history::{CallEvent, Progress};
use crate::domain::json::{Json, string_lossy};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::http::fields::{Field, Parsed, fields};
use crate::http::openapi::{kind, optional, required};

/// Of cases, and of each case's history.
const MAX_ITEMS: usize = 10_000;
const DECISIONS: [Decision; 3] = [Decision::Allow, Decision::Block, Decision::Escalate];

fields! {
    pub const REQUEST: RequestFields = {
        bundle: optional(kind::text),
        execution_id: optional(kind::text),
        cases: optional(|| kind::list_up_to(MAX_ITEMS, CASE.schema())),
        executions: optional(kind::unsupported),
    };
    const CASE: CaseFields = {
        name: optional(kind::text),
        agent_id: optional(kind::text),
        kind: optional(|| kind::one_of(&CallKind::ALL, CallKind::name)),
        target: required(kind::filled_text),
        args: optional(kind::json),
        expect: optional(|| kind::one_of(&DECISIONS, decision_name)),
        expect_rule: optional(kind::text),
        history: optional(|| kind::list_up_to(MAX_ITEMS, EARLIER.schema())),
        subject: optional(kind::unsupported),
        subject_groups: optional(kind::unsupported),
    };
    const EARLIER: EarlierFields = {
        kind: optional(|| kind::one_of(&CallKind::ALL, CallKind::name)),
        target: required(kind::filled_text),
        args: optional(kind::json),
        result: optional(kind::json),
        ago: optional(|| {
            kind::described(
                kind::any_of([kind::whole(), kind::text()]),
                "Nanoseconds, or such as `5m`.",
            )
        }),
    };
}

pub struct Request {
    pub bundle: Option<String>,
    pub execution_id: Option<String>,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub shown: Shown,
    pub kind: CallKind,
    /// Each with how long ago it started.
    pub history: Vec<(CallEvent, Duration)>,
}

/// A case's own fields, which its result repeats.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Shown {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    pub kind: &'static str,
    pub target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect_rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was_rule: Option<String>,
}

pub fn parse(text: &str) -> Parsed<Request> {
    let RequestFields { bundle, execution_id, cases, executions } = REQUEST.read(text)?;
    if executions.raw().is_some() {
        return Err(executions.invalid("is not supported; give one `execution_id` at a time"));
    }
    Ok(Request {
        bundle: filled(bundle)?,
        execution_id: filled(execution_id)?,
        cases: cases.objects(MAX_ITEMS, &CASE, case)?.unwrap_or_default(),
    })
}

fn case(given: CaseFields<Field>) -> Parsed<Case> {
    if let Some(field) =
        [given.subject, given.subject_groups].iter().find(|field| field.raw().is_some())
    {
        return Err(field.invalid("is not supported"));
    }
    let kind = call_kind(given.kind)?;

    let shown = Shown {
        name: filled(given.name)?,
        agent_id: filled(given.agent_id)?,
        kind: kind.name(),
        target: given.target.required(filled)?,
        args: given.args.json()?,
        history: given.history.json()?,
        expect: given.expect.one_of(&DECISIONS, decision_name)?.map(decision_name),
        expect_rule: filled(given.expect_rule)?,
        ..Shown::default()
    };
    Ok(Case {
        shown,
        kind,
        history: given.history.objects(MAX_ITEMS, &EARLIER, earlier)?.unwrap_or_default(),
    })
}

fn earlier(given: EarlierFields<Field>) -> Parsed<(CallEvent, Duration)> {
    let EarlierFields { kind, target, args, result, ago } = given;
    let call = CallEvent {
        kind: call_kind(kind)?,
        name: target.required(filled)?,
        args: args.json()?,
        progress: result.json()?.map_or(Progress::Started, Progress::Succeeded),
        started_at: Timestamp::default(),
    };
    let ago = ago.expect("nanoseconds, or a duration such as \"5m\"", |text| {
        text.parse().ok().map(Duration::from_nanos).or_else(|| parse_duration(&string_lossy(text)?))
    })?;
    Ok((call, ago.unwrap_or_default()))
}

/// Clients written in Go send `""` for a string that they leave out.
fn filled(field: Field) -> Parsed<Option<String>> {
    Ok(field.text()?.filter(|text| !text.is_empty()))
}

fn call_kind(field: Field) -> Parsed<CallKind> {
    Ok(field.one_of(&CallKind::ALL, CallKind::name)?.unwrap_or(CallKind::Tool))
}

pub fn decision_name(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Block => "deny",
        Decision::Escalate => "require_approval",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_request_names_its_field() {
        for (request, start) in [
            (r#"{"executions":{}}"#, "`executions` is not supported"),
            (r#"{"cases":[{"target":"t","subject":"s"}]}"#, "`cases[0].subject` is not supported"),
            (r#"{"cases":[{"target":""}]}"#, "`cases[0].target` is required"),
            (r#"{"cases":[{"target":"t","kind":"tool"}]}"#, "`cases[0].kind` must be one of"),
            (r#"{"cases":[{"target":"t","expect":"block"}]}"#, "`cases[0].expect` must be one of"),
            (r#"{"cases":[{"target":"t","history":[{}]}]}"#, "`cases[0].history[0].target` is"),
        ] {
            let message = parse(request).err().unwrap().to_string();
            assert!(message.starts_with(start), "{message}");
        }
    }
}
