//! What calls, runs, approvals and extractions can be found by.
//!
//! An approval is found by the arguments in its step, since its own may hold what is redacted.

use std::collections::BTreeMap;

use super::Round;
use crate::domain::conversation::title;
use crate::domain::extraction::Extraction;
use crate::domain::id::{Id, ProjectId};
use crate::domain::json::Json;
use crate::domain::run::{Labels, Run, RunEvent};
use crate::domain::search::{Term, terms_of_id, terms_of_json, terms_of_text};
use crate::domain::step::{Decision, Step};
use crate::store::Error;
use crate::store::search::{IndexChanges, Kind, Place};
use crate::store::tables::{BLOCKED_CALLS, Key, Rows};

#[derive(Default)]
pub(super) struct PendingSearch {
    index: IndexChanges,
    /// How many more calls were blocked, by run.
    blocked: BTreeMap<u64, u64>,
}

fn describe<'a>(
    texts: impl IntoIterator<Item = Option<&'a str>>,
    values: impl IntoIterator<Item = Option<&'a Json>>,
    mut found: &mut dyn FnMut(Term),
) {
    texts.into_iter().flatten().for_each(|text| terms_of_text(text, &mut found));
    values.into_iter().flatten().for_each(|json| terms_of_json(json, &mut found));
}

impl Round<'_> {
    fn index(
        &mut self,
        owner: (ProjectId, Kind, u64),
        terms: impl FnOnce(&mut dyn FnMut(Term)),
    ) -> Result<(), Error> {
        self.search.index.add(&mut self.writer, owner, Place::default(), terms)
    }

    pub(super) fn index_run(&mut self, run: &Run, labels: &Labels) -> Result<(), Error> {
        let Labels { goal, external_id, summary, payloads, .. } = labels;
        let (execution, payloads) = (run.execution.as_deref(), payloads.as_deref());
        let texts = [
            goal.as_deref(),
            external_id.as_deref(),
            summary.as_deref(),
            run.shares().subject.as_deref(),
            run.session(),
            execution.and_then(|own| own.idempotency_key.as_deref()),
        ];
        let values = payloads.into_iter().flat_map(|own| [own.input.as_ref(), own.output.as_ref()]);
        self.index((run.project, Kind::Run, run.id.ordinal()), |mut found| {
            terms_of_id(run.id, &mut found);
            terms_of_id(run.agent, &mut found);
            describe(texts, values, found);
        })
    }

    /// `run` has had the event applied.
    pub(super) fn index_event(&mut self, run: &Run, event: &RunEvent) -> Result<(), Error> {
        let owner = (run.project, Kind::Run, run.id.ordinal());
        match event {
            RunEvent::StepLogged(step) => self.index_step(run, run.trace_length - 1, step),
            RunEvent::Stopped { summary: Some(summary), .. } => {
                self.index(owner, |found| describe([Some(summary.as_str())], [], found))
            }
            RunEvent::Concluded { output: Some(output), .. } => {
                self.index(owner, |found| describe([], [Some(output)], found))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn index_step(&mut self, run: &Run, index: u64, step: &Step) -> Result<(), Error> {
        // A conversation has no goal, so the start of each message stands in for one.
        if let Some(title) = title(run.shares().is_conversation.then_some(step)) {
            let owner = (run.project, Kind::Run, run.id.ordinal());
            return self.index(owner, |found| describe([Some(title.as_str())], [], found));
        }
        let Some(decision) = step.decision() else { return Ok(()) };
        let (tool, args) = (step.report.tool_name.as_deref(), step.report.input.as_ref());
        let rule = step.guard_record().map(|record| record.violation.cause.name());
        let owner = (run.project, Kind::Call, run.id.ordinal());
        let place = Place { step: index, at: step.at };
        self.search.index.add(&mut self.writer, owner, place, |found| {
            let fields =
                [tool.map(Term::tool), rule.map(Term::rule), Some(Term::decision(decision))];
            fields.into_iter().flatten().for_each(&mut *found);
            describe([tool], [args], found);
        })?;
        if decision == Decision::Block {
            *self.search.blocked.entry(run.id.ordinal()).or_default() += 1;
        }
        let Some(approval) = step.report.approval.filter(|_| decision == Decision::Escalate) else {
            return Ok(());
        };
        self.index((run.project, Kind::Approval, approval.ordinal()), |mut found| {
            terms_of_id(approval, &mut found);
            terms_of_id(run.id, &mut found);
            describe([tool, rule], [args], found);
        })
    }

    /// Its prompt and its output may come at different times.
    pub(super) fn index_extraction(
        &mut self,
        extraction: &Extraction,
        prompt: Option<&str>,
        output: Option<&Json>,
    ) -> Result<(), Error> {
        let Extraction { id, project, schema, .. } = extraction;
        self.index((*project, Kind::Extraction, id.ordinal()), |mut found| {
            terms_of_id(id, &mut found);
            describe([Some(&*schema.slug), prompt], [output], found);
        })
    }

    pub(super) fn unindex(&mut self, project: ProjectId, kind: Kind, owner: u64) {
        self.search.index.remove(project, kind, owner);
    }

    pub(super) fn unindex_run(&mut self, run: &Run) -> Result<(), Error> {
        self.unindex(run.project, Kind::Call, run.id.ordinal());
        self.unindex(run.project, Kind::Run, run.id.ordinal());
        self.search.blocked.remove(&run.id.ordinal());
        self.writer.delete(BLOCKED_CALLS, &Key::of(run.id))
    }

    pub(super) fn close_search(&mut self) -> Result<(), Error> {
        for (run, more) in std::mem::take(&mut self.search.blocked) {
            let key = Key::number(run);
            let before = self.writer.get(BLOCKED_CALLS, &key)?.unwrap_or(0);
            self.writer.put(BLOCKED_CALLS, &key, &(before + more))?;
        }
        self.search.index.flush(&mut self.writer)
    }
}
