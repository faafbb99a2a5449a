//! Asking a running server.

mod remote;

use std::fmt::Display;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Response, StatusCode, Url};

pub use self::remote::{Remote, parse_url, url_of};
use super::{Exit, Failure};
use crate::domain::json::Json;
pub use crate::domain::json::raw::{Object, Raw, array};
use crate::outbound::client::builder_for;
use crate::outbound::client::root_cause;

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
    NoAnswer { server: Url, cause: String },
    #[error("{} ({status})", Raw::of(body).get("message").or("the server refused"))]
    Refused { status: StatusCode, body: Json },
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

pub struct Api {
    http: Client,
    url: Url,
    timeout: Option<Duration>,
}

impl Api {
    pub fn new(url: Url, key: &str) -> Result<Self, Failure> {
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
        Ok(Self { http: http.build()?, url, timeout: None })
    }

    /// Gives each request this long for its whole answer.
    pub fn impatient(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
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
        Problem::NoAnswer { server: self.url.clone(), cause: root_cause(&error.without_url()) }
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
    body: Option<String>,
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
        Self { body: Some(json.to_string()), ..self }
    }

    /// Makes a write safe to send again.
    pub fn once(self, key: &str) -> Self {
        Self { once: Some(key.into()), ..self }
    }

    /// Lets the server hold its answer for this long.
    pub fn wait(self, held: Duration) -> Self {
        Self { held, ..self.query("wait", held.as_secs_f32()) }
    }

    /// The answer's JSON, or `null` for an answer with no content.
    pub async fn send(self) -> Result<Json, Problem> {
        let api = self.api;
        match self.stream().await? {
            response if response.status() == StatusCode::NO_CONTENT => Ok(Json::null()),
            response => read_json(api, response).await?.ok_or_else(|| api.garbled()),
        }
    }

    /// A successful answer, with its body still to be read.
    pub async fn stream(self) -> Result<Response, Problem> {
        let Self { api, method, url, bad, body, once, held } = self;
        bad.map_or(Ok(()), Err)?;
        let mut request = api.http.request(method, url);
        if let Some(body) = body {
            request = request.body(body);
        }
        if let Some(key) = once {
            request = request.header("Idempotency-Key", key);
        }
        if let Some(timeout) = api.timeout {
            request = request.timeout(timeout + held);
        }
        let response = request.send().await.map_err(|error| api.no_answer(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = read_json(api, response).await?.unwrap_or_else(Json::null);
        Err(Problem::Refused { status, body })
    }
}

async fn read_json(api: &Api, response: Response) -> Result<Option<Json>, Problem> {
    let bytes = response.bytes().await.map_err(|error| api.no_answer(error))?;
    Ok(str::from_utf8(&bytes).ok().and_then(|text| Json::parse(text).ok()))
}
