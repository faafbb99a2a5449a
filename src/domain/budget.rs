//! Caps on steps, tokens and dollars, and what has been spent against them.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::money::Money;

/// `None` is no cap. The same shape says how much is left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub steps: Option<u64>,
    pub tokens: Option<u64>,
    pub usd: Option<Money>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub steps: u64,
    pub tokens: u64,
    pub usd: Money,
}

/// Spend without its steps: what a reservation holds, and what shared budgets cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub tokens: u64,
    pub usd: Money,
}

/// A change of caps. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BudgetEdit {
    pub steps: Option<Option<u64>>,
    pub tokens: Option<Option<u64>>,
    pub usd: Option<Option<Money>>,
}

/// A change to a run's caps, and the conditions on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopUp {
    pub edit: BudgetEdit,
    /// The caps that it was made from. It changes no others.
    pub if_budget: Option<Budget>,
    /// Whether it may lower a running run's cap to what is spent already.
    pub may_halt: bool,
}

impl From<BudgetEdit> for TopUp {
    fn from(edit: BudgetEdit) -> Self {
        Self { edit, if_budget: None, may_halt: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cap {
    Steps,
    Tokens,
    Usd,
}

/// Whose budget it is, when it is not the run's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Agent,
    Subject,
    Ancestor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HaltReason {
    KillSwitch,
    BudgetSteps,
    BudgetTokens,
    BudgetUsd,
    Manual,
    /// A step's cost or tokens are unknown, and it has a cap on them.
    UnpricedUsage,
    Deadline,
    Parent,
    /// An ancestor halted at one of its caps, or at a step that it could not count against one.
    ParentAtCap,
    Shared(Cap, Scope),
}

impl Cap {
    pub fn name(self) -> &'static str {
        match self {
            Self::Steps => "max_steps",
            Self::Tokens => "max_tokens",
            Self::Usd => "max_usd",
        }
    }

    pub fn halt(self, scope: Option<Scope>) -> HaltReason {
        match (self, scope) {
            (_, Some(scope)) => HaltReason::Shared(self, scope),
            (Self::Steps, None) => HaltReason::BudgetSteps,
            (Self::Tokens, None) => HaltReason::BudgetTokens,
            (Self::Usd, None) => HaltReason::BudgetUsd,
        }
    }
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Subject, Self::Ancestor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Subject => "subject",
            Self::Ancestor => "ancestor",
        }
    }
}

impl HaltReason {
    /// One for each name.
    pub const ALL: [Self; 8] = [
        Self::KillSwitch,
        Self::BudgetSteps,
        Self::BudgetTokens,
        Self::BudgetUsd,
        Self::Manual,
        Self::UnpricedUsage,
        Self::Deadline,
        Self::Parent,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::KillSwitch => "kill_switch",
            Self::BudgetSteps => "budget_steps",
            Self::BudgetTokens => "budget_tokens",
            Self::BudgetUsd => "budget_usd",
            Self::Manual => "manual",
            Self::UnpricedUsage => "unpriced_usage",
            Self::Deadline => "deadline_exceeded",
            Self::Parent | Self::ParentAtCap => "parent",
            Self::Shared(cap, _) => cap.halt(None).name(),
        }
    }

    pub fn scope(self) -> Option<Scope> {
        match self {
            Self::Shared(_, scope) => Some(scope),
            Self::ParentAtCap => Some(Scope::Ancestor),
            _ => None,
        }
    }

    /// Whether more budget would have let the run go on.
    pub fn is_cap(self) -> bool {
        self.scope().is_some()
            || matches!(self, Self::BudgetSteps | Self::BudgetTokens | Self::BudgetUsd)
    }
}

impl Spend {
    pub const ONE_STEP: Self = Self { steps: 1, tokens: 0, usd: Money::from_units(0) };

    pub fn plus(self, more: Self) -> Self {
        Self { steps: self.steps + more.steps, ..self.cost().plus(more.cost()).into() }
    }

    pub fn cost(self) -> Cost {
        Cost { tokens: self.tokens, usd: self.usd }
    }
}

impl From<Cost> for Spend {
    fn from(Cost { tokens, usd }: Cost) -> Self {
        Self { steps: 0, tokens, usd }
    }
}

impl Cost {
    pub fn plus(self, more: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(more.tokens), usd: self.usd.plus(more.usd) }
    }

    pub fn covers(self, part: Self) -> bool {
        self.tokens >= part.tokens && self.usd >= part.usd
    }

    /// Never below zero, since recovery must take any stored data. Commands assert `covers` first.
    pub fn minus(self, less: Self) -> Self {
        Self { tokens: self.tokens.saturating_sub(less.tokens), usd: self.usd.minus(less.usd) }
    }
}

impl BudgetEdit {
    pub fn applied_to(self, old: Budget) -> Budget {
        Budget {
            steps: self.steps.unwrap_or(old.steps),
            tokens: self.tokens.unwrap_or(old.tokens),
            usd: self.usd.unwrap_or(old.usd),
        }
    }
}

impl Budget {
    /// The first cap that `spent` has reached.
    pub fn reached_by(&self, spent: Spend) -> Option<Cap> {
        self.first_cap(spent.into(), Ordering::is_ge)
    }

    /// The first cap that `spent` has gone past.
    pub fn passed_by(&self, spent: Spend) -> Option<Cap> {
        self.first_cap(spent.into(), Ordering::is_gt)
    }

    pub fn left_after(&self, spent: Spend) -> Self {
        Self {
            steps: self.steps.map(|cap| cap.saturating_sub(spent.steps)),
            tokens: self.tokens.map(|cap| cap.saturating_sub(spent.tokens)),
            usd: self.usd.map(|cap| cap.minus(spent.usd)),
        }
    }

    /// These caps, with `defaults` where there is none.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            steps: self.steps.or(defaults.steps),
            tokens: self.tokens.or(defaults.tokens),
            usd: self.usd.or(defaults.usd),
        }
    }

    /// The first cap that is higher than the same one in `limits`.
    pub fn first_above(&self, limits: &Self) -> Option<Cap> {
        limits.first_cap(*self, Ordering::is_gt)
    }

    fn first_cap(&self, amounts: Self, is_over: fn(Ordering) -> bool) -> Option<Cap> {
        fn compare<T: Ord>(amount: Option<T>, cap: Option<T>) -> Option<Ordering> {
            Some(amount?.cmp(&cap?))
        }
        let orders = [
            (Cap::Steps, compare(amounts.steps, self.steps)),
            (Cap::Tokens, compare(amounts.tokens, self.tokens)),
            (Cap::Usd, compare(amounts.usd, self.usd)),
        ];
        orders.into_iter().find_map(|(cap, order)| is_over(order?).then_some(cap))
    }
}

impl From<Spend> for Budget {
    fn from(Spend { steps, tokens, usd }: Spend) -> Self {
        Self { steps: Some(steps), tokens: Some(tokens), usd: Some(usd) }
    }
}
