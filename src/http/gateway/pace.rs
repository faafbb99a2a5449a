//! Keeping a worker's busy streams from holding up its other requests.

use std::sync::Arc;

use crate::engine::{Capacity, Party};

/// A stream reads about this much of its provider's answer for each turn that it takes.
pub(super) const BYTES_PER_TURN: usize = 16 << 10;
/// How many turns are taken between two looks at the worker's sockets.
const TURNS_AT_ONCE: usize = 2;

/// One worker's. Yielding alone would put a request behind a turn of every stream.
#[derive(Clone)]
pub(super) struct Pace(Arc<Capacity>);

impl Default for Pace {
    fn default() -> Self {
        Self(Capacity::new(TURNS_AT_ONCE))
    }
}

impl Pace {
    /// Boxed, so that an open stream holds no room for it.
    pub fn turn(&self) -> impl Future<Output = ()> + use<> {
        let mut share = self.0.empty_share(Party::current());
        Box::pin(async move {
            share.grow(1).await;
            tokio::task::yield_now().await;
        })
    }
}
