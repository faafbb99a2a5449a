//! Reading recorded runs from the store, for work in the background.
//!
//! Each read takes a fresh view, since one that is held keeps the store from reusing space.

use std::ops::Range;

use crate::domain::id::AgentId;
use crate::domain::replay::RunReader;
use crate::domain::time::Timestamp;
use crate::engine::{Result, Trace};
use crate::store::Store;
use crate::store::pace::give_way;

/// The agent's runs and executions that started in `span`, in the order in which they started.
pub(super) fn each_run(
    store: &Store,
    agent: AgentId,
    span: Range<Timestamp>,
    mut visit: impl FnMut(&Trace) -> Result<()>,
) -> Result<()> {
    let ordinals = store.view()?.ordinals_of_agent(agent, span)?;
    for ordinal in ordinals {
        let Some(run) = store.view()?.run_at(ordinal)? else { continue };
        match visit(&Trace::stored(run)) {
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
    store: &Store,
    mut after_each: impl FnMut(&mut RunReader) -> Result<()>,
) -> Result<()> {
    let (run, mut index) = (&trace.run.run, 0);
    match run.execution {
        Some(_) => reader.read_ledger(&store.view()?.ledger(run.id)?),
        None => store
            .view()?
            .permits(run.id)?
            .try_for_each(|own| own.map(|own| reader.read_permit(own)))?,
    }
    after_each(reader)?;
    while index < run.trace_length {
        let view = store.view()?;
        for step in trace.page(&view, index)? {
            let approval = || step.report.approval.map_or(Ok(None), |id| view.approval(id));
            reader.read_step(index, &step, approval)?;
            after_each(reader)?;
            index += 1;
            give_way();
        }
    }
    Ok(())
}
