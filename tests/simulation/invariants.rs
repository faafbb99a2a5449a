//! What must hold whatever the model says, judged from what callers sent, heard and can read.
//!
//! In every other seed the callers are *careful*: they spend only what they have reserved, and no
//! limit is ever lowered. Only then is a limit a promise about the sum.

use std::collections::BTreeMap;

use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::id::ReservationId;

use crate::client::{Known, amount_of, order_of};
use crate::commands::{ASKED_PER_RUN, PAID_PER_ORDER};
use crate::model::{HOUR, Millis, Run, Ticket, Visible};

pub const BROKEN: &str = "an invariant is broken";

pub struct Limits {
    pub hourly_calls: u64,
    pub hourly_budget: u64,
    pub subject_budget: u64,
    pub started_with: u64,
    pub topped_up: u64,
}

pub const CAREFUL: Limits = Limits {
    hourly_calls: 3,
    hourly_budget: 90,
    subject_budget: 120,
    started_with: 30,
    topped_up: 60,
};

/// A reservation that a caller has asked for, with whatever outcome.
pub struct Reserved {
    pub run: Ticket,
    pub tokens: u64,
    pub id: Option<ReservationId>,
    /// A request has been made to settle or release it.
    pub is_used: bool,
}

impl Reserved {
    pub fn new(run: Ticket, tokens: u64) -> Self {
        Self { run, tokens, id: None, is_used: false }
    }
}

/// A call of `pay` that was allowed.
pub struct Paid {
    pub agent: String,
    pub args: Ticket,
    pub at: Millis,
}

pub fn check(seen: &Visible, known: &Known, is_careful: bool) -> Result<(), String> {
    let checked = holds(seen, known).and_then(|()| counters(seen, known, is_careful));
    let checked = checked.and_then(|()| quorums(seen));
    let checked = checked.and_then(|()| if is_careful { budgets(seen) } else { Ok(()) });
    checked.map_err(|what| format!("{BROKEN}: {what}"))
}

/// No call is approved or claimed without enough distinct, entitled signatures on its final
/// arguments. An edit has the ticket of the request that made it, which must have signed first.
fn quorums(seen: &Visible) -> Result<(), String> {
    for (asked, it) in seen.runs.values().flat_map(|run| &run.approvals) {
        let is_recounted = it.edit.is_none() || it.signers.first().map(|first| first.1) == it.edit;
        let may_run = it.claimed || it.status == ApprovalStatus::Approved;
        if !is_recounted || (may_run && !it.has_quorum(*asked)) {
            return Err(format!("approval {asked} lacks its signatures: {it:?}"));
        }
    }
    Ok(())
}

fn held_by<'a>(runs: impl IntoIterator<Item = &'a Run>) -> u64 {
    runs.into_iter().flat_map(|run| run.holds.values()).map(|hold| hold.cost.tokens).sum()
}

/// Nothing is held that no caller reserved.
fn holds(seen: &Visible, known: &Known) -> Result<(), String> {
    for (run, this) in &seen.runs {
        for (ticket, hold) in &this.holds {
            let asked = known.reserved.get(ticket).map(|it| (it.run, it.tokens));
            if asked != Some((*run, hold.cost.tokens)) || known.closed.contains(ticket) {
                return Err(format!("run {run} holds {hold:?}, which is closed or not its own"));
            }
        }
    }
    // What an erased run held is presumed spent, and can no longer be read.
    let unclosed = known.reserved.iter().filter(|(ticket, _)| !known.closed.contains(ticket));
    let erased = unclosed.filter(|(_, it)| !seen.runs.contains_key(&it.run));
    let erased: u64 = erased.map(|(_, it)| it.tokens).sum();
    for (run, this) in &seen.runs {
        let below = held_by(seen.runs.values().filter(|it| it.ancestors.contains(run)));
        if !(below..=below + erased).contains(&this.held_below.tokens) {
            return Err(format!("run {run} holds {:?} for {below} below it", this.held_below));
        }
    }
    let most = held_by(seen.runs.values()) + erased;
    let overheld = seen.books.iter().find(|(_, balance)| balance.held.tokens > most);
    overheld.map_or(Ok(()), |entry| Err(format!("{entry:?} holds more than all runs do")))
}

/// No total or rate limit is passed by the calls that were allowed or put to a person.
fn counters(seen: &Visible, known: &Known, is_careful: bool) -> Result<(), String> {
    let mut sums = BTreeMap::<(String, u64), u64>::new();
    let mut add = |counter, limit, amount| *sums.entry((counter, limit)).or_default() += amount;
    let most_calls = if is_careful { CAREFUL.hourly_calls } else { u64::MAX };
    for Paid { agent, args, at } in &known.paid {
        let counter = format!("`pay` of {agent} in hour {}", at / HOUR);
        add(format!("{counter} for order {}", order_of(*args)), PAID_PER_ORDER, amount_of(*args));
        add(counter, most_calls, 1);
    }
    for (run, Run { agent, approvals, .. }) in &seen.runs {
        for (args, approval) in approvals {
            if matches!(approval.status, ApprovalStatus::Pending | ApprovalStatus::Approved) {
                add(
                    format!("`ask` of run {run}"),
                    ASKED_PER_RUN,
                    amount_of(approval.edit.unwrap_or(*args)),
                );
                add(
                    format!("`ask` of {agent} in hour {}", approval.asked_at / HOUR),
                    most_calls,
                    1,
                );
            }
        }
    }
    let passed = sums.into_iter().find(|((_, limit), sum)| sum > limit);
    passed.map_or(Ok(()), |((counter, limit), sum)| Err(format!("{counter} is {sum} of {limit}")))
}

/// Callers that reserve their worst case never overspend.
fn budgets(seen: &Visible) -> Result<(), String> {
    for (run, this) in &seen.runs {
        let used = (this.spent + this.late + this.held_below).tokens + held_by([this]);
        if this.caps.tokens.is_some_and(|cap| used > cap) {
            return Err(format!("run {run} has spent or holds {used}, past its cap: {this:?}"));
        }
    }
    for (account, balance) in &seen.books {
        let is_whole = account.subject.is_none();
        let cap = if is_whole { CAREFUL.hourly_budget } else { CAREFUL.subject_budget };
        if (balance.spent + balance.held).tokens > cap {
            return Err(format!("{account:?} has {balance:?} of {cap}"));
        }
    }
    Ok(())
}

#[test]
fn a_passed_budget_rate_limit_or_total_is_noticed() {
    use crate::model::{Account, Balance, Spend};

    let spent = Spend { tokens: CAREFUL.hourly_budget + 1, ..Spend::default() };
    let books = [(Account::at("a", None, 0), Balance { spent, ..Balance::default() })].into();
    assert!(check(&Visible { books, ..Visible::default() }, &Known::default(), true).is_err());

    let paying = |args, calls| {
        let paid = (0..calls).map(|_| Paid { agent: "a".into(), args, at: 0 }).collect();
        check(&Visible::default(), &Known { paid, ..Known::default() }, true).is_ok()
    };
    let (cheap, dear) = (9, 8);
    assert!(paying(cheap, CAREFUL.hourly_calls) && !paying(cheap, CAREFUL.hourly_calls + 1));
    assert!(paying(dear, 1) && !paying(dear, 2));
}
