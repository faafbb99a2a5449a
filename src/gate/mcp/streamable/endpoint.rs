//! Sending a request to a server, and reading its messages from JSON or from a stream of events.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Url};
use sse_core::{SseDecoder, SseEvent};

use super::headers::SESSION;
use crate::domain::agent::Secret;
use crate::outbound::client::{builder_for, root_cause};
use crate::outbound::providers::hide_key;
use crate::outbound::read_buffer::ReadBuffer;

const MAX_MESSAGE_BYTES: NonZeroUsize = NonZeroUsize::new(64 << 20).expect("it is not zero");
/// The decoder keeps room for its largest event, so it is replaced after one of this size.
const LARGE_EVENT: usize = 16 << 10;
const TOO_LARGE: &str = "a message of the MCP server's is over 64 MiB, or the memory that is free";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than servers keep theirs, so that a call is not sent down one that is closing.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_millis(1500);

/// A server, with our credentials for it. Nothing that it gives holds those.
pub struct Endpoint {
    url: Url,
    headers: HeaderMap,
    secrets: Arc<[Secret]>,
    /// Made when first needed: loading the root certificates takes time and memory.
    client: OnceLock<reqwest::Result<Client>>,
}

impl Endpoint {
    /// `key` is sent as a bearer token. No error repeats a value.
    pub fn new<'a>(
        url: Url,
        key: Option<&str>,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let bearer = key.map(|key| (AUTHORIZATION.as_str(), format!("Bearer {}", key.trim())));
        let given = headers.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        let mut secrets = Vec::from_iter(url.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.extend(url.password().map(String::from));
        let mut headers = HeaderMap::new();
        for (name, text) in given.chain(bearer) {
            let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
            if name.as_str().starts_with("mcp-") {
                return Err(format!("the header `{name}` is the protocol's, and cannot be set"));
            }
            let mut value = HeaderValue::try_from(&text)
                .map_err(|_| format!("the value for `{name}` holds a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            // A server that quotes a token leaves out the scheme before it.
            secrets.extend(text.split_once(' ').map(|(_, token)| token.to_owned()));
            secrets.push(text);
        }
        let secrets = secrets.into_iter().map(Secret).collect();
        Ok(Self { url, headers, secrets, client: OnceLock::new() })
    }

    /// `headers` are the protocol's. An error says why there is no answer that a client could use.
    pub async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, String> {
        let client = self.client.get_or_init(|| {
            let client = builder_for(&self.url).connect_timeout(CONNECT_TIMEOUT);
            let client = client.pool_idle_timeout(IDLE_CONNECTION_LIFE);
            // A proxy would be handed the credentials in the clear.
            if self.url.scheme() == "http" { client.no_proxy().build() } else { client.build() }
        });
        let client = client.as_ref().map_err(|error| root_cause(error))?;
        headers.extend(self.headers.clone());
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let mut request = client.request(method, self.url.clone());
        if let Some(body) = body {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request = request.body(body);
        }
        let inner = request.headers(headers).send().await.map_err(lost)?;
        match inner.status().as_u16() {
            // Passed on, these would have the client sign in to us, and may quote the credentials.
            status @ (401 | 403 | 407) => {
                Err(format!("the MCP server refused Checkrein's credentials for it ({status})"))
            }
            300..=399 => Err("the MCP server answered with a redirect; give its new URL".into()),
            status => Ok(Response::new(status, inner, self.secrets.clone())),
        }
    }
}

fn lost(error: reqwest::Error) -> String {
    format!("no answer came from the MCP server: {}", root_cause(&error.without_url()))
}

pub struct Response {
    pub status: u16,
    pub session: Option<HeaderValue>,
    inner: reqwest::Response,
    /// `None` for a body that is one message.
    decoder: Option<SseDecoder>,
    unread: Bytes,
    buffer: ReadBuffer,
    last_id: Option<Arc<str>>,
    secrets: Arc<[Secret]>,
}

/// A message, or only a mark in a stream.
#[derive(Default)]
pub struct Event {
    /// Empty for a mark.
    pub data: String,
    /// From where the stream can be resumed.
    pub id: Option<Arc<str>>,
    /// How many milliseconds to wait before resuming.
    pub retry: Option<u32>,
}

impl Response {
    fn new(status: u16, inner: reqwest::Response, secrets: Arc<[Secret]>) -> Self {
        let kind = inner.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_stream = inner.status().is_success()
            && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"));
        let decoder = is_stream.then(|| SseDecoder::with_limit(MAX_MESSAGE_BYTES));
        let session = inner.headers().get(SESSION).cloned();
        let (unread, buffer, last_id) = Default::default();
        Self { status, session, inner, decoder, unread, buffer, last_id, secrets }
    }

    pub fn is_success(&self) -> bool {
        self.inner.status().is_success()
    }

    pub fn is_stream(&self) -> bool {
        self.decoder.is_some()
    }

    /// How far its connection's buffers have grown.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer.grown_bytes()
    }

    /// `None` is the end. `has_room` is asked whenever the bytes held for this event grow.
    pub async fn next(
        &mut self,
        mut has_room: impl FnMut(usize) -> bool,
    ) -> Result<Option<Event>, String> {
        let (mut body, mut held) = (Vec::new(), self.unread.len());
        let event = loop {
            if let Some(event) = self.decode()? {
                break Some(event);
            }
            let Some(chunk) = self.inner.chunk().await.map_err(lost)? else {
                let data = String::from_utf8_lossy(&body).into_owned();
                break (!data.is_empty()).then(|| Event { data, ..Event::default() });
            };
            self.buffer.note(&chunk);
            held += chunk.len();
            if !has_room(held) || body.len() + chunk.len() > MAX_MESSAGE_BYTES.get() {
                return Err(TOO_LARGE.into());
            }
            match self.is_stream() {
                true => self.unread = chunk,
                false => body.extend_from_slice(&chunk),
            }
        };
        Ok(event.map(|mut event| {
            self.secrets.iter().for_each(|secret| hide_key(secret, &mut event.data));
            event
        }))
    }

    /// `None` once all that has arrived is used up.
    fn decode(&mut self) -> Result<Option<Event>, String> {
        let Some(decoder) = &mut self.decoder else { return Ok(None) };
        let mut event = Event::default();
        while event.data.is_empty() && event.retry.is_none() {
            match decoder.next(&mut self.unread).transpose().map_err(|_| TOO_LARGE)? {
                Some(SseEvent::Retry(millis)) => event.retry = Some(millis),
                Some(SseEvent::Message(own)) if own.event == "message" => event.data = own.data,
                // Clients take no other kind for a message.
                Some(SseEvent::Message(_)) => {}
                None => break,
            }
        }
        let id = decoder.last_event_id().cloned();
        if event.data.len() > LARGE_EVENT {
            *decoder = SseDecoder::with_limit(MAX_MESSAGE_BYTES);
            decoder.reconnect_with_id(id.clone());
        }
        if id != self.last_id {
            (event.id, self.last_id) = (id.clone(), id);
        }
        let is_nothing = event.data.is_empty() && event.id.is_none() && event.retry.is_none();
        Ok((!is_nothing).then_some(event))
    }
}
