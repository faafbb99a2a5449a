//! Turning answers into responses.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use serde::Serialize;
use serde::ser::SerializeMap;
use utoipa::ToSchema;

use super::sending::{JSON, whole};
use crate::domain::json::{self, Rope};
use crate::engine::COUNTED_MATCHES;
use crate::http::ApiError;
use crate::http::request::query::Paging;

pub(in crate::http) type Answer = Result<HttpResponse, ApiError>;

pub(in crate::http) fn encode_onto(out: &mut impl std::io::Write, body: &impl Serialize) {
    json::write(out, body).expect("wire shapes always encode, and memory takes every write");
}

pub(in crate::http) fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(512);
    encode_onto(&mut out, body);
    out
}

/// Users' JSON in it is shared and not copied, however large.
pub(in crate::http) fn written(body: &impl Serialize) -> Rope {
    let mut out = Rope::default();
    encode_onto(&mut out, body);
    out
}

pub(in crate::http) fn json(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    with_status(status, whole(JSON, written(body)))
}

pub(in crate::http) fn ok(body: impl Serialize) -> Answer {
    Ok(json(StatusCode::OK, &body))
}

/// Turns an answer that was rendered as a 200 into a 201.
pub(in crate::http) fn as_created(answer: Answer) -> Answer {
    answer.map(|response| with_status(StatusCode::CREATED, response))
}

fn with_status(status: StatusCode, mut response: HttpResponse) -> HttpResponse {
    *response.status_mut() = status;
    response
}

pub(in crate::http) fn created(body: impl Serialize) -> Answer {
    Ok(json(StatusCode::CREATED, &body))
}

#[derive(Serialize, ToSchema)]
pub(in crate::http) struct Deleted {
    success: bool,
}

pub(in crate::http) fn deleted() -> Answer {
    ok(Deleted { success: true })
}

/// A measurement, written without a fraction if it has none.
pub(in crate::http) struct Measure(pub f64);

impl Serialize for Measure {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let whole = self.0 as u64;
        if whole as f64 == self.0 { out.serialize_u64(whole) } else { out.serialize_f64(self.0) }
    }
}

/// `{<name>: [...], pagination?}`.
pub(in crate::http) struct List<Item> {
    name: &'static str,
    items: Vec<Item>,
    pagination: Option<Pagination>,
}

#[derive(Serialize, ToSchema)]
pub(in crate::http) struct Pagination {
    page: u64,
    limit: u64,
    total: u64,
    pages: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    total_capped: bool,
}

impl<Item> List<Item> {
    pub fn of(name: &'static str, items: impl IntoIterator<Item = Item>) -> Self {
        Self { name, items: items.into_iter().collect(), pagination: None }
    }

    pub fn paged(self, paging: Paging, total: u64) -> Self {
        self.paged_up_to(paging, total, u64::MAX)
    }

    /// A search stops counting, so its total may be only a least.
    pub fn paged_by_search(self, paging: Paging, total: u64, is_search: bool) -> Self {
        self.paged_up_to(paging, total, if is_search { COUNTED_MATCHES } else { u64::MAX })
    }

    fn paged_up_to(self, Paging { page, limit }: Paging, total: u64, cap: u64) -> Self {
        let (total, total_capped) = (total.min(cap), total > cap);
        let pagination =
            Pagination { page, limit, total, pages: total.div_ceil(limit), total_capped };
        Self { pagination: Some(pagination), ..self }
    }
}

impl<Item: Serialize> Serialize for List<Item> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut object = out.serialize_map(None)?;
        object.serialize_entry(self.name, &self.items)?;
        if let Some(pagination) = &self.pagination {
            object.serialize_entry("pagination", pagination)?;
        }
        object.end()
    }
}
