//! The schemas of answers, from what utoipa derives for the views.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::kind;
use crate::domain::approval::ApprovalStatus;
use crate::domain::budget::HaltReason;
use crate::domain::execution::{ExecutionStatus, StepId};
use crate::domain::id::{
    AgentId, ApprovalId, DeliveryId, DispatchId, ExtractionId, KeyId, ProjectId, ReplayId,
    ReservationId, RunId, SchemaId, WebhookId,
};
use crate::domain::json::Json;
use crate::domain::money::Money;
use crate::domain::run::Phase;
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::usage::Usage;
use crate::http::response::respond::Measure;

/// Holds no references: each view within it is written out, under its name as a title.
pub fn of<View: ToSchema>() -> Value {
    let mut named = vec![(View::name().into_owned(), View::schema())];
    View::schemas(&mut named);
    let named = named.into_iter().map(|(name, schema)| (name, json!(schema)));
    Named(named.collect()).write_out(&View::name())
}

struct Named(HashMap<String, Value>);

impl Named {
    fn write_out(&self, name: &str) -> Value {
        let schema = self.rewrite(&self.0[name]);
        let is_compound = schema["properties"].is_object() || schema["anyOf"].is_array();
        if is_compound { kind::titled(name.trim_end_matches("View"), schema) } else { schema }
    }

    fn rewrite(&self, schema: &Value) -> Value {
        if let Some(path) = schema["$ref"].as_str() {
            return self.write_out(path.rsplit('/').next().unwrap_or(path));
        }
        if let Some(parts) = schema["allOf"].as_array() {
            return merge(parts.iter().map(|part| self.rewrite(part)));
        }
        // utoipa says `oneOf` of options and untagged enums, but their choices may overlap.
        let key = |key: &str| String::from(if key == "oneOf" { "anyOf" } else { key });
        match schema {
            Value::Array(items) => items.iter().map(|item| self.rewrite(item)).collect(),
            Value::Object(all) => all.iter().map(|(k, v)| (key(k), self.rewrite(v))).collect(),
            plain => plain.clone(),
        }
    }
}

/// One object with the members of all the parts, as `#[serde(flatten)]` writes it. The members
/// of a part that is one choice among several are optional.
pub fn merge(parts: impl IntoIterator<Item = Value>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for part in parts {
        for object in part["anyOf"].as_array().into_iter().flatten().chain([&part]) {
            properties.extend(object["properties"].as_object().cloned().unwrap_or_default());
        }
        required.extend(part["required"].as_array().cloned().unwrap_or_default());
    }
    json!({ "type": "object", "properties": properties, "required": required })
}

fn typed(schema: Value) -> RefOr<Schema> {
    RefOr::T(Schema::Object(serde_json::from_value(schema).expect("our kinds are schemas")))
}

/// For the types that serialize themselves by hand, or belong to the domain.
macro_rules! written_as {
    ($($($name:ident),+ => $schema:expr;)*) => {$($(
        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                $schema
            }
        }

        impl ToSchema for $name {}
    )+)*};
}

written_as! {
    AgentId, ApprovalId, DeliveryId, DispatchId, ExtractionId, KeyId => typed(kind::id());
    ProjectId, ReplayId, ReservationId, RunId, SchemaId, WebhookId => typed(kind::id());
    StepId => typed(kind::step_id());
    Timestamp => typed(kind::timestamp());
    Money, Measure => typed(json!({ "type": "number" }));
    Json => Value::schema();
    Usage => typed(kind::object(
        ["input", "cached_input", "cache_write", "output"].map(|name| (name, kind::integer()))
    ));
}

pub fn decision() -> RefOr<Schema> {
    typed(kind::one_of(&[Decision::Allow, Decision::Block, Decision::Escalate], Decision::name))
}

pub fn run_status() -> RefOr<Schema> {
    typed(kind::one_of(&Phase::ALL, Phase::name))
}

pub fn halt_reason() -> RefOr<Schema> {
    let reasons = HaltReason::ALL.into_iter().map(|reason| Some(reason.name())).chain([None]);
    typed(json!({ "type": ["string", "null"], "enum": Vec::from_iter(reasons) }))
}

pub fn approval_status() -> RefOr<Schema> {
    typed(kind::one_of(&ApprovalStatus::ALL, ApprovalStatus::name))
}

pub fn execution_status() -> RefOr<Schema> {
    typed(kind::one_of(&ExecutionStatus::ALL, ExecutionStatus::name))
}
