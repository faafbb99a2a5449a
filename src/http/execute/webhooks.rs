//! `/webhooks`, and what they are sent.

use actix_web::HttpResponse;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::domain::access::Administer;
use crate::domain::agent::Secret;
use crate::domain::extraction::{Extraction, Status, Webhook, WebhookSettings};
use crate::domain::id::WebhookId;
use crate::domain::json::string_lossy;
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::{Field, choices, fields};
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::params;
use crate::http::response::respond::{Answer, List, created, encode, ok};

const LONGEST_TEXT: usize = 4096;
const MOST_EVENTS: usize = 100;

fields! {
    pub(super) const WEBHOOK: WebhookFields = {
        name: optional(kind::name),
        url: optional(kind::url),
        secret: optional(kind::secret),
        user_id: optional(kind::name),
        events: optional(|| {
            kind::list_up_to(MOST_EVENTS, kind::one_of(&Status::FINAL, Status::event))
        }),
        is_active: optional(kind::flag),
    }.loosely();
    pub(super) const LIST: ListParams = {
        user_id: optional(kind::text),
    };
}

/// What a request says of a webhook. `Some(None)` clears.
struct Edit {
    name: Option<String>,
    url: Option<String>,
    secret: Option<Option<Secret>>,
    user: Option<Option<String>>,
    statuses: Option<Vec<Status>>,
    is_active: Option<bool>,
}

impl Edit {
    fn parse(text: &str) -> Result<Self, ApiError> {
        let WebhookFields { name, url, secret, user_id, events, is_active } = WEBHOOK.read(text)?;
        let is_long =
            |field: &Field| field.raw().is_some_and(|raw| raw.text().len() > LONGEST_TEXT);
        if let Some(field) = [url, secret].into_iter().find(is_long) {
            return Err(field.invalid(format_args!("is over the limit of {LONGEST_TEXT} bytes")));
        }
        Ok(Self {
            name: name.name()?,
            url: url.url()?,
            secret: secret.change(Field::secret)?,
            user: user_id.change(Field::name)?,
            statuses: read_events(events)?,
            is_active: is_active.flag()?,
        })
    }

    fn over(self, old: WebhookSettings) -> WebhookSettings {
        WebhookSettings {
            name: self.name.unwrap_or(old.name),
            url: self.url.unwrap_or(old.url),
            secret: self.secret.unwrap_or(old.secret),
            user: self.user.unwrap_or(old.user),
            statuses: self.statuses.unwrap_or(old.statuses),
            is_active: self.is_active.unwrap_or(old.is_active),
        }
    }
}

fn read_events(field: Field) -> Result<Option<Vec<Status>>, ApiError> {
    let Some(items) = field.list(MOST_EVENTS)? else { return Ok(None) };
    let status = |name: &str| Status::FINAL.into_iter().find(|status| status.event() == name);
    let statuses = items.iter().map(|item| status(&string_lossy(item.text())?));
    let wrong =
        || field.invalid(format_args!("must each be {}", choices(&Status::FINAL, Status::event)));
    statuses.collect::<Option<_>>().map(Some).ok_or_else(wrong)
}

pub(super) async fn create(mut call: Authorized<Administer>) -> Answer {
    let (mut edit, once) = call.body("create webhook", Edit::parse).await?;
    let required = |field| ApiError::invalid(format!("`{field}` is required"));
    let defaults = WebhookSettings {
        name: edit.name.take().ok_or_else(|| required("name"))?,
        url: edit.url.take().ok_or_else(|| required("url"))?,
        secret: None,
        user: None,
        statuses: vec![Status::Failed, Status::Fallback],
        is_active: true,
    };
    let webhook = call.engine().create_webhook(call.caller, edit.over(defaults), once).await?;
    created(WebhookView::from(&webhook))
}

pub(super) async fn edit(mut call: Authorized<Administer>) -> Answer {
    let id = call.id("id")?;
    let (edit, once) = call.body(format!("edit webhook {id}"), Edit::parse).await?;
    let webhook = call.engine().edit_webhook(call.caller, id, |old| edit.over(old), once).await?;
    ok(WebhookView::from(&webhook))
}

pub(super) async fn delete(mut call: Authorized<Administer>) -> Answer {
    let id = call.id("id")?;
    let once = call.no_body(format!("delete webhook {id}")).await?;
    call.engine().delete_webhook(call.caller, id, once).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn list(call: Authorized<Administer>) -> Answer {
    let user = params(&call.request, &LIST)?.user_id;
    let all = call.engine().webhooks(call.caller).await?;
    let listed =
        all.iter().rev().filter(|hook| user.value.is_none() || hook.settings.user == user.value);
    ok(List::of("webhooks", listed.map(WebhookView::from)))
}

/// The receiver's body is never shown: that would let a caller read any server that we can reach.
pub(super) async fn test(call: Authorized<Administer>) -> Answer {
    let webhook = call.engine().webhook(call.caller, call.id("id")?).await?;
    let payload = json!({
        "event": Status::Failed.event(),
        "execution_id": "test",
        "schema_id": "test",
        "provider": "test",
        "model": "test",
        "attempts": 3,
        "latency_ms": 0,
        "status": Status::Failed.name(),
        "timestamp": call.engine().now(),
        "test": true,
    });
    let sending = call.sender().send_test(webhook.settings, Status::Failed, encode(&payload));
    let outcome = sending.await?;
    ok(TestView {
        success: outcome.is_success(),
        status_code: outcome.status_code(),
        error: outcome.error(),
        response_body: None,
        payload,
    })
}

#[derive(Serialize, ToSchema)]
#[schema(as = WebhookTest)]
pub(super) struct TestView<'a> {
    success: bool,
    status_code: Option<u16>,
    error: Option<&'a str>,
    response_body: Option<&'a str>,
    payload: Value,
}

pub fn event_body(extraction: &Extraction) -> Vec<u8> {
    encode(&json!({
        "event": extraction.status().event(),
        "execution_id": extraction.id,
        "schema_id": extraction.schema.id,
        "provider": extraction.model.provider,
        "model": extraction.model.name,
        "attempts": extraction.attempts,
        "latency_ms": extraction.latency_ms(),
        "status": extraction.status().name(),
        "timestamp": extraction.updated_at,
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct WebhookView<'a> {
    id: WebhookId,
    user_id: Option<&'a str>,
    name: &'a str,
    url: &'a str,
    has_secret: bool,
    events: Vec<&'static str>,
    is_active: bool,
    created_at: Timestamp,
}

impl<'a> From<&'a Webhook> for WebhookView<'a> {
    fn from(Webhook { id, settings, created_at, .. }: &'a Webhook) -> Self {
        Self {
            id: *id,
            user_id: settings.user.as_deref(),
            name: &settings.name,
            url: &settings.url,
            has_secret: settings.secret.is_some(),
            events: settings.statuses.iter().map(|status| status.event()).collect(),
            is_active: settings.is_active,
            created_at: *created_at,
        }
    }
}
