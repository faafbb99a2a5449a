//! Signed POSTs to addresses that users chose.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, ClientBuilder, Url};
use sha2::Sha256;

use super::address::Resolver;

/// Shorter than receivers keep theirs, so that a call is not sent down one that is closing.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_millis(1500);

pub struct Caller {
    timeout: Duration,
    plain: OnceLock<reqwest::Result<Client>>,
    /// Made when first needed: loading the root certificates takes time and memory.
    secure: OnceLock<reqwest::Result<Client>>,
}

impl Caller {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, plain: OnceLock::new(), secure: OnceLock::new() }
    }

    /// Gives the answer's status, or why there was none.
    pub async fn post_json(
        &self,
        url: Url,
        headers: impl IntoIterator<Item = (&'static str, String)>,
        body: Vec<u8>,
    ) -> Result<u16, String> {
        let client = if url.scheme() == "http" { &self.plain } else { &self.secure };
        let client = client.get_or_init(|| self.build(&url)).as_ref().map_err(|e| root_cause(e))?;
        let request = client.post(url).header("Content-Type", "application/json").body(body);
        let request =
            headers.into_iter().fold(request, |all, (name, value)| all.header(name, value));
        // A URL can hold a secret, so it stays out of the error.
        let response = request.send().await.map_err(|error| root_cause(&error.without_url()))?;
        Ok(response.status().as_u16())
    }

    fn build(&self, url: &Url) -> reqwest::Result<Client> {
        builder_for(url)
            .timeout(self.timeout)
            .pool_idle_timeout(IDLE_CONNECTION_LIFE)
            .no_proxy() // A proxy would resolve the name itself, past our check.
            .dns_resolver(Resolver)
            .build()
    }
}

/// For URLs with the scheme of `url`. A redirect would carry a key or a signature elsewhere.
pub fn builder_for(url: &Url) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("checkrein/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    // Loading root certificates is slow, and fails on a system that has none.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub fn signature(secret: &str, body: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
    format!("sha256={}", hex::encode(mac.chain_update(body).finalize().into_bytes()))
}
