//! Deciding the tool calls of one try, with the wait for a person.

use std::cell::Cell;

use futures_util::future::join_all;

use super::relay::Relay;
use crate::domain::conversation::DeliveredCall;
use crate::domain::guard::{ToolCall, ToolSchema};
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::llm::{Call, Decision, Failure};
use crate::domain::record::Fingerprint;
use crate::domain::run::{GuardRequest, Verdict};
use crate::domain::step::Report;
use crate::engine::{MeteredCall, Proposed};
use crate::gate::{self, Denial, DenialKind, Gate, Holder, Permit, ToolUse};
use crate::http::embedded::Embedded;

/// One decision for each call.
#[derive(Default)]
pub(super) struct Judged {
    pub decisions: Vec<Decision>,
    /// Whether a person has yet to decide one, so that asking the model again would not help.
    pub is_pending: bool,
    /// Each call's name, and its arguments and approval as it would be delivered.
    calls: Vec<(String, Json, Option<ApprovalId>)>,
}

struct Editing;

impl Holder for Editing {
    const CAN_EDIT: bool = true;
}

/// Under `max_steps`, once all of a turn's calls have been judged.
fn steps_left(verdicts: &[Verdict]) -> u64 {
    verdicts.last().and_then(|last| last.standing.remaining.steps).unwrap_or(u64::MAX)
}

impl Judged {
    /// Why the first was refused, if there are calls and none may go.
    pub fn refusal_of_all(&self) -> Option<&str> {
        let mut refusals = self.decisions.iter().map(|decision| match decision {
            Decision::Refuse(why) => Some(&**why),
            Decision::Allow | Decision::Edit(_) => None,
        });
        refusals.next()?.filter(|_| refusals.all(|why| why.is_some()))
    }

    /// `keys` has one for each call that the client is given.
    pub fn delivered_as(self, keys: &[Option<Fingerprint>]) -> Vec<DeliveredCall> {
        let given = self.calls.into_iter().zip(keys);
        given
            .filter_map(|((name, args, approval), key)| {
                Some(DeliveredCall::new((*key)?, name, args, approval))
            })
            .collect()
    }
}

impl Relay {
    /// Charges the try, and judges its calls in the same message.
    pub async fn judge(
        &mut self,
        held: MeteredCall,
        report: Report,
        calls: Vec<Call>,
    ) -> Result<Judged, Failure> {
        let mut proposed = Vec::with_capacity(calls.len());
        for Call { name, arguments, schema, flaw, .. } in &calls {
            let (args, schema) = match flaw {
                // Any schema blocks this, so the attempt is traced and counts toward no limit.
                Some(_) => (
                    serde_json::Value::from("(not a JSON object)").into(),
                    Some(Json::empty_object()),
                ),
                None => (arguments.clone(), schema.clone()),
            };
            let (args, context) = (Some(args), self.context.clone());
            let call = ToolCall { tool_name: name.clone(), args, context };
            // A repeat in a later turn takes up the same approval.
            let request = GuardRequest { call, turn: Some(held.id().to_string()) };
            proposed.push(Proposed { request, schema });
        }
        let verdicts = self.turn.settle_and_guard(held, report, proposed.clone()).await?;
        let have_steps = steps_left(&verdicts) >= calls.len() as u64;
        if have_steps && verdicts.iter().all(|verdict| verdict.stop.is_none()) {
            let decisions = vec![Decision::Allow; calls.len()];
            let calls = calls.into_iter().map(|call| (call.name, call.arguments, None)).collect();
            return Ok(Judged { decisions, calls, is_pending: false });
        }
        Box::pin(self.hold_calls(calls, proposed, verdicts)).await
    }

    async fn hold_calls(
        &mut self,
        calls: Vec<Call>,
        proposed: Vec<Proposed>,
        verdicts: Vec<Verdict>,
    ) -> Result<Judged, Failure> {
        let (services, who, run) = (self.services.clone(), self.turn.who.clone(), self.turn.run);
        let gate =
            Gate { backend: Embedded::new(&services, who.caller), wait: who.settings().wait() };
        let admit = async |((call, proposed), first): ((&Call, Proposed), Verdict)| {
            let first = Cell::new(Some(first));
            let ask = async || {
                let Proposed { request, schema } = proposed.clone();
                Ok(gate::Decision::from(&match first.take() {
                    Some(first) => first,
                    None => services.engine.guard_declared(&who, run, request, schema).await?,
                }))
            };
            let asked = ToolUse::new(call.name.clone(), call.arguments.clone());
            let permit = gate.admit_with(run, &asked, None, &Editing, ask).await?;
            if let Some((edited, schema)) = permit.edited_args.clone().zip(call.schema.clone()) {
                let tool = ToolSchema { name: call.name.clone(), schema };
                if let Some(why) =
                    services.engine.misfit(&who, tool, edited).await.map_err(gate::Problem::from)?
                {
                    return Err(Denial::new(format_args!(
                        "A person approved it with other arguments, but {why}."
                    )));
                }
            }
            Ok(permit)
        };
        let mut steps_left = steps_left(&verdicts);
        let deciding = join_all(calls.iter().zip(proposed).zip(verdicts).map(admit));
        let outcomes = match self.watching(deciding).await {
            Ok(outcomes) => outcomes,
            // The client must not hear of a stop that a crash could undo.
            Err(failure) => return self.turn.sync().await.map_err(Failure::from).and(Err(failure)),
        };
        let mut judged = Judged::default();
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            let (mut args, mut approval) = (call.arguments, None);
            judged.decisions.push(match (outcome, call.flaw) {
                (Err(denial), _) if denial.kind == DenialKind::Stopped => {
                    return Err(self.turn.why_stopped().await.into());
                }
                (_, Some(flaw)) => Decision::Refuse(flaw),
                (Err(denial), None) => {
                    judged.is_pending |= denial.kind != DenialKind::Refused;
                    Decision::Refuse(denial.message)
                }
                (Ok(Permit { approval: None, .. }), None) if steps_left == 0 => {
                    Decision::Refuse(Denial::no_step_left().message)
                }
                (Ok(permit), None) => {
                    (approval, steps_left) = (permit.approval, steps_left.saturating_sub(1));
                    permit.edited_args.map_or(Decision::Allow, |edited| {
                        args = edited.clone();
                        Decision::Edit(edited)
                    })
                }
            });
            judged.calls.push((call.name, args, approval));
        }
        Ok(judged)
    }
}
