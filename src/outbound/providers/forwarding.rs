//! Passing a client's own request on to a provider.

use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Request, Response};

use super::{Protocol, Provider, secrecy};
use crate::domain::llm::Route;
use crate::outbound::client::root_cause;

const IDLE_CONNECTIONS: usize = 128;
/// Shorter than servers keep theirs, so that a call is not sent down one that is closing. Local
/// servers close after 5 s, and vendors' after a minute or more.
const IDLE_PLAIN_CONNECTION_LIFE: Duration = Duration::from_secs(4);
const IDLE_SECURE_CONNECTION_LIFE: Duration = Duration::from_secs(50);

/// One thread's connections to a provider. A shared pool would hand every chunk across threads.
pub struct Forwarder {
    pub provider: Arc<Provider>,
    client: Client,
    credential: Option<(HeaderName, HeaderValue)>,
    /// The ways in which an answer could spell the provider's key.
    secrets: Vec<String>,
}

/// Why there is no answer.
pub struct Unanswered {
    /// Whether the provider may have had the request.
    pub was_sent: bool,
    pub cause: String,
}

impl From<reqwest::Error> for Unanswered {
    fn from(error: reqwest::Error) -> Self {
        Self { was_sent: !error.is_connect(), cause: root_cause(&error.without_url()) }
    }
}

impl Provider {
    pub fn without_key(&self, mut text: String) -> String {
        secrecy::hide(self.endpoint.key.as_ref(), &mut text);
        text
    }
}

impl Forwarder {
    /// It may take a while, since it loads the root certificates.
    pub fn new(provider: Arc<Provider>) -> Result<Self, String> {
        let endpoint = &provider.endpoint;
        let is_plain = endpoint.root.scheme() == "http";
        let life = if is_plain { IDLE_PLAIN_CONNECTION_LIFE } else { IDLE_SECURE_CONNECTION_LIFE };
        let builder = endpoint.client_builder().pool_max_idle_per_host(IDLE_CONNECTIONS);
        let client = builder.pool_idle_timeout(life).build().map_err(|error| root_cause(&error))?;
        let credential = endpoint.key.as_ref().and_then(|key| {
            let (name, text) = match endpoint.protocol {
                Protocol::Gemini => (HeaderName::from_static("x-goog-api-key"), key.0.clone()),
                _ => (AUTHORIZATION, format!("Bearer {}", key.0)),
            };
            let mut value = HeaderValue::try_from(text).ok()?;
            value.set_sensitive(true);
            Some((name, value))
        });
        let secrets = secrecy::unmistakable_spellings(endpoint.key.as_ref()).collect();
        Ok(Self { client, credential, secrets, provider })
    }

    /// Adds the provider's key, for a caller that brings none of its own.
    pub fn authorize(&self, headers: &mut HeaderMap) {
        headers.extend(self.credential.clone());
    }

    pub fn send(
        &self,
        route: &Route,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> impl Future<Output = Result<Response, Unanswered>> + use<> {
        let mut url = self.provider.endpoint.root.clone();
        // Each is escaped, so that no name can steer the key to another path.
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.extend(&route.segments));
        if !route.query.is_empty() {
            let own = url.query().map(|own| format!("{own}&")).unwrap_or_default();
            url.set_query(Some(&(own + &route.query)));
        }
        let mut request =
            Request::new(if body.is_some() { Method::POST } else { Method::GET }, url);
        (*request.headers_mut(), *request.body_mut()) = (headers, body.map(Into::into));
        let sending = self.client.execute(request);
        async { Ok(sending.await?) }
    }

    pub fn quotes_key(&self, bytes: &[u8]) -> bool {
        self.secrets.iter().any(|secret| memmem::find(bytes, secret.as_bytes()).is_some())
    }

    pub fn hide_key(&self, bytes: &mut Vec<u8>) {
        if self.quotes_key(bytes) {
            *bytes = self.provider.without_key(String::from_utf8_lossy(bytes).into()).into();
        }
    }

    /// For a refusal of the key itself, which may quote even a short one.
    pub fn unless_quoting<'a>(&self, message: &'a str) -> &'a str {
        secrecy::unless_quoting(self.provider.endpoint.key.as_ref(), message)
    }
}
