//! Guarding agents whose code cannot be changed, from the outside: as a proxy in front of an MCP
//! server, as a hook, or by running them behind the gateway.

mod client;
mod environment;
mod hook;
mod mcp;
mod spool;
mod wrap;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use reqwest::Url;
use sha2::{Digest, Sha256};

use self::client::Client;
pub use self::hook::Hook;
pub use self::mcp::Mcp;
pub use self::wrap::Wrap;
use super::client::{Api, parse_url};
use super::server::admin_key;
use super::{Exit, Failure, files};
use crate::domain::id::RunId;

type Gate = crate::gate::Gate<Client>;

const RUN_VARIABLE: &str = "CHECKREIN_RUN";
const A_DAY: u64 = 24 * 60 * 60;

/// No settings file and no data folder is read: the guarded agent can write to its own folder, and
/// must never be handed the admin key.
#[derive(Args)]
struct Options {
    /// The agent whose policy applies
    #[arg(long)]
    agent: String,
    /// The customer or user whose budgets the run spends from
    #[arg(long)]
    subject: Option<String>,
    /// Join this run, in place of starting one [default: CHECKREIN_RUN, unless --key-file is given]
    #[arg(long, value_name = "RUN_ID")]
    run: Option<RunId>,
    /// The server
    #[arg(long, env = "CHECKREIN_URL", default_value = "http://127.0.0.1:3100")]
    #[arg(value_parser = parse_url)]
    url: Url,
    /// A key of role `agent`. Other programs can see flags, so prefer the variable or --key-file
    #[arg(long, env = "CHECKREIN_KEY", hide_env_values = true)]
    key: Option<String>,
    /// A file that holds the key. It wins over --key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// How long to wait for an answer from Checkrein, trying again if it is away
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u64).range(1..=A_DAY))]
    timeout: u64,
    /// How long to hold a call for a person's decision. A repeat of the call takes it up again
    #[arg(long, value_name = "SECONDS", default_value_t = 40)]
    #[arg(value_parser = value_parser!(u64).range(0..=A_DAY))]
    wait: u64,
}

impl Options {
    fn key(&self) -> Result<String, Failure> {
        match (&self.key_file, &self.key) {
            (Some(path), _) => admin_key::checked(&files::text(path)?, &path.display().to_string()),
            (None, Some(key)) => admin_key::checked(key, "the key"),
            (None, None) => Err(Exit::NotAllowed.because(
                "a key of role `agent` is needed, in CHECKREIN_KEY or --key-file; \
                 make one with `checkrein keys create NAME --role agent`",
            )),
        }
    }

    /// `wrap` sets the variable beside a key for that run. Another key may not reach the run.
    fn joined_run(&self) -> Result<Option<RunId>, Failure> {
        let inherited = std::env::var(RUN_VARIABLE).ok().filter(|run| !run.is_empty());
        match inherited.filter(|_| self.run.is_none() && self.key_file.is_none()) {
            Some(run) => Ok(Some(run.parse().map_err(|_| {
                Exit::Usage.because(format!("{RUN_VARIABLE} must be the id of a run"))
            })?)),
            None => Ok(self.run),
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn gate(&self, key: &str) -> Result<Gate, Failure> {
        let api = Api::new(self.url.clone(), key)?;
        let backend = Client {
            api: api.impatient(self.timeout()).retrying_for(self.timeout()),
            agent: self.agent.clone(),
            subject: self.subject.clone(),
            joined: self.joined_run()?,
        };
        Ok(Gate { backend, wait: Duration::from_secs(self.wait) })
    }
}

/// Any text as a name that is safe in a path and a header.
fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
