//! `checkrein search`.

use clap::{ArgGroup, Args, ValueEnum};

use super::{AgentNames, Common, check_agent};
use crate::cli::client::{self, Api, Object, Raw, Request};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Exit};
use crate::domain::step::Decision;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct Search {
    /// Whole words and ids, in any letter case. A match has them all
    #[arg(group = "what")]
    words: Vec<String>,
    /// Only this kind of thing
    #[arg(long, value_name = "KIND")]
    only: Option<Kind>,
    /// Only this agent's (an id or a name)
    #[arg(long)]
    agent: Option<String>,
    /// Only calls of this tool
    #[arg(long, group = "what")]
    tool: Option<String>,
    /// Only calls with this decision
    #[arg(long, group = "what", value_parser = Decision::ALL.map(Decision::name))]
    decision: Option<String>,
    /// Only calls that this rule stopped
    #[arg(long, group = "what")]
    rule: Option<String>,
    /// Only runs and calls for this customer or user
    #[arg(long, group = "what")]
    subject: Option<String>,
    /// Only runs and calls from this RFC 3339 time, or the start of this UTC date
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only runs and calls before this time or date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many of each kind to list, up to 100
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = 1..=100)]
    limit: i64,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Runs,
    Calls,
    Approvals,
    /// Durable executions
    Executions,
    /// Requests to /execute
    Outputs,
}

/// How the API lists one kind.
struct List {
    name: &'static str,
    path: &'static [&'static str],
    /// The member of its answer that has the items.
    member: &'static str,
    /// Those that it takes besides `q`.
    filters: &'static [&'static str],
}

impl Kind {
    fn list(self) -> List {
        let list = |name, path, member, filters| List { name, path, member, filters };
        const OF_CALLS: &[&str] =
            &["agent_id", "subject", "since", "until", "tool", "decision", "rule"];
        match self {
            Self::Runs => list("runs", &["agent-runs"], "runs", &OF_CALLS[..4]),
            Self::Calls => list("calls", &["tool-calls"], "calls", OF_CALLS),
            Self::Approvals => list("approvals", &["agent-approvals"], "approvals", &["agent_id"]),
            Self::Executions => {
                list("executions", &["v0", "executions"], "executions", &["agent_id"])
            }
            Self::Outputs => list("outputs", &["executions"], "executions", &[]),
        }
    }

    fn row(self, item: Raw, names: &AgentNames) -> [String; 6] {
        let text = |name| item.get(name).text();
        let call = |args: Raw| format!("{} {}", text("tool_name"), args.compact());
        let (kind, id, status, agent, what) = match self {
            Self::Runs => {
                ("run", text("id"), super::runs::marked_status(item), names.of(item), text("goal"))
            }
            Self::Calls => {
                let what = format!("step {}: {}", text("index"), call(item.get("input")));
                ("call", text("run_id"), text("decision"), names.of(item), what)
            }
            Self::Approvals => {
                let args = item.get("edited_args").present().unwrap_or(item.get("args"));
                ("approval", text("id"), text("status"), names.of(item), call(args))
            }
            Self::Executions => {
                ("execution", text("id"), text("status"), text("agent_id"), text("input"))
            }
            Self::Outputs => {
                ("output", text("id"), text("status"), "-".into(), text("input_prompt"))
            }
        };
        let at = item.get("created_at").present().unwrap_or(item.get("started_at"));
        [kind.into(), id, status, agent, terminal::time(at), what]
    }
}

impl Search {
    pub fn run(self) -> CommandResult {
        client::block_on(self.print())
    }

    /// `None` if the list does not take one of the filters that were given.
    fn request<'a>(&self, api: &'a Api, list: &List) -> Option<Request<'a>> {
        let filters = [
            ("agent_id", &self.agent),
            ("tool", &self.tool),
            ("decision", &self.decision),
            ("rule", &self.rule),
            ("subject", &self.subject),
            ("since", &self.since),
            ("until", &self.until),
        ];
        let request =
            api.get(list.path).query("q", self.words.join(" ")).query("limit", self.limit);
        filters.into_iter().try_fold(request, |request, (name, value)| {
            let is_taken = value.is_none() || list.filters.contains(&name);
            is_taken.then(|| request.filter(name, value.as_ref()))
        })
    }

    async fn print(self) -> CommandResult {
        let context = self.common.context()?;
        check_agent(&context.api, self.agent.as_deref()).await?;
        let mut answers = Vec::new();
        for &kind in Kind::value_variants() {
            let is_wanted = self.only.is_none_or(|only| only == kind);
            let Some(request) = self.request(&context.api, &kind.list()).filter(|_| is_wanted)
            else {
                continue;
            };
            match request.send().await {
                Ok(answer) => answers.push((kind, answer)),
                // A key for one agent may not list what belongs to the whole project.
                Err(problem) if problem.status() == Some(403) && self.only.is_none() => {}
                Err(problem) => return Err(problem.into()),
            }
        }
        if answers.is_empty() {
            return Err(Exit::Usage.because("those filters do not apply to that kind; see --help"));
        }

        let names = context.agent_names().await?;
        let mut table = Table::new(["KIND", "ID", "STATUS", "AGENT", "AT", "WHAT"]);
        let (mut json, mut with_more) = (Object::new(), Vec::new());
        for (kind, answer) in &answers {
            let (List { name, member, .. }, answer) = (kind.list(), Raw::of(answer));
            json = json.json(name, answer.get(member));
            answer.get(member).items().into_iter().for_each(|one| table.row(kind.row(one, &names)));
            let pages = answer.get("pagination").get("pages").count().unwrap_or(0);
            if pages > 1 || answer.get("next_cursor").present().is_some() {
                with_more.push(name);
            }
        }
        context.show(&json.to_json(), |_| table.print())?;
        if !with_more.is_empty() {
            terminal::note(format_args!("More {} match; see --limit.", with_more.join(" and ")));
        }
        Ok(())
    }
}
