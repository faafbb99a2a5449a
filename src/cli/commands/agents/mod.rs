//! `checkrein agents`.

mod apply;
mod changes;
pub mod file;
mod show;
mod suggest;
pub mod testing;
mod yaml;

use clap::Subcommand;
use reqwest::Method;

use super::{Context, Group};
use crate::cli::CommandResult;
use crate::cli::client::{Object, Raw};
use crate::cli::terminal::{self, Table};

#[derive(Subcommand)]
pub enum Command {
    /// List the agents
    #[command(alias = "ls")]
    List,
    /// Show an agent's settings and tools
    #[command(alias = "get")]
    Show { agent: String },
    /// Create or replace the agents in a YAML or JSON file, and show what changes
    Apply(apply::Apply),
    /// Run the tests in an agent's file, with no server
    Test(testing::TestFile),
    /// Print an agent file with rules that its recorded calls support
    Suggest(suggest::Suggest),
    /// Turn the kill switch on: no run starts, and each one halts at its next call
    Kill { agent: String },
    /// Turn the kill switch off. Halted runs stay halted
    Revive { agent: String },
    /// Show what is spent and reserved of an agent's budgets across runs
    Spend {
        agent: String,
        /// Only this customer's or user's budgets
        #[arg(long)]
        subject: Option<String>,
    },
}

pub fn run(group: Group<Command>) -> CommandResult {
    match group.command {
        Command::Test(test) => test.run(group.common.json),
        _ => group.run(on_server),
    }
}

async fn on_server(context: &Context, command: Command) -> CommandResult {
    let api = &context.api;
    match command {
        Command::List => context.show(&api.get(&["agents"]).send().await?, list),
        Command::Show { agent } => {
            context.show(&api.get(&["agents", &agent]).send().await?, show::agent)
        }
        Command::Apply(apply) => apply.run(context).await,
        Command::Test(_) => unreachable!("it needs no server"),
        Command::Suggest(suggest) => suggest.run(context).await,
        Command::Kill { agent } => switch(context, &agent, true).await,
        Command::Revive { agent } => switch(context, &agent, false).await,
        Command::Spend { agent, subject } => {
            let request = api.get(&["agents", &agent, "spend"]).filter("subject", subject);
            context.show(&request.send().await?, spend)
        }
    }
}

async fn switch(context: &Context, agent: &str, on: bool) -> CommandResult {
    let request = context.api.request(Method::PATCH, &["agents", agent]).repeatable();
    let answer = request.body(Object::new().json("kill_switch", on)).send().await?;
    context.show(&answer, |agent| {
        let verb = if on { "killed" } else { "revived" };
        terminal::line(format_args!("{verb} {}", agent.get("name").text()))
    })
}

fn state(agent: Raw) -> String {
    if agent.get("kill_switch").is_true() { "killed" } else { "active" }.into()
}

fn list(answer: Raw) -> CommandResult {
    let mut table =
        Table::new(["NAME", "STATE", ">TOOLS", ">MAX STEPS", ">MAX TOKENS", ">MAX USD", "UPDATED"]);
    for agent in answer.get("agents").items() {
        let [name, steps, tokens, usd] =
            agent.pick(["name", "max_steps", "max_tokens", "max_usd"]).map(|value| value.or("-"));
        let tools = agent.get("tools").items().len().to_string();
        let updated = terminal::time(agent.get("updated_at"));
        table.row([name, state(agent), tools, steps, tokens, usd, updated]);
    }
    table.print()
}

fn spend(answer: Raw) -> CommandResult {
    if answer.get("buckets").items().is_empty() {
        terminal::note(
            "No budget across runs has counted anything. The dashboard's Spend page has all spend.",
        );
    }
    let mut table = Table::new([
        "PERIOD",
        "PER",
        "SUBJECT",
        ">USD",
        ">RESERVED",
        ">MAX USD",
        ">TOKENS",
        ">RESERVED",
        ">MAX TOKENS",
        "RESETS",
    ]);
    for bucket in answer.get("buckets").items() {
        let [period, per, subject, max_usd, max_tokens] = bucket
            .pick(["period", "per", "subject", "max_usd", "max_tokens"])
            .map(|value| value.or("-"));
        let [[usd, held_usd], [tokens, held_tokens]] = ["usd", "tokens"]
            .map(|unit| ["spent", "reserved"].map(|part| bucket.get(part).get(unit).or("0")));
        let resets = terminal::time(bucket.get("ends_at"));
        table.row([
            period,
            per,
            subject,
            usd,
            held_usd,
            max_usd,
            tokens,
            held_tokens,
            max_tokens,
            resets,
        ]);
    }
    table.print()
}
