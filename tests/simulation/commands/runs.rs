//! Starting, resuming, stopping and erasing runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use checkrein::domain::budget::HaltReason;
use checkrein::domain::run::{Ending, NewRun, Status};

use super::approvals::expire_if_due;
use super::{Choice, Dice, Request, answer};
use crate::client::{idempotency, ticket_of};
use crate::model::{HOUR, Millis, Run, State};
use crate::oracle::Effect;

pub const RETENTION: Millis = HOUR;
pub const CHOICES: &[Choice] = &[(10, start), (3, stop), (3, resume), (3, erase), (2, retention)];

/// Few, so that commands meet.
const MOST_RUNNING: usize = 4;

fn start(dice: &mut Dice) -> Option<Request> {
    let running = dice.state.runs.values().filter(|run| run.status == Status::Running);
    let name = dice.random.choice(super::AGENTS).filter(|_| running.count() < MOST_RUNNING)?;
    let (ticket, key) = (dice.ticket, dice.key());
    let request = Request::new(
        "start",
        move |state, now| {
            state.once(key, |state| {
                let max_steps = match state.agent(name)? {
                    agent if agent.deleted => return Err("not_found"),
                    agent if agent.killed => return Err("kill_switch"),
                    agent => agent.max_steps,
                };
                let run = Run {
                    agent: name.into(),
                    max_steps,
                    status: Status::Running,
                    tokens: 0,
                    updated_at: now,
                    ended_at: None,
                    summary: None,
                    steps: Vec::new(),
                    checkpoint: None,
                    approvals: Default::default(),
                };
                state.visible.runs.insert(ticket, run);
                Ok(format!("{max_steps:?} {now}"))
            })
        },
        async move |client| {
            let new = NewRun { goal: Some(ticket.to_string()), ..NewRun::default() };
            let run = client.engine.start_run(client.may(), name, new, idempotency(key)).await?.run;
            client.known.borrow_mut().runs.insert(ticket, run.id);
            Ok(format!("{:?} {}", run.budget.steps, run.started_at.millis()))
        },
    );
    request.keyed(key)
}

fn stop(dice: &mut Dice) -> Option<Request> {
    let ((run, id), key, ticket) = (dice.running()?, dice.key(), dice.ticket);
    let halted = Status::Halted(HaltReason::Manual);
    let status = dice.random.choice([Status::Completed, Status::Failed, halted])?;
    let summary = move || (status != halted).then(|| ticket.to_string());
    let request = Request::new(
        "stop",
        move |state, now| {
            state.run(run)?;
            state.once(key, |state| {
                state.stop(run, status, summary(), now);
                state.run(run).map(|run| format!("{:?} {:?}", run.status, run.summary))
            })
        },
        async move |client| {
            let ending = Ending { failed: status == Status::Failed, summary: summary() };
            let stopped = match status == halted {
                true => client.engine.halt_run(client.may(), id, idempotency(key)).await?,
                false => client.engine.end_run(client.may(), id, ending, idempotency(key)).await?,
            };
            Ok(format!("{:?} {:?}", stopped.run.status, stopped.labels.summary))
        },
    );
    request.keyed(key)
}

fn resume(dice: &mut Dice) -> Option<Request> {
    let (run, id) = dice.run_that(|_| true)?;
    let expire = move |state: &mut State, now| {
        state.run(run)?;
        state.pending(run).into_iter().try_for_each(|it| expire_if_due(state, run, it, now))?;
        Ok(String::new())
    };
    let report = move |state: &mut State, now| {
        if state.agent_of(run)?.killed {
            state.stop(run, Status::Halted(HaltReason::KillSwitch), None, now);
        }
        let (mut open, run) = (state.pending(run), state.run(run)?);
        let approved = run.approvals.iter().filter(|(_, it)| super::approvals::awaits_step(it));
        open.extend(approved.map(|(asked, _)| *asked));
        open.sort_unstable();
        Ok(format!("{:?} {:?} {open:?}", run.status, run.checkpoint))
    };
    Some(Request::of_many("resume", vec![Rc::new(expire), Rc::new(report)], async move |client| {
        let resumed = client.engine.resume(client.may(), id).await.map(|resumed| {
            let checkpoint = resumed.checkpoint.map(|it| ticket_of(&it.state));
            let mut open: Vec<_> = resumed.approvals.iter().map(|it| ticket_of(&it.args)).collect();
            open.sort_unstable();
            format!("{:?} {checkpoint:?} {open:?}", resumed.run.run.status)
        });
        vec![None, Some(answer(resumed))]
    }))
}

fn erase(dice: &mut Dice) -> Option<Request> {
    let (run, id) = dice.run_that(|status| status != Status::Running)?;
    Some(Request::new(
        "erase",
        move |state, now| {
            if state.run(run)?.status == Status::Running {
                return Err("run_live");
            }
            state.erase(run, now);
            Ok(String::new())
        },
        async move |client| client.engine.erase_run(client.may(), id).await.map(|()| String::new()),
    ))
}

fn retention(dice: &mut Dice) -> Option<Request> {
    let is_old = |run: &Run, now| run.ended_at.is_some_and(|at| at + RETENTION < now);
    let old = dice.possible_runs().filter(|(_, run)| is_old(run, dice.now));
    let old: BTreeSet<_> = old.map(|(&run, _)| run).collect();
    let effects = old.into_iter().map(|run| -> Effect {
        Rc::new(move |state, now| {
            if is_old(state.run(run)?, now) {
                state.erase(run, now);
            }
            Ok(String::new())
        })
    });
    Request::sweep("retention", effects.collect(), async |it| it.engine.apply_retention().await)
}
