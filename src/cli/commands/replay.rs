//! `checkrein replay`: a gate for a change to an agent's tools.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::agents::agents_in;
use super::{Common, Context, runs};
use crate::cli::client::{self, Object, Raw, array};
use crate::cli::terminal::{self, Table, counted, progress};
use crate::cli::{Exit, Failure, Outcome, about, files};

/// The settings of an agent, besides its tools, that bear on a decision; with their defaults.
const ALSO_DECIDING: [(&str, &str); 3] =
    [("unknown_tools", "allow"), ("max_repeats", ""), ("timezone", "")];

#[derive(Args)]
pub struct Replay {
    /// The agent whose recorded runs are judged again
    #[arg(long)]
    agent: String,
    /// YAML or JSON: a list of edits to its tools, or the file that `agents apply` would take
    #[arg(long, value_name = "FILE")]
    tools: PathBuf,
    /// Take a list as the agent's whole new set of tools, as an agent's file always is
    #[arg(long)]
    replace: bool,
    /// Exit with 3 only on these kinds of change [default: all but skipped]
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    fail_on: Vec<Kind>,
    /// Only this run
    #[arg(long, value_name = "ID", conflicts_with_all = ["since", "until"])]
    run: Option<String>,
    /// Only runs started at or after this time or UTC date
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only runs started before this time or UTC date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// Named as the report counts them.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Kind {
    #[value(alias = "newly-blocked")]
    NewlyBlocked,
    #[value(alias = "newly-allowed")]
    NewlyAllowed,
    #[value(alias = "escalation-changes")]
    EscalationChanges,
    #[value(alias = "validation-now-failing")]
    ValidationNowFailing,
    Skipped,
}

impl Kind {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

impl Replay {
    pub fn run(self) -> Outcome {
        client::block_on(self.judge(&self.common.context()?))
    }

    async fn judge(&self, context: &Context) -> Outcome {
        let api = &context.api;
        let agent = api.get(&["agents", &self.agent]).send().await?;
        let (tools, is_whole) = self.read_tools(Raw::of(&agent))?;
        if is_whole && self.run.is_some() {
            return Err(
                Exit::Usage.because("--run takes a list of edits, not a whole set of tools")
            );
        }
        let body = Object::new().json("tools", tools).json_if("replace", is_whole.then_some(true));
        let request = match &self.run {
            Some(run) => api
                .post(&["agent-runs", &runs::locate(api, run).await?, "replay"])
                .body(body.text("agent_id", &self.agent)),
            None => api.post(&["agents", &self.agent, "replay"]).body(
                body.text_if("since", self.since.as_ref()).text_if("until", self.until.as_ref()),
            ),
        };
        let spinner = progress::spinner("Replaying");
        let answer = request.send().await?;
        drop(spinner);

        // A report that lacks a count must not pass for one with no changes.
        let report = Raw::of(&answer).get("report");
        let count = |kind: &Kind| Some((*kind, report.get(&kind.name()).count()?));
        let counts: Option<Vec<_>> = Kind::value_variants().iter().map(count).collect();
        let counts = counts.ok_or_else(|| api.garbled())?;
        context.show(&answer, |answer| print(answer, &counts))?;
        if report.get("tool_calls_evaluated").count() == Some(0) {
            terminal::note("warning: no recorded call was judged, so this proves nothing");
        }
        let fails = |kind: &Kind| match &self.fail_on[..] {
            [] => *kind != Kind::Skipped,
            kinds => kinds.contains(kind),
        };
        let found = counts.iter().filter(|(kind, count)| *count > 0 && fails(kind));
        match Vec::from_iter(found.map(|(kind, count)| format!("{count} {}", kind.name()))) {
            found if found.is_empty() => Ok(()),
            found => {
                Err(Exit::CheckFailed.because(format!("the replay found {}", found.join(", "))))
            }
        }
    }

    /// The tools, and whether they are the whole list. An agent's file always is: read as edits,
    /// it would hide the rules that it removes.
    fn read_tools(&self, agent: Raw) -> Result<(String, bool), Failure> {
        let (documents, fault) = (files::documents(&self.tools)?, about(&self.tools));
        let entries = agents_in(&documents);
        let Some(first) = entries.iter().find(|entry| entry.get("tools").present().is_some())
        else {
            return Ok((array(entries), self.replace));
        };
        if entries.len() == 1 && first.members().len() == 1 {
            return Ok((first.get("tools").to_string(), self.replace));
        }
        let name = agent.get("name").text();
        let own = entries.iter().find(|entry| entry.get("name").is(&name));
        let own = own.ok_or_else(|| fault(format!("it has no agent named `{name}`")))?;
        for (setting, default) in ALSO_DECIDING {
            if own.get(setting).or(default) != agent.get(setting).or(default) {
                terminal::note(format_args!("warning: the change to `{setting}` is not replayed"));
            }
        }
        Ok((own.get("tools").present().map_or("[]", Raw::source).into(), true))
    }
}

fn print(answer: Raw, counts: &[(Kind, u64)]) -> Outcome {
    let report = answer.get("report");
    let changes = report.get("changes").items();
    if !changes.is_empty() {
        let mut table = Table::new(["RUN", ">STEP", "TOOL", "BEFORE", "AFTER", "REASON"]);
        for change in &changes {
            let run = change.get("run_id").or(&answer.get("run_id").text());
            let [step, tool, before, after, reason] = change
                .pick(["step_index", "tool_name", "before", "after", "reason"])
                .map(Raw::text);
            table.row([run, step, tool, before, after, reason]);
        }
        table.print()?;
        let all: u64 = counts.iter().filter(|it| it.0 != Kind::Skipped).map(|it| it.1).sum();
        if all > changes.len() as u64 {
            terminal::line(format_args!("… and {} more", all - changes.len() as u64))?;
        }
        terminal::line("")?;
    }
    let calls = counted(report.get("tool_calls_evaluated").count().unwrap_or(0), "call");
    let runs = counted(report.get("runs").count().unwrap_or(1), "run");
    terminal::line(format_args!("Judged {calls} in {runs}:"))?;
    terminal::line(format_args!("{:>9}  unchanged", report.get("unchanged").text()))?;
    let line = |(kind, count): &(Kind, u64)| terminal::line(format!("{count:>9}  {}", kind.name()));
    counts.iter().try_for_each(line)
}
