//! Calls that the server answers with a task, whose result the client fetches later. Each is
//! recorded when its task ends, so that one that fails never counts as a success.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::message::{RequestId, Scope};
use super::relay::{Forwarded, MAX_CALLS, Stage};
use super::{Host, Proxy};
use crate::domain::json::raw::Raw;

/// Oldest first.
#[derive(Default)]
pub struct Tasks(RefCell<VecDeque<Task>>);

struct Task {
    id: String,
    /// The client's latest `tasks/result` for it.
    fetched_by: Option<RequestId>,
    call: Forwarded,
}

/// The task that a call's result stands for. Revision 2025-11-25 nests it; later ones do not.
pub fn handle_in(result: Raw<'_>) -> Option<Raw<'_>> {
    let [kind, nested] = result.pick(["resultType", "task"]);
    let task = if kind.is("task") { result } else { nested };
    task.get("taskId").present().map(|_| task)
}

impl Tasks {
    pub fn expect_result(&self, request: Raw, scope: Scope) {
        let id = request.get("params").get("taskId").text();
        if let Some(task) = self.0.borrow_mut().iter_mut().find(|task| task.id == id) {
            task.fetched_by = RequestId::of(request.get("id"), scope);
        }
    }

    pub fn is_fetched_by(&self, request: &RequestId) -> bool {
        self.0.borrow().iter().any(|task| task.fetched_by.as_ref() == Some(request))
    }

    pub fn answered_by(&self, answer: &RequestId) -> Option<Forwarded> {
        self.take(|task| task.fetched_by.as_ref() == Some(answer))
    }

    pub fn take_all(&self) -> impl Iterator<Item = Forwarded> {
        self.0.take().into_iter().map(|task| task.call)
    }

    pub fn weight(&self) -> usize {
        self.0.borrow().iter().map(|task| task.id.len() + task.call.weight()).sum()
    }

    fn take(&self, is_it: impl Fn(&Task) -> bool) -> Option<Forwarded> {
        let mut tasks = self.0.borrow_mut();
        let position = tasks.iter().position(is_it)?;
        tasks.remove(position).map(|task| task.call)
    }
}

impl<H: Host> Proxy<H> {
    pub(super) fn begin_task(&self, task: Raw, call: Forwarded) {
        let id = task.get("taskId").text();
        self.tasks.0.borrow_mut().push_back(Task { id, fetched_by: None, call });
        if self.tasks.0.borrow().len() > MAX_CALLS
            && let Some(oldest) = self.tasks.take(|_| true)
        {
            self.abandon(Stage::Forwarded(oldest), "The result of its task was never fetched.");
        }
        self.follow_task(task);
    }

    /// Records a call if `state`, from any answer or notification, says how its task has ended.
    pub(super) fn follow_task(&self, state: Raw) {
        if self.tasks.0.borrow().is_empty() {
            return;
        }
        let [id, status, result, error] = state.pick(["taskId", "status", "result", "error"]);
        let take = || self.tasks.take(|task| id.is(&task.id));
        if status.is("completed") && result.present().is_some()
            || status.is("failed") && error.present().is_some()
        {
            take()
                .into_iter()
                .for_each(|call| self.backlog.push(call.run, &call.ended(result, error)));
        } else if (status.is("failed") || status.is("cancelled"))
            && let Some(call) = take()
        {
            self.abandon(Stage::Forwarded(call), &format!("Its task ended as {}.", status.text()));
        }
    }
}
