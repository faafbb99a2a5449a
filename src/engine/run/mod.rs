//! The run actor, and the registry that loads and unloads it.

mod actor;
mod commands;
mod commit;
mod executing;
mod family;
mod history;
mod memory;
mod queue;
mod registry;
mod rules;
mod sharing;

pub(super) use actor::RunActor;
pub(super) use memory::RecentSteps;
pub(super) use registry::Registry;
pub(super) use sharing::{BudgetOwner, Locked};
