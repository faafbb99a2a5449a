//! The gate's backend over HTTP.

use std::time::Duration;

use crate::cli::client::{self, Api, Object, Raw};
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::gate::{Backend, Decision, Denial, OpenApproval, Outcome, Problem, Standing, ToolUse};

#[derive(Clone)]
pub struct Client {
    pub api: Api,
    pub agent: String,
    pub subject: Option<String>,
    /// A run that someone else has started, and will end.
    pub joined: Option<RunId>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyProblem {
    #[error(
        "this is an admin key, with which the guarded agent could approve its own calls; \
         use a key of role `agent`"
    )]
    TooStrong,
    #[error("run {0} is not of the agent and subject given, so their rules would not apply")]
    OtherRun(RunId),
    #[error(transparent)]
    Other(#[from] client::Problem),
}

impl Client {
    /// Only `admin` and `agent` keys can drive a run, and only `admin` keys can list keys. So a key
    /// that passes this and then gets a verdict has the role `agent`.
    pub async fn check_key(&self) -> Result<(), KeyProblem> {
        match self.api.get(&["keys"]).send().await {
            Ok(_) => return Err(KeyProblem::TooStrong),
            Err(problem) if problem.is("forbidden") => {}
            Err(problem) => return Err(problem.into()),
        }
        let Some(run) = self.joined else { return Ok(()) };
        let agent = self.api.get(&["agents", &self.agent]).send().await?;
        let found = self.api.get(&["agent-runs", &run.to_string(), "resume"]).send().await?;
        let [agent_id, subject] = Raw::of(&found).get("run").pick(["agent_id", "subject"]);
        let fits = agent_id.is(&Raw::of(&agent).get("id").text())
            && self.subject.as_ref().is_none_or(|own| subject.is(own));
        fits.then_some(()).ok_or(KeyProblem::OtherRun(run))
    }

    /// Starts one run for each `name`, however many ask at once.
    pub async fn start_run(
        &self,
        name: &str,
        goal: &str,
        session: Option<&str>,
    ) -> Result<RunId, Problem> {
        let body = Object::new().text("agent", &self.agent).text("external_id", name);
        let body = body.text("goal", goal).text_if("subject", self.subject.as_ref());
        let body = body.text_if("session", session);
        let started = self.api.post(&["agent-runs"]).once(name).body(body).send().await?;
        self.id(Raw::of(&started).get("run_id"))
    }

    pub fn id<Id: std::str::FromStr>(&self, id: Raw) -> Result<Id, Problem> {
        id.text().parse().map_err(|_| self.api.garbled().into())
    }

    fn open_approval(&self, approval: Raw) -> Result<OpenApproval, Problem> {
        let [id, tool, args, approved_args, claimed_at] =
            approval.pick(["id", "tool_name", "args", "validated_args", "claimed_at"]);
        Ok(OpenApproval {
            id: self.id(id)?,
            tool: tool.text(),
            args: args.to_json(),
            approved_args: approved_args.present().map(Raw::to_json),
            is_claimed: claimed_at.present().is_some(),
        })
    }
}

impl Backend for Client {
    async fn standing(&self, run: RunId) -> Result<Standing, Problem> {
        let resumed = self.api.get(&["agent-runs", &run.to_string(), "resume"]).send().await?;
        let resumed = Raw::of(&resumed);
        let approvals = resumed.get("approvals").items().into_iter();
        Ok(Standing {
            stopped: (!resumed.get("status").is("running")).then(|| stop_reason(resumed)),
            external_id: resumed.get("run").get("external_id").string().map(String::from),
            steps_left: steps_left(resumed),
            approvals: approvals.map(|one| self.open_approval(one)).collect::<Result<_, _>>()?,
        })
    }

    async fn guard(&self, run: RunId, call: &ToolUse) -> Result<Decision, Problem> {
        let body = Object::new().text("tool_name", &call.tool).json("args", Raw::of(&call.args));
        let request = self.api.post(&["agent-runs", &run.to_string(), "guard-tool"]).repeatable();
        let verdict = request.body(body.json_if("context", call.context.as_ref())).send().await?;
        let verdict = Raw::of(&verdict);
        Ok(match (&*verdict.get("decision").text(), verdict.get("halt").source()) {
            ("block", halt) => {
                let guidance = verdict.get("retry_guidance").or("The call was blocked.");
                let result = verdict.get("safe_result").present().map(Raw::to_json);
                Decision::Refuse(Denial::blocked(&guidance, result.as_ref(), halt == "true"))
            }
            (_, "true") => Decision::Refuse(Denial::halted(stop_reason(verdict))),
            ("allow", "false") => Decision::Allow { steps_left: steps_left(verdict) },
            ("escalate", "false") => Decision::Escalate(self.id(verdict.get("approval_id"))?),
            _ => return Err(self.api.garbled().into()),
        })
    }

    async fn approval(
        &self,
        run: RunId,
        id: ApprovalId,
        wait: Duration,
    ) -> Result<Outcome, Problem> {
        let request = self.api.get(&["agent-runs", &run.to_string(), "approvals", &id.to_string()]);
        let approval = request.wait(wait).send().await?;
        let [status, args, note, reason] =
            Raw::of(&approval).pick(["status", "validated_args", "note", "closed_reason"]);
        Ok(match &*status.text() {
            "pending" => Outcome::Pending,
            "approved" => Outcome::Approved(args.to_json()),
            "denied" => Outcome::Denied { note: note.string().map(String::from) },
            _ => Outcome::Expired { reason: reason.text() },
        })
    }

    async fn claim(&self, run: RunId, id: ApprovalId) -> Result<Json, Problem> {
        let path = ["agent-runs", &run.to_string(), "approvals", &id.to_string(), "claim"];
        Ok(Raw::of(&self.api.post(&path).repeatable().send().await?)
            .get("validated_args")
            .to_json())
    }

    async fn log(&self, run: RunId, name: &str, step: &Json) -> Result<Option<String>, Problem> {
        let request = self.api.post(&["agent-runs", &run.to_string(), "steps"]).once(name);
        let receipt = request.body(step.text()).send().await?;
        match Raw::of(&receipt).get("halt").source() {
            "false" => Ok(None),
            "true" => Ok(Some(stop_reason(Raw::of(&receipt)))),
            _ => Err(self.api.garbled().into()),
        }
    }

    fn link(&self, id: ApprovalId) -> String {
        self.api.link(format_args!("ui/approvals/{id}"))
    }
}

fn stop_reason(run: Raw) -> String {
    run.get("halt_reason").or(&run.get("status").or("it has ended"))
}

fn steps_left(run: Raw) -> Option<u64> {
    run.get("budget_remaining").get("steps").count()
}

impl From<client::Problem> for Problem {
    fn from(problem: client::Problem) -> Self {
        let member = |name| match &problem {
            client::Problem::Refused { body, .. } => {
                Raw::of(body).get(name).string().map(String::from)
            }
            _ => None,
        };
        Self {
            message: problem.to_string(),
            status: problem.status(),
            code: member("code").unwrap_or_default(),
            halt_reason: member("halt_reason"),
            may_pass: problem.may_pass(),
        }
    }
}
