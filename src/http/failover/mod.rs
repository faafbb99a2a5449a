//! The HTTP side of one node among several. Its connections outlive its roles: a request is
//! answered here while the node leads, is forwarded while another does, and waits in between.

mod forwarding;
mod term;
mod worker;

use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use self::term::Term;
pub(super) use self::worker::Worker;
use super::admin::metrics::Latencies;
use super::server::Services;
use super::{Outbound, ServerOptions};
use crate::cluster::{Lease, Node};
use crate::engine::{Capacity, Direction, Engine};
use crate::memory::MemoryBudget;

/// About the most that the buffers of one forwarded request can grow to.
const MEMORY_PER_FORWARD: usize = 512 << 10;
/// How long clients get to take their connections elsewhere before a node stops listening.
const LINGER: Duration = Duration::from_secs(1);

/// What a node's workers share.
pub struct Front {
    node: Arc<Node>,
    options: ServerOptions,
    pub(super) memory: MemoryBudget,
    /// How long calls to providers get to finish when the node is told to stop.
    pub(super) handover_timeout: Duration,
    latencies: Latencies,
    term: watch::Sender<Option<Arc<Term>>>,
    /// Each holds a socket to the leader.
    forwards: Arc<Capacity>,
    key_hasher: RandomState,
    /// Read for every answer, where the node's own flag would take a lock.
    is_leaving: AtomicBool,
    is_stopping: watch::Sender<bool>,
}

impl Front {
    pub fn new(
        node: Arc<Node>,
        options: ServerOptions,
        memory: MemoryBudget,
        handover_timeout: Duration,
    ) -> Arc<Self> {
        let most_forwards = options.max_gateway_calls.min(memory.limit() / MEMORY_PER_FORWARD);
        // A `Capacity` lends as much again to those who hold little.
        let (forwards, latencies) = (Capacity::new(most_forwards / 2), Latencies::new());
        let (term, key_hasher, is_leaving, is_stopping) = Default::default();
        Arc::new(Self {
            node,
            options,
            memory,
            handover_timeout,
            latencies,
            term,
            forwards,
            key_hasher,
            is_leaving,
            is_stopping,
        })
    }

    /// Has `engine` answer requests until the node is told to leave or the lease passes.
    pub async fn lead(&self, engine: Engine, outbound: Outbound, lease: Arc<Lease>) {
        let mcp_servers = outbound.mcp_servers.clone();
        let services =
            Services::new(engine.clone(), outbound, self.options, self.latencies.clone());
        let term = Arc::new(Term::new(services, lease));
        self.term.send_replace(Some(term.clone()));
        let handing_over = async {
            let _ = self.node.whereabouts().wait_for(|own| own.is_leaving).await;
            term.finish_slow_requests(self.handover_timeout).await;
        };
        tokio::select! { () = engine.stopping() => {}, () = handing_over => {} }
        term.close(mcp_servers.shut_down()).await;
        self.term.send_replace(None);
    }

    /// The node hands over if it leads, and tells load balancers and clients to go elsewhere.
    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
        self.node.leave();
    }

    /// Stops the server, once clients have had time to hear of it.
    pub async fn stop(&self) {
        self.leave();
        let mut whereabouts = self.node.whereabouts();
        let has_nowhere_to_forward =
            whereabouts.wait_for(|own| own.is_last || own.lacks_database());
        let _ = tokio::time::timeout(LINGER, has_nowhere_to_forward).await;
        self.is_stopping.send_replace(true);
    }

    pub(super) async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    pub(super) fn projects_crowding(&self, direction: Direction) -> Vec<u64> {
        let term = self.term.borrow().clone();
        term.map(|term| term.services.engine.projects_crowding(direction)).unwrap_or_default()
    }
}
