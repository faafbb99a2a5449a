//! Reading a run's trace as the calls that were made, and assessing each.

use foldhash::HashMap;

use super::counts::Side;
use super::{Reach, Skip};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::counter::{Counted, Slot};
use crate::domain::execution::{INDETERMINATE_RULE, Ledger};
use crate::domain::guard::history::{CallEvent, Entry, History};
use crate::domain::guard::{
    Assessment, CallKind, Cause, Proposal, Quota, RATE_LIMITED, Rule, RuleSet, Stage, ToolCall,
    Uncounted,
};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::run::{Permit, Run};
use crate::domain::step::{GuardRecord, Position, Source, Step, StepKind};
use crate::domain::time::Timestamp;

/// Something that happened in a run. `set` is the position of a rule set.
pub(super) enum Due {
    Call(Box<RecordedCall>),
    Tokens(u64),
    Entries { set: usize, entries: Vec<Entry>, dated: Timestamp },
    Returned { set: usize, side: Side, slot: Slot },
    Taken { set: usize, side: Side, slot: Slot },
}

pub(super) struct RecordedCall {
    pub step_index: u64,
    pub name: String,
    /// `None` if it was allowed.
    pub record: Option<GuardRecord>,
    /// A call that cannot be judged again still counts as it was decided.
    pub skip: Option<Skip>,
    /// It was logged with no note of when it had been guarded.
    pub undated: bool,
    pub review: Option<Review>,
    /// For each rule set.
    pub sets: Vec<(Assessment, Judged)>,
}

/// What a call adds to one rule set's counts, besides its quotas.
pub(super) struct Judged {
    pub started: Vec<Entry>,
    pub started_as_approved: Vec<Entry>,
    /// If an approver edited it: the totals that it took from then on.
    pub edited: Option<Vec<Slot>>,
}

/// What came of a call's approval.
pub(super) struct Review {
    /// When it was refused or edited.
    pub changed_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    /// Whether it counted toward a total at the time.
    pub had_total: bool,
}

pub struct RunReader<'a> {
    rule_sets: Vec<&'a RuleSet>,
    run: RunId,
    reach: Reach,
    has_bundle: bool,
    /// For an execution: the kinds of its steps that asked for approval, by their index.
    gates: Option<HashMap<u64, CallKind>>,
    /// An execution's calls that have no outcome yet, by their index.
    running: HashMap<u64, CallEvent>,
    happened: Vec<(Timestamp, Position, Due)>,
    skipped: [(Skip, u64); 2],
}

impl RecordedCall {
    /// Whether its place among other calls makes no difference.
    pub fn stands_alone(&self) -> bool {
        let counts = |own: &Assessment| own.depends_on_past() || own.counts_in_history;
        !self.sets.iter().any(|(assessment, _)| counts(assessment))
    }
}

impl<'a> RunReader<'a> {
    pub(super) fn new(run: &Run, rule_sets: Vec<&'a RuleSet>, reach: Reach) -> Self {
        Self {
            has_bundle: rule_sets.iter().any(|rules| rules.bundle.is_some()),
            rule_sets,
            run: run.id,
            reach,
            gates: None,
            running: HashMap::default(),
            happened: Vec::new(),
            skipped: [(Skip::RanAsApproved, 0), (Skip::NotLogged, 0)],
        }
    }

    /// For an execution, before its steps.
    pub fn read_ledger(&mut self, ledger: &Ledger) {
        let gated = ledger.steps().iter().filter(|step| step.approval.is_some());
        self.gates = Some(gated.map(|step| (step.call.args_at, step.call.kind)).collect());
        self.skipped[1].1 += ledger.rate_limited;
    }

    /// For a call that was allowed and never logged.
    pub fn read_permit(&mut self, permit: Permit) {
        let (position, Permit { tool_name, args, at, .. }) = (permit.position(), permit);
        let call = ToolCall { tool_name, args: Some(args), context: None };
        let call = RecordedCall {
            skip: Some(Skip::NotLogged),
            ..self.assess(position.step, call, CallKind::Tool, at, None)
        };
        self.happened.push((at, position, Due::Call(Box::new(call))));
    }

    /// `approval` finds the one that the step asked for.
    pub fn read_step<E>(
        &mut self,
        index: u64,
        step: &Step,
        approval: impl FnOnce() -> Result<Option<Approval>, E>,
    ) -> Result<(), E> {
        let (report, logged) = (&step.report, Position::of_step(index));
        if let Some((kind, name)) = self.kind_of(index, step).zip(report.tool_name.clone()) {
            let (args, context) = (report.input.clone(), report.context.clone());
            let call = ToolCall { tool_name: name, args, context };
            if self.gates.is_some() && self.remembers(kind, &call.tool_name) {
                self.running.insert(index, started(&call, kind, step.at));
            }
            match &step.source {
                Source::Guard(record) => {
                    let approval = approval()?;
                    let mut call = self.assess(index, call, kind, step.at, approval.as_ref());
                    call.skip = self.why_not_again(record).or(call.skip.filter(is_about_args));
                    call.record = Some(GuardRecord::clone(record));
                    self.happened.push((step.at, logged, Due::Call(Box::new(call))));
                }
                // The step that asked for the approval stands for the call.
                Source::Client { .. } if report.approval.is_some() => self.skipped[0].1 += 1,
                Source::Client { allowed_at, position } if self.is_judged(kind, &call) => {
                    let at = allowed_at.unwrap_or(step.at);
                    let undated = self.gates.is_none() && allowed_at.is_none();
                    let call = RecordedCall { undated, ..self.assess(index, call, kind, at, None) };
                    self.happened.push((at, position.unwrap_or(logged), Due::Call(Box::new(call))));
                }
                _ => {}
            }
        } else if step.guard_record().is_some() || report.kind == StepKind::ToolCall {
            self.skipped[1].1 += 1;
        }

        if let Some(success) = self.success_in(step) {
            for (set, rules) in self.rule_sets.iter().enumerate() {
                let (entries, dated) = (rules.entries(&success), success.at);
                self.happened.push((step.at, logged, Due::Entries { set, entries, dated }));
            }
        }
        if self.has_bundle && report.tokens > 0 {
            self.happened.push((step.at, logged, Due::Tokens(report.tokens)));
        }
        Ok(())
    }

    /// What happened, in order, and the calls that were passed over.
    pub(super) fn finish(mut self) -> (impl Iterator<Item = (Timestamp, Due)>, [(Skip, u64); 2]) {
        self.happened.sort_by_key(|(at, position, _)| (*at, *position));
        (self.happened.into_iter().map(|(at, _, due)| (at, due)), self.skipped)
    }

    /// `None` if the step is no call.
    fn kind_of(&self, index: u64, step: &Step) -> Option<CallKind> {
        match (step.report.kind, &self.gates) {
            (StepKind::ToolCall, _) => Some(CallKind::Tool),
            (StepKind::ApprovalGate, None) => step.guard_record().map(|_| CallKind::Tool),
            (StepKind::ApprovalGate, Some(gates)) => gates.get(&index).copied(),
            (StepKind::LlmTurn, Some(_)) => Some(CallKind::Llm),
            (StepKind::Local, Some(_)) => Some(CallKind::Local),
            _ => None,
        }
    }

    /// Only a bundle has anything to say of an LLM call, or of a local step that is no tool.
    fn is_judged(&self, kind: CallKind, call: &ToolCall) -> bool {
        let is_registered =
            |rules: &&RuleSet| rules.tools.registered_name(&call.tool_name).is_some();
        self.has_bundle
            || kind == CallKind::Tool
            || (kind == CallKind::Local && self.rule_sets.iter().any(is_registered))
    }

    fn remembers(&self, kind: CallKind, name: &str) -> bool {
        self.rule_sets.iter().any(|rules| rules.remembers(kind, name))
    }

    fn success_in(&mut self, step: &Step) -> Option<CallEvent> {
        match step.source {
            Source::Outcome { call, succeeded } => {
                let start = self.running.remove(&call).filter(|_| succeeded)?;
                Some(CallEvent { result: Some(step.payload().unwrap_or_else(Json::null)), ..start })
            }
            _ if self.gates.is_some() => None,
            _ => {
                let event = step.call_event(|name| self.remembers(CallKind::Tool, name))?;
                event.result.is_some().then_some(event)
            }
        }
    }

    fn assess(
        &self,
        step_index: u64,
        call: ToolCall,
        kind: CallKind,
        at: Timestamp,
        approval: Option<&Approval>,
    ) -> RecordedCall {
        let edited = approval.and_then(Approval::edited_args);
        let edited = edited.map(|args| ToolCall { args: Some(args.clone()), ..call.clone() });
        let (mut sets, mut lacks) = (Vec::new(), Vec::new());
        for rules in &self.rule_sets {
            let mut assessment = rules.assess(Proposal::new(&call, kind, at));
            lacks.push(what_it_lacks(&call, kind, &assessment));
            let entries = |call| match assessment.counts_in_history {
                true => rules.entries(&started(call, kind, at)),
                false => Vec::new(),
            };
            let totals = |call| {
                let edit = Proposal { stage: Stage::Edited, ..Proposal::new(call, kind, at) };
                rules
                    .assess(edit)
                    .weigh("", at, &mut Uncounted(&mut History::default()))
                    .slots(None)
            };
            let as_approved = approval.map(|_| entries(edited.as_ref().unwrap_or(&call)));
            let judged = Judged {
                started: entries(&call),
                started_as_approved: as_approved.unwrap_or_default(),
                edited: edited.as_ref().map(totals),
            };
            // It may wait long for its turn, and its arguments may be large.
            assessment.args = Json::null();
            sets.push((assessment, judged));
        }
        let skip = match lacks[..] {
            [None, Some(Skip::NoArguments)] => Some(Skip::EditNeedsArguments),
            [None, Some(Skip::NoContext)] => Some(Skip::EditNeedsContext),
            _ => lacks.into_iter().flatten().next(),
        };
        let (name, review) = (call.tool_name, approval.map(review));
        RecordedCall { step_index, name, record: None, skip, undated: false, review, sets }
    }

    /// Why a call that the guard stopped cannot be judged again.
    fn why_not_again(&self, record: &GuardRecord) -> Option<Skip> {
        let mut readings = record.readings.iter();
        let by_other_runs = match &record.violation.cause {
            Cause::Rule(Rule::KillSwitch | Rule::RunHalted) => return Some(Skip::Halted),
            Cause::Bundle(rule) if rule == INDETERMINATE_RULE => return Some(Skip::Halted),
            _ if record.by_run_schema => return Some(Skip::RunSchema),
            Cause::Rule(Rule::RateLimit | Rule::MaxTotal) => {
                readings.any(|own| own.period.is_some())
            }
            Cause::Bundle(rule) if record.violation.reason == RATE_LIMITED => {
                !readings.any(|own| own.counter == Quota::bucket_of_run(rule, self.run))
            }
            _ => false,
        };
        (by_other_runs && self.reach == Reach::OneRun).then_some(Skip::OtherRuns)
    }
}

/// The guard stores the context of a call that it stops, so such a call lacks none.
fn is_about_args(skip: &Skip) -> bool {
    matches!(skip, Skip::NoArguments | Skip::EditNeedsArguments)
}

fn what_it_lacks(call: &ToolCall, kind: CallKind, assessment: &Assessment) -> Option<Skip> {
    let cause = assessment.violation.as_ref().map(|violation| &violation.cause);
    let reads_args = assessment.reads_args || matches!(cause, Some(Cause::InvalidArgs(_)));
    if reads_args && call.args.is_none() && kind == CallKind::Tool {
        return Some(Skip::NoArguments);
    }
    let needs_context = cause == Some(&Cause::Rule(Rule::ConfidenceMin));
    (needs_context && call.context.is_none()).then_some(Skip::NoContext)
}

fn started(call: &ToolCall, kind: CallKind, at: Timestamp) -> CallEvent {
    CallEvent { kind, name: call.tool_name.clone(), args: call.args.clone(), result: None, at }
}

fn review(approval: &Approval) -> Review {
    let progress = &approval.progress;
    let resolved_at = progress.resolution.as_ref().map(|(at, _)| *at);
    let stands = matches!(approval.resolution(), Some(Resolution::Approved { .. }))
        && approval.edited_args().is_none();
    Review {
        changed_at: resolved_at.filter(|_| !stands),
        started_at: progress.claimed_at.or(resolved_at.filter(|_| progress.logged)),
        had_total: approval.slots.iter().any(|slot| slot.counts == Counted::Total),
    }
}
