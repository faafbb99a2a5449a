//! What a route says of itself. The failures that follow from its method, path, query and way of
//! admitting are added for it.

use std::collections::BTreeSet;

use actix_web::http::{Method, StatusCode};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::member::{Member, Presence};
use super::{kind, view};
use crate::domain::access::{Drive, Extent, Permission, Role};
use crate::http::fields::{Fields, Shape};
use crate::http::response::respond::Pagination;
use crate::http::{ApiError, v0};

/// A way for a caller to show who it is.
#[derive(Clone, Copy)]
pub enum Proof {
    Bearer,
    KeyHeader,
    KeyInUrl,
    Signature,
}

impl Proof {
    fn requirement(self) -> Value {
        match self {
            Self::Bearer => json!({ "bearer": [] }),
            Self::KeyHeader => json!({ "keyHeader": [] }),
            Self::KeyInUrl => json!({ "keyInUrl": [] }),
            Self::Signature => json!({ "agentId": [], "agentSignature": [] }),
        }
    }

    pub(super) fn schemes() -> Value {
        let key = |place, name| json!({ "type": "apiKey", "in": place, "name": name });
        let signature = "`sha256=` and the hex HMAC-SHA256 of the body under the agent's secret; \
            or `v1=` and that of the whole request, with `Rebuno-Timestamp`.";
        json!({
            "bearer": { "type": "http", "scheme": "bearer" },
            "keyHeader": key("header", "X-Reliant-Key"),
            "keyInUrl": key("query", "key"),
            "agentId": key("header", "Rebuno-Agent-Id"),
            "agentSignature": kind::described(key("header", "Rebuno-Signature"), signature),
        })
    }
}

pub struct Operation {
    path: &'static str,
    object: Value,
    parameters: Vec<Value>,
    security: Vec<Value>,
    failures: BTreeSet<u16>,
    /// The body of a failure, if that is not in our own shape.
    error: Option<Value>,
}

impl Operation {
    pub fn new(method: &Method, path: &'static str, tag: &str, summary: &str) -> Self {
        let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let id = Vec::from_iter([method.as_str()].into_iter().chain(words)).join("_");
        let object = json!({ "operationId": id.to_lowercase(), "tags": [tag], "summary": summary });
        let (parameters, security, failures) = Default::default();
        let mut operation = Self { path, object, parameters, security, failures, error: None };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            let name = name.trim_start_matches('*');
            let schema = match name {
                "provider" => kind::described(kind::text(), "A provider of `config.toml`."),
                "server" => kind::described(kind::text(), "An MCP server of `config.toml`."),
                "path" => kind::described(kind::text(), "Such as `v1/messages`, with its slashes."),
                "agent" => kind::agent(),
                "schema" => kind::described(kind::text(), "A schema's id or slug."),
                "channel" => kind::described(kind::text(), "A channel's id or name."),
                "step" => kind::step_id(),
                "subject" => kind::name(),
                _ => kind::id(),
            };
            operation = operation.parameter("path", name, true, schema).fails(&[404]);
            operation.failures.extend(v0::owns(path).then_some(400));
        }
        operation.fails(if method == Method::GET { &[] } else { &[400, 408, 413, 507] })
    }

    pub fn proved_by(mut self, proof: Proof) -> Self {
        self.security.push(proof.requirement());
        self.fails(&[401, 500, 503])
    }

    pub fn keyed<P: Permission>(mut self) -> Self {
        if P::ROLES != Role::ALL {
            let roles = Vec::from_iter(P::ROLES.iter().map(|role| role.name())).join("` or `");
            let project = if P::EXTENT == Extent::Server { " in the first project" } else { "" };
            self.object["description"] =
                format!("Needs a key with role `{roles}`{project}.").into();
        } else if P::EXTENT != Extent::Agent {
            self.object["description"] = "Not for a key that is for one agent.".into();
        }
        self.fails(&[403]).proved_by(Proof::Bearer).proved_by(Proof::KeyHeader)
    }

    pub fn keyed_for_one_agent(self) -> Self {
        let mut keyed = self.keyed::<Drive>();
        keyed.object["description"] = "Needs a key for one agent.".into();
        keyed
    }

    fn parameter(mut self, place: &str, name: &str, required: bool, schema: Value) -> Self {
        let mut parameter =
            json!({ "in": place, "name": name, "required": required, "schema": schema });
        if place == "query" {
            parameter["allowEmptyValue"] = true.into();
        }
        self.parameters.push(parameter);
        self
    }

    pub fn header(self, name: &str, required: bool, schema: Value) -> Self {
        self.parameter("header", name, required, schema).fails(&[400])
    }

    pub fn query(self, members: &[Member]) -> Self {
        let add = |operation: Self, &Member { name, presence, kind }: &Member| {
            operation.parameter("query", name, presence == Presence::Required, kind())
        };
        members.iter().fold(self, add).fails(&[400])
    }

    /// It honours `Idempotency-Key`.
    pub fn once(self) -> Self {
        let description = "A repeat with the same key gets the first answer and changes nothing.";
        let schema = kind::described(kind::filled_text(), description);
        self.header("Idempotency-Key", false, schema).fails(&[422])
    }

    pub fn takes(self, shape: &Shape<impl Fields>) -> Self {
        self.body(shape.schema())
    }

    /// No body reads as `{}`, so one is needed only where that would be refused.
    pub fn body(mut self, schema: Value) -> Self {
        let required = schema["required"].is_array() || schema["anyOf"].is_array();
        self.object["requestBody"] = json!({ "required": required, "content": { "application/json": { "schema": schema } } });
        self
    }

    pub fn gives<View: ToSchema>(self, status: u16) -> Self {
        self.gives_json(status, view::of::<View>())
    }

    pub fn gives_array<View: ToSchema>(self) -> Self {
        self.gives_json(200, kind::list(view::of::<View>()))
    }

    /// As `List::of` writes it.
    pub fn gives_list<View: ToSchema>(self, name: &str) -> Self {
        self.gives_json(200, kind::object([(name, kind::list(view::of::<View>()))]))
    }

    /// As `List::paged` writes it.
    pub fn gives_page<View: ToSchema>(self, name: &str) -> Self {
        let (items, pagination) = (kind::list(view::of::<View>()), view::of::<Pagination>());
        self.gives_json(200, kind::object([(name, items), ("pagination", pagination)]))
    }

    pub fn gives_json(self, status: u16, schema: Value) -> Self {
        self.content(status, "application/json", json!({ "schema": schema }))
    }

    pub fn gives_media(self, media_type: &str) -> Self {
        self.content(200, media_type, json!({}))
    }

    pub fn gives_nothing(mut self, status: u16) -> Self {
        let reason = StatusCode::from_u16(status).ok().and_then(|known| known.canonical_reason());
        self.object["responses"][status.to_string()] = json!({ "description": reason });
        self
    }

    fn content(mut self, status: u16, media_type: &str, media: Value) -> Self {
        if self.object["responses"][status.to_string()].is_null() {
            self = self.gives_nothing(status);
        }
        self.object["responses"][status.to_string()]["content"][media_type] = media;
        self
    }

    pub fn fails(mut self, statuses: &[u16]) -> Self {
        self.failures.extend(statuses);
        self
    }

    pub fn failing_with(self, error: Value) -> Self {
        Self { error: Some(error), ..self }
    }

    pub(super) fn finish(mut self) -> Value {
        let error = self.error.take().unwrap_or_else(|| match v0::owns(self.path) {
            true => view::of::<v0::ErrorView>(),
            false => view::of::<ApiError>(),
        });
        for status in std::mem::take(&mut self.failures) {
            self = self.gives_json(status, error.clone());
        }
        self.object["parameters"] = self.parameters.into();
        self.object["security"] = self.security.into();
        self.object
    }
}
