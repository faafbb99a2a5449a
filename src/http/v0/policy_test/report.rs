//! Putting cases to the bundle as live calls would be put, and the report on them.

use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use utoipa::ToSchema;

use super::request::{Case, Shown, decision_name};
use crate::domain::execution::StepDetail;
use crate::domain::guard::bundle::Effect;
use crate::domain::guard::history::{CallEvent, Event, History, Past, Progress};
use crate::domain::guard::{CallKind, Proposal, RuleSet, ToolCall, Uncounted};
use crate::domain::json::{Json, shorten};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

/// Every case may repeat one rule's reason, which can be as long as the bundle.
const REASON_CHARS: usize = 500;

/// A step of a past execution.
pub struct Recorded {
    step_id: String,
    call: CallEvent,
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
    /// Who must agree to a call that needs approval, as its rule has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_for: Option<String>,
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

impl Recorded {
    /// Roughly the memory that it takes, with its part of the report.
    pub fn bytes(&self) -> usize {
        2 * Event::Call(self.call.clone()).bytes() + size_of::<CaseResult>()
    }
}

impl From<&StepDetail> for Recorded {
    fn from(step: &StepDetail) -> Self {
        let (state, ruled) = (&step.state, step.state.ruled.as_ref());
        let result = state.result_at().map(|_| step.result.clone().unwrap_or_else(Json::null));
        let call = CallEvent {
            kind: state.call.kind,
            name: state.call.target.clone(),
            args: step.args.clone(),
            progress: result.map_or(Progress::Started, Progress::Succeeded),
            started_at: state.started_at.or(state.completed_at).unwrap_or_default(),
        };
        Self {
            step_id: step.state.call.id.to_string(),
            call,
            expect: ruled.filter(|(_, rule)| rule.is_bundles()).map(|(decision, _)| *decision),
            was_rule: ruled.map(|(_, rule)| rule.id.to_string()),
            started: step.state.started_at.is_some(),
        }
    }
}

impl Report {
    /// `rules` has a bundle.
    pub fn of_cases(mut rules: RuleSet, cases: &[Case], now: Timestamp) -> Self {
        let (own_name, mut results) = (rules.agent.clone(), Vec::new());
        for Case { shown, kind, history: earlier } in cases {
            let mut history = History::default();
            for (call, ago) in earlier {
                remember(
                    &rules,
                    &mut history,
                    CallEvent { started_at: now.minus(*ago), ..call.clone() },
                );
            }
            rules.agent.clone_from(shown.agent_id.as_ref().unwrap_or(&own_name));
            let shown = Shown { agent_id: Some(rules.agent.clone()), ..shown.clone() };
            results.push(CaseResult::judge(&rules, shown, *kind, now, &mut history));
        }
        Self::new(&rules, results)
    }

    /// Each step sees, as its history, the earlier ones that started.
    pub fn of_steps(rules: &RuleSet, steps: impl Iterator<Item = Recorded>) -> Self {
        let (mut history, mut results) = (History::default(), Vec::new());
        for Recorded { step_id, call, expect, was_rule, started } in steps {
            let shown = Shown {
                agent_id: Some(rules.agent.clone()),
                kind: call.kind.name(),
                target: call.name.clone(),
                args: call.args.clone(),
                expect: expect.map(decision_name),
                step_id: Some(step_id),
                was_rule,
                ..Shown::default()
            };
            results.push(CaseResult::judge(rules, shown, call.kind, call.started_at, &mut history));
            if started {
                remember(rules, &mut history, call);
            }
        }
        Self::new(rules, results)
    }

    fn new(rules: &RuleSet, results: Vec<CaseResult>) -> Self {
        let reached: HashSet<_> = results.iter().map(|result| &*result.rule_id).collect();
        let ids = rules.bundle().into_iter().flat_map(|bundle| bundle.rule_ids());
        Self {
            failed: results.iter().filter(|result| !result.pass).count(),
            unexercised_rules: ids.filter(|id| !reached.contains(id)).map(String::from).collect(),
            results,
        }
    }
}

fn remember(rules: &RuleSet, history: &mut History, call: CallEvent) {
    let at = call.started_at;
    for event in call.with_start().map(Event::Call) {
        rules.entries(&event, |_| true).iter().for_each(|entry| history.add(entry, at));
    }
}

impl CaseResult {
    /// It is the bundle that is being tested, so the result is what its rule says.
    fn judge(
        rules: &RuleSet,
        case: Shown,
        kind: CallKind,
        at: Timestamp,
        history: &mut History,
    ) -> Self {
        let (tool_name, args) = (case.target.clone(), case.args.clone());
        let call = ToolCall { tool_name, args, context: None };
        let past = &mut Past::of_run(history);
        let assessment = rules.assess(Proposal::new(&call, kind, at), past);
        let effect = assessment.weigh(&call.tool_name, at, past, &mut Uncounted).effect;
        let effect = effect.expect("the rules have a bundle");
        let Effect { action, ref rule_id, ref reason, .. } = *effect;
        let decision = decision_name(action.into());
        let failure = match (case.expect, &case.expect_rule) {
            (Some(wanted), _) if wanted != decision => Some(format!("{decision}, want {wanted}")),
            (_, Some(wanted)) if **wanted != **rule_id => {
                Some(format!("rule {rule_id}, want {wanted}"))
            }
            _ => None,
        };
        let reason = reason.as_ref().map(|reason| shorten(reason, REASON_CHARS).into_owned());
        let quorum = effect.approval.as_ref().map(|own| &own.quorum);
        let quorum = quorum.filter(|own| action == Some(Action::Escalate) && !own.is_any_one());
        let waits_for = quorum.map(ToString::to_string);
        Self {
            case,
            decision,
            rule_id: rule_id.clone(),
            reason,
            waits_for,
            pass: failure.is_none(),
            failure,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::domain::agent::Settings;
    use crate::domain::guard::Toolbox;
    use crate::domain::zone::Zone;
    use crate::http::v0::policy_test::request::parse;

    const BUNDLE: &str = "rules:
      - {id: once, when: {history: [{target: pay, within: 1m, at_most: 1}]}, then: {decision: allow}}
      - {id: spare, when: {target: other}, then: {decision: deny}}";

    fn rules(bundle: &str) -> RuleSet {
        let settings =
            Settings { name: "picker".into(), bundle: Some(bundle.into()), ..Settings::default() };
        RuleSet::compile(
            &settings,
            Arc::new(Toolbox::reopen(Arc::default(), Arc::default())),
            Zone::UTC.into(),
        )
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
        let rules = rules(&request.bundle.unwrap());
        let report = rendered(Report::of_cases(rules, &request.cases, Timestamp::MAX));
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
            call: CallEvent {
                kind: CallKind::Tool,
                name: "pay".into(),
                args: None,
                progress: Progress::Started,
                started_at: Timestamp::MAX,
            },
            expect: Some(Decision::Allow),
            was_rule: Some("old".into()),
            started,
        });
        let report = rendered(Report::of_steps(&rules(BUNDLE), steps.into_iter()));
        assert_eq!([0, 1, 2].map(|at| report["results"][at]["pass"] == true), [true, true, false]);
        assert_eq!(report["results"][2]["step_id"], "ab");
        assert_eq!(report["results"][2]["was_rule"], "old");
    }
}
