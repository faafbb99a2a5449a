//! Small facts that an outbox must remember across a restart, each until a set time.

use serde::{Deserialize, Serialize};

use super::{Outbox, OutboxChange};
use crate::domain::delivery::{BudgetUse, Receiver};
use crate::domain::id::{ApprovalId, ChannelId, Id, ProjectId};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub project: ProjectId,
    pub key: MarkKey,
    pub until: Timestamp,
}

/// A hash of the fact. The words that are hashed here are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MarkKey(pub Fingerprint);

fn bytes(id: impl Id) -> [u8; 16] {
    id.bits().to_le_bytes()
}

impl MarkKey {
    /// The channel has been told that this budget is nearly or wholly used, in this period.
    pub(super) fn budget(channel: ChannelId, usage: &BudgetUse, is_exhausted: bool) -> Self {
        let amount = |cap: Option<u128>| cap.unwrap_or(u128::MAX).to_le_bytes();
        Self(fingerprint(&[
            b"budget",
            &bytes(channel),
            &bytes(usage.agent),
            &usage.subject.map(|(_, hash)| hash).unwrap_or_default(),
            &[usage.period as u8, is_exhausted.into()],
            &usage.bucket_start.millis().to_le_bytes(),
            &amount(usage.caps.tokens.map(u128::from)),
            &amount(usage.caps.usd.map(|cap| cap.units())),
        ]))
    }

    /// The channel has been told that this approval is about to expire.
    pub(super) fn reminded(channel: ChannelId, approval: ApprovalId, expiry: Timestamp) -> Self {
        let expiry = expiry.millis().to_le_bytes();
        Self(fingerprint(&[b"reminded", &bytes(channel), &bytes(approval), &expiry]))
    }

    /// The channel has a Slack message for this approval, which must follow its progress.
    pub(super) fn shown(channel: ChannelId, approval: ApprovalId) -> Self {
        Self(fingerprint(&[b"shown", &bytes(channel), &bytes(approval)]))
    }

    /// The receiver is new or changed, and has yet to hear of the approvals that were pending.
    pub fn behind(receiver: Receiver) -> Self {
        let id = match receiver {
            Receiver::Agent(id) => bytes(id),
            Receiver::Webhook(id) => bytes(id),
            Receiver::Channel(id) => bytes(id),
        };
        Self(fingerprint(&[b"behind", &id]))
    }

    /// A request with this signature has been acted on.
    pub fn request(signature: &[u8]) -> Self {
        Self(fingerprint(&[b"request", signature]))
    }
}

impl Outbox {
    /// For a mark that is already stored.
    pub fn load_mark(&mut self, mark: Mark) {
        self.marks.insert(mark.key, mark.until);
    }

    pub fn is_marked(&self, key: MarkKey) -> bool {
        self.marks.contains_key(&key)
    }

    /// `false` if it was marked already.
    pub fn mark(&mut self, key: MarkKey, until: Timestamp) -> bool {
        let is_new = !self.is_marked(key);
        if is_new {
            self.marks.insert(key, until);
            self.changes.push(OutboxChange::Marked(Mark { project: self.project, key, until }));
        }
        is_new
    }

    /// `false` if it was not marked.
    pub fn unmark(&mut self, key: MarkKey) -> bool {
        let was_marked = self.marks.remove(&key).is_some();
        self.changes.extend(was_marked.then_some(OutboxChange::Unmarked(key)));
        was_marked
    }
}
