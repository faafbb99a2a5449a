//! One HTTP exchange with a provider.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, Url};

use super::{Protocol, Question, Reply, Used, anthropic, chat, failure, gemini, problem, secrecy};
use crate::domain::agent::Secret;
use crate::domain::json::{Document, Json};
use crate::outbound::client::{builder_for, root_cause};

const LARGEST_REPLY: usize = 4 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_CONNECTIONS: usize = 64;

pub(super) struct Endpoint {
    pub protocol: Protocol,
    pub root: Url,
    pub key: Option<Secret>,
    /// Made when first needed: loading the root certificates takes time and memory.
    pub client: OnceLock<reqwest::Result<Client>>,
}

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Endpoint {
    pub async fn send(&self, question: Question<'_>) -> Result<Response, Reply> {
        let client = self.client.get_or_init(|| self.client_builder().build()).as_ref();
        let client = client.map_err(|error| unsent(root_cause(error)))?;
        let mut response = self.request(client, question).send().await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(Reply::lost(format!("the reply is over {LARGEST_REPLY} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        let mut body = String::from_utf8_lossy(&body).into_owned();
        secrecy::hide(self.key.as_ref(), &mut body);
        let headers = std::mem::take(response.headers_mut());
        Ok(Response { status: response.status(), headers, body })
    }

    fn request(&self, client: &Client, question: Question<'_>) -> RequestBuilder {
        let post = |segments: &[&str], body: serde_json::Result<Vec<u8>>| {
            let mut url = self.root.clone();
            // Each is escaped, so a model's name cannot steer the key to another path.
            url.path_segments_mut().iter_mut().for_each(|path| _ = path.extend(segments));
            let body = body.expect("requests always encode");
            client.post(url).header(CONTENT_TYPE, "application/json").body(body)
        };
        let request = match self.protocol {
            Protocol::Anthropic => post(&["messages"], anthropic::body(question))
                .header("anthropic-version", anthropic::VERSION),
            Protocol::Gemini => {
                post(&["models", &gemini::method(question.model)], gemini::body(question))
            }
            protocol => post(&["chat", "completions"], chat::body(question, protocol)),
        };
        let Some(Secret(key)) = &self.key else { return request };
        match HeaderValue::from_str(key) {
            Ok(mut value) if self.protocol == Protocol::Gemini => {
                value.set_sensitive(true);
                request.header("x-goog-api-key", value)
            }
            _ => request.bearer_auth(key),
        }
    }

    pub fn read(&self, Response { status, headers, body }: Response) -> Reply {
        let json = Json::parse(&body).ok();
        let document = json.as_ref().and_then(|json| Document::read(json).ok());
        let root = document.as_ref().map(Document::root);
        let message = || failure::message(root, &body, self.key.as_ref());
        if !status.is_success() {
            return failure::read(status, &headers, root, message());
        }
        let reading = root.and_then(|root| self.protocol.read_text(root));
        let usage = json.as_ref().and_then(Used::read);
        let Some((text, finish)) = reading else {
            let message = format!("the reply holds no answer: {}", message());
            return Reply { usage, ..Reply::lost(message) };
        };
        Reply { text: Some(text), problem: problem(finish), usage, temperature: None }
    }

    pub fn client_builder(&self) -> ClientBuilder {
        let mut builder = builder_for(&self.root)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS);
        let host = self.root.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        builder
    }
}

fn unsent(cause: String) -> Reply {
    Reply {
        usage: Some(Used::default()),
        ..Reply::lost(format!("cannot reach the provider: {cause}"))
    }
}

fn broken(error: reqwest::Error) -> Reply {
    let (is_unsent, cause) = (error.is_connect(), root_cause(&error.without_url()));
    if is_unsent { unsent(cause) } else { Reply::lost(format!("the connection broke: {cause}")) }
}
