//! Reading runs: lists, traces, the export and the backup.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use crate::domain::access::{May, Operate, Read};
use crate::domain::execution::{StepDetail, StepState};
use crate::domain::id::{Id, RunId};
use crate::domain::run::LabelledRun;
use crate::domain::step::Step;
use crate::engine::admission::Lane;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Page, Result, RunFilter, Window};
use crate::store::{self, View};

const STEPS_PER_PAGE: usize = 512;
const BYTES_PER_PAGE: usize = 256 << 10;

/// A run at one instant, and the means to read the steps that it had then.
#[derive(Clone, Debug)]
pub struct Trace {
    pub run: LabelledRun,
    /// The last steps, from the actor's memory. Those before them are in the store.
    recent: Arc<[Arc<Step>]>,
}

impl Trace {
    pub(in crate::engine) fn of(actor: &RunActor) -> Self {
        Self { run: actor.labelled(), recent: actor.recent_steps().into() }
    }

    pub(in crate::engine) fn stored(run: LabelledRun) -> Self {
        Self { run, recent: Arc::default() }
    }

    /// Gives an execution's steps their arguments and results, in one pass over the trace.
    pub(in crate::engine) fn details(
        &self,
        view: &View,
        steps: Vec<StepState>,
    ) -> Result<Vec<StepDetail>> {
        let wanted = steps.iter().flat_map(|step| [Some(step.call.args_at), step.result_at()]);
        let mut payloads: BTreeMap<_, _> = wanted.flatten().map(|index| (index, None)).collect();
        let (mut page, mut first) = (Vec::new(), 0);
        for (&index, payload) in &mut payloads {
            if index >= first + page.len() as u64 {
                (page, first) = (self.page(view, index)?, index);
            }
            *payload = page.get((index - first) as usize).and_then(|step| step.payload());
        }
        let detail = |step| StepDetail::new(step, |index| payloads.get(&index)?.clone());
        Ok(steps.into_iter().map(detail).collect())
    }

    fn stored_length(&self) -> u64 {
        self.run.run.trace_length - self.recent.len() as u64
    }

    /// `None` if step `from` has to come from the store.
    fn recent_page(&self, from: u64) -> Option<Vec<Arc<Step>>> {
        let skip = from.checked_sub(self.stored_length())?;
        let mut bytes = 0;
        let page = self.recent.iter().skip(skip as usize).take(STEPS_PER_PAGE).take_while(|step| {
            let has_room = bytes < BYTES_PER_PAGE;
            bytes += step.weight();
            has_room
        });
        Some(page.cloned().collect())
    }

    /// Some steps from index `from` on. Empty only if there are no more.
    pub(super) fn page(&self, view: &View, from: u64) -> Result<Vec<Arc<Step>>> {
        if let Some(page) = self.recent_page(from) {
            return Ok(page);
        }
        let id = self.run.run.id;
        let steps = view.steps(id, from)?;
        if steps.is_empty() {
            return Err(id.not_found().into()); // It has been erased since.
        }
        Ok(steps.into_iter().take((self.stored_length() - from) as usize).map(Arc::new).collect())
    }
}

impl Engine {
    pub async fn run(&self, caller: May<Read>, run: RunId) -> Result<LabelledRun> {
        self.on_run(caller.project, run, Lane::Read, async |run, engine| {
            run.lapse_due(engine).map(|_| run.labelled())
        })
        .await
    }

    pub async fn trace(&self, caller: May<Read>, run: RunId) -> Result<Trace> {
        self.on_run(caller.project, run, Lane::Read, async |run, engine| {
            run.lapse_due(engine).map(|_| Trace::of(run))
        })
        .await
    }

    /// Some of a trace's steps from index `from` on. Empty only if there are no more.
    pub async fn steps(&self, trace: &Trace, from: u64) -> Result<Vec<Arc<Step>>> {
        if let Some(page) = trace.recent_page(from) {
            return Ok(page);
        }
        let trace = trace.clone();
        self.read(move |view| Ok(trace.page(view, from))).await?
    }

    pub async fn runs(
        &self,
        caller: May<Read>,
        filter: RunFilter,
        window: Window,
    ) -> Result<Page<LabelledRun>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| view.runs(caller.project, &filter, window)).await
    }

    /// The runs that match, oldest first. It loads no actors, so it suits any number of them.
    pub async fn export(&self, caller: May<Read>, filter: RunFilter) -> Result<Export> {
        let _ticket = self.admit(Lane::Read).await?;
        let listed =
            self.query(move |view| view.run_ordinals(caller.project, &filter, Window::ALL));
        Ok(Export { engine: self.clone(), newest_first: listed.await?.items })
    }

    /// Writes every project's data as it stood at one instant, with all that is acknowledged.
    pub async fn back_up(
        &self,
        _caller: May<Operate>,
        out: impl Write + Send + 'static,
    ) -> Result<()> {
        self.catch_up().await?;
        let store = self.core.store.clone();
        self.background_job(move || Ok(store::backup::write(&store.view()?, out)?)).await
    }
}

pub struct Export {
    engine: Engine,
    newest_first: Vec<u64>,
}

impl Export {
    /// Skips runs that have been erased since the export began.
    pub async fn next(&mut self) -> Result<Option<Trace>> {
        while let Some(ordinal) = self.newest_first.pop() {
            if let Some(run) = self.engine.read(move |view| view.run_at(ordinal)).await? {
                return Ok(Some(Trace::stored(run)));
            }
        }
        Ok(None)
    }
}
