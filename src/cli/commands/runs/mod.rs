//! `checkrein runs`.

mod trace;

use clap::{ArgGroup, Args, Subcommand};

use super::{Context, Paging, check_agent, full_id, newest};
use crate::cli::client::{Api, Object, Raw, Request};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Exit, Failure};
use crate::domain::run::Phase;

#[derive(Subcommand)]
pub enum Command {
    /// List runs, newest first
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a run and its steps
    #[command(alias = "get")]
    Show(trace::Reading),
    /// Print a run's steps as they come, until it stops. Exits with 3 if it halts or fails
    Tail(trace::Reading),
    /// Stop a run at its next call
    Halt { id: String },
    /// Change a run's caps, and resume it if a cap was all that stopped it
    #[command(alias = "resume")]
    TopUp(TopUp),
}

#[derive(Args)]
pub struct Filter {
    /// Only this agent's runs (an id or a name)
    #[arg(long)]
    agent: Option<String>,
    /// Only runs in this state
    #[arg(long, value_parser = Phase::ALL.map(Phase::name))]
    status: Option<String>,
    /// Only runs for this customer or user
    #[arg(long)]
    subject: Option<String>,
    /// Only the runs of this conversation
    #[arg(long)]
    session: Option<String>,
    /// Only the children of this run
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only runs started under this id of your own
    #[arg(long, value_name = "ID")]
    external_id: Option<String>,
    /// Only runs started at or after this time or UTC date
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only runs started before this time or UTC date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Filter {
    pub async fn request<'a>(&self, api: &'a Api, path: &[&str]) -> Result<Request<'a>, Failure> {
        check_agent(api, self.agent.as_deref()).await?;
        let parent = match &self.parent {
            Some(id) => Some(locate(api, id).await?),
            None => None,
        };
        let filters = [
            ("agent_id", &self.agent),
            ("status", &self.status),
            ("subject", &self.subject),
            ("session", &self.session),
            ("parent_run_id", &parent),
            ("external_id", &self.external_id),
            ("since", &self.since),
            ("until", &self.until),
        ];
        Ok(filters
            .iter()
            .fold(api.get(path), |all, (name, value)| all.filter(name, value.as_ref())))
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("caps").required(true).multiple(true)))]
pub struct TopUp {
    id: String,
    /// The new cap on steps, or `none`
    #[arg(long, value_name = "N", group = "caps")]
    max_steps: Option<String>,
    /// The new cap on tokens, or `none`
    #[arg(long, value_name = "N", group = "caps")]
    max_tokens: Option<String>,
    /// The new cap on dollars, or `none`
    #[arg(long, value_name = "USD", group = "caps")]
    max_usd: Option<String>,
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    match command {
        Command::List { filter, paging } => list(context, &filter, &paging).await,
        Command::Show(reading) => reading.show(context).await,
        Command::Tail(reading) => reading.tail(context).await,
        Command::Halt { id } => {
            let id = locate(&context.api, &id).await?;
            context.show(
                &context.api.post(&["agent-runs", &id, "halt"]).repeatable().send().await?,
                report,
            )
        }
        Command::TopUp(caps) => top_up(context, caps).await,
    }
}

pub async fn locate(api: &Api, id: &str) -> Result<String, Failure> {
    full_id(id, newest(api.get(&["agent-runs"])), "runs").await
}

async fn list(context: &Context, filter: &Filter, paging: &Paging) -> CommandResult {
    let answer = paging.of(filter.request(&context.api, &["agent-runs"]).await?).send().await?;
    let names = context.agent_names().await?;
    context.show(&answer, |answer| {
        let mut table =
            Table::new(["ID", "AGENT", "STATUS", ">STEPS", ">TOKENS", ">USD", "STARTED", "GOAL"]);
        for run in answer.get("runs").items() {
            let [id, steps, tokens, usd, goal] =
                run.pick(["id", "step_count", "tokens", "usd", "goal"]).map(Raw::text);
            let started = terminal::time(run.get("started_at"));
            table.row([id, names.of(run), marked_status(run), steps, tokens, usd, started, goal]);
        }
        table.print().map(|()| paging.mention_more(answer))
    })
}

async fn top_up(context: &Context, caps: TopUp) -> CommandResult {
    let TopUp { id, max_steps, max_tokens, max_usd } = caps;
    let id = locate(&context.api, &id).await?;
    let caps = [("max_steps", max_steps), ("max_tokens", max_tokens), ("max_usd", max_usd)];
    // As text, which the server reads exactly.
    let body = caps.into_iter().fold(Object::new(), |body, (name, cap)| match cap.as_deref() {
        Some("none") => body.json(name, "null"),
        cap => body.text_if(name, cap),
    });
    let run =
        context.api.post(&["agent-runs", &id, "budget"]).repeatable().body(body).send().await?;
    context.show(&run, report)?;
    match Raw::of(&run).get("status").is("running") {
        true => Ok(()),
        false => {
            Err(Exit::CheckFailed.because("the caps are changed, but the run is still stopped"))
        }
    }
}

fn report(run: Raw) -> CommandResult {
    terminal::line(format_args!("{} is {}", run.get("id").text(), status(run)))
}

/// Such as "running [2 blocked] [1 waiting]", of a run in a list.
pub fn marked_status(run: Raw) -> String {
    let mark = |name| {
        let calls = run.get(&format!("{name}_calls")).count().filter(|calls| *calls > 0)?;
        Some(format!(" [{calls} {name}]"))
    };
    status(run) + &String::from_iter(["blocked", "waiting"].into_iter().filter_map(mark))
}

/// Such as "halted (budget_usd, agent)".
fn status(run: Raw) -> String {
    let why = ["halt_reason", "halt_scope"].into_iter().filter_map(|name| run.get(name).string());
    match (run.get("status").text(), Vec::from_iter(why).join(", ")) {
        (status, why) if why.is_empty() => status,
        (status, why) => format!("{status} ({why})"),
    }
}
