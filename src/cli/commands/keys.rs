//! `checkrein keys`.

use clap::Subcommand;
use reqwest::Method;

use super::{Context, full_id};
use crate::cli::CommandResult;
use crate::cli::client::{Api, Object, Problem, Raw};
use crate::cli::terminal::{self, Table};
use crate::domain::access::Role;
use crate::domain::json::Json;

#[derive(Subcommand)]
pub enum Command {
    /// List the project's keys, without their secrets
    #[command(alias = "ls")]
    List,
    /// Create a key, and print its secret this once
    Create {
        name: String,
        /// What it may do
        #[arg(long, value_parser = Role::ALL.map(Role::name))]
        role: String,
        /// Let it start only this agent's runs, and read only those that it started
        #[arg(long)]
        agent: Option<String>,
        /// With --agent: make this the subject of every run that it starts
        #[arg(long)]
        subject: Option<String>,
        /// Let it reach only this run, until the run ends
        #[arg(long, value_name = "RUN_ID")]
        run: Option<String>,
        /// Let an approver's key decide under any name, as a chat bot's must
        #[arg(long)]
        acts_for_others: bool,
        /// When it stops working: an RFC 3339 time, or the start of a UTC date
        #[arg(long, value_name = "TIME")]
        expires_at: Option<String>,
    },
    /// Revoke a key, at once
    Revoke { id: String },
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    let api = &context.api;
    match command {
        Command::List => context.show(&api.get(&["keys"]).send().await?, |answer| {
            let mut table =
                Table::new(["ID", "ROLE", "AGENT", "ONLY FOR", "CREATED", "EXPIRES", "NAME"]);
            for key in answer.get("keys").items() {
                let [id, role, name] = key.pick(["id", "role", "name"]).map(Raw::text);
                let [created, expires] = key.pick(["created_at", "expires_at"]).map(terminal::time);
                let [agent, subject, run] = key.pick(["agent", "subject", "run_id"]).map(Raw::text);
                let only_for = if run.is_empty() { subject } else { format!("run {run}") };
                table.row([id, role, agent, only_for, created, expires, name]);
            }
            table.print()
        }),
        Command::Create { name, role, agent, subject, run, acts_for_others, expires_at } => {
            let body = Object::new().text("name", name).text("role", &role);
            let body = body.text_if("agent", agent).text_if("expires_at", expires_at);
            let body = body.text_if("subject", subject).text_if("run_id", run);
            let body = body.json("acts_for_others", acts_for_others);
            context.show(&create(api, &body).await?, |key| {
                let id = key.get("id").text();
                terminal::note(format_args!("Created the {role} key {id}. It is shown only now."));
                terminal::line(key.get("key").text())
            })
        }
        Command::Revoke { id } => {
            let id = full_id(&id, api.get(&["keys"]), "keys").await?;
            let answer = api.request(Method::DELETE, &["keys", &id]).repeatable().send().await?;
            context.show(&answer, |_| terminal::line(format_args!("revoked {id}")))
        }
    }
}

/// A repeat of the request is not shown the secret, so a key whose first answer was lost is
/// revoked, and another is made.
pub async fn create(api: &Api, request: &Object) -> Result<Json, Problem> {
    for _ in 0..3 {
        let made = api.post(&["keys"]).repeatable().body(request).send().await?;
        let [id, secret] = Raw::of(&made).pick(["id", "key"]);
        if secret.present().is_some() {
            return Ok(made);
        }
        api.request(Method::DELETE, &["keys", &id.text()]).repeatable().send().await?;
    }
    Err(api.garbled())
}
