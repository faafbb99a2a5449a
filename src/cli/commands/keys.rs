//! `checkrein keys`.

use clap::Subcommand;
use reqwest::Method;

use super::{Context, full_id};
use crate::cli::Outcome;
use crate::cli::client::{Object, Raw};
use crate::cli::terminal::{self, Table};
use crate::domain::access::Role;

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
    },
    /// Revoke a key, at once
    Revoke { id: String },
}

pub async fn run(context: &Context, command: Command) -> Outcome {
    let api = &context.api;
    match command {
        Command::List => context.show(&api.get(&["keys"]).send().await?, |answer| {
            let mut table = Table::new(["ID", "ROLE", "CREATED", "NAME"]);
            for key in answer.get("keys").items() {
                let [id, role, name] = key.pick(["id", "role", "name"]).map(Raw::text);
                table.row([id, role, terminal::time(key.get("created_at")), name]);
            }
            table.print()
        }),
        Command::Create { name, role } => {
            let body = Object::new().text("name", name).text("role", &role);
            context.show(&api.post(&["keys"]).body(body).send().await?, |key| {
                let id = key.get("id").text();
                terminal::note(format_args!("Created the {role} key {id}. It is shown only now."));
                terminal::line(key.get("key").text())
            })
        }
        Command::Revoke { id } => {
            let id = full_id(&id, api.get(&["keys"]), "keys").await?;
            let answer = api.request(Method::DELETE, &["keys", &id]).send().await?;
            context.show(&answer, |_| terminal::line(format_args!("revoked {id}")))
        }
    }
}
