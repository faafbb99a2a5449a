//! What the rules say of a call by itself, and weighing that against what came before it.

use std::sync::Arc;
use std::time::Duration;

use super::bundle::{Candidates, Effect};
use super::enforcement::Escalations;
use super::history::{Past, Query, Scope, Truth};
use super::prerequisite::Prerequisite;
use super::{Cause, Evaluation, Quota, Rule, Span, Stage, Violation};
use crate::domain::id::{Id, RunId};
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::domain::tool::{Action, Period};

#[derive(Debug)]
pub struct Assessment {
    /// As they would be dispatched.
    pub args: Json,
    pub(super) stage: Stage,
    /// The one that prevails among those that depend on the call alone.
    pub violation: Option<Violation>,
    pub quotas: Vec<Quota>,
    pub(super) prerequisites: Vec<(Arc<Prerequisite>, Query)>,
    /// The rules of the bundle that may decide the call. `None` if there is no bundle.
    pub(super) candidates: Option<Candidates>,
    pub(super) requires_approval: bool,
    pub(super) escalations: Escalations,
    /// Whether `violation` is of a schema that the run supplied.
    pub(super) by_run_schema: bool,
    pub registered: bool,
    /// Whether a schema was applied.
    pub validated: bool,
    pub safe_result: Option<Json>,
    pub reads_clock: bool,
    pub reads_args: bool,
    /// Whether a condition that reads the context failed.
    pub reads_context: bool,
    pub reads_spend: bool,
    /// Whether blocked content has been taken out of `args`.
    pub is_masked: bool,
    /// Whether a condition ran out of less than the most work, so that it must be assessed again.
    pub needs_more_work: bool,
    /// Whether a later call could be judged by this one's having started.
    pub counts_in_history: bool,
    /// What the agent's shadow rules say of the same call.
    pub shadow: Option<Box<Assessment>>,
}

/// The counters that a call is weighed against.
pub trait Counts {
    /// What a quota's counter stands at. `None` leaves the quota out.
    fn used(&mut self, quota: &Quota) -> Option<u128>;
    fn tokens_spent(&mut self, scope: Scope, past: &Past) -> u64;
    /// The run and its session, which tell whose token bucket a call draws on.
    fn owner(&self) -> (RunId, Option<&str>);
}

/// No counters at all, as a test of a bundle has.
pub struct Uncounted;

impl Counts for Uncounted {
    fn used(&mut self, _: &Quota) -> Option<u128> {
        None
    }

    fn tokens_spent(&mut self, _: Scope, _: &Past) -> u64 {
        0
    }

    fn owner(&self) -> (RunId, Option<&str>) {
        (Id::none(), None)
    }
}

impl Assessment {
    /// Of a call that no rule has looked at.
    pub(super) fn new(args: Json, stage: Stage) -> Self {
        Self {
            args,
            stage,
            violation: None,
            quotas: Vec::new(),
            prerequisites: Vec::new(),
            candidates: None,
            requires_approval: false,
            escalations: Escalations::default(),
            by_run_schema: false,
            registered: false,
            validated: false,
            safe_result: None,
            reads_clock: false,
            reads_args: false,
            reads_context: false,
            reads_spend: false,
            is_masked: false,
            needs_more_work: false,
            counts_in_history: false,
            shadow: None,
        }
    }

    pub(super) fn add_run_schema(&mut self, checked: Result<(), Violation>) {
        self.validated = true;
        let is_blocked = self.violation.as_ref().is_some_and(|own| own.action == Action::Block);
        if let (Err(violation), false) = (checked, is_blocked) {
            (self.violation, self.by_run_schema) = (Some(violation), true);
        }
    }

    /// Whether it, or its shadow, needs the counters that the agent keeps.
    pub fn reads_shared_counters(&self) -> bool {
        self.quotas.iter().any(|quota| quota.span != Span::Run)
            || (self.stage == Stage::Proposed && self.effects().any(|own| own.rate_limit.is_some()))
            || self.shadow.as_ref().is_some_and(|shadow| shadow.reads_shared_counters())
    }

    /// Makes each of many counters count only in the periods that it, or its shadow, is read in.
    pub fn pool_unused_periods(&mut self) {
        let in_shadow = self.shadow.iter_mut().flat_map(|shadow| &mut shadow.quotas);
        let quotas = Vec::from_iter(self.quotas.iter_mut().chain(in_shadow));
        let read = Vec::from_iter(quotas.iter().map(|own| (own.slot.counter, own.span.period())));
        for Quota { slot, .. } in quotas {
            if let Some(pool) = &mut slot.pool {
                pool.takes = Period::ALL.map(|own| !read.contains(&(slot.counter, Some(own))));
            }
        }
    }

    /// Whether its counters could stand otherwise at another moment.
    pub fn is_counted(&self) -> bool {
        !self.quotas.is_empty()
            || self.effects().any(|own| own.rate_limit.is_some() || own.budget.is_some())
    }

    fn effects(&self) -> impl Iterator<Item = &Arc<Effect>> {
        self.candidates.iter().flat_map(Candidates::effects)
    }

    /// Decides the call. It counts nothing: the evaluation says what the call takes.
    pub fn weigh(
        mut self,
        name: &str,
        now: Timestamp,
        past: &mut Past,
        counts: &mut impl Counts,
    ) -> Evaluation {
        assert!(self.shadow.is_none(), "a shadow is weighed against counts of its own");
        assert!(!self.needs_more_work, "it is assessed again before it is weighed");
        let mut violation = self.violation.take();
        for (prerequisite, query) in &self.prerequisites {
            if past.get_mut(query.scope()).answer(query, now) != Truth::Yes {
                self.escalations.note(&prerequisite.enforcement);
                prerequisite.violation(name).raise(&mut violation);
            }
        }
        let mut rivals = Vec::new();
        let effect = self.candidates.take().map(|candidates| {
            let mut answer = |query: &Query| past.get_mut(query.scope()).answer(query, now);
            let effect = candidates.choose(&mut answer, &mut rivals);
            effect.after_spending(|scope| counts.tokens_spent(scope, past))
        });
        if let Some(effect) = effect.as_ref().filter(|_| self.stage == Stage::Proposed) {
            self.quotas.extend(Quota::of_rate_limit(effect, counts.owner()));
        }

        let (mut readings, mut token, mut wait) = (Vec::new(), None, None::<Duration>);
        for quota in &self.quotas {
            let Some(used) = counts.used(quota) else { continue };
            match quota.violation(name, used) {
                Some(exceeded) => {
                    self.escalations.note(&quota.enforcement);
                    exceeded.raise(&mut violation);
                    readings.push(quota.reading(used));
                    wait = wait.or(quota.wait(used));
                }
                None => token = token.or(quota.token(used, now)),
            }
        }

        if let Some(denied) = effect.as_ref().and_then(|effect| effect.violation(name)) {
            denied.raise(&mut violation);
        }
        if self.requires_approval && violation.is_none() {
            let reason = "tool requires human approval for every call".into();
            let cause = Cause::Rule(Rule::RequiresApproval);
            violation = Some(Violation::new(name, Action::Escalate, cause, reason, ""));
        }
        let effects_to_satisfy = match violation {
            Some(_) => effect.iter().cloned().chain(rivals).collect(),
            None => Vec::new(),
        };
        let by_bundle = violation.as_ref().is_some_and(|own| matches!(own.cause, Cause::Bundle(_)));
        let wait = wait.filter(|_| by_bundle);
        Evaluation {
            assessment: self,
            violation,
            effect,
            effects_to_satisfy,
            readings,
            token,
            wait,
            shadow: None,
        }
    }
}
