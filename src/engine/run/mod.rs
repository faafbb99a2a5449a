//! The run actor, and the registry that loads and unloads it.

mod actor;
mod commands;
mod commit;
mod conversing;
mod executing;
mod family;
mod groups;
mod history;
mod memory;
mod queue;
mod redacting;
mod registry;
mod repricing;
mod room;
mod rules;
mod sharing;
mod tracker;

pub(super) use actor::RunActor;
pub(super) use conversing::Asking;
pub(super) use groups::{Groups, stored_updates};
pub(super) use memory::RecentSteps;
pub(super) use registry::Registry;
pub(super) use room::refuse_start_if_no_room;
pub(super) use sharing::{BudgetOwner, Locked};
