//! Guarding calls: allows, blocks, escalations, and the rules that count or look back.

use std::rc::Rc;

use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::guard::{ToolCall, ToolSchema};
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Status, Verdict};
use checkrein::domain::step::Decision;
use checkrein::engine::BatchItem;
use serde_json::json;

use super::agents::{ASKED_PER_RUN, MOST_POLLS, PAID_PER_ORDER};
use super::approvals::brakes;
use super::steps::{Item, send_batch};
use super::{Choice, Dice, Request};
use crate::client::{Client, amount_of, idempotency, order_of, payload};
use crate::invariants::Paid;
use crate::model::{Answer, Approval, Counter, Millis, Spend, State, Step, Ticket, Webhook, plain};

pub const TOOLS: [&str; 14] = [
    "look", "look", "wrong", "pay", "pay", "ask", "ask", "ask", "ask", "poll", "poll", "refund",
    "credit", "credit",
];
pub const CHOICES: &[Choice] = &[(42, guard), (5, cite), (2, race_for_a_slot), (3, supply_schemas)];

const ALLOWED: &str = "allow None Running";

#[derive(Clone)]
pub struct Call {
    run: Ticket,
    tool: &'static str,
    ticket: Ticket,
    key: Option<Ticket>,
    /// The run's agent and the time, unless a repeat could make it another time.
    sent_as: Option<(String, Millis)>,
}

impl Call {
    fn new(
        dice: &Dice,
        run: Ticket,
        tool: &'static str,
        ticket: Ticket,
        key: Option<Ticket>,
    ) -> Self {
        let agent = dice.state.runs.get(&run).map(|run| run.agent.clone());
        let sent_as = agent.filter(|_| key.is_none()).map(|agent| (agent, dice.now));
        Self { run, tool, ticket, key, sent_as }
    }

    /// The ticket of its arguments. Polls have few, so that they repeat.
    fn args(&self) -> Ticket {
        if self.tool == "poll" { 1 + self.ticket / 10 % 2 } else { self.ticket }
    }

    fn effect(&self, state: &mut State, now: Millis) -> Answer {
        state.reach(self.run, now)?;
        // An old allow is no licence once a brake is on.
        let was_allowed = state.receipts.get(&self.ticket).is_some_and(|first| first == ALLOWED);
        let is_free = state.brake(self.run, now).is_none() && brakes(state, self.run).is_ok();
        state.once(self.key.filter(|_| !was_allowed || is_free), |state| self.decide(state, now))
    }

    /// What it would add to each counter, and that counter's limit.
    fn quotas(&self, state: &State, now: Millis) -> Vec<(Counter, u64, u64)> {
        let (args, agent) = (self.args(), &state.visible.runs[&self.run].agent);
        let limit = state.visible.agents[agent].hourly_limit;
        let calls = (Counter::calls(agent, self.tool, now), 1, limit);
        match self.tool {
            "pay" => {
                let paid = Counter::paid(agent, order_of(args), now);
                vec![calls, (paid, amount_of(args), PAID_PER_ORDER)]
            }
            "ask" => vec![calls, (Counter::Asked(self.run), amount_of(args), ASKED_PER_RUN)],
            "poll" => vec![(Counter::Polls(self.run, args), 1, MOST_POLLS)],
            _ => Vec::new(),
        }
    }

    fn decide(&self, state: &mut State, now: Millis) -> Answer {
        let (run, tool, args) = (self.run, self.tool, self.args());
        if state.run(run)?.status != Status::Running {
            return Err("run_stopped");
        }
        let quotas = self.quotas(state, now);
        let used = |counter| state.counters.get(counter).copied().unwrap_or(0);
        let is_free = state.brake(run, now).is_none();
        let passes = is_free
            && quotas.iter().all(|(counter, amount, limit)| used(counter) + amount <= *limit)
            && match tool {
                "wrong" => false,
                "look" => state.most_to_look_at.get(&run).is_none_or(|it| amount_of(args) <= *it),
                "refund" => state.looked_at.contains_key(&(run, order_of(args))),
                "credit" => state.looked_at.get(&(run, order_of(args))) >= Some(&amount_of(args)),
                "cite" => state.family_has_seen(run, amount_of(args)),
                "ask" => state.halt_after(run, Spend::ONE_STEP, now).is_none(),
                _ => true,
            };
        // A repeat counts whatever becomes of it.
        for (counter, amount, _) in quotas.into_iter().filter(|_| passes || tool == "poll") {
            *state.counters.entry(counter).or_default() += amount;
            state.write(run, now);
        }
        let has_shadow = state.visible.agents[&state.visible.runs[&run].agent].has_shadow;
        let differs = has_shadow && is_free && (tool == "wrong" || (tool == "look" && passes));
        // It is in the trace, and in no budget.
        let note_shadow = |state: &mut State| {
            if differs {
                state.write(run, now).steps.push(Step { ticket: args, at: now, late: false });
            }
        };
        if passes && tool != "ask" {
            note_shadow(state);
            return Ok(ALLOWED.into());
        }
        if passes {
            let approval = Approval {
                status: ApprovalStatus::Pending,
                asked_at: now,
                edit: None,
                signers: Vec::new(),
                claimed: false,
                logged: false,
                webhooks: [("agent.approval_requested", Webhook::default())].into(),
            };
            state.run(run)?.approvals.insert(args, approval);
        }
        let index = state.append(run, args, Spend::ONE_STEP, None, now);
        note_shadow(state);
        let decision = if passes { "escalate" } else { "block" };
        Ok(format!("{decision} Some({index}) {:?}", state.run(run)?.status))
    }

    fn sent(&self) -> ToolCall {
        ToolCall { tool_name: self.tool.into(), args: Some(payload(self.args())), context: None }
    }

    pub fn heard(&self, client: &Client, verdict: Verdict) -> String {
        let mut known = client.known.borrow_mut();
        if let Some(id) = verdict.stop.as_ref().and_then(|stop| stop.approval) {
            known.approvals.insert(self.ticket, (self.run, id));
        }
        if self.tool == "pay" && verdict.decision() == Decision::Allow {
            let paid =
                self.sent_as.clone().map(|(agent, at)| Paid { agent, args: self.ticket, at });
            known.paid.extend(paid);
        }
        known.met.extend(verdict.shadow.map(|it| format!("a shadow would {}", it.name())));
        if let Some(stop) = &verdict.stop {
            known.met.insert(format!(
                "{} is stopped by {}",
                self.tool,
                stop.objection.cause.name()
            ));
        }
        known.met.extend(verdict.stop.is_none().then(|| format!("{} is allowed", self.tool)));
        let index = verdict.stop.as_ref().map(|stop| stop.step_index);
        format!("{} {index:?} {:?}", verdict.decision().name(), plain(verdict.standing.status))
    }
}

fn guard(dice: &mut Dice) -> Option<Request> {
    let tool = dice.random.choice(TOOLS)?;
    guard_tool(dice, tool)
}

/// It may read its family's history from the store.
fn cite(dice: &mut Dice) -> Option<Request> {
    Some(Request { waits_for_fold: true, ..guard_tool(dice, "cite")? })
}

fn guard_tool(dice: &mut Dice, tool: &'static str) -> Option<Request> {
    let ((run, id), key) = (dice.running()?, dice.key());
    let call = Call::new(dice, run, tool, dice.ticket, key);
    let modelled = call.clone();
    let request = Request::new(
        "guard",
        move |state, now| modelled.effect(state, now),
        async move |client| {
            let guarding = client.engine.guard(client.may(), id, call.sent(), idempotency(key));
            Ok(call.heard(client, guarding.await?))
        },
    );
    request.keyed(key)
}

pub fn item(
    dice: &Dice,
    run: (Ticket, RunId),
    tool: &'static str,
    ticket: Ticket,
    key: Option<Ticket>,
) -> Item {
    let call = Call::new(dice, run.0, tool, ticket, key);
    let modelled = call.clone();
    let effect = Rc::new(move |state: &mut State, now| modelled.effect(state, now));
    Item { run: run.1, key, effect, item: BatchItem::Guard(call.sent().into()), call: Some(call) }
}

fn race_for_a_slot(dice: &mut Dice) -> Option<Request> {
    let (one, other, ticket) = (dice.running()?, dice.running()?, dice.ticket);
    let items =
        vec![item(dice, one, "pay", ticket, None), item(dice, other, "pay", ticket + 1, None)];
    Some(Request { in_order: false, needs_calm: true, ..send_batch("guard on two runs", items) })
}

/// A schema for `look` that caps its amount, one that does not compile, or none.
fn supply_schemas(dice: &mut Dice) -> Option<Request> {
    let ((run, id), key) = (dice.running()?, dice.key());
    let most = dice.random.choice([None, Some(0), Some(3), Some(6)])?;
    let schema = most.map(|most| match most {
        0 => json!({"type": "no such type"}),
        _ => json!({"properties": {"amount": {"maximum": most}}}),
    });
    let schema = schema.map(|schema| ToolSchema { name: "look".into(), schema: schema.into() });
    let request = Request::new(
        "supply schemas",
        move |state, now| {
            state.reach(run, now)?;
            state.once_even_if_idle(key, |state| {
                if state.run(run)?.status != Status::Running {
                    return Err("run_stopped");
                }
                state.write(run, now);
                state.most_to_look_at.insert(run, most.unwrap_or(u64::MAX));
                Ok(String::new())
            })
        },
        async move |client| {
            let schemas = schema.iter().cloned().collect();
            client.engine.supply_schemas(client.may(), id, schemas, idempotency(key)).await?;
            Ok(String::new())
        },
    );
    request.keyed(key)
}
