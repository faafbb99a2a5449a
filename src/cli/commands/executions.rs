//! `checkrein executions`.

use clap::Subcommand;

use super::{Context, LARGEST_PAGE, POLL, check_agent, full_id, newest};
use crate::cli::client::{Api, Object, Raw};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Exit, Failure, files};
use crate::domain::execution::ExecutionStatus;
use crate::domain::json::Json;

#[derive(Subcommand)]
pub enum Command {
    /// List executions, newest first
    #[command(alias = "ls")]
    List {
        /// Only this agent's
        #[arg(long)]
        agent: Option<String>,
        /// Only those in this state
        #[arg(long, value_parser = ExecutionStatus::ALL.map(ExecutionStatus::name))]
        status: Option<String>,
        /// Only this session's
        #[arg(long)]
        session: Option<String>,
        /// How many to list, up to 200
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u32,
        /// Only those older than this execution
        #[arg(long, value_name = "ID")]
        before: Option<String>,
    },
    /// Create an execution, and print its id
    Create {
        agent: String,
        /// Its input, as JSON
        #[arg(default_value = "{}", value_parser = files::parse_json)]
        input: Json,
        /// Run it in turn with the others of this session
        #[arg(long)]
        session: Option<String>,
        /// The customer or user whose budget it spends from
        #[arg(long)]
        subject: Option<String>,
        /// Continue from this completed execution
        #[arg(long, value_name = "ID")]
        parent: Option<String>,
        /// Creating again under the same key gives the first execution
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// Show an execution
    #[command(alias = "get")]
    Show { id: String },
    /// Print an execution's events
    Events { id: String },
    /// Print its events as they come, until it ends. Exits with 3 if it fails or is cancelled
    Watch { id: String },
    /// Cancel an execution
    Cancel { id: String },
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    let api = &context.api;
    match command {
        Command::List { agent, status, session, limit, before } => {
            check_agent(api, agent.as_deref()).await?;
            let request = api.get(&["v0", "executions"]).query("limit", limit);
            let request = request.filter("agent_id", agent).filter("status", status);
            let request = request.filter("session", session).filter("cursor", before);
            context.show(&request.send().await?, list)
        }
        Command::Create { agent, input, session, subject, parent, idempotency_key } => {
            let body = Object::new().text("agent_id", agent).json("input", Raw::of(&input));
            let body = body.text_if("session", session).text_if("parent_execution_id", parent);
            let body = body.text_if("idempotency_key", idempotency_key).text_if("subject", subject);
            let created = api.post(&["v0", "executions"]).body(body).send().await?;
            context.show(&created, |execution| terminal::line(execution.get("id").text()))
        }
        Command::Show { id } => {
            context.show(&fetch(context, &locate(api, &id).await?).await?, show)
        }
        Command::Events { id } => Events::new().print_new(context, &locate(api, &id).await?).await,
        Command::Watch { id } => watch(context, &locate(api, &id).await?).await,
        Command::Cancel { id } => {
            let id = locate(api, &id).await?;
            api.post(&["v0", "executions", &id, "cancel"]).send().await?;
            context.show(&fetch(context, &id).await?, |_| terminal::line(format!("cancelled {id}")))
        }
    }
}

pub async fn locate(api: &Api, id: &str) -> Result<String, Failure> {
    full_id(id, newest(api.get(&["v0", "executions"])), "executions").await
}

async fn fetch(context: &Context, id: &str) -> Result<Json, Failure> {
    Ok(context.api.get(&["v0", "executions", id]).send().await?)
}

fn list(answer: Raw) -> CommandResult {
    let mut table = Table::new(["ID", "AGENT", "STATUS", "CREATED", "INPUT"]);
    for execution in answer.get("executions").items() {
        let [id, agent, status, input] =
            execution.pick(["id", "agent_id", "status", "input"]).map(Raw::text);
        table.row([id, agent, status, terminal::time(execution.get("created_at")), input]);
    }
    table.print()?;
    if let Some(cursor) = answer.get("next_cursor").string() {
        terminal::note(format_args!("There are more; see --before {cursor}"));
    }
    Ok(())
}

fn show(execution: Raw) -> CommandResult {
    let text = |name| execution.get(name).text();
    let time = |name| terminal::time_if_any(execution.get(name));
    terminal::fields([
        ("Execution", text("id")),
        ("Agent", text("agent_id")),
        ("Status", text("status")),
        ("Failure", text("failure_reason")),
        ("Session", text("session")),
        ("Parent", text("parent_execution_id")),
        ("Spawned by", execution.get("spawned_by").get("execution_id").text()),
        ("Created", time("created_at")),
        ("Updated", time("updated_at")),
        ("Deadline", time("deadline_at")),
        ("Input", text("input")),
        ("Output", text("output")),
    ])
}

async fn watch(context: &Context, id: &str) -> CommandResult {
    let mut events = Events::new();
    while !terminal::is_closed() {
        // The status first, so that no event comes after the last look.
        let execution = fetch(context, id).await?;
        events.print_new(context, id).await?;
        match &*Raw::of(&execution).get("status").text() {
            "completed" => break,
            status @ ("failed" | "cancelled") => {
                let reason = Raw::of(&execution).get("failure_reason").or("no reason given");
                return Err(Exit::CheckFailed.because(format!("it ended as {status}: {reason}")));
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
    Ok(())
}

struct Events {
    after: u64,
    table: Table<4>,
}

impl Events {
    fn new() -> Self {
        let mut table = Table::new([">SEQ", "TIME", "EVENT", "DETAIL"]);
        table.leave_room([0, 20, 24, 0]);
        Self { after: 0, table }
    }

    async fn print_new(&mut self, context: &Context, id: &str) -> CommandResult {
        loop {
            let request = context.api.get(&["v0", "executions", id, "events"]);
            let request = request.query("after_seq", self.after).query("limit", LARGEST_PAGE);
            let page = request.send().await?;
            let events = Raw::of(&page).items();
            let last = events.last().and_then(|event| event.get("event_seq").count());
            self.after = last.unwrap_or(self.after);
            if context.json {
                events.iter().copied().try_for_each(terminal::json)?;
            } else {
                events.iter().for_each(|event| self.table.row(row(*event)));
                self.table.print()?;
            }
            if events.len() < LARGEST_PAGE || terminal::is_closed() {
                return Ok(());
            }
        }
    }
}

fn row(event: Raw) -> [String; 4] {
    let members = event.get("payload").members().into_iter();
    let telling = members.filter(|(name, _)| !matches!(&**name, "execution_id" | "step_id"));
    let detail =
        Vec::from_iter(telling.map(|(name, value)| format!("{name}={}", value.or("null"))));
    let time = terminal::time(event.get("occurred_at"));
    [event.get("event_seq").text(), time, event.get("type").text(), detail.join(" ")]
}
