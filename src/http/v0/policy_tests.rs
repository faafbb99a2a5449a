//! Trying a bundle on cases, or on an execution's steps, with the evaluator that live calls use.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::bundle::{Bundle, CallKind, Finding, PastCall, Proposal, parse_duration};
use crate::domain::json::{Json, shorten, string_lossy};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;
use crate::http::ApiError;
use crate::http::fields::{Field, Shape};
use crate::http::openapi::{kind, optional, required};

type Parsed<T> = Result<T, ApiError>;

/// Of cases, and of each case's history.
const MAX_ITEMS: usize = 10_000;
/// Every case may repeat one rule's reason, which can be as long as the bundle.
const REASON_CHARS: usize = 500;

const DECISIONS: [Decision; 3] = [Decision::Allow, Decision::Block, Decision::Escalate];

pub const REQUEST: Shape<4> = Shape::of([
    optional("bundle", kind::text),
    optional("execution_id", kind::text),
    optional("cases", || kind::list_up_to(MAX_ITEMS, CASE.schema())),
    optional("executions", kind::unsupported),
]);
const CASE: Shape<10> = Shape::of([
    optional("name", kind::text),
    optional("agent_id", kind::text),
    optional("kind", || kind::one_of(&CallKind::ALL, CallKind::name)),
    required("target", kind::filled_text),
    optional("args", kind::json),
    optional("expect", || kind::one_of(&DECISIONS, decision_name)),
    optional("expect_rule", kind::text),
    optional("history", || kind::list_up_to(MAX_ITEMS, EARLIER.schema())),
    optional("subject", kind::unsupported),
    optional("subject_groups", kind::unsupported),
]);
const EARLIER: Shape<5> = Shape::of([
    optional("kind", || kind::one_of(&CallKind::ALL, CallKind::name)),
    required("target", kind::filled_text),
    optional("args", kind::json),
    optional("result", kind::json),
    optional("ago", || {
        kind::described(
            kind::any_of([kind::whole(), kind::text()]),
            "Nanoseconds, or such as `5m`.",
        )
    }),
]);

pub struct TestRequest {
    pub bundle: Option<String>,
    pub execution_id: Option<String>,
    pub cases: Vec<Case>,
}

pub struct Case {
    shown: Shown,
    kind: CallKind,
    /// Each with how long ago it started.
    history: Vec<(PastCall, Duration)>,
}

/// A step of a past execution.
pub struct Recorded {
    pub step_id: String,
    pub call: PastCall,
    pub expect: Option<Decision>,
    pub was_rule: Option<String>,
    pub started: bool,
}

/// A case's own fields, which its result repeats.
#[derive(Clone, Default, Serialize, ToSchema)]
struct Shown {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<String>,
    kind: &'static str,
    target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expect: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expect_rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    was_rule: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0PolicyOutcome)]
struct Outcome {
    #[serde(flatten)]
    case: Shown,
    decision: &'static str,
    rule_id: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    pass: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0PolicyReport)]
pub struct Report {
    results: Vec<Outcome>,
    failed: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unexercised_rules: Vec<String>,
}

pub fn parse(text: &str) -> Parsed<TestRequest> {
    let [bundle, execution_id, cases, executions] = REQUEST.read(text)?;
    if executions.raw().is_some() {
        return Err(executions.invalid("is not supported; give one `execution_id` at a time"));
    }
    Ok(TestRequest {
        bundle: filled(bundle)?,
        execution_id: filled(execution_id)?,
        cases: cases.objects(MAX_ITEMS, &CASE, case)?.unwrap_or_default(),
    })
}

fn case(fields: [Field; 10]) -> Parsed<Case> {
    let [name, agent_id, kind, target, args, expect, expect_rule, history, subject, groups] =
        fields;
    if let Some(field) = [subject, groups].iter().find(|field| field.raw().is_some()) {
        return Err(field.invalid("is not supported"));
    }
    let kind = call_kind(kind)?;

    let shown = Shown {
        name: filled(name)?,
        agent_id: filled(agent_id)?,
        kind: kind.name(),
        target: target.required(filled)?,
        args: args.json()?,
        history: history.json()?,
        expect: expect.one_of(&DECISIONS, decision_name)?.map(decision_name),
        expect_rule: filled(expect_rule)?,
        ..Shown::default()
    };
    Ok(Case {
        shown,
        kind,
        history: history.objects(MAX_ITEMS, &EARLIER, earlier)?.unwrap_or_default(),
    })
}

fn earlier([kind, target, args, result, ago]: [Field; 5]) -> Parsed<(PastCall, Duration)> {
    let call = PastCall {
        guarded_as: None,
        kind: call_kind(kind)?,
        target: target.required(filled)?,
        args: args.json()?,
        result: result.json()?,
        at: Timestamp::default(),
        in_this_execution: true,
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

fn decision_name(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Block => "deny",
        Decision::Escalate => "require_approval",
    }
}

pub fn run_cases(
    bundle: &Bundle,
    agent: &str,
    cases: &[Case],
    now: Timestamp,
) -> impl Serialize + use<> {
    let run = |Case { shown, kind, history }: &Case| {
        let dated = |(call, ago): &(PastCall, _)| PastCall { at: now.minus(*ago), ..call.clone() };
        let history: Vec<_> = history.iter().map(dated).collect();
        let agent = shown.agent_id.as_deref().unwrap_or(agent);
        let (target, args) = (&shown.target, shown.args.as_ref());
        let finding = bundle.evaluate(
            &Proposal { guarded_as: None, agent, kind: *kind, target, args, now },
            &history,
        );
        Outcome::new(Shown { agent_id: Some(agent.into()), ..shown.clone() }, finding)
    };
    Report::new(bundle, cases.iter().map(run).collect())
}

/// Each step sees, as its history, the earlier ones that started.
pub fn run_recorded(bundle: &Bundle, agent: &str, steps: &[Recorded]) -> impl Serialize + use<> {
    let mut history = Vec::new();
    let run = |step: &Recorded| {
        let PastCall { kind, ref target, ref args, at: now, .. } = step.call;
        let proposal = Proposal { guarded_as: None, agent, kind, target, args: args.as_ref(), now };
        let finding = bundle.evaluate(&proposal, &history);
        if step.started && bundle.remembers(kind, target, None) {
            history.push(step.call.clone());
        }
        let shown = Shown {
            agent_id: Some(agent.into()),
            kind: kind.name(),
            target: target.clone(),
            args: args.clone(),
            expect: step.expect.map(decision_name),
            step_id: Some(step.step_id.clone()),
            was_rule: step.was_rule.clone(),
            ..Shown::default()
        };
        Outcome::new(shown, finding)
    };
    Report::new(bundle, steps.iter().map(run).collect())
}

impl Outcome {
    fn new(case: Shown, Finding { action, rule_id, reason, .. }: Finding) -> Self {
        let decision = decision_name(match action {
            None => Decision::Allow,
            Some(Action::Block) => Decision::Block,
            Some(Action::Escalate) => Decision::Escalate,
        });
        let failure = match (case.expect, &case.expect_rule) {
            (Some(wanted), _) if wanted != decision => Some(format!("{decision}, want {wanted}")),
            (_, Some(wanted)) if **wanted != *rule_id => {
                Some(format!("rule {rule_id}, want {wanted}"))
            }
            _ => None,
        };
        let reason = reason.map(|reason| shorten(&reason, REASON_CHARS).into_owned());
        Self { case, decision, rule_id, reason, pass: failure.is_none(), failure }
    }
}

impl Report {
    fn new(bundle: &Bundle, results: Vec<Outcome>) -> Self {
        let reached: HashSet<_> = results.iter().map(|outcome| &*outcome.rule_id).collect();
        let unexercised = bundle.rule_ids().filter(|id| !reached.contains(id));
        Self {
            failed: results.iter().filter(|outcome| !outcome.pass).count(),
            unexercised_rules: unexercised.map(str::to_owned).collect(),
            results,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const BUNDLE: &str = "rules:
      - {id: once, when: {history: [{target: pay, within: 1m, at_most: 1}]}, then: {decision: allow}}
      - {id: spare, when: {target: other}, then: {decision: deny}}";

    fn rendered(report: impl Serialize) -> Value {
        serde_json::to_string(&report).unwrap().parse().unwrap()
    }

    #[test]
    fn a_report_names_each_mismatch_and_the_rules_no_case_reached() {
        let paid = |ago: Value| json!([{"target": "pay", "ago": ago}]);
        let request = json!({"bundle": BUNDLE, "execution_id": "", "cases": [
            {"name": "again", "target": "pay", "args": {"n": 1}, "expect": "allow", "history": paid(json!("5s"))},
            {"target": "pay", "expect": "allow", "history": paid(json!(61_000_000_000_u64))},
            {"target": "pay", "expect_rule": "spare"},
        ]});
        let request = parse(&request.to_string()).unwrap();
        assert_eq!(request.execution_id, None);
        let bundle = Bundle::compile(&request.bundle.unwrap()).unwrap();
        let report = rendered(run_cases(&bundle, "picker", &request.cases, Timestamp::MAX));
        assert_eq!(
            report["results"][0],
            json!({
                "name": "again", "agent_id": "picker", "kind": "tool_call", "target": "pay",
                "args": {"n": 1}, "history": paid(json!("5s")), "expect": "allow",
                "decision": "deny", "rule_id": "default", "reason": "no explicit allow rule matched",
                "pass": false, "failure": "deny, want allow",
            })
        );
        assert_eq!(report["results"][1]["pass"], true);
        assert_eq!(report["results"][2]["failure"], "rule once, want spare");
        assert_eq!(
            (&report["failed"], &report["unexercised_rules"]),
            (&json!(2), &json!(["spare"]))
        );
    }

    #[test]
    fn a_recorded_step_sees_only_the_earlier_steps_that_started() {
        let steps = [false, true, true].map(|started| Recorded {
            step_id: "ab".into(),
            call: PastCall {
                guarded_as: None,
                kind: CallKind::Tool,
                target: "pay".into(),
                args: None,
                result: None,
                at: Timestamp::MAX,
                in_this_execution: true,
            },
            expect: Some(Decision::Allow),
            was_rule: Some("old".into()),
            started,
        });
        let report = rendered(run_recorded(&Bundle::compile(BUNDLE).unwrap(), "picker", &steps));
        assert_eq!([0, 1, 2].map(|at| report["results"][at]["pass"] == true), [true, true, false]);
        assert_eq!(report["results"][2]["step_id"], "ab");
        assert_eq!(report["results"][2]["was_rule"], "old");
    }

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
