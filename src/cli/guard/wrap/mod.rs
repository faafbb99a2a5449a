//! `checkrein wrap`: one run around any program, whose calls to models go through the gateway.

mod pointing;
mod process;

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::Args;
use reqwest::Method;
use tokio::time::sleep;

use self::pointing::Providers;
use self::process::{Ended, Signals};
use crate::cli::client::{self, Api, Object, Problem, Raw, Remote};
use crate::cli::commands::keys;
use crate::cli::{CommandResult, Failure, terminal};
use crate::domain::json::Json;

/// For one answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// For the gateway to charge the calls that the program's exit has cut.
const SETTLING: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);
const BETWEEN_LOOKS_FOR_APPROVALS: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Wrap {
    /// The agent whose policy and budgets apply
    #[arg(long)]
    agent: String,
    /// The run's cap in dollars [default: the agent's]
    #[arg(long, value_name = "N")]
    max_usd: Option<String>,
    /// The run's cap in tokens [default: the agent's]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The run's cap in steps [default: the agent's]
    #[arg(long, value_name = "N")]
    max_steps: Option<u64>,
    /// The customer or user whose budgets the run spends from
    #[arg(long)]
    subject: Option<String>,
    /// Joins this run to the others of one conversation, for rules of `scope: session`
    #[arg(long)]
    session: Option<String>,
    /// What the run is for [default: the program's name, and its script's]
    #[arg(long)]
    goal: Option<String>,
    #[command(flatten)]
    providers: Providers,
    /// The program's command line
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    remote: Remote,
}

impl Wrap {
    /// Exits as the program did, if it got as far as starting it.
    pub fn run(self) -> CommandResult {
        std::process::exit(client::block_on(self.run_program())?)
    }

    async fn run_program(&self) -> Result<i32, Failure> {
        let (api, own_key) = self.remote.api_and_key()?;
        let api = api.impatient(PATIENCE);
        // Before the run starts, so that no signal leaves it open.
        let mut signals = Signals::listen()?;
        let run = self.start_run(&api).await?;
        let ended = self.run_with_key(&api, &own_key, &run, &mut signals).await;
        let failure = ended.as_ref().map_or_else(|why| Some(why.to_string()), Ended::failure);
        match end_run(&api, &run, failure).await {
            Ok(found) if matches!(ended, Ok(Ended::Exited(_))) => report(&api, Raw::of(&found)),
            Ok(_) => {}
            Err(problem) => terminal::note(format_args!(
                "checkrein: run {run} was not ended: {problem}\nStop it with `checkrein runs halt {run}`."
            )),
        }
        let ended = ended?;
        if let Ended::Unstarted(why, _) = &ended {
            terminal::note(format_args!("checkrein: {why}"));
        }
        Ok(ended.code())
    }

    /// With its script, if it has one. Other arguments may hold secrets.
    fn program_name(&self) -> String {
        let script = self.command.get(1).filter(|word| Path::new(word).is_file());
        let paths = self.command[..1].iter().chain(script).map(Path::new);
        Vec::from_iter(paths.map(|path| path.file_name().unwrap_or_default().to_string_lossy()))
            .join(" ")
    }

    async fn start_run(&self, api: &Api) -> Result<String, Failure> {
        let body = Object::new().text("agent", &self.agent);
        let body = body.text("goal", self.goal.clone().unwrap_or_else(|| self.program_name()));
        let body = body.text_if("subject", self.subject.as_ref());
        let body = body.text_if("session", self.session.as_ref());
        let body = body.text_if("max_usd", self.max_usd.as_ref());
        let body = body.json_if("max_tokens", self.max_tokens).json_if("max_steps", self.max_steps);
        let started = api.post(&["agent-runs"]).repeatable().body(body).send().await;
        let started = started.map_err(|problem| match problem.is("not_found") {
            true => {
                problem.exit().because(format!("{problem}; `checkrein agents apply` makes one"))
            }
            false => problem.into(),
        })?;
        Ok(Raw::of(&started).get("run_id").string().ok_or_else(|| api.garbled())?.into())
    }

    async fn run_with_key(
        &self,
        api: &Api,
        own_key: &str,
        run: &str,
        signals: &mut Signals,
    ) -> Result<Ended, Failure> {
        let request = Object::new().text("name", "wrap").text("role", "agent").text("run_id", run);
        let made = keys::create(api, &request).await?;
        let [id, key] = Raw::of(&made).pick(["id", "key"]).map(Raw::text);
        let ended = async {
            let command = self.providers.command(&self.command, api.url(), own_key, run, &key)?;
            tokio::select! {
                ended = signals.run(command) => ended,
                never = tell_of_approvals(api, run) => match never {},
            }
        };
        let ended = ended.await;
        // Ending the run revokes it too, unless the run has halted. A refusal means that it is gone.
        if let Err(problem) = api.request(Method::DELETE, &["keys", &id]).repeatable().send().await
            && problem.may_pass()
        {
            terminal::note(format_args!(
                "checkrein: the run's key still works; revoke it with `checkrein keys revoke {id}`"
            ));
        }
        ended
    }
}

/// The program is silent while the gateway holds its call, and would seem to hang.
async fn tell_of_approvals(api: &Api, run: &str) -> Infallible {
    let mut told = Vec::new();
    loop {
        sleep(BETWEEN_LOOKS_FOR_APPROVALS).await;
        let asking = api.get(&["agent-runs", run, "approvals"]).query("status", "pending");
        let Ok(listed) = asking.send().await else { continue };
        let pending = Raw::of(&listed).get("approvals").items();
        for approval in &pending {
            let [id, tool, reason] = approval.pick(["id", "tool_name", "reason"]).map(Raw::text);
            if !told.contains(&id) {
                let page = api.link(format_args!("ui/approvals/{id}"));
                terminal::note(format_args!(
                    "checkrein: `{tool}` awaits approval: {reason}\n\
                     Decide at {page}, or run `checkrein approvals approve {id}`."
                ));
            }
        }
        told = pending.iter().map(|approval| approval.get("id").text()).collect();
    }
}

/// Gives the run as it has ended.
async fn end_run(api: &Api, run: &str, mut failure: Option<String>) -> Result<Json, Problem> {
    let (read, since) = (|| api.get(&["agent-runs", run, "resume"]), Instant::now());
    let mut standing = read().send().await?;
    while !Raw::of(&standing).get("reservations").items().is_empty() && since.elapsed() < SETTLING {
        sleep(PAUSE).await;
        standing = read().send().await?;
    }
    // A failure closes the approval, whose call no one is left to make.
    if Raw::of(&standing).get("pending_approval").present().is_some() {
        failure.get_or_insert("The program ended while a call awaited approval.".into());
    }
    let status = if failure.is_some() { "failed" } else { "completed" };
    let ending = Object::new().text("status", status).text_if("summary", failure);
    api.post(&["agent-runs", run, "end"]).repeatable().body(ending).send().await?;
    Ok(Raw::of(&read().send().await?).get("run").to_json())
}

fn report(api: &Api, run: Raw) {
    let [id, status, reason, usd, tokens, steps, late] =
        run.pick(["id", "status", "halt_reason", "usd", "tokens", "step_count", "late"]);
    let why = reason.string().or(run.get("summary").string().filter(|_| status.is("failed")));
    let why = why.map(|why| format!(" ({})", why.trim_end_matches('.'))).unwrap_or_default();
    let late = Some(late.get("usd").or("0")).filter(|usd| usd != "0");
    let late = late.map(|usd| format!(", and ${usd} after it stopped")).unwrap_or_default();
    let [counted_tokens, steps] = [(tokens, "token"), (steps, "step")]
        .map(|(count, noun)| terminal::counted(count.count().unwrap_or_default(), noun));
    terminal::note(format_args!(
        "checkrein: the run {}{why}. It cost ${} for {counted_tokens} in {steps}{late}.\n{}",
        status.text(),
        usd.text(),
        api.link(format_args!("ui/runs/{}", id.text())),
    ));
    if tokens.count() == Some(0) && !status.is("halted") {
        terminal::note(
            "checkrein: warning: the gateway answered no call. If the program shows no refusal and \
             used a model, it has a URL or a sign-in of its own, and was not guarded.",
        );
    }
}
