//! Putting cases to the bundle as live calls would be put, and the report on them.

use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use utoipa::ToSchema;

use super::request::{Case, Shown, decision_name};
use crate::domain::bundle::{Bundle, CallKind, Finding, PastCall, Proposal};
use crate::domain::execution::StepDetail;
use crate::domain::guard::{Args, Toolbox};
use crate::domain::json::{Json, shorten};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;

/// Every case may repeat one rule's reason, which can be as long as the bundle.
const REASON_CHARS: usize = 500;

pub struct Trial {
    pub bundle: Bundle,
    /// The agent's, which says what an MCP name stands for.
    pub toolbox: Toolbox,
    pub agent: String,
}

/// A step of a past execution.
pub struct Recorded {
    step_id: String,
    call: PastCall,
    expect: Option<Decision>,
    was_rule: Option<String>,
    started: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0PolicyOutcome)]
struct CaseResult {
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
    results: Vec<CaseResult>,
    failed: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unexercised_rules: Vec<String>,
}

impl From<&StepDetail> for Recorded {
    fn from(step: &StepDetail) -> Self {
        let ruled = step.state.ruled.as_ref();
        Self {
            step_id: step.state.call.id.to_string(),
            call: step.past_call(true),
            expect: ruled.filter(|(_, rule)| rule.is_bundles()).map(|(decision, _)| *decision),
            was_rule: ruled.map(|(_, rule)| rule.id.to_string()),
            started: step.state.started_at.is_some(),
        }
    }
}

impl Trial {
    pub fn on_cases(&self, cases: &[Case], now: Timestamp) -> Report {
        let run = |Case { shown, kind, history }: &Case| {
            let dated =
                |(call, ago): &(PastCall, _)| PastCall { at: now.minus(*ago), ..self.seen(call) };
            let history = Vec::from_iter(history.iter().map(dated));
            let agent = shown.agent_id.as_deref().unwrap_or(&self.agent);
            let finding =
                self.judge(agent, *kind, &shown.target, shown.args.as_ref(), now, &history);
            CaseResult::new(Shown { agent_id: Some(agent.into()), ..shown.clone() }, finding)
        };
        Report::new(&self.bundle, cases.iter().map(run).collect())
    }

    /// Each step sees, as its history, the earlier ones that started.
    pub fn on_recorded(&self, steps: &[Recorded]) -> Report {
        let mut history = Vec::new();
        let run = |step: &Recorded| {
            let PastCall { kind, ref target, ref args, at, .. } = step.call;
            let finding = self.judge(&self.agent, kind, target, args.as_ref(), at, &history);
            if step.started
                && self.bundle.remembers(kind, target, self.toolbox.guarded_as(kind, target))
            {
                history.push(self.seen(&step.call));
            }
            let shown = Shown {
                agent_id: Some(self.agent.clone()),
                kind: kind.name(),
                target: target.clone(),
                args: args.clone(),
                expect: step.expect.map(decision_name),
                step_id: Some(step.step_id.clone()),
                was_rule: step.was_rule.clone(),
                ..Shown::default()
            };
            CaseResult::new(shown, finding)
        };
        Report::new(&self.bundle, steps.iter().map(run).collect())
    }

    fn judge(
        &self,
        agent: &str,
        kind: CallKind,
        target: &str,
        args: Option<&Json>,
        now: Timestamp,
        history: &[PastCall],
    ) -> Finding {
        let (guarded_as, args) = (self.toolbox.guarded_as(kind, target), as_guarded(kind, args));
        let proposal = Proposal { agent, kind, target, guarded_as, args: args.as_ref(), now };
        self.bundle.evaluate(&proposal, history)
    }

    fn seen(&self, call: &PastCall) -> PastCall {
        let guarded_as = self.toolbox.guarded_as(call.kind, &call.target).map(String::from);
        PastCall { guarded_as, args: as_guarded(call.kind, call.args.as_ref()), ..call.clone() }
    }
}

/// A tool's arguments may come as a string that holds them.
fn as_guarded(kind: CallKind, args: Option<&Json>) -> Option<Json> {
    if kind == CallKind::Llm { args.cloned() } else { Some(Args::new(args).json) }
}

impl CaseResult {
    fn new(case: Shown, Finding { action, rule_id, reason, .. }: Finding) -> Self {
        let decision = decision_name(action.into());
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
    fn new(bundle: &Bundle, results: Vec<CaseResult>) -> Self {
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
    use crate::http::v0::trial::request::parse;

    const BUNDLE: &str = "rules:
      - {id: once, when: {history: [{target: pay, within: 1m, at_most: 1}]}, then: {decision: allow}}
      - {id: spare, when: {target: other}, then: {decision: deny}}";

    fn trial(bundle: &str) -> Trial {
        let (bundle, toolbox) = (Bundle::compile(bundle).unwrap(), Toolbox::reopen(Arc::default()));
        Trial { bundle, toolbox, agent: "picker".into() }
    }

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
        let trial = trial(&request.bundle.unwrap());
        let report = rendered(trial.on_cases(&request.cases, Timestamp::MAX));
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
        let report = rendered(trial(BUNDLE).on_recorded(&steps));
        assert_eq!([0, 1, 2].map(|at| report["results"][at]["pass"] == true), [true, true, false]);
        assert_eq!(report["results"][2]["step_id"], "ab");
        assert_eq!(report["results"][2]["was_rule"], "old");
    }
}
