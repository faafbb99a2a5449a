//! Budgets: a run's own, its ancestors' and those that an agent's runs share, and holds on them.

use std::ops::{Add, AddAssign, SubAssign};

use checkrein::domain::budget::{Cap, HaltReason, Scope};
use checkrein::domain::run::Status;

use super::{DAY, HOUR, Millis, State, Ticket};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spend {
    pub steps: u64,
    pub tokens: u64,
    /// Each hold and most steps cost their ticket, so a sum shows which of them it counts.
    pub money: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caps {
    pub steps: Option<u64>,
    pub tokens: Option<u64>,
    pub money: Option<u64>,
}

/// An agent's budget is hourly, and a subject's daily.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub agent: String,
    pub subject: Option<String>,
    pub starts_at: Millis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    pub spent: Spend,
    pub held: Spend,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub cost: Spend,
    pub expires_at: Millis,
    pub lapsed: bool,
}

/// A budget, and the reason with which reaching it halts a run.
pub struct Ceiling {
    pub caps: Caps,
    pub balance: Balance,
    reason: fn(Cap) -> HaltReason,
}

impl Spend {
    pub const ONE_STEP: Self = Self { steps: 1, tokens: 0, money: 0 };

    pub fn cost(self) -> Self {
        Self { steps: 0, ..self }
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, Self { steps, tokens, money }: Self) -> Self {
        Self { steps: self.steps + steps, tokens: self.tokens + tokens, money: self.money + money }
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl SubAssign for Spend {
    fn sub_assign(&mut self, less: Self) {
        self.steps -= less.steps;
        self.tokens -= less.tokens;
        self.money -= less.money;
    }
}

impl Account {
    pub fn at(agent: &str, subject: Option<&str>, now: Millis) -> Self {
        let starts_at = now - now % if subject.is_some() { DAY } else { HOUR };
        Self { agent: agent.into(), subject: subject.map(Into::into), starts_at }
    }

    fn has_owner_of(&self, other: &Self) -> bool {
        self.agent == other.agent && self.subject == other.subject
    }
}

impl Ceiling {
    pub fn halt_after(&self, more: Spend) -> Option<HaltReason> {
        let spent = self.balance.spent + more;
        let steps = self.caps.steps.filter(|cap| spent.steps >= *cap).map(|_| Cap::Steps);
        let tokens = self.caps.tokens.filter(|cap| spent.tokens >= *cap).map(|_| Cap::Tokens);
        let money = self.caps.money.filter(|cap| spent.money >= *cap).map(|_| Cap::Usd);
        steps.or(tokens).or(money).map(self.reason)
    }

    pub fn has_room_for(&self, cost: Spend) -> bool {
        let Balance { spent, held } = self.balance;
        let total = spent + held + cost;
        self.caps.tokens.is_none_or(|cap| total.tokens <= cap)
            && self.caps.money.is_none_or(|cap| total.money <= cap)
    }
}

/// When two budgets that runs share are reached at once, either may name the reason.
pub fn plain(status: Status) -> Status {
    match status {
        Status::Halted(HaltReason::Shared(_, Scope::Agent | Scope::Subject)) => {
            Status::Halted(HaltReason::Shared(Cap::Tokens, Scope::Agent))
        }
        other => other,
    }
}

pub fn is_cap(reason: HaltReason) -> bool {
    use HaltReason::{BudgetSteps, BudgetTokens, BudgetUsd, ParentAtCap, Shared};
    matches!(reason, BudgetSteps | BudgetTokens | BudgetUsd | ParentAtCap | Shared(..))
}

impl State {
    /// With their caps.
    pub fn accounts(
        &self,
        agent: &str,
        subject: Option<&str>,
        now: Millis,
    ) -> Vec<(Account, Caps)> {
        let of = &self.visible.agents[agent];
        let account = |subject, tokens, money| {
            (Account::at(agent, subject, now), Caps { steps: None, tokens: Some(tokens), money })
        };
        let whole = of.hourly_budget.map(|tokens| account(None, tokens, of.hourly_money));
        let own = subject.and(of.subject_budget).map(|tokens| account(subject, tokens, None));
        whole.into_iter().chain(own).collect()
    }

    /// Those that any of `runs` spends from, each once.
    pub fn accounts_of(&self, runs: &[Ticket], now: Millis) -> Vec<(Account, Caps)> {
        let runs = runs.iter().map(|run| &self.visible.runs[run]);
        let all = runs.flat_map(|run| self.accounts(&run.agent, run.subject.as_deref(), now));
        let mut all: Vec<_> = all.collect();
        all.sort();
        all.dedup();
        all
    }

    pub fn own_ceiling(&self, run: Ticket) -> Ceiling {
        let run = &self.visible.runs[&run];
        let held = run.holds.values().fold(run.held_below, |sum, hold| sum + hold.cost);
        let reason = |cap| match cap {
            Cap::Steps => HaltReason::BudgetSteps,
            Cap::Tokens => HaltReason::BudgetTokens,
            Cap::Usd => HaltReason::BudgetUsd,
        };
        let spent = run.spent + run.late.cost();
        Ceiling { caps: run.caps, balance: Balance { spent, held }, reason }
    }

    pub fn ceilings_above(&self, above: &[Ticket], accounts: Vec<(Account, Caps)>) -> Vec<Ceiling> {
        let of_ancestor = |run: &Ticket| Ceiling {
            reason: match self.visible.runs[run].status {
                Status::Running => |_| HaltReason::ParentAtCap,
                _ => |cap| HaltReason::Shared(cap, Scope::Ancestor),
            },
            ..self.own_ceiling(*run)
        };
        let of_account = |(account, caps)| Ceiling {
            caps,
            balance: self.visible.books.get(&account).copied().unwrap_or_default(),
            reason: |_| HaltReason::Shared(Cap::Tokens, Scope::Agent),
        };
        above.iter().map(of_ancestor).chain(accounts.into_iter().map(of_account)).collect()
    }

    /// Every budget that a run spends from but its own.
    pub fn shared_ceilings(&self, run: Ticket, now: Millis) -> Vec<Ceiling> {
        let line = self.line(run);
        self.ceilings_above(&line[1..], self.accounts_of(&line, now))
    }

    pub fn caps_money(&self, run: Ticket, now: Millis) -> bool {
        let mut ceilings =
            self.shared_ceilings(run, now).into_iter().chain([self.own_ceiling(run)]);
        ceilings.any(|ceiling| ceiling.caps.money.is_some())
    }

    /// Why a run must halt once it has spent this much more.
    pub fn halt_after(&self, run: Ticket, more: Spend, now: Millis) -> Option<HaltReason> {
        self.halt_after_settling(run, more, &[], now)
    }

    /// What settles a hold is spent in the hold's hour and day, and not in any that began since.
    pub fn halt_after_settling(
        &self,
        run: Ticket,
        more: Spend,
        held_in: &[Account],
        now: Millis,
    ) -> Option<HaltReason> {
        let line = self.line(run);
        let (spared, charged) =
            self.accounts_of(&line, now).into_iter().partition(|(account, _)| {
                held_in.iter().any(|held| held.has_owner_of(account) && held != account)
            });
        let reached = |above, accounts, more| {
            self.ceilings_above(above, accounts).iter().find_map(|it| it.halt_after(more))
        };
        let shared =
            || reached(&line[1..], charged, more).or(reached(&[], spared, Spend::default()));
        (self.is_killed(&[run]).then_some(HaltReason::KillSwitch))
            .or_else(|| self.own_ceiling(run).halt_after(more))
            .or_else(|| self.is_killed(&line[1..]).then_some(HaltReason::Parent))
            .or_else(|| self.passed_down(&line[1..]))
            .or_else(shared)
    }

    /// Why a run that is running must halt now.
    pub fn brake(&self, run: Ticket, now: Millis) -> Option<HaltReason> {
        let is_running = self.visible.runs[&run].status == Status::Running;
        self.halt_after(run, Spend::default(), now).filter(|_| is_running)
    }

    pub fn hold(&mut self, run: Ticket, ticket: Ticket, hold: Hold, now: Millis) {
        let line = self.line(run);
        let accounts: Vec<_> = self.accounts_of(&line, now).into_iter().map(|it| it.0).collect();
        for account in &accounts {
            self.balance(account).held += hold.cost;
        }
        self.held_in.insert(ticket, accounts);
        self.write(run, now).holds.insert(ticket, hold);
        line[1..].iter().for_each(|above| self.write(*above, now).held_below += hold.cost);
    }

    /// Gives the accounts that it was held in, if it was open.
    pub fn release(&mut self, run: Ticket, ticket: Ticket, now: Millis) -> Option<Vec<Account>> {
        let Hold { cost, .. } = self.run(run).ok()?.holds.remove(&ticket)?;
        self.write(run, now);
        self.line(run)[1..].iter().for_each(|above| self.write(*above, now).held_below -= cost);
        let accounts = self.held_in.remove(&ticket)?;
        accounts.iter().for_each(|account| self.balance(account).held -= cost);
        Some(accounts)
    }

    /// Enters a step's spend everywhere. Where it settles a hold, that decides the hour and day.
    pub fn charge(&mut self, run: Ticket, spend: Spend, mut accounts: Vec<Account>, now: Millis) {
        let line = self.line(run);
        for (account, _) in self.accounts_of(&line, now) {
            if !accounts.iter().any(|it| it.has_owner_of(&account)) {
                accounts.push(account);
            }
        }
        accounts.iter().for_each(|account| self.balance(account).spent += spend.cost());
        for member in line {
            let (halt, this) =
                (self.own_ceiling(member).halt_after(spend), self.write(member, now));
            let counts_below = member != run && this.status == Status::Completed;
            let counts = this.status == Status::Running || counts_below;
            *(if counts { &mut this.spent } else { &mut this.late }) += spend;
            if let Some(reason) = halt.filter(|_| member != run) {
                self.halt(member, reason, now);
            }
        }
    }

    pub fn lapse(&mut self, run: Ticket, now: Millis) {
        let holds = self.run(run).unwrap().holds.values_mut();
        holds.for_each(|hold| hold.lapsed |= hold.expires_at <= now);
    }

    fn balance(&mut self, account: &Account) -> &mut Balance {
        self.visible.books.entry(account.clone()).or_default()
    }
}
