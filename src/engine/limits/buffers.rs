//! Memory for bodies that are arriving or being handled, and for answers that wait for a reader.

use std::sync::Arc;
use std::time::Duration;

use super::capacity::{Capacity, Share};
use super::requester::Party;
use crate::engine::{Engine, Error, Options};
use crate::memory::{Charge, Use};

/// Answers get this fraction of `max_memory_bytes`.
const ANSWERS_PART: usize = 16;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

pub(in crate::engine) struct Buffers {
    bodies: Arc<Capacity>,
    answers: Arc<Capacity>,
}

impl Buffers {
    pub fn new(options: &Options) -> Self {
        Self {
            bodies: Capacity::new(options.max_unfolded_bytes),
            answers: Capacity::new(options.memory.limit() / ANSWERS_PART),
        }
    }

    fn of(&self, direction: Direction) -> &Arc<Capacity> {
        if direction == Direction::In { &self.bodies } else { &self.answers }
    }
}

/// Room for some bytes, until it is dropped.
///
/// The share decides whether there is room. The charge only tells the memory budget, so that what
/// is kept gives way to requests and never the reverse, unless the process is past its limit.
pub struct Buffer {
    share: Share,
    charge: Charge,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.share.amount()
    }

    /// See [`Share::grow_if_plentiful`].
    pub fn grow_if_plentiful(&mut self, more: usize) -> bool {
        !self.charge.is_held_back() && self.share.grow_if_plentiful(more)
    }

    /// Waits its turn for room. Nothing is charged until `holds` says what is in use.
    pub async fn reserve(&mut self, more: usize) {
        while self.charge.is_held_back() {
            Box::pin(tokio::time::sleep(BETWEEN_LOOKS)).await;
        }
        self.share.grow(more).await;
    }

    /// Says how many of its bytes are in use.
    pub fn holds(&mut self, bytes: usize) {
        self.charge.force(bytes);
    }

    /// Makes it the size of what it holds. If that gives false, there is no room: let it go.
    #[must_use]
    pub fn fit_to(&mut self, bytes: usize) -> bool {
        self.holds(bytes);
        self.share.shrink_to(bytes);
        bytes == self.bytes() || self.share.overdraw(bytes - self.bytes())
    }

    /// The error for a request that got no room.
    pub fn refusal(&self) -> Error {
        self.charge.account().refuse().into()
    }
}

impl Engine {
    /// An empty buffer, for the present requester.
    pub fn buffer(&self, direction: Direction) -> Buffer {
        self.buffer_for(Party::current(), direction)
    }

    pub fn buffer_for(&self, party: Party, direction: Direction) -> Buffer {
        let purpose = if direction == Direction::In { Use::Requests } else { Use::Answers };
        Buffer {
            share: self.core.admission.buffers.of(direction).empty_share(party),
            charge: self.memory().account(party.project).empty(purpose),
        }
    }

    /// How many bytes all buffers may hold before any has to wait.
    pub fn buffer_limit(&self, direction: Direction) -> usize {
        self.core.admission.buffers.of(direction).size()
    }

    /// While buffers are short, the projects that hold much of them.
    pub fn projects_crowding(&self, direction: Direction) -> Vec<u64> {
        self.core.admission.buffers.of(direction).crowding_projects()
    }
}
