//! Reading executions.

use super::Signer;
use super::details::{Details, StepChoice};
use crate::domain::access::{May, Read};
use crate::domain::execution::{Event, StepDetail, StepId};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::redact::{Part, Redactor};
use crate::domain::run::LabelledRun;
use crate::domain::step::Step;
use crate::engine::api::listing::LazyView;
use crate::engine::api::trace::Steps;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::live::deltas::Listening;
use crate::engine::run::RunActor;
use crate::engine::{Engine, ExecutionFilter, Listing, Result};
use crate::store::View;

/// Who reads: any key of the project, or the execution's own agent.
#[derive(Clone, Debug)]
pub enum Viewer {
    Key(May<Read>),
    Agent(Signer),
}

impl Viewer {
    /// An agent goes on from what it reported, so it is given the real values.
    fn is_agent(&self) -> bool {
        matches!(self, Self::Agent(_))
    }

    fn payload(&self) -> fn(&Step) -> Option<Json> {
        if self.is_agent() { Step::payload_for_agent } else { Step::payload }
    }
}

impl Engine {
    pub async fn execution(&self, viewer: Viewer, id: RunId) -> Result<LabelledRun> {
        let is_agent = viewer.is_agent();
        let LabelledRun { run, labels } =
            self.view(viewer, id, async |run, _| Ok(run.labelled())).await?;
        Ok(LabelledRun { run, labels: if is_agent { labels.unredacted() } else { labels } })
    }

    /// Newest first, with the id of the last one listed if more follow it.
    pub async fn executions(
        &self,
        caller: May<Read>,
        filter: ExecutionFilter,
        limit: u64,
    ) -> Result<(Listing<LabelledRun>, Option<RunId>)> {
        let _ticket = self.admit(Lane::Read).await?;
        let filter = ExecutionFilter { owner: caller.owner(), ..filter };
        let choose = move |view: &View| {
            let page = view.execution_ordinals(caller.project, &filter, limit)?;
            let last = page.items.last().filter(|_| page.total > limit);
            let last = last.map(|&ordinal| view.bare_run_at(ordinal)).transpose()?;
            Ok((page, last.map(|last| last.id)))
        };
        self.list_with(choose, View::run_at).await
    }

    /// The execution too, since some events tell of its output or its session.
    pub async fn execution_events(
        &self,
        caller: May<Read>,
        id: RunId,
        after_seq: u64,
        limit: usize,
    ) -> Result<(LabelledRun, Vec<Event>)> {
        self.view(Viewer::Key(caller), id, async move |run, _| {
            Ok((run.labelled(), run.live.execution()?.1.events(after_seq, limit)))
        })
        .await
    }

    pub async fn execution_step(
        &self,
        viewer: Viewer,
        id: RunId,
        step: StepId,
    ) -> Result<StepDetail> {
        let payload = viewer.payload();
        self.view(viewer, id, async move |run, engine| run.step_detail(engine, step, payload).await)
            .await
    }

    /// The execution, and its steps as they stood with it.
    pub async fn execution_steps(
        &self,
        viewer: Viewer,
        id: RunId,
        choice: StepChoice,
    ) -> Result<(LabelledRun, Listing<StepDetail>)> {
        let payload = viewer.payload();
        let snapshot = self.view(viewer, id, async |run, _| {
            Ok((run.labelled(), Steps::of(run), run.live.execution()?.1.steps().clone()))
        });
        let ((execution, trace, states), mut view) = (snapshot.await?, LazyView::of(self));
        let reading = self.long_job(move || {
            let chosen = choice.among(&states);
            drop(states);
            let total = chosen.len() as u64;
            Ok((total, Details::new(trace, payload, chosen, &mut view)?))
        });
        let (total, details) = reading.await?;
        Ok((execution, Listing::new(self, total, details)))
    }

    /// What the execution before this one left: its state, or else its output.
    pub async fn previous_state(&self, viewer: Viewer, id: RunId) -> Result<Option<Json>> {
        let is_agent = viewer.is_agent();
        let previous = self.view(viewer, id, async |run, _| Ok(run.live.execution()?.0.previous));
        let Some(previous) = previous.await? else { return Ok(None) };
        let left = self.ask_run(None, previous, Ticket::EXEMPT, async move |run, _| {
            let left = run.live.labels.payloads.clone().and_then(|left| left.state.or(left.output));
            let redactor = Redactor::of(&run.read_agent().config.agent).filter(|_| !is_agent);
            let hiding =
                redactor.zip(left.as_ref()).and_then(|(mut own, left)| own.hide(left, Part::Other));
            Ok(hiding.map(|own| own.shown.clone()).or(left))
        });
        left.durable(self)
            .await
            .or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
    }

    pub async fn listen(&self, caller: May<Read>, id: RunId) -> Result<Listening> {
        self.view(Viewer::Key(caller), id, async |_, _| Ok(())).await?;
        Ok(self.core.feed.deltas.listen(self, *caller, id))
    }

    async fn view<T: Send + 'static>(
        &self,
        viewer: Viewer,
        id: RunId,
        read: impl AsyncFnOnce(&mut RunActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match viewer {
            Viewer::Agent(signer) => {
                self.as_agent(signer, id, Lane::Read, async |run, engine, _| {
                    read(run, engine).await
                })
                .await
            }
            Viewer::Key(caller) => {
                self.on_run(*caller, id, Lane::Read, async |run, engine| {
                    run.live.execution()?;
                    read(run, engine).await
                })
                .await
            }
        }
    }
}
