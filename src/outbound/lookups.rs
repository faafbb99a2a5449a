//! Looking up the names of providers and MCP servers.
//!
//! Each lookup takes a thread, with its stack. So connections that are opened together share one.

use std::net::SocketAddr;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

type Lookup = BoxFuture<'static, Result<Vec<SocketAddr>, String>>;

/// By name.
#[derive(Default)]
pub(super) struct SharedLookups(Mutex<HashMap<String, WeakShared<Lookup>>>);

impl SharedLookups {
    fn join(&self, name: &str) -> Shared<Lookup> {
        let mut running = self.0.lock();
        running.retain(|_, lookup| lookup.upgrade().is_some());
        running.get(name).and_then(WeakShared::upgrade).unwrap_or_else(|| {
            let found = tokio::net::lookup_host((name.to_owned(), 0));
            let found = found.map(|all| all.map(Vec::from_iter).map_err(|why| why.to_string()));
            let lookup = found.boxed().shared();
            running.extend(lookup.downgrade().map(|weak| (name.to_owned(), weak)));
            lookup
        })
    }
}

impl Resolve for SharedLookups {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self.join(name.as_str());
        Box::pin(async { Ok(Box::new(lookup.await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_looked_up_once_for_all_who_wait_and_then_again() {
        let lookups = SharedLookups::default();
        let [first, second, other] =
            ["127.0.0.1", "127.0.0.1", "::1"].map(|name| lookups.join(name));
        assert!(first.ptr_eq(&second) && !first.ptr_eq(&other));
        let found = Ok(vec![SocketAddr::from(([127, 0, 0, 1], 0))]);
        assert_eq!([first.await, second.await], [found.clone(), found]);
        assert!(lookups.join("127.0.0.1").peek().is_none());
    }
}
