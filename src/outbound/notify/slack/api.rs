//! Calls to Slack's Web API, which reports most failures as a 200 with `ok: false`.

use std::net::IpAddr;

use serde_json::Value;

use crate::domain::channel::Slack;
use crate::domain::delivery::SendResult;
use crate::outbound::address::parse_url;
use crate::outbound::client::retry_after;
use crate::outbound::notify::Sender;

pub const DEFAULT_API_URL: &str = "https://slack.com/api";
const LARGEST_ANSWER: usize = 256 << 10;

/// About one message, so that neither waiting nor mending the channel can help.
const FINAL_ERRORS: [&str; 7] = [
    "invalid_blocks",
    "invalid_blocks_format",
    "msg_too_long",
    "msg_blocks_too_long",
    "message_not_found",
    "cant_update_message",
    "edit_window_closed",
];

/// The error completes "the URL …". It is shown to admins, so it may hold no secret.
pub fn check_api_url(text: &str) -> Result<(), String> {
    let url = parse_url(text)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|own: IpAddr| own.is_loopback());
    let has_more = url.password().or(url.query()).or(url.fragment()).is_some();
    if url.scheme() != "https" && !is_local {
        Err("must begin with https://, since the token is sent to it".into())
    } else if has_more || !url.username().is_empty() {
        Err("must have no user, password, query or fragment".into())
    } else {
        Ok(())
    }
}

impl Sender {
    /// Gives the answer if it is `ok`.
    pub(super) async fn call_slack(
        &self,
        slack: &Slack,
        method: &str,
        arguments: Value,
    ) -> Result<Value, SendResult> {
        let url = parse_url(&format!("{}/{method}", slack.api_url.trim_end_matches('/')));
        let url = url.map_err(|why| SendResult::Abandoned(format!("the URL {why}")))?;
        // The methods that only read take no JSON.
        let (content_type, body) = match method.starts_with("chat.") {
            true => ("application/json; charset=utf-8", arguments.to_string()),
            false => {
                let members = arguments.as_object().into_iter().flatten();
                let pairs = members.filter_map(|(name, value)| Some((name, value.as_str()?)));
                let form =
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
                ("application/x-www-form-urlencoded", form)
            }
        };
        let token = [("Authorization", format!("Bearer {}", slack.token.0))];
        let sending = self.poster.post(url, content_type, token, body.into_bytes());
        let mut response = sending.await.map_err(SendResult::Unreachable)?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let mut body = Vec::new();
        while body.len() <= LARGEST_ANSWER
            && let Ok(Some(piece)) = response.chunk().await
        {
            body.extend(piece);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() && answer["ok"] == true {
            return Ok(answer);
        }
        // Anything but one of Slack's own words could quote the token.
        let is_word = |error: &&str| {
            error.len() <= 64 && error.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
        };
        let error = answer["error"].as_str().filter(is_word);
        let why = match error {
            Some(error) => format!("Slack refused {method}: {error}"),
            None => format!("Slack answered {method} with HTTP {} and no `ok`", status.as_u16()),
        };
        Err(match error.is_some_and(|error| FINAL_ERRORS.contains(&error)) {
            true => SendResult::Abandoned(why),
            false => SendResult::Refused { why, status: Some(status.as_u16()), retry_after },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_goes_over_plain_http_only_to_this_machine() {
        for url in [DEFAULT_API_URL, "http://127.0.0.1:9/api/", "http://[::1]", "http://localhost"]
        {
            assert_eq!(check_api_url(url), Ok(()), "{url}");
        }
        let refused = ["http://slack.com/api", "http://10.0.0.7", "https://169.254.0.1/api"];
        for url in refused.into_iter().chain(["https://u:p@slack.com", "https://slack.com/?t=1"]) {
            assert!(check_api_url(url).is_err(), "{url}");
        }
    }
}
