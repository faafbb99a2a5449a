//! A scenario is one file with a `run` function, and a line in [`ALL`].

mod approvals;
mod batch;
mod bystanders;
mod checkpoint;
mod cli;
mod execute;
mod executions;
mod guard;
mod history;
mod hook;
mod memory;
mod proxy;
mod replay;
mod step;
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
    ("history", history::run),
    ("execute", execute::run),
    ("proxy", proxy::run),
    ("hook", hook::run),
    ("cli", cli::run),
    ("sustained", sustained::run),
];

pub fn named(wanted: &str) -> Scenario {
    ALL.iter().find(|(name, _)| *name == wanted).expect("a name that the parser accepted").1
}

/// What nearly every scenario uses.
mod prelude {
    pub use crate::harness::*;
    pub use crate::options::Options;
    pub use crate::rounds::{Contender, Timing, alternate, median};
    pub use crate::table::Target::{AtLeast, AtMost, Shown, Under};
    pub use crate::table::{Figure, Table};
    pub(crate) use crate::workload::{self, AGENT, Effect, LIVE_RUNS};
}
