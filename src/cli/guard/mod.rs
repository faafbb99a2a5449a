//! Guarding agents whose code cannot be changed, from the outside: as a proxy in front of an MCP
//! server, or as a hook. In both, a call goes ahead only once Checkrein has clearly allowed it.

mod denial;
mod gate;
mod hook;
mod mcp;
mod spool;
mod step;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use reqwest::Url;
use sha2::{Digest, Sha256};

use self::gate::Gate;
pub use self::hook::Hook;
pub use self::mcp::Mcp;
use super::client::{Api, parse_url};
use super::server::admin_key;
use super::{Exit, Failure, files};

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
    /// How long to wait for an answer from Checkrein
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

    fn gate(&self, key: &str) -> Result<Gate, Failure> {
        let timeout = Duration::from_secs(self.timeout);
        Ok(Gate {
            api: Api::new(self.url.clone(), key)?.impatient(timeout),
            agent: self.agent.clone(),
            subject: self.subject.clone(),
            timeout,
            wait: Duration::from_secs(self.wait),
        })
    }
}

fn random_name() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Any text as a name that is safe in a path and a header.
fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
