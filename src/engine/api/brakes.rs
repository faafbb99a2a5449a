//! Checking and watching a run's brakes.

use std::time::Duration;

use tokio::time::Instant;

use crate::domain::access::{Drive, May, Read};
use crate::domain::id::RunId;
use crate::domain::run::{Run, Status};
use crate::engine::limits::admission::Lane;
use crate::engine::live::signals::{Listener, Signal};
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};

impl Engine {
    /// The run's status, as soon as it has stopped or must, or else after `wait`.
    ///
    /// Only a worker's first look may halt the run. A wait outlasts the stream that it was for, and
    /// by then the run may be paused for a person.
    pub async fn brakes(&self, caller: May<Read>, run: RunId, wait: Duration) -> Result<Status> {
        let (deadline, _stays_loaded) = (Instant::now() + wait, self.core.runs.entry(run));
        let mut lane = Lane::Read;
        let mut is_worker = caller.may::<Drive>().is_ok() && self.is_still_valid(&caller);
        loop {
            let can_wait = Instant::now() < deadline && self.is_ready();
            let look = self.on_run(*caller, run, lane, async move |run, engine| {
                let listener = can_wait.then(|| run.listen(engine, stop_signals));
                Ok((run.check_brakes(engine, is_worker)?, listener))
            });
            match look.await? {
                (Status::Running, Some(listener)) => listener.wait(deadline).await,
                (status, _) => return Ok(status),
            }
            lane = Lane::Urgent; // A busy server must not keep a stop from those that wait.
            is_worker = false;
        }
    }
}

pub(super) fn stop_signals(run: &Run) -> [Signal; 2] {
    [Signal::RunStopped(run.id), Signal::AgentEdited(run.agent)]
}

impl RunActor {
    /// Listens for these signals of the run and of each ancestor.
    pub(super) fn listen<All: IntoIterator<Item = Signal>>(
        &self,
        engine: &Engine,
        signals: impl Fn(&Run) -> All,
    ) -> Listener {
        Listener::new(engine, self.ancestors().chain([&self.live.run]).flat_map(signals))
    }

    /// If the run must halt, a worker's look halts it as any of its calls would. Anyone else is
    /// told the same, and changes nothing.
    pub(super) fn check_brakes(&mut self, engine: &Engine, is_worker: bool) -> Result<Status> {
        if is_worker {
            self.hear(engine.now());
        }
        self.decide_once(engine, |run, context| {
            let brake = run.outer_brake(context);
            let halt = brake.filter(|_| is_worker).map(|reason| run.halt(reason, context));
            Ok((halt.unwrap_or_default(), brake.map_or(run.run.status, Status::Halted)))
        })
    }
}
