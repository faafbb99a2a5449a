//! What requests must share, and whose turn it is: admission, memory for bodies, and the pools.

pub(super) mod admission;
pub(super) mod buffers;
pub(super) mod capacity;
pub(super) mod pool;
pub(super) mod requester;
