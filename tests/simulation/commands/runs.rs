//! Resuming, stopping and erasing runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use checkrein::domain::budget::HaltReason;
use checkrein::domain::run::{Ending, Status};

use super::approvals::{awaits_step, expire_if_due};
use super::{Choice, Dice, Request};
use crate::client::{Client, idempotency, ticket_of};
use crate::model::{Answer, HOUR, Millis, Run, State, Ticket, plain};
use crate::observe::ticket_of_hold;
use crate::oracle::Effect;

pub const RETENTION: Millis = HOUR;
pub const CHOICES: &[Choice] = &[(5, stop), (4, resume), (5, erase), (2, retention)];

fn stop(dice: &mut Dice) -> Option<Request> {
    let ((run, id), key, ticket) = (dice.running()?, dice.key(), dice.ticket);
    let halted = Status::Halted(HaltReason::Manual);
    let status = dice.random.choice([Status::Completed, Status::Failed, halted])?;
    let summary = move || (status != halted).then(|| ticket.to_string());
    let request = Request::new(
        "stop",
        move |state, now| {
            state.reach(run, now)?;
            let answer = state.once(key, |state| {
                state.stop(run, status, summary(), now);
                state.run(run).map(|it| format!("{:?} {:?}", it.status, it.summary))
            })?;
            if !answer.starts_with("Completed") {
                state.reach_below(Some(run), now);
            }
            Ok(answer)
        },
        async move |client| {
            let ending = Ending { failed: status == Status::Failed, summary: summary() };
            let stopped = match status == halted {
                true => client.engine.halt_run(client.may(), id, idempotency(key)).await?,
                false => client.engine.end_run(client.may(), id, ending, idempotency(key)).await?,
            };
            Ok(format!("{:?} {:?}", plain(stopped.run.status), stopped.labels.summary))
        },
    );
    Request { looks_below: vec![run], ..request }.keyed(key)
}

fn resume(dice: &mut Dice) -> Option<Request> {
    let (run, id) = dice.run_that(|_| true)?;
    Some(Request::new(
        "resume",
        move |state, now| {
            state.reach(run, now)?;
            state.pending(run).into_iter().try_for_each(|it| expire_if_due(state, run, it, now))?;
            state.end_record();
            state.lapse(run, now);
            if let Some(reason) = state.brake(run, now) {
                state.end_record();
                state.halt(run, reason, now);
            }
            let (mut open, run) = (state.pending(run), state.run(run)?);
            let approved = run.approvals.iter().filter(|(_, it)| awaits_step(it));
            open.extend(approved.map(|(asked, _)| *asked).chain(run.holds.keys().copied()));
            open.sort_unstable();
            Ok(format!("{:?} {:?} {open:?}", run.status, run.checkpoint))
        },
        async move |client| {
            let resumed = client.engine.resume(client.may(), id).await?;
            let checkpoint = resumed.checkpoint.map(|it| ticket_of(&it.state));
            let mut open: Vec<_> = resumed.approvals.iter().map(|it| ticket_of(&it.args)).collect();
            open.extend(resumed.reservations.iter().map(|it| ticket_of_hold(it.cost)));
            open.sort_unstable();
            Ok(format!("{:?} {checkpoint:?} {open:?}", plain(resumed.run.run.status)))
        },
    ))
}

fn erase_if_unneeded(state: &mut State, run: Ticket, now: Millis) -> Answer {
    if state.reach(run, now)?.status == Status::Running {
        return Err("run_live");
    }
    if !state.running_below(Some(run)).is_empty() {
        return Err("conflict");
    }
    state.erase(run, now);
    Ok(String::new())
}

fn erase(dice: &mut Dice) -> Option<Request> {
    let (run, id) = dice.run_that(|status| status != Status::Running)?;
    let request = Request::new(
        "erase",
        move |state, now| erase_if_unneeded(state, run, now),
        async move |client| client.engine.erase_run(client.may(), id).await.map(|()| String::new()),
    );
    Some(Request { looks_below: vec![run], ..request })
}

fn retention(dice: &mut Dice) -> Option<Request> {
    let is_old = |run: &Run, now| run.ended_at.is_some_and(|at| at + RETENTION < now);
    let old = dice.possible_runs().filter(|(_, run)| is_old(run, dice.now));
    let old: BTreeSet<_> = old.map(|(&run, _)| run).collect();
    let effects = old.iter().map(|&run| -> Effect {
        Rc::new(move |state, now| match is_old(state.run(run)?, now) {
            true => erase_if_unneeded(state, run, now),
            false => Ok(String::new()),
        })
    });
    let send = async |client: &Client| client.engine.apply_retention().await;
    let request = Request::sweep("retention", effects.collect(), send)?;
    Some(Request { looks_below: old.into_iter().collect(), ..request })
}
