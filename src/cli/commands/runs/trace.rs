//! Printing a run's steps, a page at a time, so that any length works.

use clap::Args;

use super::{locate, status};
use crate::cli::client::Raw;
use crate::cli::commands::{Context, LARGEST_PAGE, POLL, compared};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Exit, Failure};
use crate::domain::json::Json;

#[derive(Args)]
pub struct Reading {
    /// A run's id, or enough of its start or end
    id: String,
    /// Begin after the step with this index
    #[arg(long, value_name = "INDEX")]
    after: Option<u64>,
    /// Do not cut lines to the width of the terminal
    #[arg(long)]
    full: bool,
}

struct Steps<'a> {
    context: &'a Context,
    id: String,
    after: Option<u64>,
    table: Table<8>,
}

impl Reading {
    async fn open(self, context: &Context) -> Result<Steps<'_>, Failure> {
        let headings = [">#", "TIME", "TYPE", "DECISION", "TOOL", ">TOKENS", ">USD", "DETAIL"];
        let table = Table::new(headings).whole(self.full);
        Ok(Steps { context, id: locate(&context.api, &self.id).await?, after: self.after, table })
    }

    pub async fn show(self, context: &Context) -> CommandResult {
        let mut steps = self.open(context).await?;
        if context.json {
            let request = context.api.get(&["agent-runs", &steps.id]).filter("after", steps.after);
            return terminal::json(Raw::of(&request.send().await?));
        }
        let mut page = steps.fetch().await?;
        summarize(context, Raw::of(&page)).await?;
        while steps.print(Raw::of(&page))? {
            page = steps.fetch().await?;
        }
        Ok(())
    }

    pub async fn tail(self, context: &Context) -> CommandResult {
        let mut steps = self.open(context).await?;
        steps.table.leave_room([3, 8, 13, 0, 16, 0, 6, 0]);
        while !terminal::is_closed() {
            let page = steps.fetch().await?;
            let run = Raw::of(&page);
            if steps.print(run)? {
                continue;
            }
            match &*run.get("status").text() {
                "running" => tokio::time::sleep(POLL).await,
                "completed" => break,
                _ => return Err(Exit::CheckFailed.because(format!("the run {}", status(run)))),
            }
        }
        Ok(())
    }
}

impl Steps<'_> {
    async fn fetch(&self) -> Result<Json, Failure> {
        let request = self.context.api.get(&["agent-runs", &self.id]).filter("after", self.after);
        Ok(request.query("limit", LARGEST_PAGE).send().await?)
    }

    /// Gives whether there is more to print at once.
    fn print(&mut self, run: Raw) -> Result<bool, Failure> {
        let steps = run.get("steps").items();
        self.after = steps.last().and_then(|step| step.get("index").count()).or(self.after);
        if self.context.json {
            steps.iter().copied().try_for_each(terminal::json)?;
        } else {
            steps.iter().for_each(|step| self.table.row(row(*step)));
            self.table.print()?;
        }
        Ok(steps.len() == LARGEST_PAGE && !terminal::is_closed())
    }
}

fn row(step: Raw) -> [String; 8] {
    const FIELDS: [&str; 14] = [
        "index",
        "created_at",
        "type",
        "late",
        "policy_decision",
        "tool_name",
        "tokens",
        "cost_usd",
        "compared",
        "policy_reason",
        "model",
        "input",
        "output",
        "error",
    ];
    let [index, at, kind, late, decision, tool, tokens, usd, operands, parts @ ..] =
        step.pick(FIELDS);
    let [index, decision, tool, tokens, usd] =
        [index, decision, tool, tokens, usd].map(|value| value.or("-"));
    let time = at.text().get(11..19).unwrap_or("-").into();
    let kind = kind.text() + if late.is_true() { " (late)" } else { "" };
    let labelled = ["", "", "", "-> ", "error: "].into_iter().zip(parts);
    let detail =
        labelled.filter_map(|(label, part)| Some(label.to_owned() + &part.present()?.text()));
    let mut detail = Vec::from_iter(detail);
    if let Some(operands) = operands.present() {
        // They go with the reason, which comes first.
        detail.insert(detail.len().min(1), format!("[{}]", compared(operands).join(", ")));
    }
    [index, time, kind, decision, tool, tokens, usd, detail.join("  ")]
}

async fn summarize(context: &Context, run: Raw<'_>) -> CommandResult {
    let text = |name| run.get(name).text();
    let used = |spent, cap| match run.get("budget").get(cap).present() {
        Some(cap) => format!("{} of {cap}", text(spent)),
        None => text(spent),
    };
    let amounts = |name| {
        let parts =
            run.get(name).members().into_iter().filter(|(_, amount)| amount.source() != "0");
        Vec::from_iter(parts.map(|(unit, amount)| format!("{amount} {unit}"))).join(", ")
    };
    terminal::fields([
        ("Run", text("id")),
        ("Agent", context.agent_names().await?.of(run)),
        ("Status", status(run)),
        ("Goal", text("goal")),
        ("Subject", text("subject")),
        ("Session", text("session")),
        ("Parent", text("parent_run_id")),
        ("External id", text("external_id")),
        ("Steps", used("step_count", "max_steps")),
        ("Tokens", used("tokens", "max_tokens")),
        ("USD", used("usd", "max_usd")),
        ("Reserved", amounts("reserved")),
        ("Presumed", amounts("presumed")),
        ("Late", amounts("late")),
        ("Started", terminal::time(run.get("started_at"))),
        ("Ended", terminal::time_if_any(run.get("ended_at"))),
        ("Summary", text("summary")),
        ("Page", context.api.link(format_args!("ui/runs/{}", text("id")))),
    ])?;
    terminal::line("")
}
