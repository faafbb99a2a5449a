//! `checkrein replay`: a gate for a change to an agent's rules.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::agents::{file, testing};
use super::{Common, Context, policy, runs};
use crate::cli::client::{self, Api, Object, Raw, array};
use crate::cli::terminal::{self, Table, counted, progress};
use crate::cli::{CommandResult, Exit, Failure, about, files};
use crate::domain::json::Json;

/// What bears on a decision besides the tools.
const GUARD_SETTINGS: [&str; 4] = ["policies", "unknown_tools", "max_repeats", "timezone"];

#[derive(Args)]
pub struct Replay {
    /// The agent whose recorded runs are judged again
    #[arg(long)]
    agent: String,
    /// YAML or JSON: a list of edits to its tools, or the file that `agents apply` would take
    #[arg(long, value_name = "FILE", required_unless_present = "bundle")]
    tools: Option<PathBuf>,
    /// A policy bundle to try in place of the agent's
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Compare with what was decided at the time, and not with the rules in force
    #[arg(long)]
    against_record: bool,
    /// Take a list as the agent's whole new set of tools, as an agent's file always is
    #[arg(long, requires = "tools")]
    replace: bool,
    /// Exit with 3 only on these kinds of change [default: all but skipped]
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    fail_on: Vec<Kind>,
    /// Only warn, and do not exit with 3, if there is no call to judge or a change cannot be judged
    #[arg(long)]
    allow_unjudged: bool,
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
    pub fn run(self) -> CommandResult {
        client::block_on(self.judge(&self.common.context()?))
    }

    async fn judge(&self, context: &Context) -> CommandResult {
        let api = &context.api;
        let agent = api.get(&["agents", &self.agent]).send().await?;
        let (body, is_whole) = self.read(Raw::of(&agent)).await?;
        if is_whole && self.run.is_some() {
            return Err(
                Exit::Usage.because("--run takes a list of edits, not a whole set of tools")
            );
        }
        let body = body.text("against", if self.against_record { "record" } else { "rules" });
        let answer = self.replay(api, body.json_if("replace", is_whole.then_some(true))).await?;

        // A report that lacks a count must not pass for one with no changes.
        let report = Raw::of(&answer).get("report");
        let count = |kind: &Kind| Some((*kind, report.get(&kind.name()).count()?));
        let counts: Option<Vec<_>> = Kind::value_variants().iter().map(count).collect();
        let counts = counts.ok_or_else(|| api.garbled())?;
        context.show(&answer, |answer| print(answer, &counts))?;

        let gaps = gaps(report);
        gaps.iter().for_each(|gap| terminal::note(format_args!("warning: {gap}")));
        let fails = |kind: &Kind| match &self.fail_on[..] {
            [] => *kind != Kind::Skipped,
            kinds => kinds.contains(kind),
        };
        let found = counts.iter().filter(|(kind, count)| *count > 0 && fails(kind));
        let found = Vec::from_iter(found.map(|(kind, count)| format!("{count} {}", kind.name())));
        if !found.is_empty() {
            Err(Exit::CheckFailed.because(format!("the replay found {}", found.join(", "))))
        } else if !gaps.is_empty() && !self.allow_unjudged {
            let cure = "to pass it even so, add --allow-unjudged";
            Err(Exit::CheckFailed.because(format!("the change was not fully judged; {cure}")))
        } else {
            Ok(())
        }
    }

    async fn replay(&self, api: &Api, body: Object) -> Result<Json, Failure> {
        let request = match &self.run {
            Some(run) => api
                .post(&["agent-runs", &runs::locate(api, run).await?, "replay"])
                .body(body.text("agent_id", &self.agent)),
            None => api.post(&["agents", &self.agent, "replay"]).body(
                body.text_if("since", self.since.as_ref()).text_if("until", self.until.as_ref()),
            ),
        };
        let _spinner = progress::spinner("Replaying");
        Ok(request.send().await?)
    }

    /// What the file would change, and whether its `tools` is the whole new list. In an agent's
    /// file it always is: read as edits, it would hide the rules that it removes.
    async fn read(&self, agent: Raw<'_>) -> Result<(Object, bool), Failure> {
        let bundle = self.bundle.as_deref().map(policy::read_bundle).transpose()?;
        let (body, is_whole, in_file) = match &self.tools {
            Some(path) => self.read_tools(path, agent).await?,
            None => (Object::new(), false, None),
        };
        Ok((body.text_if("bundle", bundle.or(in_file).as_ref()), is_whole))
    }

    /// With the bundle that an agent's file gives, if it gives one.
    async fn read_tools(
        &self,
        path: &Path,
        agent: Raw<'_>,
    ) -> Result<(Object, bool, Option<String>), Failure> {
        let documents = files::documents(path)?;
        let (entries, name) = (file::entries(&documents), agent.get("name").text());
        let is_named = |entry: &Raw| entry.get("name").is(&name);
        let is_agent = |entry: &Raw| {
            ["tools", "policies", "bundle", "tests"]
                .iter()
                .any(|key| entry.get(key).present().is_some())
                || is_named(entry) && !agent.get("tools").items().iter().any(is_named)
        };
        let only = |tools: String| Ok((Object::new().json("tools", tools), self.replace, None));
        match &entries[..] {
            [one] if one.members().len() == 1 && one.get("tools").is_list() => {
                return only(one.get("tools").to_string());
            }
            tools if !tools.iter().any(is_agent) => return only(array(tools)),
            _ => {}
        }
        let agents = file::agents(path, &documents)?;
        testing::refuse_if_failing(path, &agents).await?;
        let own = agents.into_iter().find(|own| own.name == name);
        let own = own.ok_or_else(|| about(path)(format!("it has no agent named `{name}`")))?;
        let add = |body: Object, name| body.json(name, Raw::of(&own.view).get(name));
        let bundle = Raw::of(&own.config).get("bundle").present().map(Raw::text);
        Ok((GUARD_SETTINGS.into_iter().fold(add(Object::new(), "tools"), add), true, bundle))
    }
}

/// Each reason why a report with no changes would not show that there are none.
fn gaps(report: Raw) -> Vec<String> {
    let mut gaps = Vec::new();
    if report.get("tool_calls_evaluated").count().unwrap_or(0) == 0 {
        gaps.push("no recorded call was judged, so this proves nothing".into());
    }
    // The other reasons hold under any rules.
    let by_edit = |skipped: &Raw| skipped.get("reason").text().starts_with("edit_");
    let skipped = report.get("not_judged").items().into_iter().filter(by_edit);
    if let more @ 1.. = skipped.filter_map(|skipped| skipped.get("count").count()).sum() {
        let calls = counted(more, "call");
        gaps.push(format!("the new rules need arguments or context that {calls} lacked"));
    }
    gaps
}

fn print(answer: Raw, counts: &[(Kind, u64)]) -> CommandResult {
    let report = answer.get("report");
    let changes = report.get("changes").items();
    if !changes.is_empty() {
        let mut table = Table::new(["RUN", ">STEP", "TOOL", "BEFORE", "AFTER", "RULE", "REASON"]);
        for change in &changes {
            let run = change.get("run_id").or(&answer.get("run_id").text());
            let [step, tool, before, after, reason] = change
                .pick(["step_index", "tool_name", "before", "after", "reason"])
                .map(Raw::text);
            table.row([run, step, tool, before, after, change.get("rule").or("-"), reason]);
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
    counts.iter().try_for_each(line)?;
    report.get("not_judged").items().into_iter().try_for_each(|skipped| {
        let [count, message] = skipped.pick(["count", "message"]).map(Raw::text);
        terminal::line(format_args!("{count:>13}  {message}"))
    })
}
