//! Bars of what has been spent and held against each cap: a run's own, and its agent's.

use maud::{Markup, html};

use crate::domain::budget::{Budget, Cost};
use crate::domain::money::Money;
use crate::domain::run::Run;
use crate::domain::spending::{SharedBudget, Standing};
use crate::http::dashboard::parts::format::{ago, count, counted, dollars, spend, usd, words};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, meter};

/// For each budget that every subject has.
const SUBJECTS_SHOWN: usize = 5;

/// A size for a bar, and how to say it.
type Amount = (f64, String);

fn whole(number: u64) -> Amount {
    (number as f64, count(number))
}

fn money(amount: Money) -> Amount {
    (dollars(amount), usd(amount))
}

/// `holds` are by kind.
fn gauge(name: &str, spent: Amount, holds: &[(&str, Amount)], cap: Option<Amount>) -> Markup {
    let holds = Vec::from_iter(holds.iter().filter(|(_, (size, _))| *size > 0.0));
    let shares = holds.iter().map(|(kind, (size, _))| (*kind, *size));
    let shares = Vec::from_iter([("spent", spent.0)].into_iter().chain(shares));
    html! {
        .gauge {
            span { (name) }
            span {
                strong { (spent.1) }
                @if let Some((_, cap)) = &cap { " of " (cap) } @else { " · no cap" }
            }
            @if let Some((cap, _)) = cap { (meter(cap, &shares)) }
            @if !holds.is_empty() {
                ul.legend {
                    @for (kind, (_, said)) in holds { li class=(kind) { (said) " " (kind) } }
                }
            }
        }
    }
}

/// Of tokens, and of dollars.
fn gauges(
    spent: Cost,
    lacks_prices: bool,
    [reserved, presumed]: [Cost; 2],
    caps: Budget,
) -> [Markup; 2] {
    let holds = |amount: fn(Cost) -> Amount| {
        [("presumed", amount(presumed)), ("reserved", amount(reserved))]
    };
    let (tokens, cost) =
        (whole(spent.tokens), (dollars(spent.usd), spend(spent.usd, lacks_prices)));
    [
        gauge("Tokens", tokens, &holds(|cost| whole(cost.tokens)), caps.tokens.map(whole)),
        gauge("Spend", cost, &holds(|cost| money(cost.usd)), caps.usd.map(money)),
    ]
}

pub fn of_run(run: &Run) -> Markup {
    let Run { budget, spent, late, .. } = run;
    let content = html! {
        .padded {
            (gauge("Steps", whole(spent.steps), &[], budget.steps.map(whole)))
            @let holds = [run.reserved(), run.presumed()];
            @for bar in gauges(spent.cost(), run.has_unpriced_steps(), holds, *budget) { (bar) }
            @if run.has_unpriced_steps() {
                p.hint.alarm { "Some steps have no price, so it has spent more than this." }
            }
            @if run.presumed() != Cost::default() {
                p.hint { "Presumed spend was reserved, and never settled or released." }
            }
            @if run.shares().has_children { p.hint { "Its children's spend is included." } }
            @if late.steps > 0 {
                p.hint {
                    "While it was stopped: " (counted(late.steps, "step")) ", "
                    (counted(late.tokens, "token")) ", " (usd(late.usd)) "."
                }
            }
        }
    };
    card("Budget", html! {}, content)
}

/// Nothing, if the agent has no budgets across runs.
pub fn of_agent(budgets: &[SharedBudget], standings: &[Standing]) -> Markup {
    html! {
        @for budget in budgets {
            @let own = Vec::from_iter(standings.iter().filter(|one| one.budget == *budget));
            @let whose = if budget.per_subject { "for each subject" } else { "budget" };
            @let renewal = html! {
                @if let Some(one) = own.first() { span.faint { "Renews " (ago(one.ends_at)) } }
            };
            @let content = html! {
                .padded {
                    @for standing in own.iter().take(SUBJECTS_SHOWN) { (shared(standing)) }
                    @if own.is_empty() { p.hint { "No subject has spent yet." } }
                    @if own.len() > SUBJECTS_SHOWN { p.hint { "These are nearest their cap." } }
                }
            };
            (card(&format!("{} {whose}", words(budget.period.name())), renewal, content))
        }
    }
}

fn shared(Standing { budget, subject, balance, .. }: &Standing) -> Markup {
    let [tokens, spend] =
        gauges(balance.spent, false, [balance.held, Cost::default()], budget.caps);
    html! {
        .part {
            @if let Some(subject) = subject { h3 { (text(subject, 60)) } }
            @if budget.caps.tokens.is_some() { (tokens) }
            @if budget.caps.usd.is_some() { (spend) }
        }
    }
}
