//! `checkrein approvals`: the one inbox, for runs and executions alike.

use clap::{Args, Subcommand};

use super::{Context, Paging, check_agent, compared, full_id, newest};
use crate::cli::client::{Object, Raw};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Failure, files};
use crate::domain::json::Json;
use crate::domain::visible::Unseen;

#[derive(Subcommand)]
pub enum Command {
    /// List the calls that wait for a decision
    #[command(alias = "ls")]
    List {
        /// Only this agent's (an id or a name)
        #[arg(long)]
        agent: Option<String>,
        /// Which to list
        #[arg(long, default_value = "pending",
              value_parser = ["pending", "approved", "denied", "expired", "all"])]
        status: String,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a call in full, and why it was stopped
    #[command(alias = "get")]
    Show { id: String },
    /// Let a call go ahead
    #[command(alias = "grant")]
    Approve {
        #[command(flatten)]
        review: Review,
        /// Run it with these arguments in place of its own
        #[arg(long, value_name = "JSON", value_parser = edited_args)]
        args: Option<Json>,
    },
    /// Refuse a call
    Deny(Review),
}

#[derive(Args)]
pub struct Review {
    id: String,
    /// Why. The note of a denial goes back to the model
    #[arg(long, alias = "reason")]
    note: Option<String>,
    /// Who decides [default: $USER, or the key's own name if it may state no other]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The revision that `show` or `list` gave. Needed to approve a call that has been edited
    #[arg(long)]
    revision: Option<u64>,
}

/// To the API `null` is no edit, which would approve the original.
fn edited_args(text: &str) -> Result<Json, String> {
    let args = files::parse_json(text)?;
    if Raw::of(&args).is_object() { Ok(args) } else { Err("it must be a JSON object".into()) }
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    match command {
        Command::List { agent, status, paging } => list(context, agent, &status, &paging).await,
        Command::Show { id } => show(context, &locate(context, &id).await?).await,
        Command::Approve { review, args } => decide(context, "approve", review, args).await,
        Command::Deny(review) => decide(context, "deny", review, None).await,
    }
}

const MAY_HAVE_RUN: &str = "may already have run";

async fn locate(context: &Context, id: &str) -> Result<String, Failure> {
    full_id(id, newest(context.api.get(&["agent-approvals"])), "approvals").await
}

async fn list(
    context: &Context,
    agent: Option<String>,
    status: &str,
    paging: &Paging,
) -> CommandResult {
    check_agent(&context.api, agent.as_deref()).await?;
    let request = paging.of(context.api.get(&["agent-approvals"])).filter("agent_id", agent);
    let answer = request.filter("status", (status != "all").then_some(status)).send().await?;
    let names = context.agent_names().await?;
    context.show(&answer, |answer| {
        // Not cut: the end of a call may be what a person should see before approving it.
        let mut table = Table::new(["ID", "STATUS", "ASKED", "AGENT", "RULE", "CALL"]).whole(true);
        for approval in answer.get("approvals").items() {
            let [id, status, rule, tool] =
                approval.pick(["id", "status", "policy_rule", "tool_name"]).map(Raw::text);
            let args = approval.get("edited_args").present().unwrap_or(approval.get("args"));
            let mut call = format!("{tool} {}", args.compact());
            if approval.get("may_have_run").is_true() {
                call = format!("({MAY_HAVE_RUN}) {call}");
            }
            if approval.get("edited_args").present().is_some() {
                call = format!("(revision {}) {call}", approval.get("revision").text());
            }
            let status = match approval.get("approvals").items().len() {
                given @ 1.. if status == "pending" => format!("{status} ({given} signed)"),
                _ => status,
            };
            let asked = terminal::time(approval.get("created_at"));
            table.row([id, status, asked, names.of(approval), rule, call]);
        }
        table.print().map(|()| paging.mention_more(answer))
    })
}

async fn show(context: &Context, id: &str) -> CommandResult {
    let answer = context.api.get(&["agent-approvals", id]).send().await?;
    let names = context.agent_names().await?;
    context.show(&answer, |approval| {
        let text = |name| approval.get(name).text();
        let time = |name| terminal::time_if_any(approval.get(name));
        let edit =
            approval.get("validated_args").present().or(approval.get("edited_args").present());
        let edited = edit.filter(|_| approval.get("edited").is_true()).map(Raw::text);
        let restored = approval.get("may_have_run").is_true().then_some(MAY_HAVE_RUN);
        let approvers =
            Vec::from_iter(approval.get("approvers").items().into_iter().map(Raw::text));
        let signature =
            |one: Raw| format!("{} at {}", one.get("by").text(), terminal::time(one.get("at")));
        let signed = Vec::from_iter(approval.get("approvals").items().into_iter().map(signature));
        let revision = edited.as_ref().map(|_| text("revision"));
        let (args, tool) = (approval.get("args").compact(), text("tool_name"));
        let shown = [&args, &tool].into_iter().chain(&edited);
        let unseen = shown.flat_map(|text| text.chars()).find_map(Unseen::of);
        let warn = |kind: Unseen| format!("the call has {} characters, shown as \\u…", kind.name());
        terminal::fields([
            ("Approval", text("id")),
            ("Status", text("status")),
            ("Agent", names.of(approval)),
            ("Run", text("run_id")),
            ("Tool", text("tool_name")),
            ("Arguments", args),
            ("Warning", unseen.map(warn).unwrap_or_default()),
            ("Restored", restored.unwrap_or_default().into()),
            ("Edited to", edited.unwrap_or_default()),
            ("Revision", revision.unwrap_or_default()),
            ("Rule", text("policy_rule")),
            ("Reason", text("reason")),
            ("Compared", compared(approval.get("compared")).join(", ")),
            ("Message", text("message")),
            ("Approvers", approvers.join(", ")),
            ("Signed by", signed.join(", ")),
            ("Waiting for", text("waiting_for")),
            ("Asked", time("created_at")),
            ("Expires", time("expires_at")),
            ("Decided", time("decided_at")),
            ("Decided by", text("decided_by")),
            ("With key", text("decided_by_key_name")),
            ("Note", text("note")),
            ("Closed", text("closed_reason")),
            ("Claimed", time("claimed_at")),
            ("Page", context.api.link(format_args!("ui/approvals/{id}"))),
        ])
    })
}

async fn decide(
    context: &Context,
    verb: &str,
    review: Review,
    args: Option<Json>,
) -> CommandResult {
    let id = locate(context, &review.id).await?;
    // With no `--revision` the person has seen the call as it was proposed. Denying an edit
    // unseen can do no harm.
    let revision = match review.revision {
        None if verb == "deny" => {
            let approval = context.api.get(&["agent-approvals", &id]).send().await?;
            Raw::of(&approval).get("revision").count()
        }
        given => given.or(Some(0)),
    };
    let send = async |name: Option<&String>| {
        let body = Object::new().text_if("decided_by", name).text_if("note", review.note.as_ref());
        let body = body.json_if("args", args.as_ref().map(Raw::of)).json_if("revision", revision);
        context.api.post(&["agent-approvals", &id, verb]).repeatable().body(body).send().await
    };
    let user = std::env::var("USER").ok();
    let answer = match send(review.by.as_ref().or(user.as_ref())).await {
        Err(problem) if problem.is("forbidden") && review.by.is_none() => send(None).await,
        answer => answer,
    };
    let answer = answer.map_err(|problem| match problem.is("edited_since") {
        true => Failure::from(format!(
            "this decision came too late: someone has edited the call; read it with `checkrein \
             approvals show {id}`, then give its `--revision`"
        )),
        false => problem.into(),
    })?;
    context.show(&answer, |approval| {
        let (status, tool) = (approval.get("status").text(), approval.get("tool_name").text());
        let args =
            approval.pick(["validated_args", "edited_args"]).into_iter().find_map(Raw::present);
        let args = args.unwrap_or(approval.get("args"));
        terminal::line(format_args!("{status} {id}: {tool} {}", args.compact()))?;
        let waiting_for = approval.get("waiting_for").string();
        waiting_for.map_or(Ok(()), |who| terminal::line(format_args!("It still waits for {who}.")))
    })
}
