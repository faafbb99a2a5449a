//! Bars of what has been spent and held against each cap: a run's own, and its agent's.

use maud::{Markup, html};

use super::{agent, runs};
use crate::domain::access::Administer;
use crate::domain::budget::{Budget, Cost, HaltReason, Scope};
use crate::domain::money::Money;
use crate::domain::run::Run;
use crate::domain::spending::{SharedBudget, Standing};
use crate::http::dashboard::parts::format::{ago, count, counted, dollars, usd, words};
use crate::http::dashboard::parts::forms::{Field, problem};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, meter};
use crate::http::dashboard::visit::Visit;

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
fn gauges(spent: Cost, [reserved, presumed]: [Cost; 2], caps: Budget) -> [Markup; 2] {
    let of = |name, amount: fn(Cost) -> Amount, cap| {
        let holds = [("presumed", amount(presumed)), ("reserved", amount(reserved))];
        gauge(name, amount(spent), &holds, cap)
    };
    [
        of("Tokens", |cost| whole(cost.tokens), caps.tokens.map(whole)),
        of("Spend", |cost| money(cost.usd), caps.usd.map(money)),
    ]
}

pub fn of_run(visit: &Visit, run: &Run) -> Markup {
    let Run { budget, spent, late, .. } = run;
    let content = html! {
        .padded {
            (gauge("Steps", whole(spent.steps), &[], budget.steps.map(whole)))
            @for bar in gauges(spent.cost(), [run.reserved(), run.presumed()], *budget) { (bar) }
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
            @if visit.may::<Administer>() { (top_up(visit, run)) }
        }
    };
    card("Budget", html! {}, content)
}

fn top_up(visit: &Visit, run: &Run) -> Markup {
    let reason = run.status.halt_reason();
    let resumes = reason.is_some_and(HaltReason::is_cap) && run.execution.is_none();
    let caps = [
        ("max_steps", "Steps", run.budget.steps.map(|cap| cap.to_string())),
        ("max_tokens", "Tokens", run.budget.tokens.map(|cap| cap.to_string())),
        ("max_usd", "Dollars", run.budget.usd.map(|cap| cap.to_string())),
    ];
    html! {
        @if run.is_running() || resumes {
            details.edit id="top-up" {
                summary { @if resumes { "Top up and resume" } @else { "Change the caps" } }
                form.stack data-call={ "POST /agent-runs/" (run.id.to_string()) "/budget" }
                    method="dialog" data-then=(visit.path) data-if-changed data-shared {
                    @if let Some(scope) = reason.and_then(HaltReason::scope) {
                        p.hint { (lift_first(run, scope)) }
                    }
                    // What is being typed outlasts the run reaching its cap.
                    .stack data-keep {
                        @for (name, label, cap) in &caps {
                            (Field { name, label, hint: "", json: cap.as_deref() }.number("No cap"))
                        }
                        (problem())
                    }
                    button.button.primary { @if resumes { "Save and resume" } @else { "Save" } }
                }
            }
        }
    }
}

/// For a run that met a cap which is not its own.
fn lift_first(run: &Run, scope: Scope) -> Markup {
    html! {
        "Its own caps did not stop it. "
        @match (scope, run.parent()) {
            (Scope::Ancestor, Some(parent)) => {
                "First top up the runs above it, from " (runs::link(parent)) "."
            }
            _ => {
                "First raise "
                a href={ (agent::path(run.agent)) "/settings" } { "the shared budget" }
                ", or wait until it renews."
            }
        }
    }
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
                    @if own.len() > SUBJECTS_SHOWN { p.hint { "These have spent most." } }
                }
            };
            (card(&format!("{} {whose}", words(budget.period.name())), renewal, content))
        }
    }
}

fn shared(Standing { budget, subject, balance, .. }: &Standing) -> Markup {
    let [tokens, spend] = gauges(balance.spent, [balance.held, Cost::default()], budget.caps);
    html! {
        .part {
            @if let Some(subject) = subject { h3 { (text(subject, 60)) } }
            @if budget.caps.tokens.is_some() { (tokens) }
            @if budget.caps.usd.is_some() { (spend) }
        }
    }
}
