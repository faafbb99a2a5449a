//! The routes that belong to no one API: keys, prices, reports, erasure and operations.

pub(super) mod access;
pub(super) mod audit;
pub(super) mod metrics;
pub(super) mod operations;
pub(super) mod prices;
pub(super) mod subjects;
pub(super) mod usage;
