//! Starting and stopping an engine.

pub(super) mod options;
pub(super) mod panics;
pub(super) mod standby;
pub(super) mod start;
pub(super) mod threads;
