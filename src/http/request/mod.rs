//! Reading a request: its key, its body and its query.

pub(super) mod authorized;
pub(super) mod incoming;
pub(super) mod query;
