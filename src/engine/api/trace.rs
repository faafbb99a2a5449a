//! Reading a run's steps, of which the last are in its actor's memory and the rest in the store.

use std::ops::Range;
use std::sync::Arc;

use super::listing::{LazyView, Listing, Source};
use crate::domain::access::{May, Read};
use crate::domain::id::{Id, RunId};
use crate::domain::run::{LabelledRun, Run};
use crate::domain::step::Step;
use crate::engine::limits::admission::Lane;
use crate::engine::run::{RecentSteps, RunActor};
use crate::engine::{Engine, Result};
use crate::store::View;

const STEPS_PER_PAGE: usize = 512;
const BYTES_PER_PAGE: usize = 256 << 10;
/// A trace up to this many bytes is written in place: handing it to another thread costs more.
const LIGHT_BYTES: usize = 32 << 10;

/// A run at one instant, and the means to read the steps that it had then.
#[derive(Clone, Debug)]
pub struct Trace {
    pub run: LabelledRun,
    steps: Steps,
}

/// A trace is listed as its run and then its steps.
#[derive(Debug)]
pub enum TracePart {
    /// With the indexes of the steps that follow.
    Run(Box<LabelledRun>, Range<u64>),
    Step(u64, Arc<Step>),
}

impl Trace {
    pub(in crate::engine) fn stored(run: LabelledRun) -> Self {
        Self { steps: Steps::stored(&run.run), run }
    }

    pub(super) fn page(&self, view: &View, from: u64) -> Result<Vec<Arc<Step>>> {
        self.steps.page(view, from)
    }

    /// With those of the `wanted` steps that it has.
    pub fn listing(self, engine: &Engine, wanted: Range<u64>) -> Listing<TracePart> {
        let length = self.run.run.trace_length;
        let wanted = wanted.start.min(length)..wanted.end.min(length);
        let room = LIGHT_BYTES.checked_sub(self.run.labels.weight());
        let room_after = |room: usize, index| room.checked_sub(self.steps.recent(index)?.weight());
        let is_light = room.and_then(|room| wanted.clone().try_fold(room, room_after)).is_some();
        let mut listing = Listing::new(engine, 1, Parts::new(self, wanted));
        listing.is_light = is_light;
        listing
    }
}

/// Where a trace's steps are.
#[derive(Clone, Debug)]
pub(in crate::engine) struct Steps {
    run: RunId,
    /// How many come from the store.
    stored: u64,
    recent: Arc<RecentSteps>,
}

impl Steps {
    pub fn of(actor: &RunActor) -> Self {
        let (run, recent) = (&actor.live.run, actor.recent_steps());
        Self { run: run.id, stored: run.trace_length - recent.len() as u64, recent: recent.into() }
    }

    pub fn stored(run: &Run) -> Self {
        Self { run: run.id, stored: run.trace_length, recent: Arc::default() }
    }

    fn recent(&self, index: u64) -> Option<&Arc<Step>> {
        self.recent.get(index.checked_sub(self.stored)? as usize).map(|(.., step)| step)
    }

    fn recent_page(&self, from: u64) -> Vec<Arc<Step>> {
        let mut bytes = 0;
        let later = (from..u64::MAX).map_while(|index| self.recent(index));
        let page = later.take(STEPS_PER_PAGE).take_while(|step| {
            let has_room = bytes < BYTES_PER_PAGE;
            bytes += step.weight();
            has_room
        });
        page.cloned().collect()
    }

    /// Some steps from index `from` on. Empty only if there are no more.
    fn page(&self, view: &View, from: u64) -> Result<Vec<Arc<Step>>> {
        if from >= self.stored {
            return Ok(self.recent_page(from));
        }
        let steps = view.steps(self.run, from)?;
        if steps.is_empty() {
            return Err(self.run.not_found().into()); // It has been erased since.
        }
        Ok(steps.into_iter().take((self.stored - from) as usize).map(Arc::new).collect())
    }
}

/// Reads steps by index, and goes to the store least if they are asked for in order.
pub(in crate::engine) struct Cursor {
    steps: Steps,
    /// What is left of the page last read from the store, and the index of its first step.
    page: std::vec::IntoIter<Arc<Step>>,
    first: u64,
}

impl Cursor {
    pub fn new(steps: Steps) -> Self {
        Self { steps, page: Default::default(), first: 0 }
    }

    /// `None` past the end.
    pub fn step(&mut self, view: &mut LazyView, index: u64) -> Result<Option<Arc<Step>>> {
        if index >= self.steps.stored {
            return Ok(self.steps.recent(index).cloned());
        }
        let mut step =
            index.checked_sub(self.first).and_then(|ahead| self.page.nth(ahead as usize));
        if step.is_none() {
            self.page = self.steps.page(view.get()?, index)?.into_iter();
            step = self.page.next();
        }
        self.first = index + 1;
        Ok(step)
    }
}

/// What is left to list of one trace.
pub(super) struct Parts {
    run: Option<Box<LabelledRun>>,
    cursor: Cursor,
    wanted: Range<u64>,
}

impl Parts {
    pub fn new(Trace { run, steps }: Trace, wanted: Range<u64>) -> Self {
        Self { run: Some(run.into()), cursor: Cursor::new(steps), wanted }
    }
}

impl Source<TracePart> for Parts {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<TracePart>> {
        if let Some(run) = self.run.take() {
            return Ok(Some(TracePart::Run(run, self.wanted.clone())));
        }
        let Some(index) = self.wanted.next() else { return Ok(None) };
        Ok(self.cursor.step(view, index)?.map(|step| TracePart::Step(index, step)))
    }

    fn is_spent(&self) -> bool {
        self.run.is_none() && self.wanted.is_empty()
    }
}

impl Engine {
    pub async fn trace(&self, caller: May<Read>, run: RunId) -> Result<Trace> {
        self.on_run(*caller, run, Lane::Read, async |run, engine| {
            run.lapse_due(engine).map(|_| Trace { run: run.labelled(), steps: Steps::of(run) })
        })
        .await
    }

    /// Some of a trace's steps from index `from` on. Empty only if there are no more.
    pub async fn steps(&self, trace: &Trace, from: u64) -> Result<Vec<Arc<Step>>> {
        if from >= trace.steps.stored {
            return Ok(trace.steps.recent_page(from));
        }
        let steps = trace.steps.clone();
        self.read(move |view| Ok(steps.page(view, from))).await?
    }
}
