//! Sharing a busy worker's time between projects, and between the keys of one project.
//!
//! A runtime runs its tasks in the order in which they woke, so a kill would wait behind every task
//! of a flood. A *round* is one pass through the tasks that are awake. While rounds are short,
//! nothing here has any effect. Once one is long, tasks wait in a line for their key, and each round
//! lets in only a few, from each line in turn.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::engine::{Party, Requester};

const LONG_ROUND: Duration = Duration::from_millis(2);
const TURNS_BETWEEN_CLOCK_READS: u32 = 8;
/// How many waiting tasks a round lets in. It halves after a long round, and else doubles.
const FEWEST_LET_IN: usize = 4;
const MOST_LET_IN: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Line {
    pub party: Party,
    pub traffic: Traffic,
}

/// A key has a line for each, so that its halt is not behind its own flood.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Traffic {
    /// A request that has turned out to be a stop.
    Urgent,
    #[default]
    Small,
    Bulky,
    /// A connection that has not been read yet.
    New,
}

thread_local! {
    static TURNS: Turns = Turns::default();
}

#[derive(Default)]
struct Turns {
    round: Cell<Option<Round>>,
    /// Wakes the task that ends a round.
    referee: RefCell<Option<Waker>>,
    waiting: RefCell<Rotation<u64, LinesOfProject>>,
}

type LinesOfProject = Rotation<(u64, Traffic), VecDeque<Waiter>>;

#[derive(Clone, Copy)]
struct Round {
    began: Instant,
    turns: u32,
    is_closed: bool,
}

/// Where one task stands.
#[derive(Default)]
pub(super) enum Place {
    #[default]
    Outside,
    /// With whether it has been let in.
    InLine(Rc<Cell<bool>>),
    /// It goes on from a turn that has been taken already.
    Inside,
}

struct Waiter {
    is_let_in: Rc<Cell<bool>>,
    task: Waker,
}

/// Each worker calls this once, on its own thread.
pub(super) fn start() {
    let mut let_in = FEWEST_LET_IN;
    tokio::task::spawn_local(poll_fn(move |context| {
        TURNS.with(|turns| turns.end_round(context, &mut let_in));
        Poll::<()>::Pending
    }));
}

/// Spawns a task that goes on with the present request, and takes turns as its key's.
pub(in crate::http) fn spawn_for_request(work: impl Future<Output = ()> + 'static) {
    let line = Line { party: Party::current(), traffic: Traffic::Bulky };
    let (mut work, mut place) = (Requester::current().carry(Box::pin(work)), Place::default());
    tokio::task::spawn_local(poll_fn(move |context| {
        ready!(place.poll_turn(context, || line));
        work.poll_unpin(context)
    }));
}

impl Place {
    /// Call it each time that the task wakes, before any of its work.
    pub fn poll_turn(&mut self, context: &Context, line: impl FnOnce() -> Line) -> Poll<()> {
        let may_go = match self {
            Self::Inside => true,
            Self::InLine(is_let_in) => is_let_in.get(),
            Self::Outside if TURNS.with(Turns::has_time) => true,
            Self::Outside => {
                *self = Self::InLine(TURNS.with(|turns| turns.join(line(), context)));
                false
            }
        };
        if !may_go {
            return Poll::Pending;
        }
        *self = Self::Outside;
        Poll::Ready(())
    }
}

impl Turns {
    fn join(&self, Line { party, traffic }: Line, context: &Context) -> Rc<Cell<bool>> {
        let (is_let_in, mut waiting) = (Rc::<Cell<bool>>::default(), self.waiting.borrow_mut());
        let waiter = Waiter { is_let_in: is_let_in.clone(), task: context.waker().clone() };
        waiting.entry(party.project).entry((party.key, traffic)).push_back(waiter);
        is_let_in
    }

    fn has_time(&self) -> bool {
        let mut round = self.round.get().unwrap_or_else(|| self.begin_round());
        round.turns += 1;
        if !round.is_closed && round.turns.is_multiple_of(TURNS_BETWEEN_CLOCK_READS) {
            round.is_closed = round.began.elapsed() > LONG_ROUND;
        }
        self.round.set(Some(round));
        !round.is_closed
    }

    /// The referee runs after every task that is already awake, which is what ends the round.
    fn begin_round(&self) -> Round {
        self.referee.borrow().iter().for_each(Waker::wake_by_ref);
        Round { began: Instant::now(), turns: 0, is_closed: false }
    }

    fn end_round(&self, referee: &Context, let_in: &mut usize) {
        self.referee.borrow_mut().get_or_insert_with(|| referee.waker().clone());
        let (ended, mut waiting) = (self.round.take(), self.waiting.borrow_mut());
        if waiting.is_empty() {
            return;
        }
        let was_long = ended.is_none_or(|round| round.began.elapsed() > LONG_ROUND);
        *let_in =
            if was_long { *let_in / 2 } else { *let_in * 2 }.clamp(FEWEST_LET_IN, MOST_LET_IN);
        for Waiter { is_let_in, task } in std::iter::from_fn(|| waiting.pop()).take(*let_in) {
            is_let_in.set(true);
            task.wake();
        }
        // No one may pass those who still wait.
        self.round.set(Some(Round { is_closed: !waiting.is_empty(), ..self.begin_round() }));
    }
}

trait Queue: Default {
    fn pop(&mut self) -> Option<Waiter>;
    fn is_empty(&self) -> bool;
}

impl Queue for VecDeque<Waiter> {
    fn pop(&mut self) -> Option<Waiter> {
        self.pop_front()
    }

    fn is_empty(&self) -> bool {
        VecDeque::is_empty(self)
    }
}

/// Queues that are served in turn. None is empty.
#[derive(Default)]
struct Rotation<Name, Inner> {
    queues: BTreeMap<Name, Inner>,
    served_last: Name,
}

impl<Name: Ord, Inner: Queue> Rotation<Name, Inner> {
    fn entry(&mut self, name: Name) -> &mut Inner {
        self.queues.entry(name).or_default()
    }
}

impl<Name: Ord + Copy + Default, Inner: Queue> Queue for Rotation<Name, Inner> {
    fn pop(&mut self) -> Option<Waiter> {
        let later = self.queues.range((Excluded(self.served_last), Unbounded));
        self.served_last = *later.chain(&self.queues).next()?.0;
        let queue = self.entry(self.served_last);
        let waiter = queue.pop();
        if queue.is_empty() {
            self.queues.remove(&self.served_last);
        }
        waiter
    }

    fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::task::spawn_local;

    use super::Traffic::{Bulky, Small};
    use super::*;

    /// The order in which tasks get their turns, if each takes a quarter of a long round.
    async fn served(lines: Vec<(u64, u64, Traffic)>) -> Vec<usize> {
        let order = Rc::<RefCell<Vec<_>>>::default();
        let task = |(number, (project, key, traffic))| {
            let (order, mut place) = (order.clone(), Place::default());
            let line = Line { party: Party { project, key }, traffic };
            spawn_local(poll_fn(move |context| {
                ready!(place.poll_turn(context, || line));
                std::thread::sleep(LONG_ROUND / 4);
                order.borrow_mut().push(number);
                Poll::Ready(())
            }))
        };
        join_all(Vec::from_iter(lines.into_iter().enumerate().map(task))).await;
        order.take()
    }

    #[tokio::test(flavor = "local")]
    async fn a_flood_is_passed_by_another_project_another_key_and_its_own_small_requests() {
        start();
        for late in [(2, 0, Bulky), (1, 2, Bulky), (1, 1, Small)] {
            let mut order = served([vec![(1, 1, Bulky); 100], vec![late]].concat()).await;
            let place = order.iter().position(|number| *number == 100).unwrap();
            assert!(place < 12, "{late:?} came at {place}");
            order.remove(place);
            assert_eq!(order, Vec::from_iter(0..100));
        }
    }

    #[tokio::test(flavor = "local")]
    async fn many_keys_give_a_project_no_more_turns() {
        start();
        let order = served((0..100).map(|key| (1, key, Small)).chain([(2, 0, Small)]).collect());
        assert!(order.await[..12].contains(&100));
    }
}
