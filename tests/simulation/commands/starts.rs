//! Starting runs, by themselves or as children.

use checkrein::domain::budget::Budget;
use checkrein::domain::run::{NewRun, Status};

use super::{AGENTS, Choice, Dice, Request, SUBJECTS};
use crate::client::{idempotency, usd};
use crate::invariants::CAREFUL;
use crate::model::{Answer, Caps, Millis, Run, Spend, State, Ticket};

pub const CHOICES: &[Choice] = &[(18, start)];

/// Few, so that commands meet.
const MOST_RUNNING: usize = 4;

#[derive(Clone, Copy)]
struct Start {
    ticket: Ticket,
    key: Option<Ticket>,
    agent: &'static str,
    subject: Option<&'static str>,
    parent: Option<Ticket>,
    max_tokens: Option<u64>,
    max_money: Option<u64>,
}

impl Start {
    fn effect(self, state: &mut State, now: Millis) -> Answer {
        state.agent(self.agent)?;
        if let Some(parent) = self.parent {
            let is_first_child = !state.reach(parent, now)?.has_children;
            state.refuse_if_ancestor_erased(parent)?;
            if is_first_child {
                state.write(parent, now).has_children = true;
                state.end_record();
            }
        }
        if state.receipts.contains_key(&self.ticket) {
            state.reach(self.ticket, now).map_err(|_| "conflict")?;
        }
        state.once(self.key, |state| self.decide(state, now))
    }

    fn decide(self, state: &mut State, now: Millis) -> Answer {
        let agent = *state.agent(self.agent)?;
        let ancestors = self.parent.map(|parent| state.line(parent)).unwrap_or_default();
        let inherited = self.parent.and_then(|it| state.visible.runs[&it].subject.clone());
        let subject = self.subject.map(String::from).or(inherited);
        let mut accounts = state.accounts_of(&ancestors, now);
        accounts.extend(state.accounts(self.agent, subject.as_deref(), now));
        let ceilings = state.ceilings_above(&ancestors, accounts);
        let refusals = [
            (agent.deleted, "not_found"),
            (agent.killed, "kill_switch"),
            (agent.subject_budget.is_some() && subject.is_none(), "validation_error"),
            (state.is_killed(&ancestors), "kill_switch"),
            (state.passed_down(&ancestors).is_some(), "run_stopped"),
            (
                ceilings.iter().any(|it| it.halt_after(Spend::default()).is_some()),
                "budget_exhausted",
            ),
        ];
        if let Some((_, code)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(code);
        }
        let run = Run {
            agent: self.agent.into(),
            subject,
            ancestors,
            has_children: false,
            caps: Caps { steps: agent.max_steps, tokens: self.max_tokens, money: self.max_money },
            status: Status::Running,
            spent: Spend::default(),
            late: Spend::default(),
            holds: Default::default(),
            held_below: Spend::default(),
            updated_at: now,
            ended_at: None,
            summary: None,
            steps: Vec::new(),
            checkpoint: None,
            approvals: Default::default(),
        };
        state.visible.runs.insert(self.ticket, run);
        Ok(format!("{:?} {now}", agent.max_steps))
    }
}

fn start(dice: &mut Dice) -> Option<Request> {
    let running = dice.state.runs.values().filter(|run| run.status == Status::Running);
    let agent = dice.random.choice(AGENTS).filter(|_| running.count() < MOST_RUNNING)?;
    let may_have_children = |status| matches!(status, Status::Running | Status::Completed);
    let parent = dice.run_that(may_have_children).filter(|_| dice.random.bool());
    let depth = |(run, _)| dice.state.runs.get(&run).map_or(0, |run| run.ancestors.len());
    let (parent, parent_id) = parent.filter(|parent| depth(*parent) < 3).unzip();
    let start = Start {
        ticket: dice.ticket,
        key: dice.key(),
        agent,
        subject: dice.random.choice(SUBJECTS).filter(|_| !dice.one_in(5)),
        parent,
        max_tokens: dice.either([None, None, Some(30), Some(80)], Some(CAREFUL.started_with))?,
        max_money: dice.cap_on_money(3),
    };
    let request = Request::new(
        if parent.is_some() { "start child" } else { "start" },
        move |state, now| start.effect(state, now),
        async move |client| {
            let new = NewRun {
                goal: Some(start.ticket.to_string()),
                budget: Budget {
                    steps: None,
                    tokens: start.max_tokens,
                    usd: start.max_money.map(usd),
                },
                subject: start.subject.map(Into::into),
                parent: parent_id,
                ..NewRun::default()
            };
            let key = idempotency(start.key);
            let run = client.engine.start_run(client.may(), agent, new, key).await?.run;
            client.known.borrow_mut().runs.insert(start.ticket, run.id);
            Ok(format!("{:?} {}", run.budget.steps, run.started_at.millis()))
        },
    );
    Request { starts: true, adopts: parent.is_some(), ..request }.keyed(start.key)
}
