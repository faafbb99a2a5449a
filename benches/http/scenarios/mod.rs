//! A scenario is one file with a `run` function, and a line in [`ALL`].

mod approvals;
mod batch;
mod bystanders;
mod checkpoint;
mod cli;
mod contended;
mod dashboard;
mod embedded;
mod execute;
mod executions;
mod facts;
mod failover;
mod fleet_replay;
mod gateway;
mod guard;
mod history;
mod hook;
mod memory;
mod migration;
mod proxy;
mod replay;
mod reservations;
mod rules;
mod scaling;
mod sdk;
mod search;
mod soak;
mod step;
pub mod stock;
mod sustained;

use crate::options::Options;
use crate::table::Table;

type Scenario = fn(&Options, &mut Table);

pub const ALL: &[(&str, Scenario)] = &[
    ("guard", guard::run),
    ("step", step::run),
    ("batch", batch::run),
    ("memory", memory::run),
    ("approvals", approvals::run),
    ("bystanders", bystanders::run),
    ("checkpoint", checkpoint::run),
    ("replay", replay::run),
    ("executions", executions::run),
    ("reservations", reservations::run),
    ("rules", rules::run),
    ("facts", facts::run),
    ("history", history::run),
    ("search", search::run),
    ("migration", migration::run),
    ("dashboard", dashboard::run),
    ("fleet-replay", fleet_replay::run),
    ("contended", contended::run),
    ("scaling", scaling::run),
    ("embedded", embedded::run),
    ("sdk", sdk::run),
    ("execute", execute::run),
    ("gateway", gateway::run),
    ("proxy", proxy::run),
    ("hook", hook::run),
    ("cli", cli::run),
    ("sustained", sustained::run),
    ("failover", failover::run),
    ("soak", soak::run),
];

pub fn named(wanted: &str) -> Scenario {
    ALL.iter().find(|(name, _)| *name == wanted).expect("a name that the parser accepted").1
}

/// What nearly every scenario uses.
mod prelude {
    pub use crate::harness::*;
    pub use crate::options::Options;
    pub use crate::rounds::{Contender, Timing, alternate, median, medians};
    pub use crate::table::Target::{AtLeast, AtMost, Shown, Under};
    pub use crate::table::{Figure, Table};
    pub(crate) use crate::workload::{self, AGENT, ALLOWED, Effect, LIVE_RUNS, STORED};
}
