//! `checkrein audit`.

use clap::Args;

use super::{Common, Paging, check_agent, data};
use crate::cli::CommandResult;
use crate::cli::client::{self, Raw};
use crate::cli::terminal::{self, Table};

#[derive(Args)]
pub struct Audit {
    /// Only this action, such as agent.killed
    #[arg(long)]
    action: Option<String>,
    /// Only this person's or key's: an address, a key's name or an id
    #[arg(long, value_name = "WHO")]
    by: Option<String>,
    /// Only about this agent, or its runs
    #[arg(long)]
    agent: Option<String>,
    /// Only about this run, approval, key or other thing
    #[arg(long, value_name = "ID")]
    target: Option<String>,
    /// From this RFC 3339 time, or the start of this UTC date
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time or date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print every entry that matches, oldest first
    #[arg(long, value_name = "FORMAT", value_parser = ["csv", "jsonl"], conflicts_with_all = ["limit", "page", "json"])]
    export: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    common: Common,
}

impl Audit {
    pub fn run(self) -> CommandResult {
        client::block_on(self.print())
    }

    async fn print(self) -> CommandResult {
        let context = self.common.context()?;
        check_agent(&context.api, self.agent.as_deref()).await?;
        let request =
            context.api.get(&["audit"]).filter("action", self.action).filter("by", self.by);
        let request = request.filter("agent_id", self.agent).filter("target", self.target);
        let request = request.filter("since", self.since).filter("until", self.until);
        if let Some(format) = self.export {
            return data::print_export(&context.api, request.query("format", format)).await;
        }
        context.show(&self.paging.of(request).send().await?, |answer| {
            let mut table = Table::new(["AT", "ACTION", "BY", "AGENT", "TARGET", "DETAIL"]);
            for entry in answer.get("entries").items() {
                let [action, mut by, agent, target, detail] =
                    entry.pick(["action", "by", "agent", "target", "detail"]).map(Raw::text);
                if entry.get("by_kind").is("key") {
                    by.insert_str(0, "key:");
                }
                table.row([terminal::time(entry.get("at")), action, by, agent, target, detail]);
            }
            table.print()?;
            self.paging.mention_more(answer);
            Ok(())
        })
    }
}
