//! `checkrein mcp`: a proxy between an MCP client and a stdio server, on one thread.
//!
//! ```text
//! client ─▶ message ─▶ relay ──────────────────────────▶ server
//!                        └─ tools/call ─▶ checking ─────▶   │
//! client ◀──────────── relay ◀──────────────────────────────┘
//!                        └─ its result ─▶ backlog ─▶ Checkrein
//! ```

mod backlog;
mod catalog;
mod checking;
mod lines;
mod message;
mod relay;
mod spelling;
mod tasks;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use self::lines::{Inlet, Outlet};
use self::relay::Proxy;
use super::Options;
use super::gate::{Gate, KeyProblem};
use crate::cli::client::{self, Problem};
use crate::cli::server::admin_key;
use crate::cli::{CommandResult, Exit, Failure, about, terminal};

/// For the server to exit by itself, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct Mcp {
    #[command(flatten)]
    options: Options,
    /// Joins this run to the others of one conversation, for rules of `scope: session`
    #[arg(long, env = "CHECKREIN_SESSION", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// The MCP server's command line
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Mcp {
    pub fn run(self) -> CommandResult {
        // Else a panic would end one task, and leave its call unanswered.
        crate::engine::exit_on_panic();
        client::block_on(self.serve())
    }

    async fn serve(self) -> CommandResult {
        let key = self.options.key()?;
        let gate = self.options.gate(&key)?;
        check_setup(&gate).await?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let (from_client, to_client) = (Inlet::stdin()?, Outlet::stdout()?);
        let mut server = self.start_server(&key)?;
        let pipes = server.stdout.take().zip(server.stdin.take()).ok_or("it has no pipes")?;
        let (from_server, to_server) = (Inlet::new(pipes.0.into())?, Outlet::new(pipes.1.into())?);

        // Not its arguments, which may hold secrets.
        let program = Path::new(&self.command[0]).file_name().unwrap_or_default().display();
        let (goal, session) = (format!("MCP server: {program}"), self.session.clone());
        let proxy = Rc::new(Proxy::new(gate, goal, session, to_client, to_server));
        spawn_local(proxy.clone().record_steps());
        spawn_local(proxy.clone().record_leftovers());
        let asking = async {
            proxy.relay_client(from_client).await?;
            proxy.stop_asking().await;
            std::future::pending().await
        };
        let relayed: CommandResult = tokio::select! {
            ended = asking => ended,
            ended = proxy.relay_server(from_server) => ended,
            () = proxy.to_client.closed() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        proxy.abandon_calls();
        // Side by side, since the client may not wait long before it kills us.
        let (stopped, recorded) = tokio::join!(stop(&proxy, &mut server), proxy.drain());
        let outcome = relayed.and(stopped).and(recorded);
        proxy.end_run(&outcome).await;
        let _ = timeout(proxy.gate.timeout, proxy.to_client.close()).await;
        outcome
    }

    fn start_server(&self, key: &str) -> Result<Child, Failure> {
        // Keeps the server from reading our environment and memory through /proc.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        let (program, mut command) = (&self.command[0], Command::new(&self.command[0]));
        for (name, value) in std::env::vars_os() {
            let is_ours =
                admin_key::VARIABLES.iter().chain(&["CHECKREIN_KEY"]).any(|it| name == *it);
            if is_ours || value.to_string_lossy().contains(key) {
                command.env_remove(name);
            }
        }
        let command = command.args(&self.command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().map_err(about(Path::new(program)))
    }
}

/// A wrong key or agent is reported at once. If Checkrein is only away, it may be back by the
/// first call, which checks the key again.
async fn check_setup(gate: &Gate) -> CommandResult {
    let checked = async {
        gate.check_key().await?;
        gate.api.get(&["agents", &gate.agent]).send().await.map_err(KeyProblem::Other)?;
        // With no agent named this starts nothing, but a key that could start a run gets a 400.
        let probe = gate.api.post(&["agent-runs"]).send().await.err();
        let refusal = probe.filter(|problem: &Problem| !problem.is("validation_error"));
        refusal.map_or(Ok(()), |problem| Err(KeyProblem::Other(problem)))
    };
    match checked.await {
        Ok(()) => Ok(()),
        Err(KeyProblem::Other(problem)) if problem.may_pass() => {
            terminal::note(format_args!("checkrein: calls are blocked for now: {problem}"));
            Ok(())
        }
        Err(KeyProblem::Other(problem)) => Err(problem.into()),
        Err(too_strong) => Err(Exit::NotAllowed.because(too_strong.to_string())),
    }
}

/// Fails if the server failed by itself.
async fn stop(proxy: &Proxy, server: &mut Child) -> CommandResult {
    let _ = timeout(GRACE, proxy.to_server.close()).await;
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        if let Some(signal) = signal {
            kill_process(Pid::from_child(server), signal)?;
        }
        for _ in 0..GRACE.div_duration_f32(GLANCE) as u32 {
            match server.try_wait()? {
                Some(status) if status.success() || signal.is_some() => return Ok(()),
                Some(status) => return Err(format!("the MCP server ended with {status}").into()),
                None => sleep(GLANCE).await,
            }
        }
    }
    Err("the MCP server would not stop".into())
}
