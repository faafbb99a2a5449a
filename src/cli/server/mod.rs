//! The server's settings and start-up, and what it leaves in its data folder for local commands.

pub mod address;
pub mod admin_key;
pub mod config;
mod failover;
mod manifest;
mod people;
mod serve;
mod services;

use std::path::PathBuf;

use clap::Args;

use self::config::Config;
pub use self::serve::serve;
use super::{CommandResult, Failure, about};

#[derive(Args)]
pub struct ServeArgs {
    /// Where to listen [default: 127.0.0.1:3100]
    #[arg(long, value_name = "HOST:PORT", alias = "listen-addr")]
    listen: Option<String>,
    /// A YAML file of agents to register at start-up
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// The admin key. Other users can see flags, so prefer CHECKREIN_ADMIN_KEY
    #[arg(long, value_name = "KEY")]
    bearer_token: Option<String>,
    #[command(flatten)]
    local: Local,
}

#[derive(Args)]
pub struct Local {
    /// The data folder [default: ./data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// The settings file [default: ./config.toml, if there is one]
    #[arg(long, value_name = "FILE", env = "CHECKREIN_CONFIG")]
    pub config: Option<PathBuf>,
}

impl Local {
    pub fn config(&self) -> Result<Config, Failure> {
        let config = Config::load(self.config.as_deref())?;
        Ok(Config { data_dir: self.data_dir.clone().unwrap_or(config.data_dir), ..config })
    }
}

impl ServeArgs {
    pub fn run(self) -> CommandResult {
        let Self { listen, manifest, bearer_token, mut local } = self;
        // To Rebuno, `--config` names the manifest.
        let is_yaml =
            |path: &mut PathBuf| path.extension().is_some_and(|end| end == "yaml" || end == "yml");
        let manifest = manifest.or_else(|| local.config.take_if(is_yaml));
        let config = local.config()?;
        let (listen, manifest) =
            (listen.unwrap_or(config.listen), manifest.unwrap_or(config.manifest));
        serve(&Config { listen, manifest, ..config }, admin_key::given(bearer_token)?)
    }
}
