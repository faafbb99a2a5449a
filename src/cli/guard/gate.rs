//! Getting a call through the guard: asking, waiting for a person, and claiming the approval.

use std::time::{Duration, Instant};

use super::denial::Denial;
use crate::cli::client::{Api, Object, Problem, Raw};
use crate::domain::json::{Json, same_value};

/// How long one request waits for a decision.
const POLL: Duration = Duration::from_secs(10);
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Gate {
    pub api: Api,
    pub agent: String,
    pub subject: Option<String>,
    pub timeout: Duration,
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
}

impl ToolUse {
    pub fn new(tool: String, args: Json) -> Self {
        Self { tool, args, labels: &[], context: None }
    }

    /// Whether an approval names this tool, with these arguments as its `field`.
    pub fn is_in(&self, approval: Raw, field: &str) -> bool {
        approval.get("tool_name").is(&self.tool) && self.has_args(approval.get(field))
    }

    fn has_args(&self, args: Raw) -> bool {
        let unlabelled = |args: Raw| match self.labels {
            [] => args.to_json(),
            labels => Object::without(args, labels).to_json(),
        };
        args.is_object() && same_value(&unlabelled(args), &unlabelled(Raw::of(&self.args)))
    }
}

#[derive(Default)]
pub struct Permit {
    pub approval: Option<String>,
    /// What a person put in place of the call's own arguments.
    pub edited_args: Option<Json>,
    /// Under `max_steps`, for a call that needed no approval.
    pub steps_left: Option<u64>,
}

/// An answer of the guard's that is not a refusal.
enum Decision {
    Allow(Permit),
    /// With the approval's id.
    Escalate(String),
}

/// The hook or the proxy, which keeps the call from running while it is checked.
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

#[derive(Debug, thiserror::Error)]
pub enum KeyProblem {
    #[error(
        "this is an admin key, with which the guarded agent could approve its own calls; \
         use a key of role `agent`"
    )]
    TooStrong,
    #[error(transparent)]
    Other(Problem),
}

impl Gate {
    /// Only `admin` and `agent` keys can drive a run, and only `admin` keys can list keys. So a key
    /// that passes this and then gets a verdict has the role `agent`.
    pub async fn check_key(&self) -> Result<(), KeyProblem> {
        match self.api.get(&["keys"]).send().await {
            Ok(_) => Err(KeyProblem::TooStrong),
            Err(problem) if problem.is("forbidden") => Ok(()),
            Err(problem) => Err(KeyProblem::Other(problem)),
        }
    }

    /// Starts one run for each `name`, however many ask at once.
    pub async fn start_run(
        &self,
        name: &str,
        goal: &str,
        session: Option<&str>,
    ) -> Result<String, Problem> {
        let body = Object::new().text("agent", &self.agent).text("external_id", name);
        let body = body.text("goal", goal).text_if("subject", self.subject.as_ref());
        let body = body.text_if("session", session);
        let started = self.api.post(&["agent-runs"]).once(name).body(body).send().await?;
        Ok(Raw::of(&started).get("run_id").string().ok_or_else(|| self.api.garbled())?.into())
    }

    /// The run's status, with the kill switch applied, and its open approvals.
    pub async fn standing(&self, run: &str) -> Result<Json, Problem> {
        self.api.get(&["agent-runs", run, "resume"]).send().await
    }

    /// With the run's `standing`, a call that was held before takes up its approval again.
    pub async fn admit<H: Holder>(
        &self,
        run: &str,
        call: &ToolUse,
        standing: Option<Raw<'_>>,
        holder: &H,
    ) -> Result<Permit, Denial> {
        let deadline = Instant::now() + self.wait;
        standing.map_or(Ok(()), refuse_if_stopped)?;
        let mut earlier = standing.and_then(|standing| open_approval(standing, call));
        loop {
            let id = match earlier.take() {
                Some(id) => id,
                None => match self.ask(run, call).await? {
                    Decision::Escalate(id) => id,
                    Decision::Allow(permit) => return Ok(permit),
                },
            };
            let approval = self.await_approval(run, &id, deadline, holder).await?;
            let approval = Raw::of(&approval);
            if !H::CAN_EDIT && !call.is_in(approval, "validated_args") {
                return Err(Denial::edited(approval.get("validated_args")));
            }
            holder.before_claim().await?;
            match self.api.post(&["agent-runs", run, "approvals", &id, "claim"]).send().await {
                // An equal call has used it, or the rules have changed: this one starts afresh.
                Err(problem)
                    if problem.is("already_claimed") || problem.is("no_longer_allowed") => {}
                claimed => {
                    let args = Raw::of(&claimed?).get("validated_args").to_json();
                    let is_edited = !call.has_args(Raw::of(&args));
                    if !Raw::of(&args).is_object() || is_edited && !H::CAN_EDIT {
                        return Err(Denial::unchecked("the approved arguments cannot be used"));
                    }
                    return Ok(Permit {
                        approval: Some(id),
                        edited_args: is_edited.then_some(args),
                        steps_left: None,
                    });
                }
            }
        }
    }

    async fn ask(&self, run: &str, call: &ToolUse) -> Result<Decision, Denial> {
        let body = Object::new().text("tool_name", &call.tool).json("args", Raw::of(&call.args));
        let body = body.json_if("context", call.context.as_ref());
        let verdict = self.api.post(&["agent-runs", run, "guard-tool"]).body(body).send().await?;
        let verdict = Raw::of(&verdict);
        match (&*verdict.get("decision").text(), verdict.get("halt").source()) {
            ("block", _) => Err(Denial::of_block(verdict)),
            (_, "true") => Err(Denial::of_stopped(verdict)),
            ("allow", "false") => {
                let steps_left = verdict.get("budget_remaining").get("steps").count();
                Ok(Decision::Allow(Permit { steps_left, ..Permit::default() }))
            }
            ("escalate", "false") => Ok(Decision::Escalate(verdict.get("approval_id").text())),
            _ => Err(self.api.garbled().into()),
        }
    }

    /// Gives the approval once it is approved. It outlasts a restart of the server.
    async fn await_approval(
        &self,
        run: &str,
        id: &str,
        deadline: Instant,
        holder: &impl Holder,
    ) -> Result<Json, Denial> {
        let link = self.api.link(format_args!("ui/approvals/{id}"));
        // The first look does not wait: the decision may be there already.
        let mut patience = Duration::ZERO;
        loop {
            let request = self.api.get(&["agent-runs", run, "approvals", id]).wait(patience);
            match request.send().await {
                Ok(approval) => match &*Raw::of(&approval).get("status").text() {
                    "approved" => return Ok(approval),
                    "pending" => holder.waiting(&link).await?,
                    _ => return Err(Denial::of_closed(Raw::of(&approval))),
                },
                Err(problem) if problem.may_pass() => tokio::time::sleep(RETRY_PAUSE).await,
                Err(problem) => return Err(problem.into()),
            }
            patience = deadline.saturating_duration_since(Instant::now()).min(POLL);
            if patience.is_zero() {
                return Err(Denial::still_pending(&link));
            }
        }
    }
}

pub fn refuse_if_stopped(standing: Raw) -> Result<(), Denial> {
    match standing.get("status").is("running") {
        true => Ok(()),
        false => Err(Denial::of_stopped(standing)),
    }
}

/// The newest unclaimed approval of this very call, as it was asked for or as it was edited.
fn open_approval(standing: Raw, call: &ToolUse) -> Option<String> {
    let mut unclaimed = standing.get("approvals").items();
    unclaimed.retain(|approval| approval.get("claimed_at").present().is_none());
    let newest = |field| unclaimed.iter().rev().find(|approval| call.is_in(**approval, field));
    newest("validated_args").or_else(|| newest("args")).map(|approval| approval.get("id").text())
}
