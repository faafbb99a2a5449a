//! Live output of executions' steps. It is best effort, and never stored.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::domain::access::Caller;
use crate::domain::execution::StepId;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::engine::Engine;

/// A listener this far behind loses new deltas.
const BACKLOG: usize = 64;

#[derive(Debug)]
pub struct Delta {
    pub step: StepId,
    pub seq: i64,
    /// A JSON string, as it came.
    pub data: Json,
}

type Listener = (Caller, mpsc::Sender<Arc<Delta>>);

#[derive(Default)]
pub(in crate::engine) struct Deltas(Mutex<HashMap<RunId, Vec<Listener>>>);

impl Deltas {
    pub fn listen(&self, engine: &Engine, caller: Caller, execution: RunId) -> Listening {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let mut listeners = self.0.lock();
        // Checked under the lock, which `close` takes after either has changed.
        if engine.is_still_valid(&caller) && engine.is_ready() {
            listeners.entry(execution).or_default().push((caller, sender));
        }
        Listening { engine: engine.clone(), caller, execution, receiver }
    }

    pub fn publish(&self, execution: RunId, delta: Delta) {
        let delta = Arc::new(delta);
        for (_, listener) in self.0.lock().get(&execution).into_iter().flatten() {
            let _ = listener.try_send(delta.clone());
        }
    }

    pub fn close(&self, whose: impl Fn(&Caller) -> bool) {
        self.0.lock().values_mut().for_each(|all| all.retain(|(caller, _)| !whose(caller)));
    }
}

pub struct Listening {
    engine: Engine,
    caller: Caller,
    execution: RunId,
    receiver: mpsc::Receiver<Arc<Delta>>,
}

impl Listening {
    /// `None` once the key has been deleted or has expired, or the server is shutting down.
    pub async fn next(&mut self) -> Option<Arc<Delta>> {
        let next = self.engine.unless_expired(&self.caller, self.receiver.recv()).await?;
        next.filter(|_| !self.receiver.is_closed())
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.receiver.close();
        let mut listeners = self.engine.core.feed.deltas.0.lock();
        if let Some(mut own) = listeners.remove(&self.execution) {
            own.retain(|(_, sender)| !sender.is_closed());
            listeners.extend((!own.is_empty()).then_some((self.execution, own)));
        }
    }
}
