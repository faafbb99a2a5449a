//! The actor that every project, agent and run is: private state, and one message at a time.
//!
//! A message is an async closure over the state. While it awaits (a parent actor, the blocking
//! pool) the actor takes no other, so a command never sees another half done.
//!
//! A message that finds its actor idle is handled at once, on the sender's thread: waking another
//! thread costs more than a guard decision. Only a busy actor's messages queue.
//!
//! An urgent message, such as a halt, waits only for the one that is being handled.

use std::cell::Cell;
use std::future::ready;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use actix::{Actor, Addr, AsyncContext, Context, Handler};
use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard, oneshot};
use wal::Seq;

use super::limits::admission::{Lane, Ticket};
use super::limits::requester::Requester;
use super::{Engine, Error, Result};

thread_local! {
    static ADOPTED: Cell<bool> = const { Cell::new(false) };
}

/// Lets this thread handle the messages that it sends. It must be able to spawn local tasks.
pub(super) fn adopt_thread() {
    ADOPTED.set(true);
}

pub(super) struct Mailbox<State: 'static> {
    turns: Turns<State>,
    /// Started when a message first has to queue, on the `queues` thread, which stops last.
    queue: OnceLock<Queue<State>>,
}

struct Turns<State> {
    /// Held by the message that is being handled.
    state: Arc<Mutex<State>>,
    stops: Arc<Stops>,
}

/// The urgent messages that wait for an actor's turn.
#[derive(Default)]
pub(super) struct Stops {
    count: AtomicUsize,
    changed: Notify,
}

/// Counts as one of them until it is dropped.
struct Ahead(Arc<Stops>);

impl Stops {
    fn count(&self) -> usize {
        self.count.load(Ordering::SeqCst)
    }

    pub async fn until(&self, is_wanted: fn(usize) -> bool) {
        loop {
            let changed = self.changed.notified();
            if is_wanted(self.count()) {
                return;
            }
            changed.await;
        }
    }

    fn join(self: &Arc<Self>) -> Ahead {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.changed.notify_waiters();
        Ahead(self.clone())
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Ordering::SeqCst);
        self.0.changed.notify_waiters();
    }
}

impl<State> Clone for Turns<State> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), stops: self.stops.clone() }
    }
}

impl<State> Turns<State> {
    async fn take_ahead(&self, _counted: Ahead) -> OwnedMutexGuard<State> {
        self.state.clone().lock_owned().await
    }

    /// Lets stops go first, unless `taker` is one or a stop is waiting for it elsewhere.
    async fn take(&self, taker: &Requester) -> OwnedMutexGuard<State> {
        let in_order = async {
            loop {
                let state = self.state.clone().lock_owned().await;
                if self.stops.count() == 0 {
                    return state;
                }
                drop(state);
                self.stops.until(|count| count == 0).await;
            }
        };
        if !taker.is_urgent() {
            tokio::select! {
                biased;
                state = in_order => return state,
                () = taker.holds_up_a_stop() => {}
            }
        }
        self.take_ahead(self.stops.join()).await
    }
}

struct Queue<State: 'static> {
    address: Addr<Owner<State>>,
    /// Messages that do not have the state yet. A new one may not pass them.
    waiting: Arc<AtomicUsize>,
}

struct Owner<State> {
    turns: Turns<State>,
    waiting: Arc<AtomicUsize>,
}

impl<State: 'static> Actor for Owner<State> {
    type Context = Context<Self>;
}

struct Message<State> {
    requester: Requester,
    /// Boxed, so that the queue's machinery is compiled once and not for every command.
    begin: Box<dyn FnOnce(OwnedMutexGuard<State>) -> Working + Send>,
}

type Working = LocalBoxFuture<'static, ()>;

impl<State> actix::Message for Message<State> {
    type Result = ();
}

impl<State: 'static> Handler<Message<State>> for Owner<State> {
    type Result = ();

    fn handle(
        &mut self,
        Message { requester, begin }: Message<State>,
        context: &mut Context<Self>,
    ) {
        let (turns, waiting) = (self.turns.clone(), self.waiting.clone());
        context.wait(actix::fut::wrap_future(async move {
            let state = turns.take(&requester.before_its_turn()).await;
            waiting.fetch_sub(1, Ordering::Release);
            if !requester.is_abandoned() {
                requester.carry(begin(state)).await;
            }
        }));
    }
}

/// If its thread stops before it ends, the state stays locked: it may be half changed.
struct Turn<State>(ManuallyDrop<OwnedMutexGuard<State>>);

impl<State> Turn<State> {
    fn begin(state: OwnedMutexGuard<State>) -> Self {
        Self(ManuallyDrop::new(state))
    }

    fn end(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

/// Most messages never wait, and so need neither a task nor a channel.
fn carry_out<T: 'static>(requester: Requester, working: LocalBoxFuture<'static, T>) -> Outcome<T> {
    let mut working = requester.carry(working);
    match working.poll_unpin(&mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(done) => Outcome::Done(done),
        Poll::Pending => {
            let (sender, receiver) = oneshot::channel();
            // The caller may have left.
            spawn(Box::pin(working.map(|done| drop(sender.send(done)))));
            Outcome::Awaited(receiver)
        }
    }
}

/// It takes a box so that a task's machinery is compiled once, and not for every command.
fn spawn(working: Working) {
    actix::spawn(working);
}

enum Outcome<T> {
    Done(T),
    Awaited(oneshot::Receiver<T>),
}

impl<T> Outcome<T> {
    /// `None` if the work was dropped.
    fn get(self) -> impl Future<Output = Option<T>> {
        match self {
            Self::Done(done) => Either::Left(ready(Some(done))),
            Self::Awaited(receiver) => Either::Right(receiver.map(Result::ok)),
        }
    }
}

/// Begins `work` now and finishes it even if the caller leaves. It may wait only in
/// [`let_others_run`].
pub(super) fn whole<T: Send + 'static>(
    work: impl Future<Output = T> + 'static,
) -> impl Future<Output = Result<T>> + Send {
    carry_out(Requester::current(), Box::pin(work)).get().map(|done| done.ok_or(Error::Stopping))
}

/// For a sender of many messages, whose thread may be handling them itself.
pub(super) async fn let_others_run() {
    if ADOPTED.get() {
        tokio::task::yield_now().await;
    }
}

impl<State: Send + 'static> Mailbox<State> {
    pub fn new(state: State) -> Self {
        let turns = Turns { state: Arc::new(Mutex::new(state)), stops: Arc::default() };
        Self { turns, queue: OnceLock::new() }
    }

    /// Begins or queues `work` now. It runs whole even if the caller leaves.
    pub fn tell(&self, engine: &Engine, work: impl AsyncFnOnce(&mut State) + Send + 'static) {
        self.send(engine, None, move |state| {
            Box::pin(async move {
                let mut turn = Turn::begin(state);
                work(&mut turn.0).await;
                turn.end();
            })
        });
    }

    fn send<T: Send + 'static>(
        &self,
        engine: &Engine,
        lane: Option<Lane>,
        begin: impl FnOnce(OwnedMutexGuard<State>) -> LocalBoxFuture<'static, T> + Send + 'static,
    ) -> Outcome<T> {
        let requester = Requester::of_message(&self.turns.stops, lane);
        if let Some(state) = self.turn_at_once() {
            return carry_out(requester, begin(state));
        }
        let (sender, receiver) = oneshot::channel();
        let begin = |state| begin(state).map(|done| drop(sender.send(done))).boxed_local();
        self.enqueue(engine, Message { requester, begin: Box::new(begin) });
        Outcome::Awaited(receiver)
    }

    fn turn_at_once(&self) -> Option<OwnedMutexGuard<State>> {
        let is_first = self.turns.stops.count() == 0
            && self.queue.get().is_none_or(|queue| queue.waiting.load(Ordering::Acquire) == 0);
        (ADOPTED.get() && is_first).then(|| self.turns.state.clone().try_lock_owned().ok())?
    }

    fn enqueue(&self, engine: &Engine, message: Message<State>) {
        if message.requester.is_urgent() {
            let (turns, counted) = (self.turns.clone(), self.turns.stops.join());
            let handling = move || async move {
                let state = turns.take_ahead(counted).await;
                message.requester.carry((message.begin)(state)).await;
            };
            engine.core.arbiter.spawn_fn(move || drop(actix::spawn(handling())));
            return;
        }
        let queue = self.queue.get_or_init(|| {
            let waiting = Arc::<AtomicUsize>::default();
            let owner = Owner { turns: self.turns.clone(), waiting: waiting.clone() };
            Queue { address: Owner::start_in_arbiter(&engine.core.arbiter, |_| owner), waiting }
        });
        queue.waiting.fetch_add(1, Ordering::Relaxed);
        queue.address.do_send(message);
    }

    /// Takes the actor's turn, for a message of another actor that must change both at once.
    pub async fn turn(&self) -> OwnedMutexGuard<State> {
        let state = self.turns.take(&Requester::current()).await;
        Requester::hold_turn_of(&self.turns.stops);
        state
    }

    /// `work` gives its answer, and the latest record that the answer rests on.
    pub fn ask<T: Send + 'static>(
        &self,
        engine: &Engine,
        ticket: Ticket,
        work: impl AsyncFnOnce(&mut State, &Engine) -> (Result<T>, Seq) + Send + 'static,
    ) -> Reply<T> {
        let for_actor = engine.clone();
        Reply(self.send(engine, ticket.lane, move |state| {
            Box::pin(async move {
                let mut turn = Turn::begin(state);
                let (answer, rests_on) = work(&mut turn.0, &for_actor).await;
                turn.end();
                (answer, rests_on, ticket)
            })
        }))
    }
}

#[must_use]
pub(super) struct Reply<T>(Outcome<(Result<T>, Seq, Ticket)>);

impl<T> Reply<T> {
    pub fn is_answered(&self) -> bool {
        !matches!(&self.0, Outcome::Awaited(receiver) if receiver.is_empty())
    }

    /// The answer, once no crash can undo it.
    pub async fn durable(self, engine: &Engine) -> Result<T> {
        let dropped = || if engine.is_ready() { Error::Overloaded } else { Error::Stopping };
        let (answer, rests_on, _ticket) = self.0.get().await.ok_or_else(dropped)?;
        engine.core.log.wait(rests_on).await?;
        answer
    }

    /// The answer at once, for another actor, whose own reply must then rest on the same record.
    pub async fn early(self) -> (Result<T>, Seq) {
        self.0
            .get()
            .await
            .map_or((Err(Error::Stopping), 0), |(answer, rests_on, _)| (answer, rests_on))
    }
}
