//! Channels and their outbox under crashes.
//!
//! A notification is in the same record as its cause. So after any recovery, a channel that has
//! been there from the start has been told of exactly what the store says has happened.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use checkrein::domain::agent::{Edit, Secret};
use checkrein::domain::budget::Budget;
use checkrein::domain::channel::{ChannelSettings, Destination, Event};
use checkrein::domain::delivery::{Delivery, DeliveryStatus, SendResult, Topic};
use checkrein::domain::guard::ToolCall;
use checkrein::domain::id::{ChannelId, DeliveryId};
use checkrein::domain::run::{Choice, NewRun, Review};
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::step::Report;
use checkrein::domain::tool::{Action, Period};
use checkrein::engine::{
    ApprovalFilter, DeliveryFilter, Error, Machinery, Result, RunFilter, Window,
};
use checkrein::store::{self, Durability};
use fastrand::Rng;

use crate::client::Client;
use crate::driver::Tally;
use crate::machine::Machine;
use crate::sabotage::Sabotage;
use crate::stepping::{finish, settle};

pub const LOST: &str = "an acknowledged change was lost";

/// What a set of seeds must reach to be worth anything.
pub const EVENTS: &[&str] = &[
    "the power goes in an operation",
    "send now",
    "delete channel",
    "agent.storm",
    "agent.approval_expiring",
    "agent.approval_resolved",
    "agent.kill_switch",
    "agent.budget_warning",
    "agent.budget_exhausted",
];

const CRASHES: usize = 10;
const ASKER: &str = "asker";
const SPENDER: &str = "spender";
const SWITCHED: &str = "switched";
/// There from the start.
const LASTING: &str = "lasting";
/// Made and deleted as the seed goes on.
const PASSING: &str = "passing";

/// What callers have been told.
#[derive(Default)]
struct Book {
    version: u64,
    /// The attempts that each had had when it was last sent by hand.
    resent: BTreeMap<DeliveryId, u32>,
    events: Vec<&'static str>,
}

type Shared = Rc<RefCell<Book>>;

pub fn simulate(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Result<(), String> {
    fastrand::seed(seed); // For the engine's ids.
    let (mut machine, book) = (Machine::new(seed, sabotage), Shared::default());
    let played =
        actix::System::new().block_on(play(&mut machine, Rng::with_seed(seed).fork(), &book));
    book.take().events.iter().for_each(|event| *tally.entry((*event).into()).or_default() += 1);
    played.map_err(|failure| format!("{failure}\nseed {seed} of notifications failed"))
}

async fn play(machine: &mut Machine, mut random: Rng, book: &Shared) -> Result<(), String> {
    for crash in 0..=CRASHES {
        let (engine, mut machinery) =
            machine.recover(&mut random, &mut book.borrow_mut().events)?;
        let client = Client::connect(engine, &mut machinery, Rc::default()).await?;
        let (own, own_book) = (client.clone(), book.clone());
        let checking = async move {
            if crash == 0 {
                register(&own).await?;
            }
            audit(&own, &own_book).await
        };
        finish(&mut machinery, checking).await.map_err(|error| error.to_string())??;

        let (turns, mut calls) = (random.usize(40..300), Vec::new());
        let fault_turn = random.usize(turns / 2..turns * 5 / 4);
        for turn in 0..turns {
            if turn == fault_turn {
                machine.plan_fault(&mut random, 20);
            }
            machine.set_clock(machine.now() + random.u64(1..2_000));
            let stepped = step(&mut machinery, &mut random);
            if random.bool() {
                calls.push(actix::spawn(command(client.clone(), random.fork(), book.clone())));
            }
            settle().await;
            if stepped.is_err() || !client.engine.is_ready() || machine.is_down() {
                let fault =
                    machine.fault().ok_or_else(|| format!("no fault explains {stepped:?}"))?;
                book.borrow_mut().events.push(fault);
                break;
            }
        }
        book.borrow_mut().events.push(machine.restart(&mut random));
        calls.iter().for_each(|call| call.abort());
    }
    Ok(())
}

fn step(machinery: &mut Machinery, random: &mut Rng) -> Result<(), store::Error> {
    match random.u8(..100) {
        0..60 => machinery.write().map(drop),
        60..80 => machinery.fold(Durability::Visible),
        80..83 => machinery.fold(Durability::Durable),
        _ => Ok(()),
    }
}

fn channel(name: &str, port: u16) -> ChannelSettings {
    let (url, secret) = (format!("https://hooks.example:{port}/"), Secret("secret".into()));
    let settings = ChannelSettings::new(name.into(), Destination::Webhook { url, secret });
    ChannelSettings { storm_after: 2, ..settings }
}

async fn register(client: &Client) -> Result<()> {
    let caps = Budget { tokens: Some(1_000), ..Budget::default() };
    let edit = Edit {
        unknown_tools: Some(Some(Action::Escalate)),
        approval_timeout: Some(Some(Duration::from_secs(90))),
        budgets: Some(vec![SharedBudget { period: Period::Monthly, per_subject: false, caps }]),
        ..Edit::default()
    };
    for name in [ASKER, SPENDER, SWITCHED] {
        client.engine.save_agent(client.may(), name.into(), edit.clone(), None).await?;
    }
    client.engine.create_channel(client.may(), channel(LASTING, 1)).await.map(drop)
}

/// A refusal is no failure here: the audit goes by what the store holds.
async fn command(client: Client, mut random: Rng, book: Shared) -> Result<()> {
    let engine = &client.engine;
    let start = |agent| engine.start_run(client.may(), agent, NewRun::default(), None);
    match random.u8(..100) {
        0..20 => {
            let run = start(ASKER).await?.run.id;
            let call = ToolCall { tool_name: "pay".into(), args: None, context: None };
            let verdict = engine.guard(client.may(), run, call, None).await?;
            let id = verdict.stop.and_then(|stop| stop.approval).expect("every call escalates");
            match random.u8(..4) {
                0 => drop(engine.halt_run(client.may(), run, None).await?),
                1 => drop(
                    engine
                        .decide_approval(client.may(), run, id, Review::new(Choice::Deny), None)
                        .await?,
                ),
                _ => {}
            }
        }
        20..30 => {
            let report = Report { tokens: random.u64(..60), ..Report::default() };
            engine.log_step(client.may(), start(SPENDER).await?.run.id, report, None).await?;
        }
        30..35 => drop(
            engine
                .edit_agent(client.may(), SWITCHED, Edit::kill_switch(random.bool()), None)
                .await?,
        ),
        35..39 => {
            let settings = channel(LASTING, random.u16(..));
            let saved =
                engine.edit_channel(client.may(), LASTING.into(), None, |_| Ok(settings)).await?;
            let version = &mut book.borrow_mut().version;
            *version = saved.version.max(*version);
        }
        39..43 => drop(engine.create_channel(client.may(), channel(PASSING, 1)).await?),
        43..45 => {
            engine.delete_channel(client.may(), PASSING.into()).await?;
            book.borrow_mut().events.push("delete channel");
        }
        45..50 => {
            let id = random.choice(deliveries(&client, None).await?).ok_or(Error::Overloaded)?.id;
            let sent = engine.send_now(client.may(), id).await?.delivery;
            book.borrow_mut().resent.insert(id, sent.attempt_count);
            book.borrow_mut().events.push("send now");
        }
        50..60 => engine.send_reminders().await,
        60..65 => engine.catch_receivers_up().await,
        _ => {
            while let Some(delivery) = engine.take_due_delivery() {
                book.borrow_mut().events.push(delivery.topic.name());
                settle().await; // Other commands find it in flight.
                let failures = [SendResult::Answered(503), SendResult::Answered(500)];
                let outcome = failures.into_iter().nth(random.usize(..5));
                engine.record_attempt(delivery, outcome.unwrap_or(SendResult::Answered(200)));
            }
        }
    }
    Ok(())
}

async fn deliveries(client: &Client, channel: Option<ChannelId>) -> Result<Vec<Delivery>> {
    let filter = DeliveryFilter { channel, ..DeliveryFilter::default() };
    let page = client.engine.deliveries(client.may(), filter, Window::ALL).await?;
    Ok(page.items.into_iter().map(|own| own.delivery).collect())
}

/// Gives what is wrong, if anything is.
async fn audit(client: &Client, book: &Shared) -> Result<Result<(), String>> {
    let (engine, mut wrong) = (&client.engine, Vec::new());
    engine.catch_receivers_up().await;
    let approvals = engine.approvals(client.may(), ApprovalFilter::default(), Window::ALL);
    let approvals = approvals.await?.all().await?;
    let runs = engine.runs(client.may(), RunFilter::default(), Window::ALL).await?.all().await?;
    let switched = engine.agent(client.may(), SWITCHED).await?.agent.version - 1;
    let spent = engine.spend(client.may(), SPENDER, None).await?[0].balance.spent.tokens;
    let (all, channels) = (deliveries(client, None).await?, engine.channels(client.may()).await?);
    let Some(lasting) = channels.iter().find(|own| own.settings.name == LASTING) else {
        return Ok(Err(format!("{LOST}: the channel is gone")));
    };
    let told = |event| {
        let own = all
            .iter()
            .filter(|own| own.channel == Some(lasting.id) && own.topic.event() == Some(event));
        own.map(|own| if let Topic::Storm { count, .. } = own.topic { count } else { 1 })
            .sum::<u64>()
    };
    for (event, happened) in [
        (Event::ApprovalRequested, approvals.len() as u64),
        (Event::ApprovalResolved, approvals.iter().filter(|own| !own.is_pending()).count() as u64),
        (
            Event::RunHalted,
            runs.iter().filter(|own| own.run.status.halt_reason().is_some()).count() as u64,
        ),
        (Event::KillSwitch, switched),
        (Event::BudgetWarning, (spent >= 800).into()),
        (Event::BudgetExhausted, (spent >= 1_000).into()),
    ] {
        if told(event) != happened {
            wrong
                .push(format!("{event:?} happened {happened} times, and was told {}", told(event)));
        }
    }
    let mut reminded = BTreeSet::new();
    for own in &all {
        if let Topic::ApprovalExpiring(of) = own.topic
            && !reminded.insert((own.channel, of.id))
        {
            wrong.push(format!("approval {} had two reminders", of.id));
        }
    }
    for (channel, approval) in
        channels.iter().flat_map(|own| approvals.iter().map(move |it| (own, it)))
    {
        let tells = |own: &Delivery| {
            own.topic == Topic::ApprovalRequested(approval.into())
                || own.lists_approvals(approval.agent, approval.created_at)
        };
        if approval.is_pending()
            && !all.iter().any(|own| own.channel == Some(channel.id) && tells(own))
        {
            wrong.push(format!(
                "{} has not heard of approval {}",
                channel.settings.name, approval.id
            ));
        }
    }
    let pending = all.iter().filter(|own| own.status() == DeliveryStatus::Pending).count();
    if pending != engine.deliveries_owed(None) {
        wrong.push(format!(
            "{pending} are pending, but {} are queued",
            engine.deliveries_owed(None)
        ));
    }
    let book = book.borrow();
    let is_resent = |(id, attempts): (&DeliveryId, &u32)| {
        all.iter()
            .any(|own| own.id == *id && (own.next_due().is_some() || own.attempt_count > *attempts))
    };
    if lasting.version < book.version || !book.resent.iter().all(is_resent) {
        wrong.push(LOST.into());
    }
    Ok(if wrong.is_empty() { Ok(()) } else { Err(wrong.join("\n")) })
}
