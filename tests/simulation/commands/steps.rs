//! Steps and checkpoints, alone and in batches.

use std::rc::Rc;

use checkrein::domain::id::RunId;
use checkrein::domain::prices::Prices;
use checkrein::domain::run::{Status, StepAnswer};
use checkrein::domain::step::{Billing, Report, StepKind};
use checkrein::engine::{BatchAnswer, BatchItem};
use serde_json::json;

use super::approvals::awaits_step;
use super::guards::{self, Call, TOOLS};
use super::{Asked, Choice, Dice, Held, Request, answer};
use crate::client::{Client, amount_of, idempotency, order_of, payload, usd};
use crate::model::{Answer, Millis, Spend, State, Ticket, plain};
use crate::observe;
use crate::oracle::Effect;

pub const CHOICES: &[Choice] =
    &[(18, step), (4, approved_step), (9, settle), (5, checkpoint), (5, batch), (5, read)];

/// For a token of the model `house`. A dollar for a million tokens would be 1,000,000.
const INPUT_RATE: u64 = 50;
const OUTPUT_RATE: u64 = 200;

pub fn prices() -> Prices {
    let price = toml::from_str(&format!("input = 0.{INPUT_RATE:06}\noutput = 0.{OUTPUT_RATE:06}"));
    Prices::default().with([("house".into(), price.unwrap())])
}

#[derive(Clone, Copy)]
enum Kind {
    Turn,
    /// It gives a model and its usage, and the engine works out the rest.
    Metered {
        has_price: bool,
    },
    Look {
        failed: bool,
    },
    Approved(Asked),
    Settling(Held),
}

#[derive(Clone, Copy)]
struct NewStep {
    run: Ticket,
    ticket: Ticket,
    key: Option<Ticket>,
    tokens: u64,
    kind: Kind,
}

impl NewStep {
    fn new(dice: &mut Dice, run: Ticket, ticket: Ticket, key: Option<Ticket>, kind: Kind) -> Self {
        let most = match kind {
            // Its tokens would count at the dearest built-in rates, which the model does not know.
            Kind::Metered { has_price: false } => 0,
            _ if !dice.is_careful => 20,
            Kind::Settling(held) => held.tokens,
            _ => 0,
        };
        Self { run, ticket, key, tokens: dice.random.u64(most / 2..=most), kind }
    }

    fn settles(self) -> Option<Held> {
        if let Kind::Settling(held) = self.kind { Some(held) } else { None }
    }

    /// Its tokens in and out.
    fn usage(self) -> (u64, u64) {
        (self.tokens - self.tokens / 3, self.tokens / 3)
    }

    fn report(self) -> Report {
        let (input, cost) = (Some(payload(self.ticket)), usd(self.ticket));
        let turn = Report {
            kind: StepKind::LlmTurn,
            input,
            tokens: self.tokens,
            cost,
            ..Report::default()
        };
        match self.kind {
            Kind::Turn => turn,
            Kind::Metered { has_price } => {
                let (input, output) = self.usage();
                let billing = Billing {
                    model: Some(if has_price { "house" } else { "no such model" }.into()),
                    usage: has_price
                        .then(|| json!({"input_tokens": input, "output_tokens": output}).into()),
                    counted: !has_price,
                    ..Billing::default()
                };
                Report { billing: Some(Box::new(billing)), tokens: 0, cost: usd(0), ..turn }
            }
            Kind::Look { failed } => {
                let (tool_name, error) = (Some("look".into()), failed.then(|| payload(0)));
                let found =
                    json!({"order": order_of(self.ticket), "amount": amount_of(self.ticket)});
                Report {
                    kind: StepKind::ToolCall,
                    tool_name,
                    error,
                    output: Some(found.into()),
                    ..turn
                }
            }
            Kind::Approved(it) => {
                Report { kind: StepKind::ToolCall, approval: Some(it.id), ..turn }
            }
            Kind::Settling(held) => {
                let billing =
                    Billing { reservation: Some(held.id), counted: true, ..Billing::default() };
                Report { billing: Some(Box::new(billing)), ..turn }
            }
        }
    }

    fn effect(self, state: &mut State, now: Millis) -> Answer {
        let Self { run, ticket, key, tokens, kind } = self;
        let late = state.reach(run, now)?.status != Status::Running;
        state.once(key, |state| {
            match kind {
                Kind::Approved(Asked { asked, .. }) => {
                    let approval = state.approval(run, asked)?;
                    approval.logged |= awaits_step(approval);
                }
                Kind::Look { failed: false } => {
                    let (order, amount) = (order_of(ticket), amount_of(ticket));
                    state.looked_at.insert((run, order), amount);
                    state.seen.extend([(run, order), (run, amount)]);
                }
                _ => {}
            }
            let (spend, (input, output)) =
                (|money| Spend { steps: 1, tokens, money }, self.usage());
            let index = match kind {
                Kind::Metered { has_price: true } => state.append(
                    run,
                    ticket,
                    spend(input * INPUT_RATE + output * OUTPUT_RATE),
                    None,
                    now,
                ),
                Kind::Metered { has_price: false } => {
                    state.append_unpriced(run, ticket, spend(0), now)
                }
                _ => state.append(
                    run,
                    ticket,
                    spend(ticket),
                    self.settles().map(|it| it.ticket),
                    now,
                ),
            };
            Ok(format!("{index} {late} {:?}", state.run(run)?.status))
        })
    }
}

fn logged(StepAnswer { index, late, standing }: StepAnswer) -> String {
    format!("{index} {late} {:?}", plain(standing.status))
}

fn send_step(dice: &mut Dice, (run, id): (Ticket, RunId), kind: Kind) -> Option<Request> {
    let (ticket, key) = (dice.ticket, dice.key());
    let step = NewStep::new(dice, run, ticket, key, kind);
    let request = Request::new(
        if step.settles().is_some() { "settle" } else { "step" },
        move |state, now| step.effect(state, now),
        async move |client| {
            let logging = client.engine.log_step(client.may(), id, step.report(), idempotency(key));
            let answer = logging.await?;
            client.known.borrow_mut().closed.extend(step.settles().map(|held| held.ticket));
            Ok(logged(answer))
        },
    );
    request.keyed(key)
}

fn step(dice: &mut Dice) -> Option<Request> {
    let (run, look) = (dice.running()?, Kind::Look { failed: dice.one_in(3) });
    let metered = Kind::Metered { has_price: !dice.one_in(3) };
    let kind = dice.either([Kind::Turn, metered, metered, look, look], look)?;
    send_step(dice, run, kind)
}

fn approved_step(dice: &mut Dice) -> Option<Request> {
    let approved = dice.approval_that(awaits_step)?;
    send_step(dice, (approved.run, approved.run_id), Kind::Approved(approved))
}

fn settle(dice: &mut Dice) -> Option<Request> {
    let held = dice.hold()?;
    send_step(dice, (held.run, held.run_id), Kind::Settling(held))
}

fn save(
    state: &mut State,
    run: Ticket,
    ticket: Ticket,
    key: Option<Ticket>,
    now: Millis,
) -> Answer {
    state.reach(run, now)?;
    state.once(key, |state| match state.run(run)? {
        run if matches!(run.status, Status::Completed | Status::Failed) => Err("run_stopped"),
        run if run.checkpoint > Some(ticket) => Err("stale_checkpoint"),
        run => {
            (run.checkpoint, run.updated_at) = (Some(ticket), now);
            Ok(now.to_string())
        }
    })
}

fn checkpoint(dice: &mut Dice) -> Option<Request> {
    let ((run, id), ticket, key) = (dice.running()?, dice.ticket, dice.key());
    let request = Request::new(
        "checkpoint",
        move |state, now| save(state, run, ticket, key, now),
        async move |client| {
            let (state, key) = (payload(ticket), idempotency(key));
            let saving = client.engine.save_checkpoint(client.may(), id, state, Some(ticket), key);
            Ok(saving.await?.updated_at.millis().to_string())
        },
    );
    request.keyed(key)
}

/// One item of a batch, for the model and for the engine.
pub struct Item {
    pub run: RunId,
    pub key: Option<Ticket>,
    pub effect: Effect,
    pub item: BatchItem,
    pub call: Option<Call>,
}

fn batch(dice: &mut Dice) -> Option<Request> {
    let (run, is_keyed, first) = (dice.running()?, dice.random.bool(), dice.ticket);
    let tickets = first..first + dice.random.u64(2..5);
    let items = tickets.map(|ticket| {
        let key = is_keyed.then_some(ticket);
        let (effect, item): (Effect, _) = match dice.random.u8(..4) {
            0 => {
                let tool = TOOLS[dice.random.usize(..TOOLS.len())];
                return guards::item(dice, run, tool, ticket, key);
            }
            1 => (
                Rc::new(move |state, now| save(state, run.0, ticket, key, now)),
                BatchItem::Checkpoint { state: payload(ticket), cursor: Some(ticket) },
            ),
            _ => {
                let step = NewStep::new(dice, run.0, ticket, key, Kind::Turn);
                (Rc::new(move |state, now| step.effect(state, now)), BatchItem::Step(step.report()))
            }
        };
        Item { run: run.1, key, effect, item, call: None }
    });
    Some(Request { is_keyed, ..send_batch("batch", items.collect()) })
}

pub fn send_batch(name: &'static str, items: Vec<Item>) -> Request {
    let effects = items.iter().map(|item| item.effect.clone()).collect();
    Request::of_many(name, effects, async move |client: &Client| {
        let sent = items.iter().map(|it| (it.run, it.item.clone(), idempotency(it.key)));
        let answers = match client.engine.batch(client.may(), sent.collect()).await {
            Ok(answers) => answers,
            Err(error) => return vec![Some(Err(error.code())); items.len()],
        };
        let summary = |item: &Item, answer| match answer {
            BatchAnswer::Step(step) => logged(step),
            BatchAnswer::Checkpoint(mark) => mark.updated_at.millis().to_string(),
            BatchAnswer::Guard(verdict) => item.call.as_ref().unwrap().heard(client, verdict),
        };
        let answers = items.iter().zip(answers);
        answers.map(|(item, it)| Some(answer(it.map(|it| summary(item, it))))).collect()
    })
}

fn read(dice: &mut Dice) -> Option<Request> {
    let (run, id) = dice.run_that(|_| true)?;
    let request = Request::new(
        "read trace",
        move |state, now| {
            state.reach(run, now)?;
            state.lapse(run, now);
            state.run(run).map(|run| format!("{:?} {:?}", run.status, run.steps))
        },
        async move |client| {
            let (run, steps) = observe::trace(client, id).await?;
            Ok(format!("{:?} {steps:?}", plain(run.run.status)))
        },
    );
    Some(request)
}
