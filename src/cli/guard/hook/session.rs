//! One run for each session, though each hook is a process of its own.
//!
//! The server knows which run that is. The spool remembers it, to spare a search.

use super::turn::Turn;
use crate::cli::Failure;
use crate::cli::client::{Object, Raw};
use crate::cli::guard::spool::{self, Place, Spool};
use crate::cli::guard::{Gate, Options};
use crate::domain::id::RunId;
use crate::domain::json::{Json, same_value};
use crate::gate::{Backend, Denial, Permit, Problem, Standing, ToolUse, random_name, step};

const NO_RESULT: &str =
    "Claude Code gave no result for this call: it was denied, interrupted or changed.";

pub struct Session {
    pub gate: Gate,
    /// The host's own, which is the run's `session`.
    id: String,
    /// The run's `external_id`.
    name: String,
    spool: Spool,
}

impl Session {
    pub fn new(options: &Options, id: String) -> Result<Self, Failure> {
        let (gate, name) = (options.gate(&options.key()?)?, format!("claude-code:{id}"));
        // A session may be resumed under another `wrap`, and each run has its own steps.
        let joined = gate.backend.joined.map(|run| run.to_string());
        Ok(Self {
            spool: Spool::of(&gate, &(name.clone() + &joined.unwrap_or_default())),
            gate,
            id,
            name,
        })
    }

    /// A user with no home has nowhere to count calls in progress.
    pub fn line_up(&self, name: &str) -> Option<Place> {
        self.spool.line_up(name).ok()
    }

    /// The run and its standing, once it has every step that this machine knows of. The budget and
    /// the rules depend on them.
    pub async fn catch_up(&self) -> Result<(RunId, Standing), Denial> {
        self.gate.backend.check_key().await.map_err(Denial::unchecked)?;
        let (run, standing) = self.find_run().await?;
        self.spool.deliver_all(&self.gate, run).await?;
        Ok((run, standing))
    }

    /// Notes an allowed call. If that fails, its facts can only stay in doubt, which allows nothing.
    pub fn expect_result(&self, call: &ToolUse, name: &str, permit: Permit) {
        let step = step::of_permitted(call, &permit).text("error", NO_RESULT);
        let _ = self.spool.open(name, &step.to_json());
    }

    /// It never fails, since what is not delivered now holds up the next call until it is.
    pub async fn follow(&self, Turn { ended, message }: Turn) {
        self.spool.close(|name, step| ended.includes(name, step));
        let (name, message) = (random_name(), message.map(|step| step.to_json()));
        let unkept = message.filter(|step| self.spool.keep(&name, step).is_err());
        if (self.spool.has_steps() || unkept.is_some())
            && let Ok((run, _)) = self.catch_up().await
            && let Some(step) = unkept
        {
            let _ = self.gate.log(run, &name, &step).await;
        }
    }

    /// Gives a denial for what follows, if the run has stopped.
    pub async fn record(
        &self,
        call: &ToolUse,
        name: &str,
        step: Object,
    ) -> Result<Option<Denial>, Failure> {
        // Another hook or the user may have changed the call. Then the allowed one never ran.
        let is_allowed =
            |open: &Json| same_value(&Raw::of(open).get("input").to_json(), &call.args);
        let changed = self.spool.open_step(name).filter(|open| !is_allowed(open));
        if changed.is_some() {
            self.spool.close(|own, _| own == name);
        }
        let is_kept = self.spool.keep(name, &step.to_json()).is_ok();
        self.spool.forget_open(name);
        let logged = async {
            self.gate.backend.check_key().await?;
            let (run, standing) = self.find_run().await?;
            if let Some(allowed) = &changed {
                self.spool.deliver(&self.gate, run, &spool::closed_name(name), allowed).await?;
            }
            let step = step.text_if("approval_id", reworded_approval(&standing, call));
            Ok(self.spool.deliver(&self.gate, run, name, &step.to_json()).await?)
        };
        logged.await.map_err(|cause: Failure| {
            let fate = if is_kept { "will be recorded later" } else { "is not recorded" };
            format!("the tool has run, and {fate}: {cause}").into()
        })
    }

    async fn find_run(&self) -> Result<(RunId, Standing), Problem> {
        if let Some(run) = self.gate.backend.joined {
            let _ = self.spool.remember_run(run); // Only so that a later session can deliver steps.
            return Ok((run, self.gate.backend.standing(run).await?));
        }
        let mut hidden = None;
        if let Some(run) = self.spool.run() {
            match self.gate.backend.standing(run).await {
                Ok(standing) if standing.external_id.as_ref() == Some(&self.name) => {
                    return Ok((run, standing));
                }
                Err(problem) if problem.may_pass => return Err(problem),
                Err(problem) if problem.status == Some(404) => hidden = Some(problem),
                _ => {}
            }
        }
        let run = match (self.oldest_run().await?, hidden) {
            (Some(run), _) => run,
            // It is another key's, or erased. A new run would escape its halt and its caps.
            (None, Some(problem)) => return Err(problem),
            (None, None) => {
                self.gate
                    .backend
                    .start_run(&self.name, "Claude Code session", Some(&self.id))
                    .await?
            }
        };
        if self.spool.remember_run(run).is_ok() {
            let _ = spool::sweep(&self.gate).await; // The next session tries again.
        }
        let standing = self.gate.backend.standing(run).await?;
        Ok((run, standing))
    }

    /// An idempotency key settles a race, but lasts a day, and a session can be resumed later.
    /// The oldest run stands, so that starting another under its name escapes no halt.
    async fn oldest_run(&self) -> Result<Option<RunId>, Problem> {
        let search = || {
            let request =
                self.gate.backend.api.get(&["agent-runs"]).query("external_id", &self.name);
            request.query("agent_id", &self.gate.backend.agent).query("limit", 1)
        };
        let mut found = search().send().await?;
        if let Some(last @ 2..) = Raw::of(&found).get("pagination").get("pages").count() {
            found = search().query("page", last).send().await?;
        }
        let runs = Raw::of(&found).get("runs").items();
        runs.first().map(|run| self.gate.backend.id(run.get("id"))).transpose()
    }
}

/// The server finds a step's approval by equal arguments, so it misses one with other labels.
fn reworded_approval(standing: &Standing, call: &ToolUse) -> Option<String> {
    let claimed = standing.approvals.iter().filter(|open| open.is_claimed);
    let mut claimed = claimed.filter(|_| !call.labels.is_empty());
    let own = claimed.rfind(|open| call.is(&open.tool, open.approved_args.as_ref()));
    own.map(|open| open.id.to_string())
}
