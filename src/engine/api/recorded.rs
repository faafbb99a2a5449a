//! Reading recorded runs from the store, for work in the background.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::domain::id::AgentId;
use crate::domain::replay::RunReader;
use crate::domain::time::Timestamp;
use crate::engine::{Result, Trace};
use crate::store::pace::give_way;
use crate::store::{Store, View};

/// Opening a view costs as much as reading a short run, but one that is held keeps the store from
/// reusing space.
const VIEW_LIFE: Duration = Duration::from_millis(10);

/// A store, read through one view after another.
pub(super) struct Views<'a> {
    pub store: &'a Store,
    open: Option<(View, Instant)>,
}

impl<'a> Views<'a> {
    pub fn of(store: &'a Store) -> Self {
        Self { store, open: None }
    }

    pub fn recent(&mut self) -> Result<&View> {
        self.open.take_if(|(_, opened_at)| opened_at.elapsed() > VIEW_LIFE);
        let (view, _) = match &mut self.open {
            Some(open) => open,
            none => none.insert((self.store.view()?, Instant::now())),
        };
        Ok(view)
    }
}

/// The agent's runs and executions that started in `span`, in the order in which they started.
pub(super) fn each_run(
    store: &Store,
    agent: AgentId,
    span: Range<Timestamp>,
    mut visit: impl FnMut(&Trace, &mut Views) -> Result<()>,
) -> Result<()> {
    let mut views = Views::of(store);
    let ordinals = views.recent()?.ordinals_of_agent(agent, span)?;
    for ordinal in ordinals {
        let Some(run) = views.recent()?.run_at(ordinal)? else { continue };
        match visit(&Trace::stored(run), &mut views) {
            Err(error) if error.is_not_found() => {} // It has been erased since.
            visited => visited?,
        }
    }
    Ok(())
}

/// `after_each` may take what the reader has gathered, so that a long trace is never held whole.
pub(super) fn read_trace(
    reader: &mut RunReader,
    trace: &Trace,
    views: &mut Views,
    mut after_each: impl FnMut(&mut RunReader) -> Result<()>,
) -> Result<()> {
    let (run, mut index) = (&trace.run.run, 0);
    match run.execution {
        Some(_) => reader.read_ledger(&views.recent()?.ledger(run.id)?),
        None => views
            .recent()?
            .permits(run.id)?
            .try_for_each(|own| own.map(|own| reader.read_permit(own)))?,
    }
    after_each(reader)?;
    while index < run.trace_length {
        let view = views.recent()?;
        for step in trace.page(view, index)? {
            let approval = || step.report.approval.map_or(Ok(None), |id| view.approval(id));
            reader.read_step(index, &step, approval)?;
            after_each(reader)?;
            index += 1;
            give_way();
        }
    }
    Ok(())
}
