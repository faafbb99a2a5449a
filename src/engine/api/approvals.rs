//! Reading, deciding and claiming approvals.

use std::sync::Arc;
use std::time::Duration;

use crate::domain::access::{Decide, Drive, May, Read};
use crate::domain::approval::{Approval, ApprovalStatus, Decider};
use crate::domain::id::{ApprovalId, Id, RunId};
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::domain::run::{Choice, Review, Reviewed};
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::{ApprovalFilter, Engine, Listing, Page, Result, Window};
use crate::store::{self, View};

impl Engine {
    /// The run that an approval belongs to.
    pub async fn run_of_approval(&self, caller: May<Read>, id: ApprovalId) -> Result<RunId> {
        let _ticket = self.admit(Lane::Read).await?;
        let find = move |view: &View| {
            let Some(Approval { run, .. }) = view.approval(id)? else { return Ok(None) };
            Ok(caller.reaches_run(&view.bare_run_at(run.ordinal())?).then_some(run))
        };
        // An approval's run never changes, so a stale view of the store will do, and is quicker.
        match self.read(find).await? {
            Some(run) => Ok(run),
            None => Ok(self.query(find).await?.ok_or_else(|| id.not_found())?),
        }
    }

    /// Answers as soon as the approval is no longer pending, or else after `wait`.
    pub async fn approval(
        &self,
        caller: May<Read>,
        run: RunId,
        id: ApprovalId,
        wait: Duration,
    ) -> Result<Arc<Approval>> {
        let _stays_loaded = self.core.runs.entry(run);
        let first_look = self.on_run(*caller, run, Lane::Read, async move |run, engine| {
            let approval = run.approval(engine, id).await?;
            let watch = (approval.is_pending() && !wait.is_zero()).then(|| run.watch(id));
            Ok((approval, watch))
        });
        let (approval, watch) = first_look.await?;
        let Some(mut watch) = watch else { return Ok(approval) };
        // A wait costs nothing, so it does not count against the limit on requests in flight.
        tokio::select! {
            _ = watch.changed() => {}
            () = tokio::time::sleep(wait) => {}
            () = self.stopping() => {}
        }
        let second_look = self.ask_run(None, run, Ticket::EXEMPT, async move |run, engine| {
            run.approval(engine, id).await
        });
        second_look.durable(self).await
    }

    /// Newest first.
    pub async fn approvals(
        &self,
        caller: May<Read>,
        filter: ApprovalFilter,
        window: Window,
    ) -> Result<Listing<Approval>> {
        if let Some(run) = filter.run {
            self.run(caller, run).await?;
        }
        let (owner, only) = caller.list_limits();
        let filter = ApprovalFilter { owner, run: filter.run.or(only), ..filter };
        self.approvals_chosen_by(caller, move |view| {
            view.approval_ordinals(caller.project, filter, window)
        })
        .await
    }

    /// The pending approvals that hold up executions' steps, oldest first.
    pub async fn approvals_of_steps(&self, caller: May<Read>) -> Result<Listing<Approval>> {
        let (status, owner) = (Some(ApprovalStatus::Pending), caller.owner());
        let filter =
            ApprovalFilter { status, owner, of_executions: true, ..ApprovalFilter::default() };
        self.approvals_chosen_by(caller, move |view| {
            Ok(view.approval_ordinals(caller.project, filter, Window::ALL)?.reversed())
        })
        .await
    }

    /// Chooses once the store shows every overdue approval as expired.
    async fn approvals_chosen_by(
        &self,
        caller: May<Read>,
        choose: impl FnOnce(&View) -> Result<Page<u64>, store::Error> + Send + 'static,
    ) -> Result<Listing<Approval>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.expire_approvals(Some(caller.project)).await?;
        // The timer may have expired one a moment ago, and that record may not be synced yet.
        self.core.log.wait(self.core.log.appended()).await?;
        self.list(choose, View::approval_at).await
    }

    /// Whose decision the caller's would be, if it stated that name.
    pub fn decider(&self, caller: May<Decide>, stated: Option<String>) -> Result<Decider> {
        let who = self.identity(&caller)?;
        Ok(match who.is_person {
            true => Decider::of_person(who, stated)?,
            false => Decider::of_key(&self.core.directory.key(caller.key)?, stated)?,
        })
    }

    /// Signs or denies it as the caller. Repeating a decision changes nothing.
    pub async fn decide_approval(
        &self,
        caller: May<Decide>,
        run: RunId,
        id: ApprovalId,
        mut review: Review,
        idempotency: Option<Idempotency>,
    ) -> Result<Reviewed> {
        let by = self.decider(caller, review.decided_by.take())?;
        self.decide_approval_as(caller, by, run, id, review, idempotency).await
    }

    /// The same for a program that embeds the engine, and knows by itself who is deciding.
    pub async fn decide_approval_as(
        &self,
        caller: May<Decide>,
        by: Decider,
        run: RunId,
        id: ApprovalId,
        mut review: Review,
        idempotency: Option<Idempotency>,
    ) -> Result<Reviewed> {
        let by = Decider { note: review.note.take(), ..by };
        let lane = match review.choice {
            Choice::Deny => Lane::urgent_with([&by.name, &by.note]),
            Choice::Approve { .. } => Lane::Write,
        };
        self.on_run(*caller, run, lane, async move |run, engine| {
            let approval = run.decide_approval(engine, id, by.clone(), review, idempotency).await?;
            Ok(Reviewed::new(approval, &by))
        })
        .await
    }

    /// Gives the arguments to dispatch, to one caller only.
    pub async fn claim(
        &self,
        caller: May<Drive>,
        run: RunId,
        id: ApprovalId,
        idempotency: Option<Idempotency>,
    ) -> Result<Json> {
        self.on_run(*caller, run, Lane::Write, async move |run, engine| {
            run.claim(engine, id, idempotency).await
        })
        .await
    }

    /// Expires the overdue approvals that the timer has not reached, and gives their number.
    pub async fn sweep_approvals(&self, caller: May<Decide>) -> Result<u64> {
        let _ticket = self.admit(Lane::Read).await?;
        self.expire_approvals(Some(caller.project)).await
    }
}
