//! Runs' steps, in compressed chunks.
//!
//! Chunks are keyed in the order written, whichever run they belong to, so that a round only ever
//! appends to the table. Each points to its run's chunk before it. Every so often a run gets a
//! milestone, so that a reader can start in the middle without walking back from the end.
//!
//! ```text
//! milestone ──▶ chunk 7 ◀── chunk 12 ◀── chunk 31 ◀── the run's tail
//! ```

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pace::give_way;
use super::tables::{CHUNKS, Key, MILESTONES, Rows, RunRow, Span, Writer};
use super::{Error, codec};
use crate::domain::execution::{ExecutionChange, Ledger};
use crate::domain::run::Repricing;
use crate::domain::step::Step;
use crate::domain::time::Timestamp;

/// Steps are cut into a new chunk once they fill this much, uncompressed.
pub(super) const CHUNK_BYTES: usize = 64 << 10;
const LZ4_BEST_RATIO: usize = 255;
const BYTES_BETWEEN_MILESTONES: u64 = 256 << 10;
/// A tiny chunk still costs a lookup, so it counts as this much.
const LEAST_CHUNK_COST: u64 = 8 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub previous: Option<u64>,
    first_index: u64,
    #[serde(with = "serde_bytes")]
    compressed: Vec<u8>,
}

impl Chunk {
    fn new(previous: Option<u64>, first_index: u64, encoded: &[u8]) -> Self {
        Self { previous, first_index, compressed: lz4_flex::block::compress_prepend_size(encoded) }
    }

    pub fn contents(&self) -> Result<Vec<u8>, Error> {
        let damaged = |what: &str| Error::Damaged(format!("a chunk of a trace: {what}"));
        let declared = lz4_flex::block::uncompressed_size(&self.compressed);
        if declared.is_ok_and(|(size, rest)| size / LZ4_BEST_RATIO > rest.len()) {
            return Err(damaged("it claims more than it can hold"));
        }
        lz4_flex::block::decompress_size_prepended(&self.compressed)
            .map_err(|error| damaged(&error.to_string()))
    }

    pub fn with_contents(&self, encoded: &[u8]) -> Self {
        Self::new(self.previous, self.first_index, encoded)
    }

    /// Decodes a chunk without knowing which of its run's chains it is in.
    pub fn check(&self) -> Result<(), Error> {
        match self.contents()?.first() {
            Some(&first) if codec::begins_long_number(first) => {
                self.each(drop::<(Timestamp, ExecutionChange)>)
            }
            _ => self.each(drop::<Step>),
        }
    }

    fn each<T: DeserializeOwned>(&self, mut each: impl FnMut(T)) -> Result<(), Error> {
        let encoded = self.contents()?;
        let mut rest = encoded.as_slice();
        while !rest.is_empty() {
            give_way();
            each(codec::decode_front(&mut rest)?);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tail {
    chunk: Option<u64>,
    length: u64,
    since_milestone: u64,
}

/// Writes `encoded`, the steps that `row` has gained since its last chunk, as chunk `number`.
pub(super) fn append(
    writer: &mut Writer,
    row: &mut RunRow,
    number: u64,
    encoded: &[u8],
) -> Result<(), Error> {
    let tail = &mut row.tail;
    assert!(row.run.trace_length > tail.length, "a chunk must add steps to its trace");
    assert!(tail.chunk < Some(number), "chunks must be numbered in the order written");
    let chunk = Chunk::new(tail.chunk, tail.length, encoded);
    writer.put(CHUNKS, &Key::number(number), &chunk)?;
    (tail.chunk, tail.length) = (Some(number), row.run.trace_length);
    tail.since_milestone += LEAST_CHUNK_COST.max(encoded.len() as u64);
    if tail.since_milestone >= BYTES_BETWEEN_MILESTONES {
        tail.since_milestone = 0;
        writer.put(MILESTONES, &Key::of(row.run.id).and(tail.length), &number)?;
    }
    Ok(())
}

/// The steps from index `from` up to the next milestone. Empty only past the end of the trace.
pub(super) fn read(rows: &impl Rows, row: &RunRow, from: u64) -> Result<Vec<Step>, Error> {
    if from >= row.tail.length {
        return Ok(Vec::new());
    }
    let (end, last) = milestone_after(rows, row, from)?;
    let mut steps =
        Vec::with_capacity(end.saturating_sub(from).min(BYTES_BETWEEN_MILESTONES) as usize);
    for chunk in chain(rows, last, |chunk| chunk.first_index > from)? {
        let mut index = chunk.first_index;
        chunk.each(|step| {
            steps.extend((index >= from).then_some(step));
            index += 1;
        })?;
    }
    if steps.len() as u64 != end - from {
        return Err(Error::Damaged(format!("the trace of run {}: steps are missing", row.run.id)));
    }
    Ok(steps)
}

/// One step, for which it unpacks only one chunk.
pub(super) fn read_one(rows: &impl Rows, row: &RunRow, index: u64) -> Result<Step, Error> {
    let missing = || Error::Damaged(format!("the trace of run {} lacks step {index}", row.run.id));
    let last = milestone_after(rows, row, index)?.1;
    let chunks = chain(rows, last, |chunk| chunk.first_index > index)?;
    let chunk = chunks.first().filter(|_| index < row.tail.length).ok_or_else(missing)?;
    let encoded = chunk.contents()?;
    let mut rest = encoded.as_slice();
    for _ in chunk.first_index..index {
        codec::decode_front::<Step>(&mut rest)?;
    }
    codec::decode_front(&mut rest)
}

/// The end of the page that has step `index`, and that page's last chunk.
fn milestone_after(
    rows: &impl Rows,
    row: &RunRow,
    index: u64,
) -> Result<(u64, Option<u64>), Error> {
    let run = Key::of(row.run.id);
    let later = Span { start: run.clone().and(index + 1), end: run.prefix().end };
    Ok(match rows.scan(MILESTONES, later)?.next().transpose()? {
        Some((key, number)) => (key.last_number(), Some(number)),
        None => (row.tail.length, row.tail.chunk),
    })
}

/// Writes the chunks that hold these steps again. They are in order.
pub(super) fn reprice(
    writer: &mut Writer,
    row: &RunRow,
    mut steps: &[Repricing],
) -> Result<(), Error> {
    let Some(last) = steps.last() else { return Ok(()) };
    let mut next = milestone_after(writer, row, last.index)?.1;
    while let Some(key) = next.filter(|_| !steps.is_empty()).map(Key::number) {
        let chunk = writer.require(CHUNKS, &key)?;
        let inside;
        (steps, inside) =
            steps.split_at(steps.partition_point(|one| one.index < chunk.first_index));
        if !inside.is_empty() {
            let (mut index, mut inside) = (chunk.first_index, inside.iter().peekable());
            let mut encoded = Vec::new();
            chunk.each(|mut step: Step| {
                inside.next_if(|one| one.index == index).inspect(|one| one.apply(&mut step));
                codec::encode_onto(&mut encoded, &step);
                index += 1;
            })?;
            writer.put(CHUNKS, &key, &chunk.with_contents(&encoded))?;
        }
        next = chunk.previous;
    }
    Ok(())
}

/// Writes the chunks again that hold the real result or error of a redacted step.
pub(super) fn drop_real_outcomes(writer: &mut Writer, row: &RunRow) -> Result<(), Error> {
    let mut next = row.tail.chunk;
    while let Some(key) = next.map(Key::number) {
        let (chunk, mut encoded, mut has_changed) =
            (writer.require(CHUNKS, &key)?, Vec::new(), false);
        chunk.each(|mut step: Step| {
            has_changed |= step.report.hidden.as_mut().and_then(|own| own.real.take()).is_some();
            codec::encode_onto(&mut encoded, &step);
        })?;
        if has_changed {
            writer.put(CHUNKS, &key, &chunk.with_contents(&encoded))?;
        }
        next = chunk.previous;
    }
    Ok(())
}

/// An execution's changes are a second chain of chunks. It is only ever read whole.
pub(super) fn append_changes(
    writer: &mut Writer,
    row: &mut RunRow,
    number: u64,
    encoded: &[u8],
) -> Result<(), Error> {
    let chunk = Chunk::new(row.changes.replace(number), 0, encoded);
    writer.put(CHUNKS, &Key::number(number), &chunk)
}

pub(super) fn read_ledger(rows: &impl Rows, row: &RunRow) -> Result<Ledger, Error> {
    let mut ledger = Ledger::default();
    for chunk in chain(rows, row.changes, |_| true)? {
        chunk.each(|(at, change)| ledger.apply(&change, at))?;
    }
    Ok(ledger)
}

/// Oldest first: the chunks back from `last`, for as long as `go_on` says of each.
fn chain(
    rows: &impl Rows,
    last: Option<u64>,
    go_on: impl Fn(&Chunk) -> bool,
) -> Result<Vec<Chunk>, Error> {
    let (mut chunks, mut next) = (Vec::new(), last);
    while let Some(number) = next {
        let chunk = rows.require(CHUNKS, &Key::number(number))?;
        next = chunk.previous.filter(|_| go_on(&chunk));
        chunks.push(chunk);
    }
    chunks.reverse();
    Ok(chunks)
}

pub(super) fn erase(writer: &mut Writer, row: &RunRow) -> Result<(), Error> {
    for mut next in [row.tail.chunk, row.changes] {
        while let Some(key) = next.map(Key::number) {
            next = writer.require(CHUNKS, &key)?.previous;
            writer.delete(CHUNKS, &key)?;
        }
    }
    writer.delete_all(MILESTONES, Key::of(row.run.id))
}
