//! The command line. `serve` wires the product together; the other commands are its clients, or
//! work on a data folder that no server is using.
//!
//! | Folder | Its job |
//! |---|---|
//! | `server` | Settings and start-up |
//! | `commands` | What an operator types, a module for each subject |
//! | `guard` | The MCP proxy, the hook and `wrap`, for agents whose code cannot be changed |
//! | `demo` | A throwaway server with a scripted agent |
//! | `client` | Finding a server, asking it and reading its JSON exactly |
//! | `files` | Reading the YAML and JSON that users write |
//! | `terminal` | Printing, with hostile text kept as text |

mod client;
mod commands;
mod demo;
mod failure;
mod files;
mod guard;
mod npx;
mod server;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::client::Remote;
use self::commands::{
    Group, agents, approvals, audit, data, executions, keys, policy, prices, replay, runs, search,
    subjects,
};
use self::failure::{CommandResult, Exit, Failure, about};
use self::server::{Local, ServeArgs};

/// The safety backstop for autonomous AI agents. With no command, it serves.
#[derive(Parser)]
#[command(name = "checkrein", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: ServeArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(ServeArgs),
    /// Try it out: a throwaway server with a scripted agent, and a link that signs you in
    Demo(demo::Demo),
    /// List, configure, kill and revive agents
    #[command(alias = "agent")]
    Agents(Group<agents::Command>),
    /// List, read, follow, halt and top up runs
    #[command(alias = "run")]
    Runs(Group<runs::Command>),
    /// Find runs, calls, approvals and executions by their words and ids
    Search(search::Search),
    /// Decide the calls that wait for a person
    #[command(alias = "approval")]
    Approvals(Group<approvals::Command>),
    /// Judge recorded calls again under changed tools, and fail if any decision changes
    Replay(replay::Replay),
    /// Create, read, watch and cancel durable executions
    #[command(alias = "exec")]
    Executions(Group<executions::Command>),
    /// Set and test policy bundles
    Policy(Group<policy::Command>),
    /// Erase all that is kept about a customer or user
    #[command(alias = "subject")]
    Subjects(Group<subjects::Command>),
    /// List, create and revoke keys
    #[command(alias = "key")]
    Keys(Group<keys::Command>),
    /// List or export who decided, changed, stopped or erased what
    Audit(audit::Audit),
    /// Set up and test where notifications go
    #[command(alias = "channel")]
    Channels(Group<commands::channels::Command>),
    /// List notifications and webhooks, and send one again
    #[command(alias = "delivery")]
    Deliveries(Group<commands::channels::Deliveries>),
    /// Show and set what models cost
    #[command(alias = "price")]
    Prices(Group<prices::Command>),
    /// Run a program behind the gateway, as one run, and print what it cost
    Wrap(guard::Wrap),
    /// Guard the tool calls of an MCP server, for a client that speaks stdio
    Mcp(guard::Mcp),
    /// Guard the tool calls of a coding agent, as its hook
    #[command(subcommand)]
    Hook(guard::Hook),
    /// Save a running server's data, as it stands at one instant, to a new file
    Backup {
        file: PathBuf,
        #[command(flatten)]
        remote: Remote,
    },
    /// Make a new data folder from a backup
    Restore {
        file: PathBuf,
        #[command(flatten)]
        local: Local,
    },
    /// Make the data folder of a stopped PostgreSQL node one that can serve alone
    Detach(Local),
    /// Check a backup, or else the data folder of a stopped server, for damage
    Verify {
        /// A backup or a data folder
        #[arg(conflicts_with = "data_dir")]
        path: Option<PathBuf>,
        #[command(flatten)]
        local: Local,
    },
    /// Print a running server's runs, with their steps, as JSON Lines
    Export {
        #[command(flatten)]
        filter: runs::Filter,
        #[command(flatten)]
        remote: Remote,
    },
    /// Exit with 0 if the server on this machine is ready, and else with 1
    Health(Local),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match run(cli.command.unwrap_or(Command::Serve(cli.serve))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::note(format_args!("checkrein: {failure}"));
            ExitCode::from(Exit::of(&failure) as u8)
        }
    }
}

fn run(command: Command) -> CommandResult {
    if matches!(command, Command::Serve(_) | Command::Demo(_)) {
        npx::stop_with_it();
    }
    match command {
        Command::Serve(args) => args.run(),
        Command::Demo(demo) => demo.run(),
        Command::Agents(group) => agents::run(group),
        Command::Runs(group) => group.run(runs::run),
        Command::Search(search) => search.run(),
        Command::Approvals(group) => group.run(approvals::run),
        Command::Replay(replay) => replay.run(),
        Command::Executions(group) => group.run(executions::run),
        Command::Policy(group) => group.run(policy::run),
        Command::Keys(group) => group.run(keys::run),
        Command::Subjects(group) => group.run(subjects::run),
        Command::Audit(audit) => audit.run(),
        Command::Channels(group) => group.run(commands::channels::run),
        Command::Deliveries(group) => group.run(commands::channels::run_deliveries),
        Command::Prices(group) => group.run(prices::run),
        Command::Wrap(wrap) => wrap.run(),
        Command::Mcp(proxy) => proxy.run(),
        Command::Hook(hook) => hook.run(),
        Command::Backup { file, remote } => client::block_on(data::backup(&remote.api()?, &file)),
        Command::Restore { file, local } => data::restore(&file, &local.config()?.data_dir),
        Command::Detach(local) => data::detach(&local.config()?.data_dir),
        Command::Verify { path: Some(path), .. } => data::verify(&path),
        Command::Verify { path: None, local } => data::verify(&local.config()?.data_dir),
        Command::Export { filter, remote } => {
            client::block_on(data::export(&remote.api()?, &filter))
        }
        Command::Health(local) => client::block_on(commands::health::run(&local)),
        Command::Completions { shell } => {
            // Through a buffer, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "checkrein", &mut script);
            terminal::write(&script)
        }
    }
}
