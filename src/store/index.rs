//! Which rows carry which tag, as bitmaps over their ordinals.
//!
//! A filter is an AND of bitmaps, a total is a count of bits and a deep page is skipped a block
//! at a time, so no list reads a row that it does not return.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::tables::{INDEX, Key, Rows, Table, Writer};
use super::{Error, codec};
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::domain::audit::Action;
use crate::domain::delivery::{Delivery, DeliveryStatus};
use crate::domain::execution::ExecutionStatus;
use crate::domain::extraction::{self, Extraction};
use crate::domain::id::Id;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::run::{Phase, Run};
use crate::domain::time::Timestamp;

const WORDS: usize = 8;
pub(super) const BLOCK: u64 = WORDS as u64 * 64;

/// Numbers are the ordinals of projects, keys, agents and runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(Deserialize))]
pub(super) enum Tag {
    RunOfProject(u64),
    RunOfAgent(u64),
    RunIn(Phase),
    RunNamed(Fingerprint),
    ApprovalOfProject(u64),
    ApprovalOfAgent(u64),
    ApprovalOfRun(u64),
    ApprovalIn(ApprovalStatus),
    ApprovalOpen,
    DeliveryOfProject(u64),
    DeliveryOfAgent(u64),
    DeliveryOfRun(u64),
    DeliveryIn(DeliveryStatus),
    ReplayOfRun(u64),
    ExtractionOfProject(u64),
    ExtractionOfSchema(u64),
    ExtractionOfSlug(Fingerprint),
    ExtractionOfRun(u64),
    ExtractionIn(extraction::Status),
    ExecutionOfProject(u64),
    ExecutionOfAgent(u64),
    ExecutionIn(ExecutionStatus),
    ExecutionOwingFollowUp,
    ExecutionInSession(Fingerprint),
    ExecutionKeyed(Fingerprint),
    ExecutionSpawnedBy(u64),
    ExecutionAfter(u64),
    ApprovalGatingStep,
    RunOfSubject(Fingerprint),
    RunChildOf(u64),
    RunBelow(u64),
    /// Of runs and executions alike.
    RunOwnedBy(u64),
    ApprovalOwnedBy(u64),
    /// By a session that it was given or inherited, which is not an execution's own.
    RunInSession(Fingerprint),
    UnpricedInProject(u64),
    AuditOfProject(u64),
    AuditOfAction(Action),
    AuditOfAgent(u64),
    AuditBy(Fingerprint),
    AuditOfTarget(Fingerprint),
    DeliveryToChannel(u64),
    RunOfGateway,
}

impl Tag {
    pub fn given(tags: impl IntoIterator<Item = Option<Self>>) -> Vec<Self> {
        tags.into_iter().flatten().collect()
    }

    pub fn external_id(text: &str) -> Self {
        Self::RunNamed(fingerprint(&[text.as_bytes()]))
    }

    pub fn subject(text: &str) -> Self {
        Self::RunOfSubject(fingerprint(&[text.as_bytes()]))
    }

    pub fn session(text: &str) -> Self {
        Self::ExecutionInSession(fingerprint(&[text.as_bytes()]))
    }

    pub fn shared_session(text: &str) -> Self {
        Self::RunInSession(fingerprint(&[text.as_bytes()]))
    }

    pub fn idempotency_key(text: &str) -> Self {
        Self::ExecutionKeyed(fingerprint(&[text.as_bytes()]))
    }

    pub fn of_run(run: &Run) -> Vec<Self> {
        let (project, agent) = (run.project.ordinal(), run.agent.ordinal());
        let owner = run.owner.map(|key| Self::RunOwnedBy(key.ordinal()));
        let unpriced = run.has_unpriced_steps().then_some(Self::UnpricedInProject(project));
        let Some(execution) = &run.execution else {
            let (phase, shares) = (run.status.phase(), run.shares());
            let mut tags =
                vec![Self::RunOfProject(project), Self::RunOfAgent(agent), Self::RunIn(phase)];
            tags.extend(owner);
            tags.extend(shares.is_conversation.then_some(Self::RunOfGateway));
            tags.extend(shares.session.as_deref().map(Self::shared_session));
            tags.extend(shares.subject.as_deref().map(Self::subject));
            tags.extend(run.parent().map(|parent| Self::RunChildOf(parent.ordinal())));
            tags.extend(shares.ancestors.iter().map(|ancestor| Self::RunBelow(ancestor.ordinal())));
            tags.extend(unpriced);
            return tags;
        };
        Self::given([
            unpriced,
            Some(Self::ExecutionOfProject(project)),
            Some(Self::ExecutionOfAgent(agent)),
            owner,
            Some(Self::ExecutionIn(ExecutionStatus::of(run, execution))),
            run.shares().subject.as_deref().map(Self::subject),
            run.shares().session.as_deref().map(Self::shared_session),
            execution.owes_follow_up.then_some(Self::ExecutionOwingFollowUp),
            execution.session.as_deref().map(Self::session),
            execution.idempotency_key.as_deref().map(Self::idempotency_key),
            execution.spawned_by.map(|origin| Self::ExecutionSpawnedBy(origin.execution.ordinal())),
            execution.previous.map(|previous| Self::ExecutionAfter(previous.ordinal())),
        ])
    }

    pub fn of_approval(approval: &Approval) -> Vec<Self> {
        let mut tags = vec![
            Self::ApprovalOfProject(approval.project.ordinal()),
            Self::ApprovalOfAgent(approval.agent.ordinal()),
            Self::ApprovalOfRun(approval.run.ordinal()),
            Self::ApprovalIn(approval.status()),
        ];
        tags.extend(approval.step.map(|_| Self::ApprovalGatingStep));
        tags.extend(approval.is_open().then_some(Self::ApprovalOpen));
        tags
    }

    /// What each approval of this run carries besides its own tags.
    pub fn of_approvals_in(run: &Run) -> Option<Self> {
        run.owner.map(|key| Self::ApprovalOwnedBy(key.ordinal()))
    }

    pub fn of_delivery(delivery: &Delivery) -> Vec<Self> {
        Self::given([
            Some(Self::DeliveryOfProject(delivery.project.ordinal())),
            Some(Self::DeliveryIn(delivery.status())),
            delivery.topic.agent().map(|agent| Self::DeliveryOfAgent(agent.ordinal())),
            delivery.topic.run().map(|run| Self::DeliveryOfRun(run.ordinal())),
            delivery.channel.map(|channel| Self::DeliveryToChannel(channel.ordinal())),
        ])
    }

    pub fn slug(text: &str) -> Self {
        Self::ExtractionOfSlug(fingerprint(&[text.as_bytes()]))
    }

    pub fn of_extraction(extraction: &Extraction) -> Vec<Self> {
        let mut tags = vec![
            Self::ExtractionOfProject(extraction.project.ordinal()),
            Self::ExtractionOfSchema(extraction.schema.id.ordinal()),
            Self::slug(&extraction.schema.slug),
            Self::ExtractionIn(extraction.status()),
        ];
        tags.extend(extraction.run.map(|run| Self::ExtractionOfRun(run.ordinal())));
        tags
    }

    /// No tag's encoding begins another's, so this is a clean prefix.
    pub fn key(self) -> Key {
        let mut key = Key::EMPTY;
        codec::encode_onto(&mut key.0, &self);
        key
    }
}

/// One block of ordinals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bitmap(pub [u64; WORDS]);

impl Bitmap {
    pub fn set(&mut self, ordinal: u64, on: bool) {
        let (word, bit) = ((ordinal % BLOCK / 64) as usize, 1 << (ordinal % 64));
        self.0[word] = if on { self.0[word] | bit } else { self.0[word] & !bit };
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// Highest first.
    pub fn ordinals(self, block: u64) -> impl Iterator<Item = u64> {
        let is_set = move |bit: &u64| self.0[(bit / 64) as usize] >> (bit % 64) & 1 == 1;
        (0..BLOCK).rev().filter(is_set).map(move |bit| block * BLOCK + bit)
    }
}

/// One round's changes. Neighbouring ordinals share a row, so each is written once.
#[derive(Default)]
pub(super) struct Retagging(BTreeMap<Key, Bitmap>);

impl Retagging {
    pub fn change(
        &mut self,
        rows: &impl Rows,
        ordinal: u64,
        before: &[Tag],
        after: &[Tag],
    ) -> Result<(), Error> {
        let removed = before.iter().filter(|tag| !after.contains(tag)).map(|tag| (tag, false));
        let added = after.iter().filter(|tag| !before.contains(tag)).map(|tag| (tag, true));
        for (tag, on) in removed.chain(added) {
            let key = tag.key().and(ordinal / BLOCK);
            let mut bitmap = match self.0.get(&key) {
                Some(bitmap) => *bitmap,
                None => rows.get(INDEX, &key)?.unwrap_or_default(),
            };
            bitmap.set(ordinal, on);
            self.0.insert(key, bitmap);
        }
        Ok(())
    }

    pub fn flush(&mut self, writer: &mut Writer) -> Result<(), Error> {
        for (key, bitmap) in std::mem::take(&mut self.0) {
            match bitmap.count() {
                0 => writer.delete(INDEX, &key)?,
                _ => writer.put(INDEX, &key, &bitmap)?,
            }
        }
        Ok(())
    }
}

/// Which part of a list to return.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub skip: u64,
    pub take: u64,
}

impl Window {
    pub const ALL: Self = Self { skip: 0, take: u64::MAX };

    pub(super) fn of<T>(self, all: impl ExactSizeIterator<Item = T>) -> Page<T> {
        let total = all.len() as u64;
        Page { items: all.skip(self.skip as usize).take(self.take as usize).collect(), total }
    }
}

/// Newest first. `total` counts what lies outside the window too.
#[derive(Clone, Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub total: u64,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), total: 0 }
    }
}

impl Page<u64> {
    pub fn reversed(mut self) -> Self {
        self.items.reverse();
        self
    }

    pub(super) fn load<T>(self, row: impl Fn(Key) -> Result<T, Error>) -> Result<Page<T>, Error> {
        let items = self.items.into_iter().map(|ordinal| row(Key::number(ordinal)));
        Ok(Page { items: items.collect::<Result<_, _>>()?, total: self.total })
    }
}

/// The ordinals that carry every tag. Put the rarest tag first.
pub(super) fn select(rows: &impl Rows, tags: &[Tag], window: Window) -> Result<Page<u64>, Error> {
    select_narrowed(rows, tags, window, |_, bitmap| Ok(bitmap))
}

/// Whether any ordinal carries every tag.
pub(super) fn exists(rows: &impl Rows, [first, others @ ..]: &[Tag; 2]) -> Result<bool, Error> {
    for block in blocks(rows, *first, others)? {
        if block?.1.count() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether this ordinal carries every tag.
pub(super) fn has_all(rows: &impl Rows, tags: &[Tag], ordinal: u64) -> Result<bool, Error> {
    let block = ordinal / BLOCK;
    for tag in tags {
        let bitmap = rows.get(INDEX, &tag.key().and(block))?.unwrap_or_default();
        if !bitmap.ordinals(block).any(|tagged| tagged == ordinal) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Highest first: each block that has `first`, with the ordinals that have the `others` too.
fn blocks(
    rows: &impl Rows,
    first: Tag,
    others: &[Tag],
) -> Result<impl Iterator<Item = Result<(u64, Bitmap), Error>>, Error> {
    Ok(rows.scan(INDEX, first.key().prefix())?.rev().map(move |row| {
        let (key, mut bitmap) = row?;
        let block = key.last_number();
        for tag in others {
            let other = rows.get(INDEX, &tag.key().and(block))?.unwrap_or_default();
            bitmap.0 = std::array::from_fn(|word| bitmap.0[word] & other.0[word]);
        }
        Ok((block, bitmap))
    }))
}

/// For each block of ordinals, the earliest and the latest time among them.
type Times = Table<(Timestamp, Timestamp)>;

pub(super) fn note_time(
    writer: &mut Writer,
    times: Times,
    ordinal: u64,
    at: Timestamp,
) -> Result<(), Error> {
    let block = Key::number(ordinal / BLOCK);
    let (earliest, latest) = writer.get(times, &block)?.unwrap_or((at, at));
    writer.put(times, &block, &(earliest.min(at), latest.max(at)))
}

/// Narrows a block to the ordinals whose time is in `span`.
pub(super) fn within(
    rows: &impl Rows,
    span: &Range<Timestamp>,
    times: Times,
    time_of: impl Fn(u64) -> Result<Timestamp, Error>,
) -> impl Fn(u64, Bitmap) -> Result<Bitmap, Error> {
    move |block, mut bitmap| {
        if *span == (Timestamp::default()..Timestamp::MAX) {
            return Ok(bitmap);
        }
        // The clock may have jumped, so order says nothing; but most blocks lie wholly on one side
        // of each bound.
        let (earliest, latest) = rows.require(times, &Key::number(block))?;
        if latest < span.start || earliest >= span.end {
            return Ok(Bitmap::default());
        }
        if !span.contains(&earliest) || !span.contains(&latest) {
            for ordinal in bitmap.ordinals(block) {
                bitmap.set(ordinal, span.contains(&time_of(ordinal)?));
            }
        }
        Ok(bitmap)
    }
}

/// `narrow` may clear bits in each block before it is counted.
pub(super) fn select_narrowed(
    rows: &impl Rows,
    tags: &[Tag],
    window: Window,
    mut narrow: impl FnMut(u64, Bitmap) -> Result<Bitmap, Error>,
) -> Result<Page<u64>, Error> {
    let mut page = Page::default();
    let Some((first, others)) = tags.split_first() else { return Ok(page) };
    for block in blocks(rows, *first, others)? {
        let (block, bitmap) = block?;
        let bitmap = narrow(block, bitmap)?;
        let skip = window.skip.saturating_sub(page.total);
        let room = window.take - page.items.len() as u64;
        if skip < bitmap.count() && room > 0 {
            page.items.extend(bitmap.ordinals(block).skip(skip as usize).take(room as usize));
        }
        page.total += bitmap.count();
    }
    Ok(page)
}
