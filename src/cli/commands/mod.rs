//! What an operator types: a module for each subject, and here what they share.

pub mod agents;
pub mod approvals;
pub mod audit;
pub mod channels;
pub mod data;
pub mod executions;
pub mod health;
pub mod keys;
pub mod policy;
pub mod prices;
pub mod replay;
pub mod runs;
pub mod search;
pub mod subjects;

use std::time::Duration;

use clap::{Args, Subcommand};
use foldhash::HashMap;

use super::client::{self, Api, Raw, Remote, Request};
use super::{CommandResult, Exit, Failure, terminal};
use crate::domain::json::Json;

/// How often `tail` and `watch` ask.
const POLL: Duration = Duration::from_millis(200);
const LARGEST_PAGE: usize = 1000;

#[derive(Args)]
pub struct Group<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    common: Common,
}

impl<C: Subcommand> Group<C> {
    pub fn run(self, run: impl AsyncFnOnce(&Context, C) -> CommandResult) -> CommandResult {
        client::block_on(run(&self.common.context()?, self.command))
    }
}

#[derive(Args)]
pub struct Common {
    /// Print JSON, as the API gives it
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Common {
    fn context(&self) -> Result<Context, Failure> {
        Ok(Context { api: self.remote.api()?, json: self.json })
    }
}

#[derive(Args)]
pub struct Paging {
    /// How many to list, up to 1,000
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
    /// Which page of that many, newest first
    #[arg(long, value_name = "N", default_value_t = 1)]
    page: u32,
}

impl Paging {
    fn of<'a>(&self, request: Request<'a>) -> Request<'a> {
        request.query("limit", self.limit).query("page", self.page)
    }

    /// So that a page is not taken for the whole list.
    fn mention_more(&self, answer: Raw) {
        let pages = answer.get("pagination").get("pages").count().unwrap_or(0);
        if u64::from(self.page) < pages {
            terminal::note(format_args!("Page {} of {pages}; see --page and --limit.", self.page));
        }
    }
}

pub struct Context {
    api: Api,
    json: bool,
}

impl Context {
    /// Prints an answer as JSON if that was asked for, and otherwise for people.
    fn show(&self, answer: &Json, for_people: impl FnOnce(Raw) -> CommandResult) -> CommandResult {
        if self.json { terminal::json(Raw::of(answer)) } else { for_people(Raw::of(answer)) }
    }

    async fn agent_names(&self) -> Result<AgentNames, Failure> {
        if self.json {
            return Ok(AgentNames::default());
        }
        let answer = self.api.get(&["agents"]).send().await?;
        let agents = Raw::of(&answer).get("agents").items();
        let pair = |agent: Raw| (agent.get("id").text(), agent.get("name").text());
        Ok(AgentNames(agents.into_iter().map(pair).collect()))
    }
}

#[derive(Default)]
struct AgentNames(HashMap<String, String>);

impl AgentNames {
    /// A deleted agent goes by its id.
    fn of(&self, owned: Raw) -> String {
        let id = owned.get("agent_id").text();
        self.0.get(&id).cloned().unwrap_or(id)
    }
}

/// The operands that decided a condition, each with its value.
fn compared(operands: Raw) -> Vec<String> {
    let show = |own: Raw| format!("{} = {}", own.get("expression").text(), own.get("value").text());
    operands.items().into_iter().map(show).collect()
}

/// To the API a misspelt agent in a filter matches nothing, which would pass for "all is quiet".
async fn check_agent(api: &Api, agent: Option<&str>) -> CommandResult {
    if let Some(agent) = agent {
        api.get(&["agents", agent, "versions"]).query("limit", 1).send().await?;
    }
    Ok(())
}

/// As many of a paged list as one request gives.
fn newest(list: Request<'_>) -> Request<'_> {
    list.query("limit", LARGEST_PAGE)
}

/// Takes a whole id, or the start or the end of just one in `list`.
async fn full_id(given: &str, list: Request<'_>, plural: &str) -> Result<String, Failure> {
    if uuid::Uuid::try_parse(given).is_ok() {
        return Ok(given.into());
    }
    if given.len() < 4 {
        return Err(Exit::Usage.because("give at least four characters of the id"));
    }
    let answer = list.send().await?;
    let ids = Raw::of(&answer).get(plural).items().into_iter().map(|item| item.get("id").text());
    let mut matches = ids.filter(|id| id.starts_with(given) || id.ends_with(given));
    match (matches.next(), matches.next()) {
        (Some(id), None) => Ok(id),
        (None, _) => {
            Err(Exit::NotFound.because(format!("`{given}` fits none of the newest {plural}")))
        }
        _ => Err(Exit::Usage.because(format!("`{given}` fits several {plural}; give more of it"))),
    }
}
