//! `checkrein demo`: a server on a temporary folder, and a script that plays an agent.

mod agent;
mod outside;
mod script;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use self::agent::MODEL;
use self::outside::Outside;
use self::script::Script;
use super::client::{self, Api};
use super::server::config::{Config, LogLevel};
use super::server::{address, serve};
use super::{CommandResult, terminal};
use crate::domain::access::new_secret;
use crate::domain::agent::Secret;

#[derive(Args)]
pub struct Demo {
    /// Where to listen [default: a free port on this machine]
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:0",
        hide_default_value = true
    )]
    listen: String,
}

impl Demo {
    pub fn run(self) -> CommandResult {
        let folder = tempfile::Builder::new().prefix("checkrein-demo-").tempdir()?;
        // In place of ./config.toml, which belongs to a real server.
        let (settings, outside) = (folder.path().join("config.toml"), Outside::start()?);
        let provider = format!("providers.{MODEL}.base_url = 'http://{}'", outside.address);
        let price = format!("prices.{MODEL} = {{ input = 2, output = 20 }}");
        std::fs::write(&settings, format!("{provider}\n{price}\n"))?;
        let config = Config {
            listen: self.listen,
            data_dir: folder.path().join("data"),
            manifest: PathBuf::new(),
            // A variable that is set for a real server must not bring the demo into its data.
            postgres_url: Secret(String::new()),
            tls_cert_file: PathBuf::new(),
            tls_key_file: PathBuf::new(),
            log_level: LogLevel::Warn,
            min_free_bytes: 0,
            ..Config::load(Some(&settings))?
        };
        let key = new_secret().0.0;
        let (own_folder, own_key) = (folder.path().to_owned(), key.clone());
        std::thread::spawn(move || {
            if let Err(failure) = client::block_on(perform(&own_folder, &own_key, outside)) {
                terminal::note(format_args!("The script has stopped: {failure}"));
            }
        });
        serve(&config, Some(key))
    }
}

async fn perform(folder: &Path, key: &str, outside: Outside) -> CommandResult {
    let address = loop {
        match address::of_running_server(&folder.join("data")) {
            Some(address) => break address,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    let url = client::url_of(address)?;
    Api::new(url.clone(), key)?.get(&["v0", "ready"]).send().await?;
    Script { folder, url: url.as_str().trim_end_matches('/'), key }.play(outside).await
}

fn say(outcome: &str, what: &str) -> CommandResult {
    terminal::line(format_args!("    {outcome:<10} {what}"))
}
