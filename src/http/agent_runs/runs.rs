//! Driving a run.

use super::wire::{
    SavedView, StartedView, StepReceipt, SummaryView, SuppliedView, VerdictView, parse_checkpoint,
    parse_ending, parse_guard, parse_new_run, parse_step, parse_tool_schemas,
};
use crate::domain::access::{Administer, Drive, Halt};
use crate::domain::run::NewRun;
use crate::http::fields::well_formed;
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, created, deleted, ok};

pub(super) async fn start(mut call: Authorized<Drive>) -> Answer {
    let ((agent, new), once) = call.body("start", parse_new_run).await?;
    let new = NewRun { trace_parent: call.trace_parent(), ..new };
    let started = call.engine().start_run(call.caller, &agent, new, once).await?;
    created(StartedView::from(&started.run))
}

pub(super) async fn log_step(mut call: Authorized<Drive>) -> Answer {
    let run = call.id("run")?;
    let (report, once) = call.body("step", |text| parse_step(well_formed(text)?)).await?;
    ok(StepReceipt::try_from(call.engine().log_step(call.caller, run, report, once).await?)?)
}

pub(super) async fn guard(mut call: Authorized<Drive>) -> Answer {
    let run = call.id("run")?;
    let (tool_call, once) = call.body("guard", |text| parse_guard(well_formed(text)?)).await?;
    ok(VerdictView::from(&call.engine().guard(call.caller, run, tool_call, once).await?))
}

pub(super) async fn supply_schemas(mut call: Authorized<Drive>) -> Answer {
    let (run, limits) = (call.id("run")?, call.limits());
    let (schemas, once) =
        call.body("schemas", move |text| parse_tool_schemas(text, limits)).await?;
    let compiled = call.engine().supply_schemas(call.caller, run, schemas.clone(), once).await?;
    ok(SuppliedView::new(&schemas, &compiled))
}

pub(super) async fn end(mut call: Authorized<Drive>) -> Answer {
    let run = call.id("run")?;
    let (ending, once) = call.body("end", parse_ending).await?;
    ok(SummaryView::from(&call.engine().end_run(call.caller, run, ending, once).await?.run))
}

pub(super) async fn halt(mut call: Authorized<Halt>) -> Answer {
    let run = call.id("run")?;
    let once = call.no_body("halt").await?;
    ok(SummaryView::from(&call.engine().halt_run(call.caller, run, once).await?.run))
}

pub(super) async fn erase(call: Authorized<Administer>) -> Answer {
    call.engine().erase_run(call.caller, call.id("run")?).await?;
    deleted()
}

pub(super) async fn save_checkpoint(mut call: Authorized<Drive>) -> Answer {
    let run = call.id("run")?;
    let ((state, cursor), once) =
        call.body("checkpoint", |text| parse_checkpoint(well_formed(text)?)).await?;
    ok(SavedView::from(call.engine().save_checkpoint(call.caller, run, state, cursor, once).await?))
}
