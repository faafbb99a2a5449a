//! What the product should hold, as plain data. It shares no logic with the engine.
//!
//! Things are named by the *ticket* of the request that made them, since ids are the engine's
//! to choose.

mod family;
mod spending;

use std::collections::{BTreeMap, BTreeSet};

use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::budget::HaltReason;
use checkrein::domain::run::Status;

pub use self::spending::{Account, Balance, Caps, Hold, Spend, is_cap, plain};
use crate::client::amount_of;

pub type Ticket = u64;
pub type Millis = u64;
/// What a caller is told: a summary of the answer, or an error's code.
pub type Answer = Result<String, &'static str>;

pub const RESOLVED: &str = "agent.approval_resolved";
pub const MINUTE: Millis = 60_000;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub visible: Visible,
    /// This and the next few show only in later answers.
    pub counters: BTreeMap<Counter, u64>,
    pub receipts: BTreeMap<Ticket, String>,
    /// The accounts of each open hold.
    pub held_in: BTreeMap<Ticket, Vec<Account>>,
    /// By run and order, the amount that the newest `look` that worked gave.
    pub looked_at: BTreeMap<(Ticket, u64), u64>,
    /// Runs, and each number that such a `look` gave them.
    pub seen: BTreeSet<(Ticket, u64)>,
    /// By run, the largest amount that its own schema for `look` lets through.
    pub most_to_look_at: BTreeMap<Ticket, u64>,
    /// The approvals that `closings_owed` counts.
    pub closings: BTreeSet<Ticket>,
    /// Where a crash may land within the request at hand. The oracle takes these away.
    pub midway: Vec<State>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Calls {
        agent: String,
        tool: &'static str,
        hour: u64,
    },
    Paid {
        agent: String,
        order: u64,
        hour: u64,
    },
    Asked(Ticket),
    /// By run and arguments.
    Polls(Ticket, Ticket),
}

impl Counter {
    pub fn calls(agent: &str, tool: &'static str, at: Millis) -> Self {
        Self::Calls { agent: agent.into(), tool, hour: at / HOUR }
    }

    pub fn paid(agent: &str, order: u64, at: Millis) -> Self {
        Self::Paid { agent: agent.into(), order, hour: at / HOUR }
    }
}

/// All that can be read back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Visible {
    pub keys: BTreeSet<Ticket>,
    pub agents: BTreeMap<String, Agent>,
    pub runs: BTreeMap<Ticket, Run>,
    /// Only the present hour and day can be read, and only while there is a budget for them.
    pub books: BTreeMap<Account, Balance>,
    /// The webhooks still owed for approvals that have been erased.
    pub closings_owed: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Agent {
    pub version: u64,
    pub killed: bool,
    pub deleted: bool,
    /// Its shadow blocks `look` and allows `wrong`.
    pub has_shadow: bool,
    pub max_steps: Option<u64>,
    pub hourly_limit: u64,
    pub hourly_budget: Option<u64>,
    /// Only beside an hourly budget of tokens.
    pub hourly_money: Option<u64>,
    pub subject_budget: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub agent: String,
    pub subject: Option<String>,
    /// Its parent first.
    pub ancestors: Vec<Ticket>,
    pub has_children: bool,
    pub caps: Caps,
    pub status: Status,
    /// Its descendants' spend is in both of these.
    pub spent: Spend,
    pub late: Spend,
    pub holds: BTreeMap<Ticket, Hold>,
    pub held_below: Spend,
    pub updated_at: Millis,
    pub ended_at: Option<Millis>,
    pub summary: Option<String>,
    pub steps: Vec<Step>,
    /// The ticket is the cursor too.
    pub checkpoint: Option<Ticket>,
    pub approvals: BTreeMap<Ticket, Approval>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub ticket: Ticket,
    pub at: Millis,
    pub late: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub status: ApprovalStatus,
    pub asked_at: Millis,
    /// The ticket of the arguments that it was last edited to.
    pub edit: Option<Ticket>,
    /// Each name, with the ticket of the request that signed.
    pub signers: Vec<(String, Ticket)>,
    pub claimed: bool,
    pub logged: bool,
    /// By topic.
    pub webhooks: BTreeMap<&'static str, Webhook>,
}

/// A larger amount needs two of those who are entitled.
pub const MOST_FOR_ONE_APPROVER: u64 = 5;
pub const ENTITLED: [&str; 3] = ["ana", "bo", "kim@acme.com"];

impl Approval {
    pub fn needs_two(&self, asked: Ticket) -> bool {
        self.edit.into_iter().chain([asked]).any(|args| amount_of(args) > MOST_FOR_ONE_APPROVER)
    }

    pub fn has_quorum(&self, asked: Ticket) -> bool {
        let has_signed = |name: &&str| self.signers.iter().any(|(signer, _)| signer == name);
        match self.needs_two(asked) {
            true => ENTITLED.into_iter().filter(has_signed).count() >= 2,
            false => !self.signers.is_empty(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Webhook {
    pub attempts: u32,
    pub delivered_at: Option<Millis>,
}

impl Visible {
    /// Leaves out what cannot be read `now`, and what the store is free to have dropped once the
    /// clock has read `latest`.
    pub fn lasting(&self, now: Millis, latest: Millis) -> Self {
        let mut lasting = self.clone();
        lasting.books.retain(|account, balance| {
            let (agent, subject) = (&self.agents[&account.agent], account.subject.as_deref());
            let budget = if subject.is_some() { agent.subject_budget } else { agent.hourly_budget };
            let is_present = *account == Account::at(&account.agent, subject, now);
            budget.is_some() && is_present && *balance != Balance::default()
        });
        for approval in lasting.runs.values_mut().flat_map(|run| run.approvals.values_mut()) {
            let is_kept = |at| at + 7 * DAY >= latest;
            approval.webhooks.retain(|_, webhook| webhook.delivered_at.is_none_or(is_kept));
        }
        lasting
    }
}

impl State {
    pub fn agent(&mut self, name: &str) -> Result<&mut Agent, &'static str> {
        self.visible.agents.get_mut(name).ok_or("not_found")
    }

    pub fn run(&mut self, run: Ticket) -> Result<&mut Run, &'static str> {
        self.visible.runs.get_mut(&run).ok_or("not_found")
    }

    /// For a change that makes the run look active.
    pub fn write(&mut self, run: Ticket, now: Millis) -> &mut Run {
        let run = self.run(run).unwrap();
        run.updated_at = now;
        run
    }

    /// What the request has done so far is a record of its own.
    pub fn end_record(&mut self) {
        let mut midway = std::mem::take(&mut self.midway);
        midway.push(self.clone());
        self.midway = midway;
    }

    pub fn approval(&mut self, run: Ticket, asked: Ticket) -> Result<&mut Approval, &'static str> {
        self.run(run)?.approvals.get_mut(&asked).ok_or("not_found")
    }

    /// A command that succeeded and changed something gives its first answer ever after.
    pub fn once(&mut self, key: Option<Ticket>, command: impl Fn(&mut Self) -> Answer) -> Answer {
        let Some(key) = key else { return command(self) };
        if let Some(first) = self.receipts.get(&key) {
            return Ok(first.clone());
        }
        let before = self.clone();
        let answer = command(self)?;
        if *self != before {
            self.receipts.insert(key, answer.clone());
        }
        Ok(answer)
    }

    /// The same for a command that writes a record even if it changes nothing.
    pub fn once_even_if_idle(
        &mut self,
        key: Option<Ticket>,
        command: impl Fn(&mut Self) -> Answer,
    ) -> Answer {
        let answer = self.once(key, command)?;
        self.receipts.extend(key.map(|key| (key, answer.clone())));
        Ok(answer)
    }

    /// Adds a step whose cost is unknown. Under a cap in dollars that halts the run, and no top-up
    /// would help, so this reason beats a cap.
    pub fn append_unpriced(
        &mut self,
        run: Ticket,
        ticket: Ticket,
        spend: Spend,
        now: Millis,
    ) -> usize {
        let was_running = self.visible.runs[&run].status == Status::Running;
        let (is_blind, halt) = (self.caps_money(run, now), self.halt_after(run, spend, now));
        let index = self.append(run, ticket, spend, None, now);
        if was_running && is_blind && halt.is_none_or(is_cap) {
            self.halt(run, HaltReason::UnpricedUsage, now);
            self.write(run, now).status = Status::Halted(HaltReason::UnpricedUsage);
        }
        index
    }

    /// Adds a step, and halts the run and its ancestors if that is due. Gives the step's index.
    pub fn append(
        &mut self,
        run: Ticket,
        ticket: Ticket,
        spend: Spend,
        settles: Option<Ticket>,
        now: Millis,
    ) -> usize {
        let held_in = settles.and_then(|hold| self.release(run, hold, now)).unwrap_or_default();
        let halt = self.halt_after_settling(run, spend, &held_in, now);
        let this = self.write(run, now);
        let (index, late) = (this.steps.len(), this.status != Status::Running);
        this.steps.push(Step { ticket, at: now, late });
        self.charge(run, spend, held_in, now);
        halt.into_iter().for_each(|reason| self.halt(run, reason, now));
        index
    }

    pub fn halt(&mut self, run: Ticket, reason: HaltReason, now: Millis) {
        self.stop(run, Status::Halted(reason), None, now);
    }

    pub fn stop(&mut self, run: Ticket, status: Status, summary: Option<String>, now: Millis) {
        let this = self.run(run).unwrap();
        let is_at_cap = |status: Status| {
            status.halt_reason().is_some_and(|it| is_cap(it) || it == HaltReason::UnpricedUsage)
        };
        let has_calls = this.approvals.values().any(|it| {
            matches!(it.status, ApprovalStatus::Pending | ApprovalStatus::Approved)
                && !it.claimed
                && !it.logged
        });
        let could_call = (this.status == Status::Completed && has_calls)
            || (is_at_cap(this.status) && (has_calls || this.has_children));
        if this.status == Status::Running {
            this.summary = summary;
        } else if status != Status::Halted(HaltReason::Manual) || !could_call {
            return;
        }
        this.status = status;
        (this.ended_at, this.updated_at) = (this.ended_at.or(Some(now)), now);
        if status != Status::Completed && !is_at_cap(status) {
            for asked in self.pending(run) {
                self.resolve(run, asked, ApprovalStatus::Expired, now);
            }
        }
    }

    /// Its holds stay where they are, as spend that is presumed.
    pub fn erase(&mut self, run: Ticket, now: Millis) {
        for asked in self.pending(run) {
            self.resolve(run, asked, ApprovalStatus::Expired, now);
        }
        let approvals = self.visible.runs.remove(&run).into_iter().flat_map(|it| it.approvals);
        for (asked, approval) in approvals {
            let closing = approval.webhooks.get(RESOLVED);
            self.closings.extend(closing.filter(|it| it.delivered_at.is_none()).map(|_| asked));
        }
        self.visible.closings_owed = self.closings.len();
    }

    pub fn pending(&self, run: Ticket) -> Vec<Ticket> {
        let approvals = self.visible.runs[&run].approvals.iter();
        approvals.filter(|(_, it)| it.status == ApprovalStatus::Pending).map(|it| *it.0).collect()
    }

    pub fn resolve(&mut self, run: Ticket, asked: Ticket, status: ApprovalStatus, now: Millis) {
        let agent = self.write(run, now).agent.clone();
        let approval = self.approval(run, asked).unwrap();
        approval.status = status;
        approval.webhooks.insert(RESOLVED, Webhook::default());
        if status != ApprovalStatus::Approved {
            let calls = Counter::calls(&agent, "ask", approval.asked_at);
            let amount = amount_of(approval.edit.unwrap_or(asked));
            *self.counters.get_mut(&calls).unwrap() -= 1;
            *self.counters.get_mut(&Counter::Asked(run)).unwrap() -= amount;
        }
    }
}
