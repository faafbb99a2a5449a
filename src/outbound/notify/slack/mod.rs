//! Slack: posting a message, keeping it up to date, and acting on its buttons.

mod api;
mod blocks;
mod clicks;

use serde_json::json;

pub use self::api::{DEFAULT_API_URL, check_api_url};
pub use self::blocks::Button;
pub use self::clicks::{Click, is_signed};
use super::Sender;
use super::message::Message;
use crate::domain::channel::{Channel, Event, Slack};
use crate::domain::delivery::{Posted, SendResult, Topic};
use crate::engine::{self, Announcement};

impl Sender {
    pub(super) async fn tell_slack(
        &self,
        channel: &Channel,
        slack: &Slack,
        announcement: &Announcement,
    ) -> engine::Result<SendResult> {
        let (message, button) = self.slack_message(channel, slack, announcement);
        let (Topic::ApprovalUpdated(of) | Topic::ApprovalResolved(of)) = announcement.topic else {
            return Ok(self.post_to_slack(slack, &message, button).await);
        };
        if let Some(posted) = self.engine.posted(channel.id, of).await? {
            match self.update_in_slack(slack, &posted, &message, button).await {
                SendResult::Abandoned(_) => {} // Someone has deleted the message.
                outcome => return Ok(outcome),
            }
        }
        let is_outcome = announcement.topic == Topic::ApprovalResolved(of);
        Ok(match is_outcome && channel.settings.wants(Event::ApprovalResolved, of.agent) {
            true => self.post_to_slack(slack, &message, None).await,
            false => SendResult::Skipped("there is no message to update".into()),
        })
    }

    /// Only an approval's first message has buttons, since only that one is kept up to date.
    fn slack_message(
        &self,
        channel: &Channel,
        slack: &Slack,
        announcement: &Announcement,
    ) -> (Message, Option<Button>) {
        let is_reminder = matches!(announcement.topic, Topic::ApprovalExpiring(_));
        let pending = announcement.approval.as_ref().filter(|approval| approval.is_pending());
        let button =
            pending.filter(|_| slack.signing_secret.is_some() && !is_reminder).map(|own| Button {
                channel: channel.id,
                approval: own.id,
                revision: own.progress.revision,
            });
        (Message::of(announcement, &self.dashboard), button)
    }

    pub(super) async fn post_to_slack(
        &self,
        slack: &Slack,
        message: &Message,
        button: Option<Button>,
    ) -> SendResult {
        let mut body = blocks::lay_out(message, button);
        body["channel"] = json!(slack.conversation);
        for option in ["mrkdwn", "unfurl_links", "unfurl_media"] {
            body[option] = json!(false);
        }
        match self.call_slack(slack, "chat.postMessage", body).await {
            Ok(answer) => {
                let ts = answer["ts"].as_str().filter(|ts| ts.len() <= 32);
                let conversation = slack.conversation.clone();
                SendResult::Accepted { posted: ts.map(|ts| Posted { conversation, ts: ts.into() }) }
            }
            Err(failure) => failure,
        }
    }

    async fn update_in_slack(
        &self,
        slack: &Slack,
        posted: &Posted,
        message: &Message,
        button: Option<Button>,
    ) -> SendResult {
        let mut body = blocks::lay_out(message, button);
        (body["channel"], body["ts"]) = (json!(posted.conversation), json!(posted.ts));
        let answer = self.call_slack(slack, "chat.update", body).await;
        answer.err().unwrap_or(SendResult::Accepted { posted: None })
    }
}
