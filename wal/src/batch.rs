use crate::Seq;
use crate::frame::{self, FRAME_HEADER_BYTES, RECORD_PREFIX_BYTES, Records};
use std::time::Duration;

/// Records that share one write and one sync.
pub struct Batch {
    /// Room for a frame header, then the body, so that a record is copied only once.
    pub(crate) frame: Vec<u8>,
    pub(crate) first: Seq,
    pub(crate) count: usize,
    pub(crate) sync_time: Duration,
}

impl Batch {
    pub(crate) fn new(first: Seq, capacity: usize) -> Self {
        let mut frame = Vec::with_capacity(capacity);
        frame.resize(FRAME_HEADER_BYTES, 0);
        Self { frame, first, count: 0, sync_time: Duration::ZERO }
    }

    pub(crate) fn push(&mut self, record: &[u8]) {
        frame::push_record(&mut self.frame, record);
        self.count += 1;
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.frame[FRAME_HEADER_BYTES..]
    }

    pub fn records(&self) -> impl Iterator<Item = (Seq, &[u8])> {
        (self.first..).zip(Records(self.body()))
    }

    pub fn last(&self) -> Seq {
        self.first + self.count as u64 - 1
    }

    /// The records' lengths, summed.
    pub fn payload_bytes(&self) -> usize {
        self.body().len() - self.count * RECORD_PREFIX_BYTES
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// How long the disk took to write and sync the batch, a change of segment included.
    pub fn sync_time(&self) -> Duration {
        self.sync_time
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Batch({}..={})", self.first, self.last())
    }
}
