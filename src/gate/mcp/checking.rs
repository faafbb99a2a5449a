//! What a tool call goes through before the server sees it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use super::message::{Request, envelope};
use super::relay::{Forwarded, Stage};
use super::{Host, Link, Proxy};
use crate::domain::id::RunId;
use crate::domain::json::raw::Object;
use crate::gate::{Backend, Denial, Holder, ToolUse};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Preparing,
    /// Checkrein may be allowing the call, so its answer is awaited even if the call is cancelled.
    Asking,
    /// For a person.
    Held,
    /// While asking.
    Cancelled,
}

impl<H: Host> Proxy<H> {
    /// Cancelling the call aborts this, unless it is [`Phase::Asking`].
    pub(super) async fn check(
        self: Rc<Self>,
        request: Request,
        line: Vec<u8>,
        link: impl Link,
        phase: Rc<Cell<Phase>>,
    ) {
        let admitted = self.admit(&request, &link, &phase).await;
        if phase.get() == Phase::Cancelled {
            if let Ok(allowed) = admitted {
                self.abandon(Stage::Forwarded(allowed), "The call was cancelled before it ran.");
            }
            return self.cancelled.update(|count| count - 1);
        }
        match admitted {
            Ok(forwarded) => {
                let edited = forwarded.permit.edited_args.as_ref().map(|args| request.edited(args));
                let schema = forwarded.call.schema.clone();
                self.calls.borrow_mut().insert(request.id, Stage::Forwarded(forwarded));
                link.forward(edited.map_or(line, String::into_bytes), schema.as_ref()).await;
            }
            Err(denial) => {
                self.host.note(format_args!("{}: {denial}", request.call.tool));
                self.calls.borrow_mut().remove(&request.id);
                link.answer(request.blocked(&denial.message)).await;
            }
        }
    }

    async fn admit(
        &self,
        request: &Request,
        link: &impl Link,
        phase: &Cell<Phase>,
    ) -> Result<Forwarded, Denial> {
        let gate = self.host.gate();
        let run = self.host.run_of_call().await?;
        self.run.set(Some(run));
        self.await_backlog().await?;
        if self.continued_by(request, run).is_some() {
            // It is not judged or counted again, but the brakes still apply.
            gate.backend.standing(run).await?.refuse_if_stopped()?;
            if let Some(forwarded) = self.unpause(request, run) {
                return Ok(forwarded);
            }
        }
        let schema = self.check_against_catalog(run, request, link).await?;
        let standing = match self.has_held.get() {
            true => Some(gate.backend.standing(run).await?),
            false => None,
        };
        let holder = Held { proxy: self, run, request, link, phase, reminders: Cell::new(0) };
        let call = ToolUse { schema, ..request.call.clone() };
        let recorded = self.backlog.stored();
        phase.set(Phase::Asking);
        let permit = gate.admit(run, &call, standing.as_ref(), &holder).await?;
        // The guard counts only recorded steps, and each call in progress will be one more.
        let unrecorded = (self.allowed.replace(self.allowed.get() + 1) - recorded) as u64;
        let allowed = Forwarded { run, call, permit, since: Instant::now() };
        if allowed.permit.steps_left.is_some_and(|left| unrecorded >= left) {
            let denial = Denial::no_step_left();
            self.abandon(Stage::Forwarded(allowed), &denial.message);
            return Err(denial);
        }
        Ok(allowed)
    }

    /// Why the run should end as failed: that closes an approval whose call no one is left to run.
    pub async fn unfinished(&self) -> Option<String> {
        let run = self.run().filter(|_| self.has_held.get())?;
        let standing = self.host.gate().backend.standing(run).await.ok()?;
        let is_pending = standing.approvals.iter().any(|open| open.approved_args.is_none());
        is_pending.then(|| "The session ended while a call awaited approval.".into())
    }
}

struct Held<'a, H, L> {
    proxy: &'a Proxy<H>,
    run: RunId,
    link: &'a L,
    request: &'a Request,
    phase: &'a Cell<Phase>,
    reminders: Cell<u32>,
}

impl<H, L> Held<'_, H, L> {
    fn enter(&self, phase: Phase) -> Result<(), Denial> {
        if self.phase.get() == Phase::Cancelled {
            return Err(Denial::new("It was cancelled."));
        }
        self.phase.set(phase);
        Ok(())
    }
}

impl<H: Host, L: Link> Holder for Held<'_, H, L> {
    const CAN_EDIT: bool = true;

    async fn waiting(&self, link: &str) -> Result<(), Denial> {
        let Self { proxy, request, .. } = self;
        proxy.has_held.set(true);
        if proxy.has_client_left.get() {
            return Err(Denial::still_pending(link));
        }
        self.enter(Phase::Held)?;
        let message = format!("Waiting for approval: {link}");
        let count = self.reminders.replace(self.reminders.get() + 1);
        if count == 0 {
            proxy.host.note(format_args!("{}: {message}", request.call.tool));
        }
        // Progress keeps a client from giving up. It has to rise, and to leave room for the tool's.
        if let Some(token) = request.params().get("_meta").get("progressToken").present() {
            let params = Object::new().json("progressToken", token).text("message", message);
            let progress = envelope().text("method", "notifications/progress");
            let progress = progress.json("params", params.json("progress", f64::from(count) / 1e6));
            self.link.notify(format!("{progress}\n")).await;
        }
        Ok(())
    }

    /// The tools may have changed while it waited, and other calls may have spent the budget.
    async fn before_claim(&self) -> Result<(), Denial> {
        self.proxy.has_held.set(true);
        self.proxy.await_backlog().await?;
        self.proxy.check_against_catalog(self.run, self.request, self.link).await?;
        self.enter(Phase::Asking)
    }
}
