//! Getting a call through the guard: asking, waiting for a person, and claiming the approval.

use std::time::{Duration, Instant};

use super::{Backend, Decision, Denial, Outcome, Problem, Standing, step};
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::raw::{Object, Raw};
use crate::domain::json::{Json, same_value};

/// How long one request waits for a decision.
const POLL: Duration = Duration::from_secs(10);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Gate<B> {
    pub backend: B,
    /// How long a call is held for a person's decision.
    pub wait: Duration,
}

#[derive(Clone)]
pub struct ToolUse {
    pub tool: String,
    /// An object.
    pub args: Json,
    /// Arguments that the tool only displays. A call that rewords them is still the same call.
    pub labels: &'static [&'static str],
    /// Who made the call, for the trace.
    pub context: Option<Object>,
    /// The tool's own, as its server lists it.
    pub schema: Option<Json>,
}

impl ToolUse {
    pub fn new(tool: String, args: Json) -> Self {
        Self { tool, args, labels: &[], context: None, schema: None }
    }

    pub fn is(&self, tool: &str, args: Option<&Json>) -> bool {
        self.tool == tool && args.is_some_and(|args| self.has_args(args))
    }

    fn has_args(&self, args: &Json) -> bool {
        let unlabelled = |args: &Json| match self.labels {
            [] => args.clone(),
            labels => Object::without(Raw::of(args), labels).to_json(),
        };
        Raw::of(args).is_object() && same_value(&unlabelled(args), &unlabelled(&self.args))
    }

    /// The newest unclaimed approval of this very call, as it was edited or as it was asked for.
    fn open_approval(&self, standing: &Standing) -> Option<ApprovalId> {
        let unclaimed = || standing.approvals.iter().rev().filter(|open| !open.is_claimed);
        let approved = unclaimed().find(|open| self.is(&open.tool, open.approved_args.as_ref()));
        let asked = || unclaimed().find(|open| self.is(&open.tool, Some(&open.args)));
        approved.or_else(asked).map(|open| open.id)
    }
}

#[derive(Debug, Default)]
pub struct Permit {
    pub approval: Option<ApprovalId>,
    /// What a person put in place of the call's own arguments.
    pub edited_args: Option<Json>,
    /// Under `max_steps`, for a call that needed no approval.
    pub steps_left: Option<u64>,
}

impl Permit {
    /// What the model is told with the result of a call that was edited.
    pub fn edit_note(&self) -> Option<String> {
        let args = Raw::of(self.edited_args.as_ref()?).compact();
        Some(format!("A person changed this call's arguments. It ran with: {args}"))
    }
}

/// The door, which keeps the call from running while it is checked.
pub trait Holder {
    /// Whether it can be sure to run other arguments than those that the model gave.
    const CAN_EDIT: bool;

    /// Called when the wait for a person begins, and again every few seconds.
    async fn waiting(&self, _link: &str) -> Result<(), Denial> {
        Ok(())
    }

    async fn before_claim(&self) -> Result<(), Denial> {
        Ok(())
    }
}

impl<B: Backend> Gate<B> {
    /// With the run's `standing`, a call that was held before takes up its approval again.
    pub async fn admit(
        &self,
        run: RunId,
        call: &ToolUse,
        standing: Option<&Standing>,
        holder: &impl Holder,
    ) -> Result<Permit, Denial> {
        self.admit_with(run, call, standing, holder, async || self.backend.guard(run, call).await)
            .await
    }

    /// The same for a door that has its own way to `guard` the call.
    pub async fn admit_with<H: Holder>(
        &self,
        run: RunId,
        call: &ToolUse,
        standing: Option<&Standing>,
        holder: &H,
        mut guard: impl AsyncFnMut() -> Result<Decision, Problem>,
    ) -> Result<Permit, Denial> {
        let deadline = Instant::now() + self.wait;
        standing.map_or(Ok(()), Standing::refuse_if_stopped)?;
        let mut earlier = standing.and_then(|standing| call.open_approval(standing));
        loop {
            let id = match earlier.take() {
                Some(id) => id,
                None => match guard().await? {
                    Decision::Escalate(id) => id,
                    Decision::Refuse(denial) => return Err(denial),
                    Decision::Allow { steps_left } => {
                        return Ok(Permit { steps_left, ..Permit::default() });
                    }
                },
            };
            let approved = self.await_approval(run, id, deadline, holder).await?;
            if !H::CAN_EDIT && !call.has_args(&approved) {
                return Err(Denial::edited(&approved));
            }
            holder.before_claim().await?;
            let args = match self.backend.claim(run, id).await {
                // An equal call has used it, or the rules have changed: this one starts afresh.
                Err(problem)
                    if problem.is("already_claimed") || problem.is("no_longer_allowed") =>
                {
                    continue;
                }
                claimed => claimed?,
            };
            let is_edited = !call.has_args(&args);
            if !Raw::of(&args).is_object() || is_edited && !H::CAN_EDIT {
                return Err(Denial::unchecked("the approved arguments cannot be used"));
            }
            let misfit = if is_edited { self.backend.misfit(call, &args).await? } else { None };
            let edited_args = is_edited.then_some(args);
            let permit = Permit { approval: Some(id), edited_args, steps_left: None };
            let Some(why) = misfit else { return Ok(permit) };
            let denial =
                Denial::new(format!("A person approved it with other arguments, but {why}."));
            // Until it is logged its outcome is unknown, which is the safe side if this fails.
            let unused = step::of_permitted(call, &permit).text("error", &denial.message);
            _ = self.log(run, &format!("unused {id}"), &unused.to_json()).await;
            return Err(denial);
        }
    }

    /// Gives the arguments once they are approved. It outlasts a restart of the server.
    async fn await_approval(
        &self,
        run: RunId,
        id: ApprovalId,
        deadline: Instant,
        holder: &impl Holder,
    ) -> Result<Json, Denial> {
        let link = self.backend.link(id);
        // The first look does not wait: the decision may be there already.
        let mut patience = Duration::ZERO;
        loop {
            match self.backend.approval(run, id, patience).await {
                Ok(Outcome::Approved(args)) => return Ok(args),
                Ok(Outcome::Pending) => holder.waiting(&link).await?,
                Ok(Outcome::Denied { note }) => return Err(Denial::denied(note)),
                Ok(Outcome::Expired { reason }) => return Err(Denial::expired(&reason)),
                Err(problem) if problem.may_pass => tokio::time::sleep(RETRY_PAUSE).await,
                Err(problem) => return Err(problem.into()),
            }
            patience = deadline.saturating_duration_since(Instant::now()).min(POLL);
            if patience.is_zero() || !self.backend.can_wait() {
                return Err(Denial::still_pending(&link));
            }
        }
    }
}
