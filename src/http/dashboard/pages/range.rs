//! The spans of time that figures and lists can be narrowed to.

use std::time::Duration;

use maud::{Markup, html};

use crate::domain::time::Timestamp;
use crate::engine::Grain;
use crate::http::ApiError;
use crate::http::dashboard::parts::widgets::choices;
use crate::http::dashboard::visit::Visit;

#[derive(Clone, Copy, PartialEq)]
pub struct Range {
    pub name: &'static str,
    /// Follows "in the last".
    words: &'static str,
    hours: u64,
    /// The finest rows that are still kept at its start.
    pub edge: Grain,
    /// The rows that its charts are made of, and how many go in a column.
    pub grain: Grain,
    pub rows_per_column: u32,
}

const fn range(
    (name, words, hours): (&'static str, &'static str, u64),
    [edge, grain]: [Grain; 2],
    rows_per_column: u32,
) -> Range {
    Range { name, words, hours, edge, grain, rows_per_column }
}

impl Range {
    pub const DAY: Self = range(("24h", "24 hours", 24), [Grain::Minute, Grain::Hour], 1);
    const ALL: [Self; 4] = [
        range(("1h", "hour", 1), [Grain::Minute; 2], 1),
        Self::DAY,
        range(("7d", "7 days", 7 * 24), [Grain::Hour; 2], 6),
        range(("30d", "30 days", 30 * 24), [Grain::Hour, Grain::Day], 1),
    ];

    pub fn chosen(visit: &Visit, parameter: &'static str) -> Result<Option<Self>, ApiError> {
        visit.param(parameter).one_of(&Self::ALL, |range| range.name)
    }

    pub fn phrase(self) -> String {
        format!("the last {}", self.words)
    }

    /// It begins with a whole row, so that a figure and its list cover the same time.
    pub fn since(self, now: Timestamp) -> Timestamp {
        self.edge.floor(now.minus(Duration::from_hours(self.hours)))
    }
}

/// For a page of figures, which always has a range.
pub fn range_choices(visit: &Visit) -> Markup {
    let value = |range: Range| if range == Range::DAY { "" } else { range.name };
    choices(visit, "range", &Range::ALL.map(|range| (range.name, value(range))))
}

/// For a list, which has none unless one is chosen.
pub fn range_menu(chosen: Option<Range>) -> Markup {
    html! {
        select name="within" aria-label="Started" {
            option value="" { "Any time" }
            @for range in Range::ALL {
                option value=(range.name) selected[chosen == Some(range)] { "Last " (range.words) }
            }
        }
    }
}
