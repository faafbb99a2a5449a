//! What a request can look up without sending an actor a message.

pub(super) mod catalog;
pub(super) mod digests;
pub(super) mod directory;
pub(super) mod pricing;
pub(super) mod watched;
