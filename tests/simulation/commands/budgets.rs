//! Reserving, releasing, letting holds run out, topping up and reading what has been spent.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use checkrein::domain::budget::{BudgetEdit, Cost};
use checkrein::domain::run::Status;

use super::approvals::refuse_dispatch;
use super::{AGENTS, Choice, Dice, Request, SUBJECTS};
use crate::client::{idempotency, usd};
use crate::invariants::{CAREFUL, Reserved};
use crate::model::{Answer, Caps, Hold, MINUTE, Millis, Run, Spend, State, Ticket, is_cap, plain};
use crate::observe;
use crate::oracle::Effect;

pub const CHOICES: &[Choice] = &[(14, reserve), (3, release), (3, lapse), (6, top_up), (3, spend)];

/// A reservation that halts its run has written something, so its key is taken.
const HALTED: &str = "halted";

fn try_to_hold(state: &mut State, run: Ticket, ticket: Ticket, hold: Hold, now: Millis) -> Answer {
    if state.run(run)?.status != Status::Running {
        return Err("run_stopped");
    }
    if let Some(reason) = state.brake(run, now) {
        state.halt(run, reason, now);
        return Ok(HALTED.into());
    }
    let mut ceilings = state.shared_ceilings(run, now).into_iter().chain([state.own_ceiling(run)]);
    if !ceilings.all(|ceiling| ceiling.has_room_for(hold.cost)) {
        return Err("budget_exhausted");
    }
    state.hold(run, ticket, hold, now);
    Ok(hold.expires_at.to_string())
}

fn reserve(dice: &mut Dice) -> Option<Request> {
    let ((run, id), ticket, key) = (dice.running()?, dice.ticket, dice.key());
    let (tokens, ttl) = (dice.random.u64(1..20), dice.random.choice([10_000, 10 * MINUTE])?);
    dice.client.known.borrow_mut().reserved.insert(ticket, Reserved::new(run, tokens));
    let request = Request::new(
        "reserve",
        move |state, now| {
            state.reach(run, now)?;
            if state.receipts.contains_key(&ticket) {
                refuse_dispatch(state, run, now)?;
            }
            let cost = Spend { steps: 0, tokens, money: ticket };
            let hold = Hold { cost, expires_at: now + ttl, lapsed: false };
            let answer = state.once(key, |state| try_to_hold(state, run, ticket, hold, now))?;
            if answer == HALTED { Err("run_stopped") } else { Ok(answer) }
        },
        async move |client| {
            let cost = Cost { tokens, usd: usd(ticket) };
            let (ttl, key) = (Some(Duration::from_millis(ttl)), idempotency(key));
            let held = client.engine.reserve(client.may(), id, cost, ttl, key).await?;
            client.known.borrow_mut().reserved.entry(ticket).and_modify(|it| it.id = Some(held.id));
            Ok(held.expires_at.millis().to_string())
        },
    );
    request.keyed(key)
}

fn release(dice: &mut Dice) -> Option<Request> {
    let (held, key) = (dice.hold()?, dice.key());
    let request = Request::new(
        "release",
        move |state, now| {
            state.reach(held.run, now)?;
            state.once(key, |state| {
                state.release(held.run, held.ticket, now).map(|_| String::new()).ok_or("not_found")
            })
        },
        async move |client| {
            client.engine.release(client.may(), held.run_id, held.id, idempotency(key)).await?;
            client.known.borrow_mut().closed.insert(held.ticket);
            Ok(String::new())
        },
    );
    request.keyed(key)
}

fn lapse(dice: &mut Dice) -> Option<Request> {
    let is_due = |run: &Run, now| run.holds.values().any(|it| !it.lapsed && it.expires_at <= now);
    let due = dice.possible_runs().filter(|(_, run)| is_due(run, dice.now));
    let due: BTreeSet<_> = due.map(|(&run, _)| run).collect();
    let effects = due.into_iter().map(|run| -> Effect {
        Rc::new(move |state, now| {
            if is_due(state.run(run)?, now) {
                state.reach(run, now)?;
                state.lapse(run, now);
            }
            Ok(String::new())
        })
    });
    Request::sweep("lapse", effects.collect(), async |it| it.engine.lapse_reservations().await)
}

fn is_at_cap(status: Status) -> bool {
    matches!(status, Status::Halted(reason) if is_cap(reason))
}

fn change_caps(state: &mut State, run: Ticket, caps: Caps, now: Millis) -> Answer {
    let status = state.run(run)?.status;
    if matches!(status, Status::Completed | Status::Failed) {
        return Err("run_stopped");
    }
    state.write(run, now).caps = caps;
    let mut resumed = state.clone();
    if is_at_cap(status) {
        // What was spent while it stood must fit under the new caps too.
        let this = resumed.run(run)?;
        let late = this.late.cost();
        (this.status, this.ended_at, this.spent) = (Status::Running, None, this.spent + late);
        this.late -= late;
    }
    match resumed.brake(run, now) {
        Some(reason) => state.halt(run, reason, now),
        None => *state = resumed,
    }
    Ok(format!("{:?}", state.run(run)?.status))
}

fn top_up(dice: &mut Dice) -> Option<Request> {
    let aims_at_halted = !dice.one_in(4);
    let (run, id) = dice.run_that(|status| is_at_cap(status) == aims_at_halted)?;
    let (steps, key) = (dice.random.choice([None, None, Some(6), Some(20)])?, dice.key());
    let tokens = dice.either([None, None, Some(20), Some(150)], Some(CAREFUL.topped_up))?;
    let caps = Caps { steps, tokens, money: dice.cap_on_money(6) };
    let request = Request::new(
        "top up",
        move |state, now| {
            state.reach(run, now)?;
            state.refuse_if_ancestor_erased(run)?;
            state.once_even_if_idle(key, |it| change_caps(it, run, caps, now))
        },
        async move |client| {
            let usd = Some(caps.money.map(usd));
            let edit = BudgetEdit { steps: Some(steps), tokens: Some(tokens), usd };
            let after = client.engine.top_up(client.may(), id, edit, idempotency(key)).await?;
            Ok(format!("{:?}", plain(after.run.status)))
        },
    );
    request.keyed(key)
}

fn spend(dice: &mut Dice) -> Option<Request> {
    let (agent, subject) = (dice.random.choice(AGENTS)?, dice.random.choice(SUBJECTS)?);
    Some(Request::new(
        "read spend",
        move |state, now| {
            state.agent(agent)?;
            let balances = state.accounts(agent, Some(subject), now).into_iter().map(|(it, _)| {
                let balance = state.visible.books.get(&it).copied().unwrap_or_default();
                (it, balance)
            });
            Ok(format!("{:?}", Vec::from_iter(balances)))
        },
        async move |client| Ok(format!("{:?}", observe::balances(client, agent, subject).await?)),
    ))
}
