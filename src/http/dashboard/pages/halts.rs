//! Why a run has stopped, and what still keeps it from going on.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{agent, runs};
use crate::domain::budget::{Budget, Cap, HaltReason, Scope, Spend};
use crate::domain::execution::DispatchFailure;
use crate::domain::run::{LabelledRun, Run, Status};
use crate::domain::spending::Standing;
use crate::http::ApiError;
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::notice;
use crate::http::dashboard::visit::Visit;

/// What stands in a run's way at present.
#[derive(Default)]
pub struct Obstacles {
    /// For a run that could be resumed: the caps that it has reached. They may have changed since it halted.
    binding: Vec<HaltReason>,
    /// The URL that an execution's latest dispatch was sent to, and why that failed.
    dispatch: Option<(String, String)>,
}

/// Whether it halted for a reason that a top-up can lift.
pub fn may_resume(run: &Run) -> bool {
    let can_lift = |reason: HaltReason| reason.is_cap() || reason == HaltReason::UnpricedUsage;
    run.execution.is_none() && run.status.halt_reason().is_some_and(can_lift)
}

/// Every cap that `spent` has reached.
pub fn reached(caps: Budget, spent: Spend) -> impl Iterator<Item = Cap> {
    let none = Budget::default();
    let alone = [
        Budget { steps: caps.steps, ..none },
        Budget { tokens: caps.tokens, ..none },
        Budget { usd: caps.usd, ..none },
    ];
    alone.into_iter().filter_map(move |cap| cap.reached_by(spent))
}

impl Obstacles {
    pub async fn of(visit: &Visit, run: &Run) -> Result<Self, ApiError> {
        if may_resume(run) {
            return Ok(Self { binding: binding(visit, run).await?, dispatch: None });
        }
        if run.execution.is_none() || run.status == Status::Completed {
            return Ok(Self::default());
        }
        let incidents = visit.engine.incidents(visit.caller.may()?, run.id, 0..0).await?;
        let dispatch = match &incidents.dispatch_failure {
            Some(failure) => Some((url_of(visit, run, failure).await?, failure.cause.clone())),
            None => None,
        };
        Ok(Self { dispatch, ..Self::default() })
    }

    pub fn is_clear(&self) -> bool {
        self.binding.is_empty()
    }

    pub fn notices(&self, visit: &Visit, LabelledRun { run, labels }: &LabelledRun) -> Markup {
        let is_exhausted =
            run.execution.is_some() && labels.summary.as_deref() == Some("dispatch_exhausted");
        let delivery = html! {
            @if is_exhausted { "Its attempts to reach the agent are used up. " }
            @match &self.dispatch {
                Some((url, cause)) => {
                    "The latest dispatch, to " code { (text(url, 400)) } ", failed: " (text(cause, 400))
                }
                None => "The agent took the last one, and did not report back within its lease.",
            }
        };
        html! {
            @let is_idle = run.shares().is_conversation && run.status == Status::Completed;
            @if run.is_running() || may_resume(run) || is_idle { (agent::kill_notice(visit, run.agent)) }
            @if is_idle {
                @let words = "A later turn of this conversation reopens it, with the same facts and spend.";
                (notice("plain", Icon::Pause, words, html! {}))
            }
            @if let Some(reason) = run.status.halt_reason() { (self.halt(run, reason)) }
            @if is_exhausted || self.dispatch.is_some() {
                (notice("bad", Icon::Send, delivery, html! {}))
            }
            @if let Some(summary) = labels.summary.as_ref().filter(|_| !is_exhausted) {
                (notice("plain", Icon::Flag, prose(summary, 1000), html! {}))
            }
        }
    }

    fn halt(&self, run: &Run, first: HaltReason) -> Markup {
        let same = self.binding.iter().find(|reason| why_halted(**reason) == why_halted(first));
        let reason =
            if may_resume(run) { same.or(self.binding.first()).copied() } else { Some(first) };
        let Some(reason) = reason else {
            let words = "Halted, but nothing stops it any longer. It waits to be resumed.";
            return notice("warn", Icon::Pause, words, html! {});
        };
        let words = html! {
            (why_halted(reason)) " " code.rule { (reason.name()) }
            @if may_resume(run) && same.is_none() { " What first halted it no longer does." }
            @if let Some(scope) = reason.scope().filter(|_| may_resume(run)) { " " (remedy(run, scope)) }
            @for other in self.apart_from(reason) { " It has also reached " (other) "." }
        };
        notice("bad", Icon::Power, words, html! {})
    }

    /// Lifting one cap does not resume a run that has reached others.
    fn apart_from(&self, told: HaltReason) -> BTreeSet<&'static str> {
        let mut others = BTreeSet::from_iter(self.binding.iter().copied().filter_map(cap_name));
        others.retain(|name| Some(*name) != cap_name(told));
        others
    }
}

/// Only an admin is given it whole.
async fn url_of(visit: &Visit, run: &Run, failure: &DispatchFailure) -> Result<String, ApiError> {
    let agent = run.agent.to_string();
    let tried = visit.engine.agent_version(visit.caller, &agent, failure.agent_version).await?;
    Ok(tried.agent.settings.endpoint.map(|endpoint| endpoint.url).unwrap_or_default())
}

async fn binding(visit: &Visit, run: &Run) -> Result<Vec<HaltReason>, ApiError> {
    // Resuming counts what was spent while it was stopped.
    let spent = run.spent.plus(run.late.cost().into());
    let mut binding = Vec::from_iter(reached(run.budget, spent).map(|cap| cap.halt(None)));
    let was_unpriced = run.status.halt_reason() == Some(HaltReason::UnpricedUsage);
    if was_unpriced && run.shares().unpriced_steps != Some(0) {
        binding.push(HaltReason::UnpricedUsage);
    }
    binding.extend(shared_budgets_reached(visit, run).await?);
    for id in &run.shares().ancestors {
        match visit.engine.run(visit.caller, *id).await {
            Ok(LabelledRun { run: ancestor, .. }) => {
                binding.extend(ancestor.status.passed_down());
                let caps = reached(ancestor.budget, ancestor.spent);
                binding.extend(caps.map(|cap| cap.halt(Some(Scope::Ancestor))));
                binding.extend(shared_budgets_reached(visit, &ancestor).await?);
            }
            Err(error) if error.is_not_found() => binding.push(HaltReason::Parent),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(binding)
}

async fn shared_budgets_reached(visit: &Visit, run: &Run) -> Result<Vec<HaltReason>, ApiError> {
    let used_up = agent::used_up(visit, run.agent, run.shares().subject.clone()).await?;
    let reason = |(standing, cap): (Standing, Cap)| {
        cap.halt(Some(if standing.budget.per_subject { Scope::Subject } else { Scope::Agent }))
    };
    Ok(used_up.into_iter().map(reason).collect())
}

fn cap_name(reason: HaltReason) -> Option<&'static str> {
    Some(match reason {
        HaltReason::BudgetSteps => "its cap on steps",
        HaltReason::BudgetTokens => "its cap on tokens",
        HaltReason::BudgetUsd => "its cap on spend",
        HaltReason::Shared(_, Scope::Agent) => "a budget that its agent's runs share",
        HaltReason::Shared(_, Scope::Subject) => "the budget for its subject",
        HaltReason::Shared(_, Scope::Ancestor) | HaltReason::ParentAtCap => {
            "the cap of a run above it"
        }
        _ => return None,
    })
}

fn why_halted(reason: HaltReason) -> String {
    let words = match reason {
        HaltReason::KillSwitch => "Halted by its agent's kill switch.",
        HaltReason::Manual => "Halted on request.",
        HaltReason::UnpricedUsage => {
            "Halted: a step had no price, or no count of tokens, and a cap applies."
        }
        HaltReason::Deadline => "Halted at its deadline.",
        HaltReason::Parent => "Halted because a run above it stopped.",
        cap => return format!("Halted at {}.", cap_name(cap).unwrap_or(cap.name())),
    };
    words.into()
}

/// For a run that met a cap which is not its own.
fn remedy(run: &Run, scope: Scope) -> Markup {
    html! {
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
