//! `checkrein health`, for a container that has no other HTTP client.

use std::time::Duration;

use reqwest::{StatusCode, Url};

use crate::cli::client::local_url;
use crate::cli::server::Local;
use crate::cli::{CommandResult, Exit, terminal};
use crate::outbound::client::{builder_for, root_cause};

const TIMEOUT: Duration = Duration::from_secs(4);

pub async fn run(local: &Local) -> CommandResult {
    let plain = local_url(&local.config()?)?.join("v0/ready")?;
    let secure = Url::parse(&plain.as_str().replacen("http", "https", 1))?;
    let status = match ask(&plain).await {
        Err(error) if !error.is_timeout() => ask(&secure).await.map_err(|_| error),
        answer => answer,
    };
    // Docker takes only 0 and 1 from a health check.
    match status.map_err(|error| root_cause(&error.without_url())) {
        Ok(StatusCode::OK) => terminal::line("ready"),
        Ok(status) => Err(Exit::Failed.because(format!("the server is not ready ({status})"))),
        Err(cause) => Err(Exit::Failed.because(format!("no answer from {plain}: {cause}"))),
    }
}

/// The certificate names the server as others reach it, not by its local address. No key is sent.
async fn ask(url: &Url) -> reqwest::Result<StatusCode> {
    let client = builder_for(url).no_proxy().timeout(TIMEOUT).tls_danger_accept_invalid_certs(true);
    Ok(client.build()?.get(url.clone()).send().await?.status())
}
