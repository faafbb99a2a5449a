//! All that knows format 1, which is today's encoding without the field counts.
//!
//! Its bytes are upgraded by copying them along a frozen [`layout`] and putting the counts in. No
//! Rust type takes part, so today's types are free to grow and to be renamed.

mod layout;
mod migration;
#[cfg(test)]
mod tests;

use redb::ReadableTable;
use serde::de::DeserializeOwned;

pub(super) use self::migration::migrate;
use super::Error;
use super::codec::{self, Problem, Reader};
use super::tables::{CHUNKS, Rows, View};
use super::trace::Chunk;
use crate::domain::record::{Receipt, Record, Scope};

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Copy)]
enum Shape {
    /// An integer of varying length, or an enum whose variants hold nothing.
    Number,
    Bytes(usize),
    /// A length, and that many bytes.
    Text,
    Maybe(&'static Shape),
    List(&'static Shape),
    Tuple(&'static [Shape]),
    Struct(&'static [Shape]),
    Enum(&'static [Shape]),
}

impl Shape {
    fn upgrade(self, old: &[u8]) -> Result<Vec<u8>, Error> {
        let mut upgrade = Upgrade::new(old);
        upgrade.pass(self)?;
        upgrade.finish()
    }
}

struct Upgrade<'a> {
    reader: Reader<'a>,
    /// From the end of what `new` holds to the end of the input.
    uncopied: &'a [u8],
    new: Vec<u8>,
}

impl<'a> Upgrade<'a> {
    fn new(old: &'a [u8]) -> Self {
        Self { reader: Reader(old), uncopied: old, new: Vec::with_capacity(old.len() * 9 / 8 + 16) }
    }

    /// Moves past one value.
    fn pass(&mut self, shape: Shape) -> Result<(), Problem> {
        let reader = &mut self.reader;
        match shape {
            Shape::Number => reader.take::<u128>().map(drop),
            Shape::Bytes(count) => (0..count).try_for_each(|_| reader.take::<u8>().map(drop)),
            Shape::Text => reader.take::<&[u8]>().map(drop),
            Shape::Maybe(item) => {
                (0..u8::from(reader.take::<bool>()?)).try_for_each(|_| self.pass(*item))
            }
            Shape::List(item) => (0..reader.length()?).try_for_each(|_| self.pass(*item)),
            Shape::Tuple(items) => items.iter().try_for_each(|item| self.pass(*item)),
            Shape::Struct(fields) => {
                self.copy();
                codec::encode_onto(&mut self.new, &fields.len());
                self.pass(Shape::Tuple(fields))
            }
            Shape::Enum(variants) => match variants.get(reader.take::<usize>()?) {
                Some(variant) => self.pass(*variant),
                None => Err(Problem::damaged("format 1 has no such variant")),
            },
        }
    }

    fn copy(&mut self) {
        let (passed, rest) = self.uncopied.split_at(self.uncopied.len() - self.reader.0.len());
        self.new.extend_from_slice(passed);
        self.uncopied = rest;
    }

    fn finish(mut self) -> Result<Vec<u8>, Error> {
        self.copy();
        self.reader.finish()?;
        Ok(self.new)
    }
}

/// Reads a log record of any format. The log is never rewritten, so it can hold both: a format 1
/// record begins with its time, and a later one with its field count.
pub fn decode_record(bytes: &[u8]) -> Result<Record, Error> {
    match bytes.first() {
        Some(&first) if codec::begins_long_number(first) => {
            codec::decode(&layout::RECORD.upgrade(bytes)?)
        }
        _ => codec::decode(bytes),
    }
}

/// A receipt does not say what type its answer has, so the answer is upgraded only when a caller
/// asks for one: by the layout that fits both its bytes and that type exactly.
pub(super) fn decode_answer<Answer: DeserializeOwned>(receipt: &Receipt) -> Result<Answer, Error> {
    let shapes = match receipt.scope {
        Scope::Project(_) => layout::PROJECT_ANSWERS,
        Scope::Agent(_) => layout::AGENT_ANSWERS,
        Scope::Run(_) => layout::RUN_ANSWERS,
    };
    let decode = |shape: &Shape| codec::decode(&shape.upgrade(&receipt.answer).ok()?).ok();
    shapes.iter().find_map(decode).ok_or_else(|| Problem::damaged("a format 1 answer").into())
}

pub(super) fn table_name(number: usize) -> Option<&'static str> {
    layout::TABLES.get(number).map(|(name, _)| *name)
}

/// What a chunk holds stays as it is, since only its run can tell steps from changes.
pub(super) fn upgrade_row(table: u8, row: &[u8]) -> Result<Vec<u8>, Error> {
    let unknown = || Error::Damaged(format!("format 1 has no table {table}"));
    layout::TABLES.get(usize::from(table)).ok_or_else(unknown)?.1.upgrade(row)
}

/// A format 1 store, read as today's types.
pub(super) struct Tables<'a> {
    view: &'a View,
    in_chunks: Shape,
}

impl<'a> Tables<'a> {
    /// For every row but a chunk of changes.
    pub fn of_steps(view: &'a View) -> Self {
        Self { view, in_chunks: layout::STEP }
    }

    /// For every row but a chunk of steps.
    pub fn of_changes(view: &'a View) -> Self {
        Self { view, in_chunks: layout::TIMED_EXECUTION_CHANGE }
    }

    fn upgrade(&self, table: u8, row: &[u8]) -> Result<Vec<u8>, Error> {
        let row = upgrade_row(table, row)?;
        if table != CHUNKS.number {
            return Ok(row);
        }
        let chunk: Chunk = codec::decode(&row)?;
        let old = chunk.contents()?;
        let mut upgrade = Upgrade::new(&old);
        while !upgrade.reader.0.is_empty() {
            upgrade.pass(self.in_chunks)?;
        }
        Ok(codec::encode(&chunk.with_contents(&upgrade.finish()?)))
    }
}

impl Rows for Tables<'_> {
    fn table(
        &self,
        number: u8,
    ) -> Result<&impl ReadableTable<&'static [u8], &'static [u8]>, Error> {
        self.view.table(number)
    }

    fn decode<R: DeserializeOwned>(&self, table: u8, row: &[u8]) -> Result<R, Error> {
        codec::decode(&self.upgrade(table, row)?)
    }
}
