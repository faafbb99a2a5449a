//! What a tool call goes through before the server sees it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use super::message::{Request, envelope};
use super::relay::{Forwarded, Proxy, Stage};
use crate::cli::client::{Object, Raw};
use crate::cli::guard::denial::Denial;
use crate::cli::guard::gate::{Holder, refuse_if_stopped};
use crate::cli::{CommandResult, terminal};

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

impl Proxy {
    /// Cancelling the call aborts this, unless it is [`Phase::Asking`].
    pub async fn check(self: Rc<Self>, request: Request, line: Vec<u8>, phase: Rc<Cell<Phase>>) {
        let admitted = self.admit(&request, &phase).await;
        if phase.get() == Phase::Cancelled {
            if let Ok(allowed) = admitted {
                self.abandon(Stage::Forwarded(allowed), "The call was cancelled before it ran.");
            }
            return self.cancelled.update(|count| count - 1);
        }
        match admitted {
            Ok(forwarded) => {
                let edited = forwarded.permit.edited_args.as_ref().map(|args| request.edited(args));
                self.calls.borrow_mut().insert(request.id, Stage::Forwarded(forwarded));
                self.to_server.send(edited.map_or(line, String::into_bytes)).await;
            }
            Err(denial) => {
                terminal::note(format_args!("checkrein: {}: {denial}", request.call.tool));
                self.calls.borrow_mut().remove(&request.id);
                self.to_client.send(request.blocked(&denial.message)).await;
            }
        }
    }

    async fn admit(&self, request: &Request, phase: &Cell<Phase>) -> Result<Forwarded, Denial> {
        let run = self.run.get_or_try_init(async || {
            self.gate.check_key().await.map_err(Denial::unchecked)?;
            Ok::<_, Denial>(
                self.gate.start_run(&self.name, &self.goal, self.session.as_deref()).await?,
            )
        });
        let run = run.await?;
        self.await_backlog().await?;
        if self.continued_by(request).is_some() {
            // It is not judged or counted again, but the brakes still apply.
            refuse_if_stopped(Raw::of(&self.gate.standing(run).await?))?;
            if let Some(forwarded) = self.unpause(request) {
                return Ok(forwarded);
            }
        }
        self.check_against_catalog(run, request).await?;
        let standing = match self.has_held.get() {
            true => Some(self.gate.standing(run).await?),
            false => None,
        };
        let holder = Held { proxy: self, run, request, phase, reminders: Cell::new(0) };
        let Request { call, .. } = request;
        let recorded = self.backlog.stored();
        phase.set(Phase::Asking);
        let permit = self.gate.admit(run, call, standing.as_ref().map(Raw::of), &holder).await?;
        // The guard counts only recorded steps, and each call in progress will be one more.
        let unrecorded = (self.allowed.replace(self.allowed.get() + 1) - recorded) as u64;
        let allowed = Forwarded { call: call.clone(), permit, since: Instant::now() };
        if allowed.permit.steps_left.is_some_and(|left| unrecorded >= left) {
            let denial = Denial::no_step_left();
            self.abandon(Stage::Forwarded(allowed), &denial.message);
            return Err(denial);
        }
        Ok(allowed)
    }

    /// As failed if an approval is pending, which closes it: no one is left to run its call.
    pub async fn end_run(&self, outcome: &CommandResult) {
        let Some(run) = self.run.get() else { return };
        let mut failure = outcome.as_ref().err().map(ToString::to_string);
        if self.has_held.get()
            && let Ok(standing) = self.gate.standing(run).await
            && Raw::of(&standing).get("pending_approval").present().is_some()
        {
            failure.get_or_insert("The session ended while a call awaited approval.".into());
        }
        let status = if failure.is_some() { "failed" } else { "completed" };
        let ending = Object::new().text("status", status).text_if("summary", failure);
        if let Err(problem) =
            self.gate.api.post(&["agent-runs", run, "end"]).body(ending).send().await
        {
            terminal::note(format_args!("checkrein: the run was not ended: {problem}"));
        }
    }
}

struct Held<'a> {
    proxy: &'a Proxy,
    run: &'a str,
    request: &'a Request,
    phase: &'a Cell<Phase>,
    reminders: Cell<u32>,
}

impl Held<'_> {
    fn enter(&self, phase: Phase) -> Result<(), Denial> {
        if self.phase.get() == Phase::Cancelled {
            return Err(Denial::new("It was cancelled."));
        }
        self.phase.set(phase);
        Ok(())
    }
}

impl Holder for Held<'_> {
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
            terminal::note(format_args!("checkrein: {}: {message}", request.call.tool));
        }
        // Progress keeps a client from giving up. It has to rise, and to leave room for the tool's.
        if let Some(token) = request.params().get("_meta").get("progressToken").present() {
            let params = Object::new().json("progressToken", token).text("message", message);
            let progress = envelope().text("method", "notifications/progress");
            let progress = progress.json("params", params.json("progress", f64::from(count) / 1e6));
            proxy.to_client.send(format!("{progress}\n")).await;
        }
        Ok(())
    }

    /// The tools may have changed while it waited, and other calls may have spent the budget.
    async fn before_claim(&self) -> Result<(), Denial> {
        self.proxy.has_held.set(true);
        self.proxy.await_backlog().await?;
        self.proxy.check_against_catalog(self.run, self.request).await?;
        self.enter(Phase::Asking)
    }
}
