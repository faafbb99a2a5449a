//! The engine's side of the log and the store: appending, folding and wiping.

pub(super) mod folding;
pub(super) mod journal;
pub(super) mod wiping;
