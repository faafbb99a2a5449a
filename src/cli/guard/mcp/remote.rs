//! A Streamable HTTP server, made to look like one that speaks stdio.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use foldhash::HashMap;
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::Server;
use crate::cli::client::Raw;
use crate::cli::{CommandResult, Exit, Failure, terminal};
use crate::domain::json::Json;
use crate::gate::mcp::message::{self, RequestId, Scope};
use crate::gate::mcp::streamable::{Endpoint, Response, Unanswered, error_in, failure, headers};
use crate::outbound::address::parse_url;

/// Past this many lines, the server's streams wait for the client.
const QUEUED_LINES: usize = 8;
/// Before a stream is resumed, unless the server says otherwise.
const RESUME_PAUSE: Duration = Duration::from_secs(1);
/// A stream is given up once this many tries in a row have failed to reach it.
const MOST_FAILURES: u32 = 3;
/// For the answers that are still to come when the client has sent its last line.
const LAST_ANSWERS: Duration = Duration::from_secs(60);
const GOODBYE: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct RemoteOptions {
    /// The URL of a Streamable HTTP server, in place of a command
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Its bearer token. Other programs can see flags, so prefer the variable
    #[arg(long, value_name = "KEY", env = "CHECKREIN_REMOTE_KEY", hide_env_values = true)]
    remote_key: Option<String>,
    /// A header to send it, as `Name: value`
    #[arg(long, requires = "remote")]
    header: Vec<String>,
}

impl RemoteOptions {
    /// With the server's host, since the rest of its URL may hold a secret.
    pub fn endpoint(&self, our_key: &str) -> Result<Option<(String, Endpoint)>, Failure> {
        let Some(url) = &self.remote else { return Ok(None) };
        let wrong = |why: String| Exit::Usage.because(why);
        if self.header.iter().chain(&self.remote_key).chain([url]).any(|it| it.contains(our_key)) {
            return Err(wrong("the key for Checkrein must not be sent to the MCP server".into()));
        }
        let url = parse_url(url).map_err(|problem| wrong(format!("--remote {problem}")))?;
        let headers: Option<Vec<_>> = self.header.iter().map(|it| it.split_once(':')).collect();
        let headers = headers.ok_or_else(|| wrong("--header must be `Name: value`".into()))?;
        let (host, key) = (url.host_str().unwrap_or_default().into(), self.remote_key.as_deref());
        let endpoint = Endpoint::new(url, key.filter(|key| !key.is_empty()), headers);
        Ok(Some((host, endpoint.map_err(wrong)?)))
    }
}

pub struct RemoteServer {
    shared: Rc<Shared>,
    received: Mutex<mpsc::Receiver<Option<Vec<u8>>>>,
}

struct Shared {
    endpoint: Endpoint,
    session: RefCell<Option<HeaderValue>>,
    version: RefCell<Option<String>>,
    /// `None` is the end.
    lines: mpsc::Sender<Option<Vec<u8>>>,
    /// The requests that await an answer, and whether each is a subscription, which may get none.
    open: RefCell<HashMap<RequestId, (AbortHandle, bool)>>,
    is_forgotten: Cell<bool>,
}

/// How far a stream has got.
#[derive(Default)]
struct Progress {
    unanswered: Unanswered,
    last_id: Option<Arc<str>>,
    pause: Option<Duration>,
}

impl RemoteServer {
    pub fn new(endpoint: Endpoint) -> Self {
        let (lines, received) = mpsc::channel(QUEUED_LINES);
        let (session, version, open, is_forgotten) = Default::default();
        let shared = Rc::new(Shared { endpoint, session, version, lines, open, is_forgotten });
        Self { shared, received: received.into() }
    }
}

impl Server for RemoteServer {
    async fn send(&self, line: Vec<u8>, schema: Option<&Json>) {
        let (shared, json) = (self.shared.clone(), message::read_from_server(&line));
        let (sent, method) = (Raw::of(&json), Raw::of(&json).get("method"));
        if method.is("initialize") {
            (*shared.session.borrow_mut(), *shared.version.borrow_mut()) = (None, None);
        } else if let Some(version) = headers::version_in(sent) {
            shared.version.replace(Some(version));
        }
        let mut headers = shared.headers();
        let is_stateless = headers::is_stateless(shared.version.borrow().as_deref());
        if is_stateless {
            headers::repeat(&mut headers, sent, None, schema);
        }
        if let Some(id) = message::cancelled_by(sent, Scope::default()) {
            shared.open.borrow_mut().remove(&id).into_iter().for_each(|(task, _)| task.abort());
            if is_stateless {
                return; // There, closing a request's stream is what cancels it.
            }
        }
        let unanswered = Unanswered::of(sent, Scope::default());
        let id = unanswered.ids().next().cloned();
        let progress = Progress { unanswered, ..Progress::default() };
        let Some(id) = id.filter(|_| !method.is("initialize")) else {
            // What follows these must reach the server after them.
            shared.post(headers, line, progress).await;
            if method.is("notifications/initialized") {
                spawn_local(async move { shared.follow(&mut Progress::default()).await });
            }
            return;
        };
        let own = id.clone();
        let task = spawn_local(async move {
            shared.post(headers, line, progress).await;
            shared.open.borrow_mut().remove(&own);
        });
        let request = (task.abort_handle(), method.is("subscriptions/listen"));
        self.shared.open.borrow_mut().insert(id, request);
    }

    async fn next(&self) -> Result<Option<Vec<u8>>, Failure> {
        match self.received.lock().await.recv().await.flatten() {
            None if self.shared.is_forgotten.get() => {
                Err("the MCP server ended the session".into())
            }
            line => Ok(line),
        }
    }

    async fn finish(&self) {
        let answers = async {
            while self.shared.open.borrow().values().any(|(_, is_subscription)| !is_subscription) {
                sleep(GLANCE).await;
            }
        };
        let _ = timeout(LAST_ANSWERS, answers).await;
        let _ = self.shared.lines.send(None).await;
    }

    async fn stop(&self) -> CommandResult {
        let shared = &self.shared;
        shared.open.take().into_values().for_each(|(task, _)| task.abort());
        if shared.session.borrow().is_some() && !shared.is_forgotten.get() {
            // A server may refuse, and then lets the session expire.
            let _ = timeout(GOODBYE, shared.endpoint.send(Method::DELETE, shared.headers(), None))
                .await;
        }
        Ok(())
    }
}

impl Shared {
    fn headers(&self) -> HeaderMap {
        headers::of_session(self.session.borrow().clone(), self.version.borrow().as_deref())
    }

    async fn post(&self, headers: HeaderMap, line: Vec<u8>, mut progress: Progress) {
        let has_requests = !progress.unanswered.is_empty();
        let mut outcome = match self.endpoint.send(Method::POST, headers, Some(line)).await {
            Ok(response) => self.read(response, &mut progress).await,
            Err(why) => Err(failure(&why)),
        };
        if !progress.unanswered.is_empty() && progress.last_id.is_some() {
            outcome = self.follow(&mut progress).await;
        }
        if let Err(error) = outcome.as_ref().map_err(Raw::of)
            && !has_requests
        {
            terminal::note(format_args!("checkrein: {}", error.get("message").text()));
        }
        let error = outcome.err().unwrap_or_else(|| failure("the MCP server gave no answer"));
        for line in progress.unanswered.fail(&error) {
            let _ = self.lines.send(Some(line.into())).await;
        }
        if self.is_forgotten.get() {
            let _ = self.lines.send(None).await;
        }
    }

    /// Opens the server's own stream, or resumes one until its requests are answered.
    async fn follow(&self, progress: &mut Progress) -> Result<(), Json> {
        let (has_requests, mut failures) = (!progress.unanswered.is_empty(), 0);
        let mut waits = has_requests;
        while !has_requests || !progress.unanswered.is_empty() {
            if std::mem::replace(&mut waits, true) {
                sleep(progress.pause.unwrap_or(RESUME_PAUSE)).await;
            }
            let mut headers = self.headers();
            progress
                .last_id
                .iter()
                .for_each(|id| headers::add(&mut headers, headers::LAST_EVENT, id));
            match self.endpoint.send(Method::GET, headers, None).await {
                // One that breaks is resumed like one that ends.
                Ok(response) if response.is_stream() => {
                    let before = progress.last_id.clone();
                    let is_broken = self.read(response, progress).await.is_err();
                    let is_stuck = has_requests && is_broken && progress.last_id == before;
                    failures = if is_stuck { failures + 1 } else { 0 };
                }
                Ok(response) => return Err(error_in(response.status, &Json::null())),
                Err(_) => failures += 1,
            }
            if failures == MOST_FAILURES {
                return Err(failure("the MCP server's stream broke, and could not be resumed"));
            }
        }
        Ok(())
    }

    /// Passes on a response's messages. An error is the `error` for what is still unanswered.
    async fn read(&self, mut response: Response, progress: &mut Progress) -> Result<(), Json> {
        if !response.is_success() {
            if response.status == 404 && self.session.borrow().is_some() {
                self.is_forgotten.set(true);
            }
            let body = response.next(|_| true).await.ok().flatten().unwrap_or_default();
            return Err(error_in(
                response.status,
                &message::read_from_server(body.data.as_bytes()),
            ));
        }
        let is_handshake = self.version.borrow().is_none();
        if is_handshake && let Some(session) = response.session.take() {
            self.session.replace(Some(session));
        }
        while let Some(event) = response.next(|_| true).await.map_err(|why| failure(&why))? {
            progress.last_id = event.id.or(progress.last_id.take());
            progress.pause =
                event.retry.map(|ms| Duration::from_millis(ms.into())).or(progress.pause);
            let Ok(json) = Json::parse(&event.data) else { continue };
            let is_answer = progress.unanswered.strike(Raw::of(&json));
            let version = Raw::of(&json).get("result").get("protocolVersion").string();
            if let Some(version) = version.filter(|_| is_handshake) {
                self.version.replace(Some(version.into()));
            }
            // In JSON a line break can only be white space.
            let line = event.data.replace(['\r', '\n'], " ") + "\n";
            let _ = self.lines.send(Some(line.into())).await;
            if is_answer && progress.unanswered.is_empty() {
                // A connection is used again only once its response has been read to the end.
                spawn_local(timeout(GOODBYE, async move { response.next(|_| true).await }));
                break;
            }
        }
        Ok(())
    }
}
