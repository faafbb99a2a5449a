//! Deciding, claiming, expiring and reading approvals.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use checkrein::domain::approval::ApprovalStatus::{Approved, Denied, Expired, Pending};
use checkrein::domain::approval::{ApprovalStatus, Credential, Decider};
use checkrein::domain::budget::HaltReason;
use checkrein::domain::id::{Id, KeyId};
use checkrein::domain::run::{Choice as Verdict, Review, Status};

use super::{ASKED_PER_RUN, Asked, Choice, Dice, Request};
use crate::client::{amount_of, idempotency, payload, ticket_of};
use crate::model::{
    Approval, Counter, ENTITLED, MINUTE, MOST_FOR_ONE_APPROVER, Millis, State, Ticket, is_cap,
};
use crate::oracle::Effect;

pub const TIMEOUT: Millis = 10 * MINUTE;
pub const CHOICES: &[Choice] = &[(22, decide), (9, claim), (2, read), (4, sweep)];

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

/// Who decides. The admin's key also makes the calls, and `ana` has two keys.
const DECIDERS: [&str; 8] = ["admin", "admin", "ana", "ana", "bo", "bo", "kim@acme.com", "dee"];

/// `None` is the admin.
fn decider(name: &str, ticket: Ticket) -> Option<Decider> {
    let key = KeyId::from_bits(u128::from(ticket));
    let person = Decider::person(key, name, vec!["finance".into()]);
    let of_key =
        Decider { key_name: Some(name.into()), credential: Credential::Key, ..person.clone() };
    (name != "admin").then(|| if name.contains('@') { person } else { of_key })
}

/// A run at a cap may be topped up, so its calls may be approved meanwhile.
fn refuse_approval(state: &mut State, run: Ticket) -> Result<(), &'static str> {
    let line = state.line(run);
    let is_final = |runs: &[Ticket]| state.passed_down(runs) == Some(HaltReason::Parent);
    let refusals = [
        (state.is_killed(&[run]), "kill_switch"),
        (is_final(&[run]), "run_stopped"),
        (state.is_killed(&line), "kill_switch"),
        (is_final(&line[1..]), "run_stopped"),
    ];
    refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, code)| Err(code))
}

#[derive(Clone, Copy)]
struct Decision {
    run: Ticket,
    asked: Ticket,
    ticket: Ticket,
    by: &'static str,
    status: ApprovalStatus,
    edit: Option<Ticket>,
}

impl Decision {
    fn effect(self, state: &mut State, now: Millis) -> Result<(), &'static str> {
        let Self { run, asked, by, status, .. } = self;
        let before = state.approval(run, asked)?.clone();
        let edit = self.edit.filter(|edit| Some(*edit) != before.edit);
        if before.status != Pending {
            return if before.status == status && edit.is_none() {
                Ok(())
            } else {
                Err("already_decided")
            };
        }
        let has_signed = before.signers.iter().any(|(name, _)| name == by);
        let is_open_to_all = match status == Approved && edit.is_none() {
            true => has_signed || !before.needs_two(asked),
            false => amount_of(asked) <= MOST_FOR_ONE_APPROVER,
        };
        if !is_open_to_all && !ENTITLED.contains(&by) {
            return Err("forbidden");
        }
        if status == Denied {
            state.resolve(run, asked, Denied, now);
            return Ok(());
        }
        // The edit takes the place of the earlier arguments in the run's total, if it fits there.
        let current = before.edit.unwrap_or(asked);
        let total = state.counters[&Counter::Asked(run)] - amount_of(current)
            + amount_of(edit.unwrap_or(current));
        if total > ASKED_PER_RUN {
            return Err("validation_error");
        }
        refuse_approval(state, run)?;
        if has_signed && edit.is_none() {
            return Ok(());
        }
        state.counters.insert(Counter::Asked(run), total);
        state.write(run, now);
        let approval = state.approval(run, asked)?;
        if edit.is_some() {
            (approval.edit, approval.signers) = (edit, Vec::new());
        }
        approval.signers.push((by.into(), self.ticket));
        if approval.has_quorum(asked) {
            state.resolve(run, asked, Approved, now);
        }
        Ok(())
    }
}

fn decide(dice: &mut Dice) -> Option<Request> {
    let Asked { run, run_id, asked, id } = dice.approval_that(|it| it.status == Pending)?;
    let (status, key) = (if dice.one_in(5) { Denied } else { Approved }, dice.key());
    let (ticket, by) = (dice.ticket, dice.random.choice(DECIDERS)?);
    let edit = Some(ticket).filter(|_| status == Approved && dice.one_in(3));
    let decision = Decision { run, asked, ticket, by, status, edit };
    let request = Request::new(
        if edit.is_some() { "edit" } else { "decide" },
        move |state, now| {
            state.reach(run, now)?;
            state.once(key, |state| {
                expire_if_due(state, run, asked, now)?;
                decision.effect(state, now)?;
                state.approval(run, asked).map(|it| format!("{:?} {}", it.status, it.signers.len()))
            })
        },
        async move |client| {
            let approve = Verdict::Approve { edited_args: edit.map(payload) };
            let choice = if status == Approved { approve } else { Verdict::Deny };
            let review = Review { note: Some(ticket.to_string()), ..Review::new(choice) };
            let (engine, may, key) = (&client.engine, client.may(), idempotency(key));
            let it = match decider(by, ticket) {
                Some(by) => engine.decide_approval_as(may, by, run_id, id, review, key).await?,
                None => engine.decide_approval(may, run_id, id, review, key).await?,
            };
            let met = format!("{:?} with {} signed", it.status(), it.signatures().count());
            client.known.borrow_mut().met.insert(met);
            Ok(format!("{:?} {}", it.status(), it.signatures().count()))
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
