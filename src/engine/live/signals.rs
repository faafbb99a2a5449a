//! Waking requests that wait for a run to stop, or for room under a cap.

use foldhash::HashMap;
use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::domain::id::{AgentId, RunId};
use crate::domain::run::RunEvent;
use crate::engine::Engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::engine) enum Signal {
    RunStopped(RunId),
    /// Its kill switch or its budgets may have changed.
    AgentEdited(AgentId),
    /// A hold under its caps has closed, or they have changed.
    RoomInRun(RunId),
    /// A hold under its budgets has closed.
    RoomInAgent(AgentId),
}

impl Signal {
    /// What an event of `run` signals.
    pub fn of(run: RunId, event: &RunEvent) -> Option<Self> {
        match event {
            RunEvent::Stopped { .. } => Some(Self::RunStopped(run)),
            RunEvent::Unreserved(_) | RunEvent::BudgetChanged(_) => Some(Self::RoomInRun(run)),
            RunEvent::ChargedBelow(movement) if movement.releases() => Some(Self::RoomInRun(run)),
            RunEvent::Booked(entry) if entry.1.releases() => Some(Self::RoomInAgent(entry.0.agent)),
            _ => None,
        }
    }
}

/// It has an entry only for the signals that someone listens for.
#[derive(Default)]
pub(in crate::engine) struct Signals(Mutex<HashMap<Signal, watch::Sender<()>>>);

impl Signals {
    /// Call it after the change.
    pub fn raise(&self, signal: Signal) {
        let sender = self.0.lock().remove(&signal);
        drop(sender); // Closing it wakes the listeners.
    }
}

/// Make it before reading the state that it is about, so that no change is missed.
pub(in crate::engine) struct Listener {
    engine: Engine,
    receivers: Vec<(Signal, watch::Receiver<()>)>,
}

impl Listener {
    pub fn new(engine: &Engine, signals: impl IntoIterator<Item = Signal>) -> Self {
        let mut all = engine.core.signals.0.lock();
        let subscribe = |signal| (signal, all.entry(signal).or_default().subscribe());
        Self { engine: engine.clone(), receivers: signals.into_iter().map(subscribe).collect() }
    }

    /// Resolves once one of its signals has been raised, however often it is called.
    pub async fn raised(&mut self) {
        let raised = self.receivers.iter_mut().map(|(_, receiver)| Box::pin(receiver.changed()));
        _ = select_all(raised).await;
    }

    /// Ends at one of its signals, at `deadline`, or when the server begins to stop.
    pub async fn wait(mut self, deadline: tokio::time::Instant) {
        let engine = self.engine.clone();
        tokio::select! {
            () = self.raised() => {}
            () = tokio::time::sleep_until(deadline) => {}
            () = engine.stopping() => {}
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut all = self.engine.core.signals.0.lock();
        for (signal, receiver) in self.receivers.drain(..) {
            drop(receiver);
            if all.get(&signal).is_some_and(|sender| sender.receiver_count() == 0) {
                all.remove(&signal);
            }
        }
    }
}
