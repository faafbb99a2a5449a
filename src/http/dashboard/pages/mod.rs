//! A file for each page, or for a few that belong together.

pub mod agent;
pub mod agents;
pub mod approval;
pub mod approvals;
pub mod audit;
mod budgets;
pub mod calls;
mod caps;
mod changes;
pub mod channels;
pub mod editor;
pub mod executions;
mod halts;
pub mod history;
pub mod keys;
pub mod overview;
mod range;
pub mod run;
pub mod run_tabs;
pub mod runs;
pub mod schemas;
pub mod search;
pub mod settings;
pub mod shadow;
pub mod spend;
pub mod suggestions;
mod trends;
pub mod webhooks;
mod welcome;

use maud::Markup;

use super::visit::Visit;
use crate::engine::{Listing, Page};
use crate::http::ApiError;

/// Rows in one page of a list.
const ROWS: u64 = 25;

/// Draws each item as it is read. A row shows only the start of a large value, and holds no more.
async fn rows<T: Send + 'static>(
    visit: &Visit,
    listing: Listing<T>,
    row: fn(&Visit, &T) -> Markup,
) -> Result<Page<Markup>, ApiError> {
    let visit = visit.clone();
    Ok(listing.gather(move |item| row(&visit, &item)).await?)
}

fn sum<'a, T: Copy + Default + 'a>(all: impl IntoIterator<Item = &'a T>, add: fn(&mut T, T)) -> T {
    let mut total = T::default();
    all.into_iter().for_each(|one| add(&mut total, *one));
    total
}
