//! `POST /slack/actions`, the Request URL of the Slack app.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::CONTENT_LENGTH;

use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::request::incoming::{Incoming, LARGE_BODY};
use crate::http::response::respond::Answer;
use crate::outbound::notify::slack::{Click, is_signed};

/// How far from now a request's timestamp may be, as in Slack's own SDKs.
const FRESHNESS: Duration = Duration::from_mins(5);
/// Slack shows an error unless it has an answer within three seconds.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

fn unsigned() -> ApiError {
    let cure = "only Slack may call this, with the `signing_secret` of the message's channel";
    ApiError::unauthorized("Invalid signature", cure)
}

pub(super) async fn act(mut call: Incoming) -> Answer {
    let header = |name: &str| Some(call.request.headers().get(name)?.to_str().ok()?.to_owned());
    let timestamp = header("x-slack-request-timestamp").ok_or_else(unsigned)?;
    let signature = header("x-slack-signature").ok_or_else(unsigned)?;
    let seconds: u64 = timestamp.parse().map_err(|_| unsigned())?;
    let (sent, now) = (Timestamp::from_millis(seconds.saturating_mul(1000)), call.engine().now());
    if now.since(sent).max(sent.since(now)) > FRESHNESS {
        let cure = "`X-Slack-Request-Timestamp` is more than five minutes from the server's clock";
        return Err(ApiError::unauthorized("Stale request", cure));
    }
    let length = header(CONTENT_LENGTH.as_str()).and_then(|length| length.parse::<usize>().ok());
    if length.is_some_and(|length| length > LARGE_BODY) {
        return Err(unsigned());
    }
    let body = call.read().await?;
    // The button names the channel, whose secret then has to vouch for the whole request.
    let click = (body.len() <= LARGE_BODY).then(|| Click::parse(&body)).flatten();
    let click = click.ok_or_else(unsigned)?;
    let channel = call.engine().channel_with_id(click.button.channel).ok_or_else(unsigned)?;
    let slack = channel.settings.slack().ok_or_else(unsigned)?;
    let secret = slack.signing_secret.as_ref().ok_or_else(unsigned)?;
    if !is_signed(secret, &timestamp, &body, &signature) {
        return Err(unsigned());
    }
    if click.message.conversation != slack.conversation {
        let why = "this message is not in the channel's `slack_channel`".into();
        return Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", why));
    }
    // Hex digits verify in either case, and a slow body may arrive after its timestamp is stale.
    let (signature, stale_at) = (signature.to_ascii_lowercase(), sent.plus(FRESHNESS));
    if call.engine().now() > stale_at
        || !call.engine().is_first_request(channel.project, signature.as_bytes(), stale_at).await?
    {
        let why = "this request has been acted on already; press the button again".into();
        return Err(ApiError::new(StatusCode::CONFLICT, "conflict", why));
    }
    // Whoever clicked is told the outcome in Slack, so a slow one need not be waited for.
    let _ = tokio::time::timeout(ANSWER_WITHIN, call.sender().act_on_click(channel, click)).await;
    Ok(HttpResponse::Ok().finish())
}
