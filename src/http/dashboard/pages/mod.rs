//! A file for each page, or for a few that belong together.

pub mod agent;
pub mod agents;
pub mod approval;
pub mod approvals;
mod budgets;
pub mod editor;
pub mod executions;
pub mod history;
pub mod keys;
pub mod overview;
pub mod run;
pub mod run_tabs;
pub mod runs;
pub mod schemas;
pub mod settings;
mod trends;
pub mod webhooks;

/// Rows in one page of a list.
const ROWS: u64 = 25;
