//! JSON as users send it.

mod borrowed;
mod brackets;
mod compact;
mod document;
mod equality;
mod indexed;
mod number;
mod output;
pub mod raw;
mod rope;
mod scan;
mod string;
mod text;

pub use borrowed::JsonStr;
pub use brackets::nests_deeper_than;
pub use compact::{compact, write_sorted};
pub use document::{Document, Elements, Kind, MAX_NESTING, Members, Node, Unreadable};
pub use equality::{Comparand, ValueSet, canonical, first_repeat, loose_key, same_value};
pub use indexed::IndexedJson;
pub use number::{Divisor, Number};
pub(super) use output::embed;
pub use output::write;
pub use rope::Rope;
pub use scan::{member, scalars};
pub use string::{shorten, string_lossy};
pub use text::{Json, QUICK_BYTES};
