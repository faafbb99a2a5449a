//! Deciding an approval for whoever pressed its button in Slack.

use std::sync::Arc;

use serde_json::{Value, json};

use super::blocks::{self, APPROVE, Button, DENY, TOO_LONG};
use crate::domain::access::{Decide, May};
use crate::domain::agent::Secret;
use crate::domain::channel::{Channel, Slack};
use crate::domain::delivery::{ApprovalOf, Delivery, Posted, SendResult, Topic};
use crate::domain::id::Id;
use crate::domain::run::{Choice, Review};
use crate::engine::{self, Announcement};
use crate::outbound::notify::Sender;
use crate::outbound::signing::has_mac;

/// Slack's signature covers the timestamp and the body.
pub fn is_signed(secret: &Secret, timestamp: &str, body: &[u8], signature: &str) -> bool {
    let claimed = signature.strip_prefix("v0=").and_then(|digits| hex::decode(digits).ok());
    claimed.is_some_and(|mac| has_mac(secret, &[b"v0:", timestamp.as_bytes(), b":", body], &mac))
}

/// A `block_actions` payload for one of our buttons.
pub struct Click {
    pub button: Button,
    approves: bool,
    team: String,
    user: String,
    pub message: Posted,
}

/// Words for whoever clicked.
struct Refusal(String);

impl From<engine::Error> for Refusal {
    fn from(error: engine::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<crate::domain::Error> for Refusal {
    fn from(error: crate::domain::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<SendResult> for Refusal {
    fn from(failure: SendResult) -> Self {
        Self(format!("you could not be verified: {}", failure.cause().unwrap_or_default()))
    }
}

impl Click {
    /// From the form that Slack posts. Nothing in it is to be trusted until its signature is.
    pub fn parse(form: &[u8]) -> Option<Self> {
        let (_, payload) = form_urlencoded::parse(form).find(|(name, _)| name == "payload")?;
        let payload: Value = serde_json::from_str(&payload).ok()?;
        let text = |path| payload.pointer(path)?.as_str().map(String::from);
        let action =
            text("/actions/0/action_id").filter(|own| [APPROVE, DENY].contains(&&**own))?;
        let conversation = text("/channel/id").or_else(|| text("/container/channel_id"))?;
        let ts = text("/container/message_ts").or_else(|| text("/message/ts"))?;
        (payload["type"] == "block_actions").then_some(Self {
            button: Button::parse(&text("/actions/0/value")?)?,
            approves: action == APPROVE,
            team: text("/team/id")?,
            user: text("/user/id")?,
            message: Posted { conversation, ts },
        })
    }
}

impl Sender {
    /// Acts on a click whose request has been verified. It goes on if the caller leaves.
    pub fn act_on_click(
        self: &Arc<Self>,
        channel: Channel,
        click: Click,
    ) -> impl Future<Output = engine::Result<()>> {
        let sender = self.clone();
        self.engine.detach(async move {
            let Some(slack) = channel.settings.slack() else { return };
            if let Err(Refusal(why)) = sender.decide(&channel, slack, &click).await {
                sender.whisper(slack, &click, &format!("Nothing was changed: {why}")).await;
            }
        })
    }

    async fn decide(&self, channel: &Channel, slack: &Slack, click: &Click) -> Result<(), Refusal> {
        let (engine, Button { approval: id, revision, .. }) = (&self.engine, click.button);
        let address = self.verified_address(slack, click).await?;
        let caller: May<Decide> =
            engine.caller_for_address(channel.project, &address).await?.may()?;
        let run = engine.run_of_approval(caller.read(), id).await?;
        let approval = engine.approval(caller.read(), run, id, Default::default()).await?;
        let of = ApprovalOf::from(&*approval);
        if !channel.settings.covers(of.agent) {
            return Err(Refusal("this channel is no longer for that agent".into()));
        }
        let (message, _) = self.slack_message(channel, slack, &self.as_it_is(channel, of).await?);
        let is_current = approval.is_pending() && approval.progress.revision == revision;
        if click.approves && is_current && !blocks::shows_whole_call(&message) {
            return Err(Refusal(TOO_LONG.into()));
        }
        let choice =
            if click.approves { Choice::Approve { edited_args: None } } else { Choice::Deny };
        let review = Review { revision: Some(revision), ..Review::new(choice) };
        let decided = engine.decide_approval(caller, run, id, review, None).await;
        // The outbox keeps only the latest message up to date, and may be behind.
        if decided.is_err()
            || engine.posted(channel.id, of).await.ok().flatten().as_ref() != Some(&click.message)
        {
            self.redraw(channel, slack, of, &click.message).await;
        }
        Ok(decided.map(drop)?)
    }

    async fn as_it_is(&self, channel: &Channel, of: ApprovalOf) -> engine::Result<Announcement> {
        let topic = Topic::ApprovalUpdated(of);
        let unsent = Delivery::new(Id::none(), channel.project, topic, self.engine.now());
        self.engine.announcement(&unsent, Some(channel)).await
    }

    /// The click has had its effect, so a failure here changes nothing.
    async fn redraw(&self, channel: &Channel, slack: &Slack, of: ApprovalOf, posted: &Posted) {
        if let Ok(announcement) = self.as_it_is(channel, of).await {
            let (message, button) = self.slack_message(channel, slack, &announcement);
            self.update_in_slack(slack, posted, &message, button).await;
        }
    }

    /// The address that the token's own workspace has for whoever clicked.
    async fn verified_address(&self, slack: &Slack, click: &Click) -> Result<String, Refusal> {
        let (own, found) = tokio::try_join!(
            self.call_slack(slack, "auth.test", json!({})),
            self.call_slack(slack, "users.info", json!({ "user": click.user })),
        )?;
        let (team, user) = (json!(click.team), &found["user"]);
        // In a shared channel, another workspace's admins choose their members' addresses.
        let in_grid = own["enterprise_id"].is_string()
            && user["enterprise_user"]["enterprise_id"] == own["enterprise_id"];
        let is_member = user["id"] == *click.user && (user["team_id"] == team || in_grid);
        let is_excluded =
            ["deleted", "is_bot", "is_stranger"].iter().any(|flag| user[flag] == true);
        if own["team_id"] != team || !is_member || is_excluded {
            return Err(Refusal("only members of this channel's own workspace may decide".into()));
        }
        let address = user["profile"]["email"].as_str().filter(|address| !address.is_empty());
        let why =
            "Slack gives no confirmed e-mail address for you; the app needs `users:read.email`";
        let confirmed = address.filter(|_| user["is_email_confirmed"] != false);
        confirmed.map(String::from).ok_or_else(|| Refusal(why.into()))
    }

    /// Tells only the person who clicked.
    async fn whisper(&self, slack: &Slack, click: &Click, words: &str) {
        let (words, _) = blocks::escaped(&crate::domain::visible::escaped(words), 1_000);
        let body = json!({
            "channel": click.message.conversation,
            "user": click.user,
            "text": "Nothing was changed.",
            "blocks": [blocks::plain_section(&words)],
        });
        if let Err(failure) = self.call_slack(slack, "chat.postEphemeral", body).await {
            let cause = failure.cause().unwrap_or_default();
            tracing::warn!(channel = %click.button.channel, cause, "could not answer a click in Slack");
        }
    }
}
