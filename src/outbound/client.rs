//! POSTs to addresses that users chose.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Response, Url};

use super::address::Resolver;
use super::lookups::SharedLookups;
use crate::domain::redaction::redacted_host;

/// Shorter than receivers keep theirs, so that a call is not sent down one that is closing.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_millis(1500);

pub struct Poster {
    timeout: Duration,
    plain: OnceLock<reqwest::Result<Client>>,
    /// Made when first needed: loading the root certificates takes time and memory.
    secure: OnceLock<reqwest::Result<Client>>,
}

impl Poster {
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
        Ok(self.post(url, "application/json", headers, body).await?.status().as_u16())
    }

    /// Gives the answer, or why there was none.
    pub async fn post(
        &self,
        url: Url,
        content_type: &'static str,
        headers: impl IntoIterator<Item = (&'static str, String)>,
        body: Vec<u8>,
    ) -> Result<Response, String> {
        let client = if url.scheme() == "http" { &self.plain } else { &self.secure };
        let client = client.get_or_init(|| self.build(&url)).as_ref().map_err(|e| root_cause(e))?;
        let request = client.post(url.clone()).header("Content-Type", content_type).body(body);
        let request =
            headers.into_iter().fold(request, |all, (name, value)| all.header(name, value));
        // A URL can hold a secret, and any key may read the error. A TLS error names the host.
        request.send().await.map_err(|error| {
            let host = url.host_str().unwrap_or_default();
            root_cause(&error.without_url()).replace(host, &redacted_host(&url))
        })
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
        .dns_resolver(SharedLookups::default())
        .redirect(reqwest::redirect::Policy::none());
    // Loading root certificates is slow, and fails on a system that has none.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// How long an answer asks its caller to wait, in seconds or until a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| {
        let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
