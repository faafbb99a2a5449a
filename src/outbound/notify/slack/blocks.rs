//! A message as Slack's blocks. An agent's text goes only into `plain_text`, in which Slack makes
//! no mention, link or formatting.

use std::fmt;

use serde_json::{Value, json};

use crate::domain::id::{ApprovalId, ChannelId};
use crate::outbound::notify::message::Message;

pub(super) const APPROVE: &str = "approve";
pub(super) const DENY: &str = "deny";
/// Slack takes 3,000 characters in a section. Counting bytes is safe however it counts them.
const LONGEST_SECTION: usize = 3_000;
/// For all but the arguments, since Slack also limits a message as a whole.
const LONGEST_FACT: usize = 700;
const MOST_LINKS: usize = 21;

/// What a button's value says: which call was shown, and by which channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Button {
    pub channel: ChannelId,
    pub approval: ApprovalId,
    pub revision: u64,
}

impl fmt::Display for Button {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.channel, self.approval, self.revision)
    }
}

impl Button {
    pub fn parse(value: &str) -> Option<Self> {
        let (channel, rest) = value.split_once(':')?;
        let (approval, revision) = rest.split_once(':')?;
        let (channel, approval) = (channel.parse().ok()?, approval.parse().ok()?);
        Some(Self { channel, approval, revision: revision.parse().ok()? })
    }
}

/// With the three characters that Slack reads as markup escaped, and cut to `most` bytes. Gives
/// whether all of it fitted too.
pub(super) fn escaped(text: &str, most: usize) -> (String, bool) {
    let mut out = String::new();
    for character in text.chars() {
        if out.len() + "&amp;…".len() > most {
            return (out + "…", false);
        }
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            _ => out.push(character),
        }
    }
    (out, true)
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text, "emoji": false })
}

pub(super) fn plain_section(escaped: &str) -> Value {
    json!({ "type": "section", "text": plain(escaped) })
}

fn markup_section(text: &str) -> Value {
    json!({ "type": "section", "text": { "type": "mrkdwn", "text": text, "verbatim": true } })
}

/// A section's text for each fact, and whether they show the whole call.
fn facts(message: &Message) -> (Vec<String>, bool) {
    let (mut all, mut is_whole) = (Vec::new(), message.is_whole);
    for (label, value) in &message.facts {
        let is_arguments = label.starts_with("Arguments");
        let most = if is_arguments { LONGEST_SECTION } else { LONGEST_FACT };
        let (text, fits) = escaped(&format!("{label}: {value}"), most);
        is_whole &= fits || !(is_arguments || *label == "Tool");
        all.push(text);
    }
    (all, is_whole)
}

pub(super) fn shows_whole_call(message: &Message) -> bool {
    facts(message).1
}

pub(super) const TOO_LONG: &str =
    "This call is too long to show here, so it can be approved only in Checkrein.";

/// The `text` and `blocks` of `chat.postMessage` and `chat.update`.
pub(super) fn lay_out(message: &Message, button: Option<Button>) -> Value {
    let ((title, _), (facts, is_whole)) = (escaped(&message.title, 150), facts(message));
    let mut blocks = vec![json!({ "type": "header", "text": plain(&title) })];
    blocks.extend(facts.iter().map(|fact| plain_section(fact)));
    let link = |(label, url): &(String, String)| format!("<{}|{label}>", escaped(url, 500).0);
    let links = Vec::from_iter(message.links.iter().take(MOST_LINKS).map(link));
    blocks.extend(links.chunks(5).map(|some| markup_section(&some.join("   "))));
    if let Some(button) = button {
        let element = |action, label, style| {
            let (text, value) = (plain(label), button.to_string());
            json!({ "type": "button", "action_id": action, "text": text, "style": style, "value": value })
        };
        let approve = is_whole.then(|| element(APPROVE, "Approve", "primary"));
        let elements = Vec::from_iter(approve.into_iter().chain([element(DENY, "Deny", "danger")]));
        blocks.extend((!is_whole).then(|| plain_section(TOO_LONG)));
        blocks.push(json!({ "type": "actions", "elements": elements }));
    }
    json!({ "text": title, "blocks": blocks, "parse": "none", "link_names": false })
}
