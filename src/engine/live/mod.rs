//! Telling those who wait or watch what has just happened. None of it is stored.

pub(super) mod deltas;
pub(super) mod export;
pub(super) mod feed;
pub(super) mod marks;
pub(super) mod signals;
