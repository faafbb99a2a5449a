//! Deciding the tool calls of one try, with the wait for a person.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;

use super::client::{Presence, left};
use super::relay::Relay;
use crate::domain::conversation::DeliveredCall;
use crate::domain::guard::ToolCall;
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::llm::{Call, Decision, Failure};
use crate::domain::record::Fingerprint;
use crate::domain::run::{GuardRequest, Verdict};
use crate::domain::step::{Report, StepKind};
use crate::engine::{Conversant, MeteredCall, Proposed, Share};
use crate::gate::{self, Denial, DenialKind, Gate, Holder, ToolUse};
use crate::http::embedded::Embedded;

/// One decision for each call.
#[derive(Default)]
pub(super) struct Judged {
    pub decisions: Vec<Decision>,
    /// Whether a person has yet to decide one, so that asking the model again would not help.
    pub is_pending: bool,
    /// Those that are not refused, in order.
    pub allowed: Vec<Allowed>,
}

/// A call that the guard has allowed, and so counted, as it would be delivered.
#[derive(Clone)]
pub(super) struct Allowed {
    name: String,
    args: Json,
    approval: Option<ApprovalId>,
    /// No later than the version of the agent that allowed it.
    agent_version: u64,
}

/// One call, while it is held for a person.
struct Holding<'a> {
    who: &'a Conversant,
    client: &'a Presence,
    agent_version: Cell<u64>,
}

impl Holder for Holding<'_> {
    const CAN_EDIT: bool = true;

    async fn before_claim(&self) -> Result<(), Denial> {
        // The approval is left for a repeat of the call.
        if self.client.has_left() {
            return Err(Denial::unchecked(left().message));
        }
        self.agent_version.set(self.who.agent_version());
        Ok(())
    }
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
    pub fn delivered_as(&self, keys: &[Option<Fingerprint>]) -> Vec<DeliveredCall> {
        let given = keys.iter().flatten().zip(self.allowed.iter().cloned());
        given.map(|(key, own)| DeliveredCall::new(*key, own.name, own.args, own.approval)).collect()
    }
}

impl Relay {
    /// Charges the try, and judges its calls in the same message.
    pub async fn judge(
        &mut self,
        held: MeteredCall,
        report: Report,
        calls: Vec<Call>,
        room_to_settle: Option<Share>,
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
        let agent_version = self.turn.who.agent_version();
        let verdicts = self.turn.settle_and_guard(held, report, proposed.clone()).await?;
        drop(room_to_settle);
        let have_steps = steps_left(&verdicts) >= calls.len() as u64;
        let are_whole = calls.iter().all(|call| call.flaw.is_none());
        if have_steps && are_whole && verdicts.iter().all(|verdict| verdict.stop.is_none()) {
            let decisions = vec![Decision::Allow; calls.len()];
            let allowed = |Call { name, arguments: args, .. }| Allowed {
                name,
                args,
                approval: None,
                agent_version,
            };
            let allowed = calls.into_iter().map(allowed).collect();
            return Ok(Judged { decisions, allowed, is_pending: false });
        }
        Box::pin(self.hold_calls(calls, proposed, verdicts, agent_version)).await
    }

    async fn hold_calls(
        &mut self,
        calls: Vec<Call>,
        proposed: Vec<Proposed>,
        verdicts: Vec<Verdict>,
        agent_version: u64,
    ) -> Result<Judged, Failure> {
        let (services, who, run) = (self.services.clone(), self.turn.who.clone(), self.turn.run);
        let gate =
            Gate { backend: Embedded::new(&services, who.caller), wait: who.settings().wait() };
        let (client, counted) = (self.client.presence(), RefCell::new(Vec::new()));
        let admit = async |((call, proposed), first): ((&Call, Proposed), Verdict)| {
            let first = Cell::new(Some(first));
            let ask = async || {
                let Proposed { request, schema } = proposed.clone();
                Ok(gate::Decision::from(&match first.take() {
                    Some(first) => first,
                    None => services.engine.guard_declared(&who, run, request, schema).await?,
                }))
            };
            let asked = ToolUse {
                schema: call.schema.clone(),
                ..ToolUse::new(call.name.clone(), call.arguments.clone())
            };
            let holding =
                Holding { who: &who, client: &client, agent_version: agent_version.into() };
            let permit = gate.admit_with(run, &asked, None, &holding, ask).await?;
            let allowed = Allowed {
                name: asked.tool,
                args: permit.edited_args.unwrap_or(asked.args),
                approval: permit.approval,
                agent_version: holding.agent_version.get(),
            };
            counted.borrow_mut().push(allowed.clone());
            Ok::<_, Denial>(allowed)
        };
        let mut steps_left = steps_left(&verdicts);
        let deciding = join_all(calls.iter().zip(proposed).zip(verdicts).map(admit));
        let is_stop = |denial: &Denial| denial.kind == DenialKind::Stopped;
        let outcomes = match self.watching(deciding).await {
            Ok(_) if client.has_left() => Err(left()),
            Ok(all) if all.iter().any(|own| own.as_ref().is_err_and(is_stop)) => {
                Err(self.turn.why_stopped().await.into())
            }
            outcomes => outcomes,
        };
        let outcomes = match outcomes {
            Ok(outcomes) => outcomes,
            Err(failure) => return Err(self.give_up(counted.take(), failure).await),
        };
        let (mut judged, mut withdrawn) = (Judged::default(), Vec::new());
        let agent_version = who.agent_version();
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            judged.decisions.push(match (outcome, call.flaw) {
                (_, Some(flaw)) => Decision::Refuse(flaw),
                (Err(denial), None) => {
                    judged.is_pending |= denial.kind != DenialKind::Refused;
                    Decision::Refuse(denial.message)
                }
                (Ok(allowed), None) if allowed.agent_version != agent_version => {
                    let why = "The agent's rules changed while it waited for a call beside it. \
                               Make it again if you still need it.";
                    let message = Denial::new(why).message;
                    withdrawn.push((allowed, message.clone()));
                    Decision::Refuse(message)
                }
                (Ok(Allowed { approval: None, .. }), None) if steps_left == 0 => {
                    Decision::Refuse(Denial::no_step_left().message)
                }
                (Ok(allowed), None) => {
                    steps_left = steps_left.saturating_sub(1);
                    let edit = (allowed.args != call.arguments).then(|| allowed.args.clone());
                    judged.allowed.push(allowed);
                    edit.map_or(Decision::Allow, Decision::Edit)
                }
            });
        }
        for (call, why) in withdrawn {
            self.log_as_not_run(call, &why).await;
        }
        Ok(judged)
    }

    /// Ends a turn that delivers nothing, though these calls were allowed.
    pub async fn give_up(&self, allowed: Vec<Allowed>, failure: Failure) -> Failure {
        for call in allowed {
            let why = format!("This call was not delivered: {}", failure.message);
            Box::pin(self.log_as_not_run(call, &why)).await;
        }
        // The client must not hear of a stop that a crash could undo.
        self.turn.sync().await.map_or_else(Into::into, |()| failure)
    }

    /// Until a call is logged, its tool's facts are in doubt and its approval's outcome is unknown.
    /// That is the safe side, so a failure to log it changes nothing for the client.
    async fn log_as_not_run(&self, Allowed { name, args, approval, .. }: Allowed, why: &str) {
        let report = Report {
            kind: StepKind::ToolCall,
            tool_name: Some(name),
            input: Some(args),
            error: Some(serde_json::Value::from(why).into()),
            approval,
            ..Report::default()
        };
        _ = self.services.engine.log_step(self.turn.who.caller, self.turn.run, report, None).await;
    }
}
