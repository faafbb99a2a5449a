//! The proxy's session as this process hosts it: its run, and the spool for its steps.

use std::fmt::Arguments;
use std::io;
use std::ops::Deref;
use std::time::Duration;

use reqwest::Method;
use tokio::sync::OnceCell;

use crate::cli::client::{Object, Raw};
use crate::cli::guard::Gate;
use crate::cli::guard::client::Client;
use crate::cli::guard::spool::Spool;
use crate::cli::terminal;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::gate::mcp::Host;
use crate::gate::{Denial, Problem, random_name};

pub struct Process {
    gate: Gate,
    timeout: Duration,
    /// The run's `external_id`.
    name: String,
    goal: String,
    session: Option<String>,
    run: OnceCell<RunId>,
    pub spool: Spool,
}

impl Process {
    pub fn new(gate: Gate, timeout: Duration, goal: String, session: Option<String>) -> Self {
        let name = format!("mcp:{}", random_name());
        let (spool, run) = (Spool::of(&gate, &name), OnceCell::new());
        Self { gate, timeout, name, goal, session, run, spool }
    }

    pub async fn end_run(&self, run: RunId, failure: Option<String>) {
        let status = if failure.is_some() { "failed" } else { "completed" };
        let ending = Object::new().text("status", status).text_if("summary", failure);
        let request = self.gate.backend.api.post(&["agent-runs", &run.to_string(), "end"]);
        if let Err(problem) = request.repeatable().body(ending).send().await {
            self.note(format_args!("the run was not ended: {problem}"));
        }
    }
}

impl Host for Process {
    type Backend = Client;

    fn gate(&self) -> impl Deref<Target = Gate> {
        &self.gate
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn shares_run(&self) -> bool {
        self.gate.backend.joined.is_some()
    }

    async fn run_of_call(&self) -> Result<RunId, Denial> {
        let client = &self.gate.backend;
        let open = async || {
            client.check_key().await.map_err(Denial::unchecked)?;
            match client.joined {
                Some(run) => Ok(run),
                None => {
                    Ok(client.start_run(&self.name, &self.goal, self.session.as_deref()).await?)
                }
            }
        };
        self.run.get_or_try_init(open).await.copied()
    }

    async fn supply_schemas(
        &self,
        run: RunId,
        tools: impl FnOnce() -> Json,
    ) -> Result<(), Problem> {
        let path = ["agent-runs", &run.to_string(), "tool-schemas"];
        let request = self.gate.backend.api.request(Method::PUT, &path).repeatable();
        for tool in Raw::of(&request.body(tools().text()).send().await?).get("rejected").items() {
            let (name, reason) = (tool.get("name").text(), tool.get("reason").text());
            self.note(format_args!("calls of {name} are blocked: {reason}"));
        }
        Ok(())
    }

    fn keep_step(&self, run: RunId, name: &str, step: &Json) -> io::Result<()> {
        self.spool.remember_run(run)?;
        self.spool.keep(name, step)
    }

    fn forget_step(&self, name: &str) {
        self.spool.forget(name);
    }

    fn note(&self, text: Arguments) {
        terminal::note(format_args!("checkrein: {text}"));
    }
}
