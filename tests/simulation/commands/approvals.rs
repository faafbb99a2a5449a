//! Deciding, claiming, expiring and reading approvals.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use checkrein::domain::approval::ApprovalStatus::{Approved, Denied, Expired, Pending};
use checkrein::domain::run::{Choice as Verdict, Review, Status};

use super::{ASKED_PER_RUN, Asked, Choice, Dice, Request};
use crate::client::{amount_of, idempotency, payload, ticket_of};
use crate::model::{Approval, Counter, MINUTE, Millis, State, Ticket, is_cap};
use crate::oracle::Effect;

pub const TIMEOUT: Millis = 10 * MINUTE;
pub const CHOICES: &[Choice] = &[(12, decide), (9, claim), (2, read), (4, sweep)];

pub fn awaits_step(approval: &Approval) -> bool {
    approval.status == Approved && !approval.logged
}

fn is_due(approval: &Approval, now: Millis) -> bool {
    approval.status == Pending && approval.asked_at + TIMEOUT <= now
}

pub fn expire_if_due(
    state: &mut State,
    run: Ticket,
    asked: Ticket,
    now: Millis,
) -> Result<(), &'static str> {
    if is_due(state.approval(run, asked)?, now) {
        state.resolve(run, asked, Expired, now);
    }
    Ok(())
}

/// Whether a call that was permitted may still go ahead.
pub fn brakes(state: &mut State, run: Ticket) -> Result<(), &'static str> {
    let line = state.line(run);
    let refusals = [
        (state.is_killed(&[run]), "kill_switch"),
        (matches!(state.run(run)?.status, Status::Failed | Status::Halted(_)), "run_stopped"),
        (state.is_killed(&line), "kill_switch"),
        (state.passed_down(&line[1..]).is_some(), "run_stopped"),
    ];
    refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, code)| Err(code))
}

/// The same, after halting the run if a budget that it shares is used up.
pub fn refuse_dispatch(state: &mut State, run: Ticket, now: Millis) -> Result<(), &'static str> {
    if let Some(reason) = state.brake(run, now).filter(|reason| is_cap(*reason)) {
        state.halt(run, reason, now);
    }
    brakes(state, run)
}

/// The edit takes the place of the proposal in the run's total, if it fits there.
fn swap_args(
    state: &mut State,
    run: Ticket,
    asked: Ticket,
    edit: Ticket,
) -> Result<(), &'static str> {
    let total = state.counters.get_mut(&Counter::Asked(run)).expect("the proposal was counted");
    let after = *total - amount_of(asked) + amount_of(edit);
    if after > ASKED_PER_RUN {
        return Err("validation_error");
    }
    *total = after;
    state.approval(run, asked)?.edit = Some(edit);
    Ok(())
}

fn decide(dice: &mut Dice) -> Option<Request> {
    let Asked { run, run_id, asked, id } = dice.approval_that(|it| it.status == Pending)?;
    let (status, key) = (if dice.one_in(3) { Denied } else { Approved }, dice.key());
    let edit = Some(dice.ticket).filter(|_| status == Approved && dice.random.bool());
    let request = Request::new(
        if edit.is_some() { "edit" } else { "decide" },
        move |state, now| {
            state.reach(run, now)?;
            state.once(key, |state| {
                expire_if_due(state, run, asked, now)?;
                let brakes = brakes(state, run);
                let &mut Approval { status: before, edit: edited, .. } =
                    state.approval(run, asked)?;
                match before {
                    Pending if status == Approved => {
                        brakes?;
                        edit.map_or(Ok(()), |edit| swap_args(state, run, asked, edit))?;
                        state.resolve(run, asked, status, now);
                    }
                    Approved if edit.is_some() && edit != edited => return Err("already_decided"),
                    Pending => state.resolve(run, asked, status, now),
                    decided if decided != status => return Err("already_decided"),
                    _ => {}
                }
                Ok(format!("{status:?}"))
            })
        },
        async move |client| {
            let approve = Verdict::Approve { edited_args: edit.map(payload) };
            let choice = if status == Approved { approve } else { Verdict::Deny };
            let (review, key) = (
                Review { first_only: false, choice, decided_by: None, note: None },
                idempotency(key),
            );
            let decided = client.engine.decide_approval(client.may(), run_id, id, review, key);
            Ok(format!("{:?}", decided.await?.status()))
        },
    );
    request.keyed(key)
}

fn claim(dice: &mut Dice) -> Option<Request> {
    let (Asked { run, run_id, asked, id }, key) = (dice.approval_that(awaits_step)?, dice.key());
    let request = Request::new(
        "claim",
        move |state, now| {
            state.reach(run, now)?;
            state.refuse_if_ancestor_erased(run)?;
            expire_if_due(state, run, asked, now)?;
            state.end_record();
            refuse_dispatch(state, run, now)?;
            state.once(key, |state| {
                match state.approval(run, asked)? {
                    it if it.status != Approved => return Err("not_approved"),
                    it if it.claimed || it.logged => return Err("already_claimed"),
                    it => it.claimed = true,
                }
                state.write(run, now);
                Ok(state.approval(run, asked)?.edit.unwrap_or(asked).to_string())
            })
        },
        async move |client| {
            let args = client.engine.claim(client.may(), run_id, id, idempotency(key)).await?;
            Ok(ticket_of(&args).to_string())
        },
    );
    request.keyed(key)
}

fn read(dice: &mut Dice) -> Option<Request> {
    let Asked { run, run_id, asked, id } = dice.approval_that(|_| true)?;
    Some(Request::new(
        "read approval",
        move |state, now| {
            state.reach(run, now)?;
            expire_if_due(state, run, asked, now)?;
            state.approval(run, asked).map(|it| format!("{:?} {}", it.status, it.claimed))
        },
        async move |client| {
            let it = client.engine.approval(client.may(), run_id, id, Duration::ZERO).await?;
            Ok(format!("{:?} {}", it.status(), it.progress.claimed_at.is_some()))
        },
    ))
}

fn sweep(dice: &mut Dice) -> Option<Request> {
    let mut due = BTreeSet::new();
    for (&run, this) in dice.possible_runs() {
        let asked = this.approvals.iter().filter(|(_, it)| is_due(it, dice.now));
        due.extend(asked.map(|(&asked, _)| (run, asked)));
    }
    let effects = due.into_iter().map(|(run, asked)| -> Effect {
        Rc::new(move |state, now| {
            if is_due(state.approval(run, asked)?, now) {
                state.reach(run, now)?;
            }
            expire_if_due(state, run, asked, now).map(|()| String::new())
        })
    });
    Request::sweep("sweep", effects.collect(), async |it| it.engine.sweep_approvals(it.may()).await)
}
