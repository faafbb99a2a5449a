//! Finished calls on their way into the trace. A result goes to the client at once; it is the next
//! call that waits, since its budget and its rules depend on the steps before it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{GLANCE, Host, Proxy};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::json::raw::Object;
use crate::gate::Denial;
use crate::gate::holding::RETRY_PAUSE;

#[derive(Default)]
pub struct Backlog {
    steps: RefCell<VecDeque<(RunId, Json)>>,
    /// How many have been stored, which is also the number of the oldest that has not.
    stored: Cell<usize>,
    /// The number of the first that has not been given to the host to keep.
    kept: Cell<usize>,
    /// Why the latest attempt failed.
    problem: RefCell<Option<String>>,
    added: Notify,
    attempted: Notify,
}

impl Backlog {
    pub fn push(&self, run: RunId, step: &Object) {
        self.steps.borrow_mut().push_back((run, step.to_json()));
        self.added.notify_one();
    }

    pub fn stored(&self) -> usize {
        self.stored.get()
    }

    pub fn weight(&self) -> usize {
        self.steps.borrow().iter().map(|(_, step)| step.text().len()).sum()
    }

    /// Waits for the steps that are there now, or for an attempt to fail.
    async fn settled(&self) -> Result<(), String> {
        let wanted = self.stored.get() + self.steps.borrow().len();
        while self.stored.get() < wanted {
            self.attempted.notified().await;
            self.problem.borrow().clone().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl<H: Host> Proxy<H> {
    /// Stores the steps in order, and gives none up.
    pub async fn record_steps(self: Rc<Self>) {
        let backlog = &self.backlog;
        loop {
            let oldest = backlog.steps.borrow().front().cloned();
            let Some((run, step)) = oldest else {
                backlog.added.notified().await;
                continue;
            };
            let name = self.step_name(backlog.stored.get());
            let logging = async { self.host.gate().log(run, &name, &step).await };
            let problem = tokio::select! {
                logged = logging => logged.err(),
                never = self.keep_while_waiting() => match never {},
            };
            backlog.problem.replace(problem.as_ref().map(ToString::to_string));
            backlog.attempted.notify_waiters();
            if problem.is_some() {
                let _ = self.keep_backlog(); // `drain` tries again, and reports.
                sleep(RETRY_PAUSE).await;
            } else {
                self.host.forget_step(&name);
                backlog.steps.borrow_mut().pop_front();
                backlog.stored.update(|count| count + 1);
            }
        }
    }

    /// An attempt may last as long as an outage, and this process may be killed meanwhile.
    async fn keep_while_waiting(&self) -> Infallible {
        loop {
            sleep(RETRY_PAUSE).await;
            let _ = self.keep_backlog(); // `drain` tries again, and reports.
        }
    }

    /// So that the steps outlive this process.
    fn keep_backlog(&self) -> io::Result<()> {
        let Backlog { steps, stored, kept, .. } = &self.backlog;
        for (number, (run, step)) in (stored.get()..).zip(steps.borrow().iter()) {
            if number >= kept.get() {
                self.host.keep_step(*run, &self.step_name(number), step)?;
                kept.set(number + 1);
            }
        }
        Ok(())
    }

    pub async fn await_backlog(&self) -> Result<(), Denial> {
        let unrecorded =
            |cause| Denial::unchecked(format!("an earlier call is not recorded: {cause}"));
        self.backlog.settled().await.map_err(unrecorded)
    }

    /// At the end of the session. The steps are kept first, since the client may kill us.
    pub async fn drain(&self) -> Result<(), String> {
        let _ = self.keep_backlog(); // Tried again below, and reported.
        let all = async {
            while self.cancelled.get() > 0 {
                sleep(GLANCE).await;
            }
            while self.backlog.settled().await.is_err() {}
        };
        if timeout(self.host.timeout(), all).await.is_ok() {
            return Ok(());
        }
        let calls = match self.backlog.steps.borrow().len() {
            1 => "1 call".into(),
            count => format!("{count} calls"),
        };
        Err(match self.keep_backlog() {
            Ok(()) => format!("{calls} ran, and will be recorded by the agent's next session"),
            Err(error) => format!("{calls} ran, and could be neither recorded nor kept: {error}"),
        })
    }

    /// Hexadecimal, and unlike those of another session of the run. They sort as their numbers do.
    fn step_name(&self, number: usize) -> String {
        format!("{}{number:016x}", self.name)
    }
}
