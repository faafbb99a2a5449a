//! A small HTTP client. Bodies are anything printable, so a test can send a value or exact text.

use std::fmt::{self, Display};
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{Expect, PATIENCE, Run};

static HTTP: LazyLock<reqwest::blocking::Client> = LazyLock::new(|| {
    let builder = reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE);
    builder.build().expect("an HTTP client")
});

/// Follows its server to the new port after a restart.
#[derive(Clone, Default)]
pub struct Client {
    url: Arc<RwLock<String>>,
    key: Option<String>,
    headers: Vec<(String, String)>,
}

impl Client {
    pub fn url(&self) -> String {
        self.url.read().clone()
    }

    pub(super) fn move_to(&self, url: String) {
        *self.url.write() = url;
    }

    pub fn key(&self) -> &str {
        self.key.as_deref().expect("a client with a key")
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self.clone() }
    }

    pub fn without_key(&self) -> Self {
        Self { key: None, ..self.clone() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub fn idempotent(&self, key: &str) -> Self {
        self.with_header("Idempotency-Key", key)
    }

    /// Fails only if no whole answer came.
    pub fn try_send(&self, method: &str, path: &str, body: impl Display) -> reqwest::Result<Reply> {
        let mut request = HTTP.request(method.parse().expect("a method"), self.url() + path);
        if let Some(key) = &self.key {
            request = request.header("X-Reliant-Key", key);
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let body = body.to_string();
        let asked = format!("{method} {path} {body:.300}");
        let response = if body.is_empty() { request } else { request.body(body) }.send()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let bytes = response.bytes()?.to_vec();
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(Reply { asked, status, headers, text, bytes })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Display) -> Reply {
        self.try_send(method, path, body).expect("an answer")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl Display) -> Reply {
        self.send("POST", path, body)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: impl Display) -> Reply {
        self.send("PUT", path, body)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: impl Display) -> Reply {
        self.send("PATCH", path, body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "")
    }

    /// A client with a new key of this project.
    #[track_caller]
    pub fn as_role(&self, role: &str) -> Self {
        self.new_key(json!({"name": role, "role": role}))
    }

    #[track_caller]
    pub fn new_key(&self, request: Value) -> Self {
        self.with_key(&self.post("/keys", request).created()["key"].string())
    }

    #[track_caller]
    pub fn for_agent(&self, agent: &str) -> Self {
        self.new_key(json!({"name": agent, "role": "agent", "agent": agent}))
    }

    /// A client whose key expires in a few seconds, and when.
    #[track_caller]
    pub fn expiring(&self, role: &str) -> (Self, Value) {
        let at = chrono::Utc::now() + chrono::TimeDelta::seconds(5);
        let at = json!(at.to_rfc3339_opts(chrono::SecondsFormat::Millis, true));
        (self.new_key(json!({"name": role, "role": role, "expires_at": at})), at)
    }

    /// A client with only the cookie of a dashboard session.
    #[track_caller]
    pub fn signed_in(&self) -> Self {
        let answer = self.post("/sign-in", "");
        let cookie = answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        self.without_key().with_header("Cookie", cookie)
    }

    /// A client with the admin key of a new project.
    #[track_caller]
    pub fn new_project(&self) -> Self {
        let project = self.post("/projects", json!({"name": "other"})).created();
        self.with_key(&project["api_key"].string())
    }

    /// Creates an agent, named `support` unless `config` names it.
    #[track_caller]
    pub fn agent(&self, mut config: Value) -> Value {
        config.as_object_mut().expect("a config").entry("name").or_insert("support".into());
        self.post("/agents", config).created()
    }

    /// Changes some fields of the agent `support`.
    #[track_caller]
    pub fn edit(&self, fields: Value) -> Value {
        self.patch("/agents/support", fields).ok()
    }

    /// Starts a run, of `support` unless `request` names an agent.
    #[track_caller]
    pub fn start(&self, mut request: Value) -> Run {
        request.as_object_mut().expect("a request").entry("agent").or_insert("support".into());
        Run::new(self, self.post("/agent-runs", request).created())
    }

    /// Starts another run of `support`.
    #[track_caller]
    pub fn run(&self) -> Run {
        self.start(json!({}))
    }

    /// Creates an agent and starts a run of it.
    #[track_caller]
    pub fn run_of(&self, config: Value) -> Run {
        self.start(json!({"agent": self.agent(config)["id"]}))
    }
}

#[must_use = "check its status"]
pub struct Reply {
    asked: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub bytes: Vec<u8>,
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} gave {} {:.2000}", self.asked, self.status, self.text)
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.bytes) {
            Ok(value) => value,
            Err(error) => {
                panic!("{self:?}: {error}")
            }
        }
    }

    /// The body as it was sent, for what a `Value` would reorder, round or reject.
    #[track_caller]
    pub fn raw(&self, status: u16) -> &str {
        assert_eq!(self.status, status, "{self:?}");
        &self.text
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        self.raw(status);
        self.json()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.expect(200)
    }

    #[track_caller]
    pub fn created(&self) -> Value {
        self.expect(201)
    }

    /// Checks the error envelope and gives it.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> Value {
        let body = self.expect(status);
        assert_eq!(body["code"], code, "{self:?}");
        assert!(body["error"].is_string() && body["message"].is_string(), "{body}");
        assert_eq!(self.headers["content-type"], "application/json");
        body
    }

    /// A 400 whose message names `culprit`.
    #[track_caller]
    pub fn invalid(&self, culprit: &str) {
        self.refused(400, "validation_error")["message"].mentions(culprit);
    }

    /// A 200 that holds `text` byte for byte.
    #[track_caller]
    pub fn holds(&self, text: &str) {
        assert!(
            self.raw(200).contains(text),
            "\nwanted: {text:.2000}\n    in: {:.2000}",
            self.text
        );
    }
}
