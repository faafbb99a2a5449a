//! The execute API, a file per subject. What it calls an execution is an extraction in the code.
//!
//! Its clients send fields that this server does not know, so bodies are read loosely.

mod analytics;
mod executions;
mod results;
mod running;
mod schemas;
mod webhooks;

pub(super) use webhooks::event_body;

use analytics::{ProviderRows, SchemaFigures, SchemaRows, Summary};
use executions::ExecutionView;
use results::{BatchView, ResultView};
use schemas::{Deactivated, SCHEMA, SchemaView};
use webhooks::{TestView, WEBHOOK, WebhookView};

use super::ApiError;
use super::request::query::Param;
use super::response::respond::{Deleted, Measure};
use super::server::router::Routes;

pub(super) fn routes(routes: &mut Routes) {
    routes.post("/execute", running::execute, "Ask a model for output that fits a schema", |op| {
        op.once()
            .body(running::body_schema(&running::ONE))
            .gives::<ResultView>(200)
            .gives::<ResultView>(207)
            .fails(&[402, 404, 409, 423])
    });
    routes.post("/execute-batch", running::execute_batch, "Execute many prompts", |op| {
        op.once()
            .body(running::body_schema(&running::MANY))
            .gives::<BatchView>(200)
            .fails(&[404, 409, 423])
    });
    routes.get("/executions", executions::list, "List executions", |op| {
        op.query(&executions::LIST).gives_page::<ExecutionView>("executions")
    });
    routes.get("/executions/{id}", executions::show, "Get an execution with its attempts", |op| {
        op.gives::<ExecutionView>(200)
    });
    routes.delete("/executions/{id}", executions::erase, "Erase an execution", |op| {
        op.gives::<Deleted>(200).fails(&[409])
    });
    for add in [schema_routes, analytics_routes, webhook_routes] {
        add(routes);
    }
}

fn schema_routes(routes: &mut Routes) {
    routes.post("/schemas", schemas::create, "Create a schema", |op| {
        op.once()
            .body(SCHEMA.schema_requiring(&["name", "definition"]))
            .gives::<SchemaView>(201)
            .fails(&[409])
    });
    routes.get("/schemas", schemas::list, "List schemas", |op| {
        op.query(&[]).gives_list::<SchemaView>("schemas")
    });
    routes
        .get("/schemas/{schema}", schemas::show, "Get a schema", |op| op.gives::<SchemaView>(200));
    routes.put("/schemas/{schema}", schemas::revise, "Make a new version of a schema", |op| {
        op.once().takes(&SCHEMA).gives::<SchemaView>(200)
    });
    routes.delete("/schemas/{schema}", schemas::delete, "Deactivate a schema", |op| {
        op.once().gives::<Deactivated>(200)
    });
    routes.get("/schemas/{schema}/versions", schemas::versions, "List a schema's versions", |op| {
        op.query(&[]).gives_list::<SchemaView>("versions")
    });
}

fn analytics_routes(routes: &mut Routes) {
    routes.get("/metrics/summary", analytics::metrics, "Sum up executions by active day", |op| {
        op.query(&analytics::DAYS).gives::<Summary>(200)
    });
    routes.get("/analytics/summary", analytics::summary, "Sum up executions by day", |op| {
        op.query(&analytics::DAYS).gives::<Summary>(200)
    });
    routes.get(
        "/metrics/schemas/{schema}",
        analytics::of_schema,
        "Sum up one schema's executions",
        |op| op.gives::<SchemaFigures>(200),
    );
    for path in ["/metrics/by-schema", "/analytics/by-schema"] {
        routes.get(path, analytics::by_schema, "Sum up executions by schema", |op| {
            op.query(&analytics::DAYS).gives::<SchemaRows>(200)
        });
    }
    for path in ["/metrics/by-provider", "/analytics/by-provider"] {
        routes.get(path, analytics::by_provider, "Sum up executions by provider", |op| {
            op.query(&analytics::DAYS).gives::<ProviderRows>(200)
        });
    }
}

fn webhook_routes(routes: &mut Routes) {
    routes.post("/webhooks", webhooks::create, "Create a webhook", |op| {
        op.once()
            .body(WEBHOOK.schema_requiring(&["name", "url"]))
            .gives::<WebhookView>(201)
            .fails(&[409])
    });
    routes.get("/webhooks", webhooks::list, "List webhooks", |op| {
        op.query(&webhooks::LIST).gives_list::<WebhookView>("webhooks")
    });
    routes.put("/webhooks/{id}", webhooks::edit, "Change the fields given", |op| {
        op.once().takes(&WEBHOOK).gives::<WebhookView>(200)
    });
    routes.delete("/webhooks/{id}", webhooks::delete, "Delete a webhook", |op| {
        op.once().gives_nothing(204)
    });
    routes.post("/webhooks/{id}/test", webhooks::test, "Send a webhook a test event", |op| {
        op.gives::<TestView>(200)
    });
}

/// A whole number, clamped to the range from 1 to `most`.
fn clamped(param: &Param, default: u64, most: u64) -> Result<u64, ApiError> {
    let given = param.expect("a whole number", |text| text.parse::<i128>().ok())?;
    Ok(given.map_or(default, |given| given.clamp(1, most.into()) as u64))
}

/// `part / whole` rounded to `places` decimals, or 0 if `whole` is 0.
fn ratio(part: u64, whole: u64, places: i32) -> Measure {
    let scale = 10f64.powi(places);
    let exact = if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
    Measure((exact * scale).round() / scale)
}
