//! `/openapi.json`. A route cannot be registered without its operation, so none is missing.
//!
//! Requests are described by the `Member`s that they are read with, and answers by the views that
//! they are written from. Nothing here runs until the document is first asked for.

pub(crate) mod kind;
mod member;
mod operation;
pub(super) mod view;

use std::sync::LazyLock;

use actix_web::HttpResponse;
use bytes::Bytes;
use serde_json::{Map, Value, json};

pub(crate) use member::{Member, Unnamed, never_null, optional, required};
pub(super) use operation::{Operation, Proof};

use super::request::incoming::Incoming;
use super::response::respond::{Answer, encode};
use super::server::router::Routes;

static DOCUMENT: LazyLock<Bytes> =
    LazyLock::new(|| encode(&document(&super::server::routes())).into());

pub(super) async fn serve(call: Incoming) -> Answer {
    let document = call.engine().compute(|| DOCUMENT.clone()).await?;
    Ok(HttpResponse::Ok().content_type("application/json").body(document))
}

fn document(routes: &Routes) -> Value {
    let (mut paths, mut schemas) = (json!({}), Map::new());
    for (method, path, operation) in routes.operations() {
        // OpenAPI has no mark for a parameter that takes the rest of the path.
        let path = path.replace("{*", "{");
        paths[path][method.as_str().to_lowercase()] = operation.finish();
    }
    gather_titled(&mut paths, &mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Checkrein",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "license": { "name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE") },
        },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": Proof::schemes() },
    })
}

/// Moves each schema that has a title into `schemas`, and leaves a reference to it.
fn gather_titled(value: &mut Value, schemas: &mut Map<String, Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| gather_titled(item, schemas)),
        Value::Object(object) => object.values_mut().for_each(|item| gather_titled(item, schemas)),
        _ => {}
    }
    if let Some(title) = value["title"].as_str().map(String::from) {
        let reference = json!({ "$ref": format!("#/components/schemas/{title}") });
        let schema = std::mem::replace(value, reference);
        let first = schemas.entry(&title).or_insert_with(|| schema.clone());
        assert!(*first == schema, "two schemas are titled {title}");
    }
}
