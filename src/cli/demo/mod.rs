//! `checkrein demo`: a server on a temporary folder, and a script that plays an agent.

mod script;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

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
        let no_settings = folder.path().join("config.toml");
        std::fs::write(&no_settings, "")?;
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
            ..Config::load(Some(&no_settings))?
        };
        let key = new_secret().0.0;
        let (data_dir, own_key) = (config.data_dir.clone(), key.clone());
        std::thread::spawn(move || {
            if let Err(failure) = client::block_on(perform(data_dir, &own_key)) {
                terminal::note(format_args!("The script has stopped: {failure}"));
            }
        });
        serve(&config, Some(key))
    }
}

async fn perform(data_dir: PathBuf, key: &str) -> CommandResult {
    let address = loop {
        match address::of_running_server(&data_dir) {
            Some(address) => break address,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    let api = Api::new(client::url_of(address)?, key)?;
    api.get(&["v0", "ready"]).send().await?;
    let waiting = script::play(&api).await?;
    for line in [
        "",
        "Open the dashboard, signed in:",
        &format!("  {}", api.link(format_args!("sign-in#key={key}"))),
        "",
        "Then decide the refund that is waiting:",
        &format!("  {}", api.link(format_args!("ui/approvals/{}", waiting.approval))),
        "",
        "Or from another terminal:",
        &format!("  export CHECKREIN_URL=http://{address} CHECKREIN_KEY={key}"),
        "  checkrein runs list",
        &format!("  checkrein approvals approve {}", waiting.approval),
        "",
        "Ctrl-C stops the demo and deletes its data.",
        "",
    ] {
        terminal::line(line)?;
    }
    waiting.finish().await
}
