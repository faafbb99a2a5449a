//! Folding changes to the outbox.

use super::Round;
use super::forgetting::expiry_key;
use crate::domain::delivery::{Delivery, KEPT_AFTER_FINISHING};
use crate::domain::id::{Id, ProjectId};
use crate::domain::outbox::{MarkKey, OutboxChange};
use crate::store::Error;
use crate::store::index::Tag;
use crate::store::tables::{APPROVALS, CHANNELS, DELIVERIES, FORGET, Key, MARKS, Rows};

impl Round<'_> {
    pub(super) fn change_outbox(
        &mut self,
        project: ProjectId,
        change: OutboxChange,
    ) -> Result<(), Error> {
        match change {
            OutboxChange::ChannelSaved(channel) => {
                self.position.ordinals.observe(channel.id);
                self.writer.put(CHANNELS, &Key::of(channel.id), &channel)
            }
            OutboxChange::ChannelDeleted(id) => self.writer.delete(CHANNELS, &Key::of(id)),
            // A storm's tags stay the same as it grows.
            OutboxChange::Owed(delivery) => self.save_delivery(&[], &delivery),
            OutboxChange::Updated(delivery) => self.update_delivery(&delivery),
            OutboxChange::Marked(mark) => {
                let key = self.unmark(project, mark.key)?;
                self.writer.put(MARKS, &key, &mark)?;
                self.forget_at(mark.until, MARKS, &key)
            }
            OutboxChange::Unmarked(key) => self.unmark(project, key).map(drop),
        }
    }

    /// Gives the key of the row that it has deleted, if there was one.
    fn unmark(&mut self, project: ProjectId, MarkKey(hash): MarkKey) -> Result<Key, Error> {
        let key = Key::of(project).and_bytes(&hash);
        if let Some(mark) = self.writer.get(MARKS, &key)? {
            self.writer.delete(FORGET, &expiry_key(mark.until, MARKS, &key))?;
            self.writer.delete(MARKS, &key)?;
        }
        Ok(key)
    }

    pub(super) fn save_delivery(
        &mut self,
        tags_before: &[Tag],
        delivery: &Delivery,
    ) -> Result<(), Error> {
        let key = Key::of(delivery.id);
        self.position.ordinals.observe(delivery.id);
        let tags = Tag::of_delivery(delivery);
        self.tags.change(&self.writer, delivery.id.ordinal(), tags_before, &tags)?;
        self.writer.put(DELIVERIES, &key, delivery)?;
        delivery.forgotten_at().map_or(Ok(()), |at| self.forget_at(at, DELIVERIES, &key))
    }

    /// Its run may have been erased while it was being sent.
    pub(super) fn update_delivery(&mut self, delivery: &Delivery) -> Result<(), Error> {
        let Some(before) = self.writer.get(DELIVERIES, &Key::of(delivery.id))? else {
            return Ok(());
        };
        self.save_delivery(&Tag::of_delivery(&before), delivery)
    }

    /// Erases a delivery whose time has come, unless it has been sent again since, or is still
    /// needed to find its Slack message.
    pub(super) fn forget_delivery(&mut self, key: &Key) -> Result<(), Error> {
        let Some(delivery) = self.writer.get(DELIVERIES, key)? else { return Ok(()) };
        if delivery.forgotten_at().is_none_or(|at| at > self.now) {
            return Ok(());
        }
        if let Some(of) = delivery.posted().and(delivery.topic.approval())
            && let Some(approval) = self.writer.get(APPROVALS, &Key::of(of.id))?
            && (approval.progress.resolution)
                .is_none_or(|(at, _)| at.plus(KEPT_AFTER_FINISHING) > self.now)
        {
            return self.forget_at(self.now.plus(KEPT_AFTER_FINISHING), DELIVERIES, key);
        }
        self.erase_delivery(key)
    }

    pub(super) fn erase_delivery(&mut self, key: &Key) -> Result<(), Error> {
        let Some(delivery) = self.writer.get(DELIVERIES, key)? else { return Ok(()) };
        self.tags.change(&self.writer, delivery.id.ordinal(), &Tag::of_delivery(&delivery), &[])?;
        self.writer.delete(DELIVERIES, key)
    }
}
