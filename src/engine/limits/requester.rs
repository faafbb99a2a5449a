//! For whom the present work is done. It follows a request into actors and pools, so that each
//! limit can tell whose turn it is, what is urgent, and what no one waits for any more.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::select_all;

use super::admission::Lane;
use crate::domain::access::Caller;
use crate::domain::id::{AgentId, Id, ProjectId};
use crate::engine::mailbox::Stops;

thread_local! {
    /// Set while a task that carries one is polled.
    static CURRENT: RefCell<Option<Requester>> = const { RefCell::new(None) };
}

/// Whose share of each limit is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party {
    pub project: u64,
    pub key: u64,
}

impl Party {
    /// Clients that have not yet shown a key or a signature.
    pub const UNKNOWN: Self = Self { project: u64::MAX, key: 0 };
    /// The engine's own work, and that of a program which embeds it.
    const ENGINE: Self = Self { project: u64::MAX - 1, key: 0 };

    pub fn of(caller: &Caller) -> Self {
        Self { project: caller.project.ordinal(), key: caller.key.ordinal() }
    }

    /// An agent that signs its requests counts as one more key of its project.
    pub(in crate::engine) fn of_signer(project: ProjectId, agent: AgentId) -> Self {
        Self { project: project.ordinal(), key: !agent.ordinal() }
    }

    pub fn current() -> Self {
        CURRENT.with_borrow(|current| current.as_ref().map_or(Self::ENGINE, |own| own.party))
    }
}

#[derive(Clone)]
pub struct Requester {
    pub(in crate::engine) party: Party,
    has_left: Option<Arc<AtomicBool>>,
    /// What the work was admitted as.
    lane: Option<Lane>,
    /// The actor whose message this is. A stop that waits for that actor waits for this work.
    actor: Option<Arc<Stops>>,
    /// The same for the other actors that wait for it, or whose turns it holds.
    other_actors: Vec<Arc<Stops>>,
}

impl Requester {
    fn of(party: Party) -> Self {
        Self { party, has_left: None, lane: None, actor: None, other_actors: Vec::new() }
    }

    /// A client that is not known yet. Whoever keeps its connection sets `has_left`.
    pub fn client(has_left: Arc<AtomicBool>, only_reads: bool) -> Self {
        let lane = only_reads.then_some(Lane::Read);
        Self { has_left: Some(has_left), lane, ..Self::of(Party::UNKNOWN) }
    }

    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or(Self::of(Party::ENGINE))
    }

    /// The present party, for work that goes on if its client leaves.
    pub(in crate::engine) fn detached() -> Self {
        Self::of(Party::current())
    }

    /// Says who the present client is.
    pub fn identify(party: Party) {
        change_current(|own| own.party = party);
    }

    pub(in crate::engine) fn enter_lane(lane: Lane) {
        change_current(|own| own.lane = Some(lane));
    }

    pub(in crate::engine) fn hold_turn_of(actor: &Arc<Stops>) {
        change_current(|own| own.other_actors.push(actor.clone()));
    }

    /// For a message to `actor`. One that has no lane is a part of other work, and is never dropped.
    pub(in crate::engine) fn of_message(actor: &Arc<Stops>, lane: Option<Lane>) -> Self {
        let mut own = Self::current();
        // Its sender may now have changed something, and so must get to say so.
        change_current(|sender| _ = sender.lane.take_if(|lane| *lane == Lane::Write));
        own.lane = lane.or(own.lane.filter(|lane| *lane == Lane::Urgent));
        own.other_actors.extend(own.actor.replace(actor.clone()));
        own
    }

    /// Runs `work` as this requester's, and keeps what that learns of it.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(std::mem::replace(self, Self::of(Party::ENGINE))));
        let done = work();
        *self = CURRENT.replace(outer).expect("it was set above");
        done
    }

    /// Makes all of `work` this requester's.
    pub fn carry<Work: Future + Unpin>(
        mut self,
        mut work: Work,
    ) -> impl Future<Output = Work::Output> + Unpin {
        poll_fn(move |context| self.during(|| Pin::new(&mut work).poll(context)))
    }

    pub fn is_urgent(&self) -> bool {
        self.lane == Some(Lane::Urgent)
    }

    /// Whether nothing is lost if it is refused.
    pub(in crate::engine) fn can_be_refused(&self) -> bool {
        matches!(self.lane, Some(Lane::Read | Lane::Write))
    }

    /// Whether its client has left, and loses nothing if the work is not begun.
    pub(in crate::engine) fn is_abandoned(&self) -> bool {
        self.can_be_refused()
            && self.has_left.as_ref().is_some_and(|left| left.load(Ordering::Relaxed))
    }

    /// Resolves once a stop waits for an actor that this work holds up.
    pub(in crate::engine) async fn holds_up_a_stop(&self) {
        let actors = self.actor.iter().chain(&self.other_actors);
        let waits = Vec::from_iter(actors.map(|stops| Box::pin(stops.until(|count| count > 0))));
        if waits.is_empty() {
            return pending().await;
        }
        select_all(waits).await;
    }

    /// The same without its own actor, for as long as it does not have that actor's turn.
    pub(in crate::engine) fn before_its_turn(&self) -> Self {
        Self { actor: None, ..self.clone() }
    }
}

fn change_current(change: impl FnOnce(&mut Requester)) {
    CURRENT.with_borrow_mut(|current| current.as_mut().map(change));
}
