//! Finished calls on their way into the trace. A result goes to the client at once; it is the next
//! call that waits, since its budget and its rules depend on the steps before it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::GLANCE;
use super::relay::Proxy;
use crate::cli::client::Object;
use crate::cli::guard::denial::Denial;
use crate::cli::guard::gate::RETRY_PAUSE;
use crate::cli::guard::spool;
use crate::cli::{CommandResult, Exit, terminal};
use crate::domain::json::Json;

#[derive(Default)]
pub struct Backlog {
    steps: RefCell<VecDeque<Json>>,
    /// How many have been stored, which is also the number of the oldest that has not.
    stored: Cell<usize>,
    /// The number of the first that has not been put in the spool.
    kept: Cell<usize>,
    /// Why the latest attempt failed.
    problem: RefCell<Option<String>>,
    added: Notify,
    attempted: Notify,
}

impl Backlog {
    pub fn push(&self, step: &Object) {
        self.steps.borrow_mut().push_back(step.to_json());
        self.added.notify_one();
    }

    pub fn stored(&self) -> usize {
        self.stored.get()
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

impl Proxy {
    /// Stores the steps in order, and gives none up.
    pub async fn record_steps(self: Rc<Self>) {
        let backlog = &self.backlog;
        loop {
            let oldest = backlog.steps.borrow().front().cloned();
            let (Some(step), Some(run)) = (oldest, self.run.get()) else {
                backlog.added.notified().await;
                continue;
            };
            let name = step_name(backlog.stored.get());
            let problem = self.spool.deliver(&self.gate, run, &name, &step).await.err();
            backlog.problem.replace(problem.as_ref().map(ToString::to_string));
            backlog.attempted.notify_waiters();
            if problem.is_some() {
                let _ = self.keep_backlog(); // `drain` tries again, and reports.
                sleep(RETRY_PAUSE).await;
            } else {
                backlog.steps.borrow_mut().pop_front();
                backlog.stored.update(|count| count + 1);
            }
        }
    }

    /// So that the steps outlive this process.
    fn keep_backlog(&self) -> io::Result<()> {
        let Backlog { steps, stored, kept, .. } = &self.backlog;
        for (number, step) in (stored.get()..).zip(steps.borrow().iter()) {
            if let Some(run) = self.run.get().filter(|_| number >= kept.get()) {
                self.spool.remember_run(run)?;
                self.spool.keep(&step_name(number), step)?;
                kept.set(number + 1);
            }
        }
        Ok(())
    }

    pub async fn record_leftovers(self: Rc<Self>) {
        while spool::sweep(&self.gate).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn await_backlog(&self) -> Result<(), Denial> {
        let unrecorded =
            |cause| Denial::unchecked(format!("an earlier call is not recorded: {cause}"));
        self.backlog.settled().await.map_err(unrecorded)
    }

    /// At the end of the session. The steps are kept first, since the client may kill us.
    pub async fn drain(&self) -> CommandResult {
        let _ = self.keep_backlog(); // Tried again below, and reported.
        let all = async {
            while self.cancelled.get() > 0 {
                sleep(GLANCE).await;
            }
            while self.backlog.settled().await.is_err() {}
        };
        if timeout(self.gate.timeout, all).await.is_ok() {
            self.spool.remove_if_empty();
            return Ok(());
        }
        let calls = terminal::counted(self.backlog.steps.borrow().len() as u64, "call");
        Err(Exit::Unavailable.because(match self.keep_backlog() {
            Ok(()) => format!("{calls} ran, and will be recorded by the agent's next session"),
            Err(error) => format!("{calls} ran, and could be neither recorded nor kept: {error}"),
        }))
    }
}

/// Names sort as their numbers do.
fn step_name(number: usize) -> String {
    format!("{number:016x}")
}
