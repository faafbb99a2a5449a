//! Posting a signed webhook.

use super::address::parse_url;
use super::client::{Poster, retry_after};
use super::signing::{body_signature, standard_headers};
use crate::domain::agent::Secret;
use crate::domain::delivery::SendResult;
use crate::domain::time::Timestamp;

pub struct Webhook<'a> {
    /// `None` if it has been removed.
    pub url: Option<&'a str>,
    pub secret: Option<&'a Secret>,
    pub event: &'static str,
    /// The same on every attempt.
    pub id: String,
    pub body: Vec<u8>,
}

impl Webhook<'_> {
    pub(super) async fn post(self, poster: &Poster, now: Timestamp) -> SendResult {
        let Self { url, secret, event, id, body } = self;
        let url = match url.ok_or("has been removed".into()).and_then(parse_url) {
            Ok(url) => url,
            Err(why) => return SendResult::Abandoned(format!("the URL {why}")),
        };
        let signed = secret.map(|secret| ("X-Reliant-Signature", body_signature(secret, &body)));
        let own = [("X-Reliant-Event", event.into()), ("X-Reliant-Delivery", id.clone())];
        let headers = standard_headers(id, now, secret, &body).chain(own).chain(signed);
        let response = match poster.post(url, "application/json", headers, body).await {
            Ok(response) => response,
            Err(why) => return SendResult::Unreachable(why),
        };
        let status = response.status();
        match retry_after(response.headers()).filter(|_| !status.is_success()) {
            None => SendResult::Answered(status.as_u16()),
            Some(wait) => SendResult::Refused {
                why: format!("the receiver answered HTTP {}, with Retry-After", status.as_u16()),
                status: Some(status.as_u16()),
                retry_after: Some(wait),
            },
        }
    }
}
