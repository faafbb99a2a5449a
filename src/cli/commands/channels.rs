//! `checkrein channels` and `checkrein deliveries`.

use std::path::PathBuf;

use clap::Subcommand;
use reqwest::Method;

use super::{Context, Paging, check_agent, full_id, newest};
use crate::cli::client::{Api, Object, Raw};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Failure, files};
use crate::domain::delivery::DeliveryStatus;
use crate::domain::json::Json;

const DELIVERIES: &str = "webhook-deliveries";
/// A file may name a variable for each of these, so that it need hold no secret.
const SECRETS: [&str; 5] = ["url", "secret", "token", "signing_secret", "password"];

#[derive(Subcommand)]
pub enum Command {
    /// List the project's channels, without their secrets
    #[command(alias = "ls")]
    List,
    /// Show a channel's settings
    Show { channel: String },
    /// Create the channels in a YAML or JSON file, or change the fields that it gives
    ///
    /// `token_env: NAME` reads `token` from the variable NAME, and so for `url`, `secret`,
    /// `signing_secret` and `password`.
    Apply { file: PathBuf },
    /// Send a test message, and fail if it is not taken
    Test { channel: String },
    /// Delete a channel, and give up what it is still owed
    #[command(alias = "rm")]
    Delete { channel: String },
}

#[derive(Subcommand)]
pub enum Deliveries {
    /// List what has been sent to channels and webhooks, or is still owed
    #[command(alias = "ls")]
    List {
        #[arg(long, value_parser = DeliveryStatus::ALL.map(DeliveryStatus::name))]
        status: Option<String>,
        #[arg(long)]
        agent: Option<String>,
        /// Its name or id. This needs an admin key
        #[arg(long)]
        channel: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Send a delivery now, even one that has failed
    Send { id: String },
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    let api = &context.api;
    match command {
        Command::List => context.show(&api.get(&["channels"]).send().await?, |answer| {
            let mut table = Table::new(["NAME", "TYPE", "VERSION", "AGENTS", "EVENTS", "TO"]);
            for channel in answer.get("channels").items() {
                let [name, kind, version, to] =
                    channel.pick(["name", "type", "version", "address"]).map(Raw::text);
                let agents =
                    Vec::from_iter(channel.get("agents").items().into_iter().map(Raw::text));
                let agents = if agents.is_empty() { "all".into() } else { agents.join(",") };
                let events = channel.get("events").items().len().to_string();
                table.row([name, kind, version, agents, events, to]);
            }
            table.print()
        }),
        Command::Show { channel } => {
            context.show(&api.get(&["channels", &channel]).send().await?, |channel| {
                let line = |(name, value): (_, Raw)| {
                    terminal::line(format_args!("{name}: {}", value.compact()))
                };
                channel.members().into_iter().try_for_each(line)
            })
        }
        Command::Apply { file } => {
            let documents = files::documents(&file)?;
            let bodies: Vec<_> = documents.iter().map(with_secrets).collect::<Result<_, _>>()?;
            for body in bodies {
                let (answer, what) = apply(api, Raw::of(&body)).await?;
                context.show(&answer, |channel| {
                    let [name, version] = channel.pick(["name", "version"]).map(Raw::text);
                    terminal::line(format_args!("{what} {name}, version {version}"))
                })?;
            }
            Ok(())
        }
        Command::Test { channel } => {
            let answer = api.post(&["channels", &channel, "test"]).send().await?;
            let [success, error] = Raw::of(&answer).pick(["success", "error"]);
            context.show(&answer, |_| match success.is_true() {
                true => terminal::line(format_args!("sent a test to {channel}")),
                false => Ok(()),
            })?;
            success
                .is_true()
                .then_some(())
                .ok_or_else(|| format!("the test failed: {}", error.text()).into())
        }
        Command::Delete { channel } => {
            let answer = api.request(Method::DELETE, &["channels", &channel]).send().await?;
            context.show(&answer, |_| terminal::line(format_args!("deleted {channel}")))
        }
    }
}

fn with_secrets(document: &Json) -> Result<Json, Failure> {
    if Raw::of(document).get("name").string().is_none() {
        return Err("each channel must be an object with a `name`".into());
    }
    let mut body = document.clone();
    for secret in SECRETS {
        let field = format!("{secret}_env");
        let Some(variable) = Raw::of(document).get(&field).string() else { continue };
        let value = std::env::var(&*variable)
            .map_err(|_| format!("`{field}` names {variable}, which is not set"))?;
        body = Object::without(Raw::of(&body), &[&field]).text(secret, value).to_json();
    }
    Ok(body)
}

/// An edit names the version that the file has, or else the one that has just been read.
async fn apply(api: &Api, channel: Raw<'_>) -> Result<(Json, &'static str), Failure> {
    let name = channel.get("name").text();
    let old = match api.get(&["channels", &name]).send().await {
        Err(problem) if problem.is("not_found") => {
            return Ok((api.post(&["channels"]).body(channel.source()).send().await?, "created"));
        }
        old => old?,
    };
    let [id, current] = Raw::of(&old).pick(["id", "version"]);
    let stated = channel.pick(["if_version", "version"]).into_iter().find_map(Raw::present);
    let body = Object::without(channel, &["if_version"]);
    let body = body.json("if_version", stated.unwrap_or(current).source());
    let saved = api.request(Method::PATCH, &["channels", &id.text()]).body(body).send().await?;
    let is_same = Raw::of(&saved).get("version").count() == current.count();
    Ok((saved, if is_same { "unchanged" } else { "updated" }))
}

pub async fn run_deliveries(context: &Context, command: Deliveries) -> CommandResult {
    let api = &context.api;
    match command {
        Deliveries::List { status, agent, channel, paging } => {
            check_agent(api, agent.as_deref()).await?;
            let mut list =
                api.get(&[DELIVERIES]).filter("status", status).filter("agent_id", agent);
            if let Some(channel) = channel {
                let channel = api.get(&["channels", &channel]).send().await?;
                list = list.query("channel_id", Raw::of(&channel).get("id").text());
            }
            context.show(&paging.of(list).send().await?, |answer| {
                let mut table =
                    Table::new(["ID", "STATUS", "EVENT", "TO", "TRIES", "CREATED", "CAUSE"]);
                for own in answer.get("deliveries").items() {
                    let [id, status, event, tries] =
                        own.pick(["id", "status", "event", "attempt_count"]).map(Raw::text);
                    let [kind, name] = own.get("receiver").pick(["type", "name"]);
                    let to = format!("{} {}", kind.text(), name.or("(deleted)"));
                    let created = terminal::time(own.get("created_at"));
                    table.row([id, status, event, to, tries, created, own.get("error").or("")]);
                }
                table.print().inspect(|()| paging.mention_more(answer))
            })
        }
        Deliveries::Send { id } => {
            let id = full_id(&id, newest(api.get(&[DELIVERIES])), "deliveries").await?;
            let answer = api.post(&[DELIVERIES, &id, "send"]).send().await?;
            context.show(&answer, |_| terminal::line(format_args!("sending {id}")))
        }
    }
}
