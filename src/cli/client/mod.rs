//! Asking a running server.

mod remote;
mod retry;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Response, StatusCode, Url};

pub use self::remote::{Remote, local_url, parse_url, url_of};
use self::retry::Retries;
use super::server::address;
use super::{Exit, Failure};
use crate::domain::json::Json;
pub use crate::domain::json::raw::{Object, Raw, array};
use crate::gate::random_name;
use crate::outbound::client::{builder_for, retry_after, root_cause};
use crate::outbound::tls::{Certificate, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A replay of much traffic says nothing until it is done.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// Shorter than the server's default, so that no request goes down a connection that is closing.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(20);

/// Runs a client on this thread alone, which spares each request two wake-ups.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = tokio::task::LocalSet::new().block_on(&runtime, work);
    runtime.shutdown_background(); // A name lookup that hangs must not keep the process.
    done
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("no answer from {server}: {cause}")]
    NoAnswer { server: Url, cause: String, was_sent: bool },
    #[error("{} ({status})", Raw::of(body).get("message").or("the server refused"))]
    Refused { status: StatusCode, body: Json, retry_after: Option<Duration> },
    #[error("{server} answered, but not as Checkrein does")]
    Garbled { server: Url },
    #[error("`{0}` cannot be a name or an id")]
    BadSegment(String),
}

impl Problem {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }

    /// Whether the server refused with this error code.
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused { body, .. } if Raw::of(body).get("code").is(code))
    }

    /// Whether the same request might work later.
    pub fn may_pass(&self) -> bool {
        self.exit() == Exit::Unavailable
    }

    pub fn exit(&self) -> Exit {
        match (self, self.status()) {
            (Self::BadSegment(_), _) => Exit::Usage,
            (_, Some(404)) => Exit::NotFound,
            (_, Some(401 | 403)) => Exit::NotAllowed,
            (_, None | Some(408 | 429 | 500..)) => Exit::Unavailable,
            _ => Exit::Failed,
        }
    }
}

#[derive(Clone)]
pub struct Api {
    http: Client,
    url: Url,
    timeout: Option<Duration>,
    retry_for: Duration,
    /// The data folder, if the key is meant only for the server that runs on it.
    folder: Option<PathBuf>,
}

impl Api {
    pub fn new(url: Url, key: &str) -> Result<Self, Failure> {
        Self::trusting(url, key, None)
    }

    /// With the certificate of a local server, it speaks TLS to that server and to no other.
    fn trusting(mut url: Url, key: &str, local: Option<Certificate>) -> Result<Self, Failure> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {key}"))?;
        bearer.set_sensitive(true);
        let mut http = builder_for(&url)
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION_LIFE);
        if url.scheme() == "http" {
            // A proxy would be handed the key in the clear.
            http = http.no_proxy();
        }
        if let Some(certificate) = local {
            http = http.tls_backend_preconfigured(Trust::Only(certificate).client_config(None)?);
            let port = url.port_or_known_default();
            url.set_scheme("https").and(url.set_port(port)).expect("an http URL can be https");
        }
        Ok(Self {
            http: http.build()?,
            url,
            timeout: None,
            retry_for: Duration::ZERO,
            folder: None,
        })
    }

    /// Gives each request this long for its whole answer, retries included.
    pub fn impatient(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sends a request again for this long, if that is safe and the server may only be away.
    pub fn retrying_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Once a local server has gone, any program may have its port.
    fn is_where_it_was(&self) -> bool {
        self.folder.as_ref().is_none_or(|folder| {
            let running = address::of_running_server(folder);
            running.and_then(|own| url_of(own).ok()).as_ref() == Some(&self.url)
        })
    }

    /// A page of the dashboard.
    pub fn link(&self, path: impl Display) -> String {
        format!("{}/{path}", self.url.as_str().trim_end_matches('/'))
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::POST, path)
    }

    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        // A URL would drop these, and so name another route.
        let bad = path.iter().find(|segment| matches!(**segment, "" | "." | ".."));
        let bad = bad.map(|segment| Problem::BadSegment(segment.to_string()));
        Request { api: self, method, url, bad, body: None, once: None, held: Duration::ZERO }
    }

    pub fn no_answer(&self, error: reqwest::Error) -> Problem {
        let (server, was_sent) = (self.url.clone(), !error.is_connect());
        Problem::NoAnswer { server, cause: root_cause(&error.without_url()), was_sent }
    }

    pub fn garbled(&self) -> Problem {
        Problem::Garbled { server: self.url.clone() }
    }
}

#[must_use]
pub struct Request<'a> {
    api: &'a Api,
    method: Method,
    url: Url,
    bad: Option<Problem>,
    body: Option<Bytes>,
    once: Option<String>,
    held: Duration,
}

impl Request<'_> {
    pub fn query(mut self, name: &str, value: impl Display) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub fn filter(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.query(name, value))
    }

    pub fn body(self, json: impl Display) -> Self {
        Self { body: Some(json.to_string().into()), ..self }
    }

    /// Makes a write safe to send again.
    pub fn once(self, key: &str) -> Self {
        Self { once: Some(key.into()), ..self }
    }

    /// The same, under a key of its own. Only for a route that honours `Idempotency-Key`.
    pub fn repeatable(self) -> Self {
        self.once(&random_name())
    }

    /// Lets the server hold its answer for this long.
    pub fn wait(self, held: Duration) -> Self {
        Self { held, ..self.query("wait", held.as_secs_f32()) }
    }

    /// The answer's JSON, or `null` for an answer with no content.
    pub async fn send(self) -> Result<Json, Problem> {
        let api = self.api;
        self.exchange(async |response: Response| match response.status() {
            StatusCode::NO_CONTENT => Ok(Json::null()),
            _ => read_json(api, response).await?.ok_or_else(|| api.garbled()),
        })
        .await
    }

    /// A successful answer, with its body still to be read.
    pub async fn stream(self) -> Result<Response, Problem> {
        self.exchange(async |response: Response| Ok(response)).await
    }

    async fn exchange<T>(
        mut self,
        read: impl AsyncFn(Response) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.bad.take().map_or(Ok(()), Err)?;
        let Api { timeout, retry_for, .. } = *self.api;
        let deadline = timeout.map(|timeout| Instant::now() + timeout.max(retry_for) + self.held);
        // Whoever waits for a decision asks again itself, with the time that it has left.
        let period = if self.held.is_zero() { retry_for } else { Duration::ZERO };
        let is_repeatable = self.method == Method::GET || self.once.is_some();
        let mut retries = Retries::new(period, deadline, is_repeatable);
        let mut answer = async { read(self.attempt(deadline).await?).await }.await;
        while let Err(problem) = &answer
            && let Some(pause) = retries.next_pause(problem)
        {
            tokio::time::sleep(pause).await;
            if self.api.is_where_it_was() {
                answer = async { read(self.attempt(deadline).await?).await }.await;
            }
        }
        answer
    }

    async fn attempt(&self, deadline: Option<Instant>) -> Result<Response, Problem> {
        let api = self.api;
        let mut request = api.http.request(self.method.clone(), self.url.clone());
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        if let Some(key) = &self.once {
            request = request.header("Idempotency-Key", key);
        }
        if let Some(deadline) = deadline {
            request = request.timeout(deadline.duration_since(Instant::now()));
        }
        let response = request.send().await.map_err(|error| api.no_answer(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = retry_after(response.headers());
        let body = read_json(api, response).await?.unwrap_or_else(Json::null);
        Err(Problem::Refused { status, body, retry_after })
    }
}

async fn read_json(api: &Api, response: Response) -> Result<Option<Json>, Problem> {
    let bytes = response.bytes().await.map_err(|error| api.no_answer(error))?;
    Ok(str::from_utf8(&bytes).ok().and_then(|text| Json::parse(text).ok()))
}
