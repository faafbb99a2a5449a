//! `checkrein mcp`: a proxy between an MCP client on standard input and output, and its server.

mod child;
mod host;
mod lines;
mod remote;

use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use self::child::ChildServer;
use self::host::Process;
use self::lines::{Inlet, Outlet};
use self::remote::{RemoteOptions, RemoteServer};
use super::client::{Client, KeyProblem};
use super::{Gate, Options, spool};
use crate::cli::client::{self, Problem};
use crate::cli::{CommandResult, Exit, Failure, terminal};
use crate::domain::json::Json;
use crate::gate::mcp::message::{self, Refusal, Scope};
use crate::gate::mcp::{ForClient, Host, Link, Proxy};

const SWEEP_PAUSE: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Mcp {
    #[command(flatten)]
    options: Options,
    /// Joins this run to the others of one conversation, for rules of `scope: session`
    #[arg(long, env = "CHECKREIN_SESSION", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    #[command(flatten)]
    remote: RemoteOptions,
    /// A stdio MCP server's command line
    #[arg(
        last = true,
        required_unless_present = "remote",
        conflicts_with = "remote",
        value_name = "COMMAND"
    )]
    command: Vec<OsString>,
}

/// The MCP server, as lines in and out.
trait Server: 'static {
    /// A tool call comes with the tool's schema.
    async fn send(&self, line: Vec<u8>, schema: Option<&Json>);

    /// `None` once it will send no more.
    async fn next(&self) -> Result<Option<Vec<u8>>, Failure>;

    /// Nothing more will be sent, though answers are still wanted.
    async fn finish(&self);

    /// Fails if the server failed by itself.
    async fn stop(&self) -> CommandResult;
}

struct Ends<S> {
    client: Outlet,
    server: S,
}

impl<S: Server> Link for Rc<Ends<S>> {
    async fn answer(&self, line: String) {
        self.client.send(line).await;
    }

    async fn notify(&self, line: String) {
        self.client.send(line).await;
    }

    async fn forward(&self, line: Vec<u8>, schema: Option<&Json>) {
        self.server.send(line, schema).await;
    }

    async fn ask(&self, line: String) {
        self.server.send(line.into(), None).await;
    }
}

impl Mcp {
    pub fn run(self) -> CommandResult {
        // Else a panic would end one task, and leave its call unanswered.
        crate::engine::exit_on_panic();
        client::block_on(async {
            let key = self.options.key()?;
            let gate = self.options.gate(&key)?;
            let remote = self.remote.endpoint(&key)?;
            check_setup(&gate.backend).await?;
            if let Some((host, endpoint)) = remote {
                return self.serve(gate, host, || Ok(RemoteServer::new(endpoint))).await;
            }
            // Not its arguments, which may hold secrets.
            let program = Path::new(&self.command[0]).file_name().unwrap_or_default().display();
            self.serve(gate, program.to_string(), || ChildServer::start(&self.command, &key)).await
        })
    }

    async fn serve<S: Server>(
        &self,
        gate: Gate,
        name: String,
        start: impl FnOnce() -> Result<S, Failure>,
    ) -> CommandResult {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let (from_client, client) = (Inlet::stdin()?, Outlet::stdout()?);
        let ends = Rc::new(Ends { client, server: start()? });

        let (goal, session) = (format!("MCP server: {name}"), self.session.clone());
        let proxy = Rc::new(Proxy::new(Process::new(gate, self.options.timeout(), goal, session)));
        spawn_local(proxy.clone().record_steps());
        spawn_local(record_leftovers(proxy.clone()));
        let asking = async {
            relay_client(&proxy, from_client, &ends).await?;
            proxy.stop_asking().await;
            ends.server.finish().await;
            std::future::pending().await
        };
        let relayed: CommandResult = tokio::select! {
            ended = asking => ended,
            ended = relay_server(&proxy, &ends) => ended,
            () = ends.client.closed() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        proxy.abandon_calls();
        // Side by side, since the client may not wait long before it kills us.
        let (stopped, recorded) = tokio::join!(ends.server.stop(), proxy.drain());
        let recorded = recorded.map(|()| proxy.host.spool.remove_if_empty());
        let outcome =
            relayed.and(stopped).and(recorded.map_err(|why| Exit::Unavailable.because(why)));
        if let Some(run) = proxy.run().filter(|_| !proxy.host.shares_run()) {
            let failure = outcome.as_ref().err().map(ToString::to_string);
            proxy.host.end_run(run, failure.or(proxy.unfinished().await)).await;
        }
        let _ = timeout(self.options.timeout(), ends.client.close()).await;
        outcome
    }
}

async fn relay_client(
    proxy: &Rc<Proxy<Process>>,
    mut lines: Inlet,
    ends: &Rc<Ends<impl Server>>,
) -> CommandResult {
    while let Some(mut line) = lines.next().await? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let taken = match message::read(&mut line, Scope::default()) {
            Ok(message) => proxy.take_from_client(message, line, ends.clone()).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(Refusal { why, reply }) = taken {
            proxy.host.note(format_args!("a message was refused: {why}"));
            if let Some(reply) = reply {
                ends.client.send(reply).await;
            }
        }
    }
    Ok(())
}

async fn relay_server(proxy: &Proxy<Process>, ends: &Ends<impl Server>) -> CommandResult {
    while let Some(line) = ends.server.next().await? {
        match proxy.take_from_server(&message::read_from_server(&line), Scope::default()) {
            ForClient::Same => ends.client.send(line).await,
            ForClient::Amended(line) => ends.client.send(line).await,
            ForClient::Nothing => {}
        }
    }
    Ok(())
}

async fn record_leftovers(proxy: Rc<Proxy<Process>>) {
    while spool::sweep(&proxy.host.gate()).await.is_err() {
        sleep(SWEEP_PAUSE).await;
    }
}

/// A wrong key or agent is reported at once. If Checkrein is only away, it may be back by the
/// first call, which checks the key again.
async fn check_setup(client: &Client) -> CommandResult {
    // The MCP client is waiting to start, and may not wait long.
    let client = Client { api: client.api.clone().retrying_for(Duration::ZERO), ..client.clone() };
    let checked = async {
        client.check_key().await?;
        client.api.get(&["agents", &client.agent]).send().await?;
        // With no agent named this starts nothing, but a key that could start a run gets a 400.
        let probe = client.api.post(&["agent-runs"]).send().await.err();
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
        Err(unfit) => Err(Exit::NotAllowed.because(unfit.to_string())),
    }
}
