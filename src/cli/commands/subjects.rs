//! `checkrein subjects`.

use clap::Subcommand;
use reqwest::Method;

use super::Context;
use crate::cli::client::Raw;
use crate::cli::{CommandResult, terminal};

#[derive(Subcommand)]
pub enum Command {
    /// Halt and erase a customer's runs, executions and keys. It cannot be undone
    Erase {
        /// As its runs were given it
        subject: String,
    },
}

pub async fn run(context: &Context, Command::Erase { subject }: Command) -> CommandResult {
    let answer = context.api.request(Method::DELETE, &["subjects", &subject]).send().await?;
    context.show(&answer, |answer| {
        if !answer.get("deleted").is_true() {
            return terminal::line(format_args!("nothing is kept about `{subject}`"));
        }
        let [runs, executions, keys] = answer.pick(["runs", "executions", "keys"]).map(Raw::text);
        terminal::fields([
            ("Runs erased", runs),
            ("Executions erased", executions),
            ("Keys erased", keys),
            ("Wipe begins by", terminal::time(answer.get("wipe_begins_by"))),
        ])
    })
}
