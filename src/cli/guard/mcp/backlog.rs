//! Finished calls on their way into the trace. A result goes to the client at once; it is the next
//! call that waits, since its budget and its rules depend on the steps before it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::relay::Proxy;
use crate::cli::client::{Object, Raw};
use crate::cli::guard::denial::Denial;
use crate::cli::guard::gate::RETRY_PAUSE;
use crate::cli::{Exit, Outcome, terminal};
use crate::domain::json::Json;

#[derive(Default)]
pub struct Backlog {
    steps: RefCell<VecDeque<Json>>,
    /// How many have been stored, which is also the number of the oldest that has not.
    stored: Cell<usize>,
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
            let name = format!("{}:{}", self.name, backlog.stored.get());
            let problem = self.gate.log(run, &name, Raw::of(&step)).await.err();
            backlog.problem.replace(problem.as_ref().map(ToString::to_string));
            backlog.attempted.notify_waiters();
            if problem.is_some() {
                sleep(RETRY_PAUSE).await;
            } else {
                backlog.steps.borrow_mut().pop_front();
                backlog.stored.update(|count| count + 1);
            }
        }
    }

    pub async fn await_backlog(&self) -> Result<(), Denial> {
        let unrecorded =
            |cause| Denial::unchecked(format!("an earlier call is not recorded: {cause}"));
        self.backlog.settled().await.map_err(unrecorded)
    }

    /// A last chance for the steps, at the end of the session.
    pub async fn drain(&self) -> Outcome {
        let all = async { while self.backlog.settled().await.is_err() {} };
        timeout(self.gate.timeout, all).await.map_err(|_| {
            let calls = terminal::counted(self.backlog.steps.borrow().len() as u64, "call");
            Exit::Unavailable.because(format!("{calls} ran and could not be recorded"))
        })
    }
}
