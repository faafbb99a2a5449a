//! Folding runs' notes on their conversations. A turn changes its note, so a round writes it once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Round;
use crate::domain::conversation::Note;
use crate::domain::id::RunId;
use crate::store::Error;
use crate::store::conversations::digest_key;
use crate::store::tables::{DIGESTS, Key, NOTES, Rows};

/// By run and number. `None` for one that has been dropped.
pub(super) type PendingNotes = BTreeMap<(RunId, u64), Option<Arc<Note>>>;

impl Round<'_> {
    /// A note that changes never loses a digest.
    pub(super) fn close_notes(&mut self) -> Result<(), Error> {
        for ((run, number), note) in std::mem::take(&mut self.notes) {
            let key = Key::of(run).and(number);
            if let Some(note) = note {
                for digest in note.digests() {
                    self.writer.put(DIGESTS, &digest_key(digest, run, number), &run)?;
                }
                self.writer.put(NOTES, &key, &note)?;
            } else if let Some(note) = self.writer.get(NOTES, &key)? {
                self.delete_note(run, number, &note)?;
            }
        }
        Ok(())
    }

    pub(super) fn erase_notes(&mut self, run: RunId) -> Result<(), Error> {
        let notes = self.writer.scan(NOTES, Key::of(run).prefix())?;
        let notes = notes.collect::<Result<Vec<_>, _>>()?;
        notes.iter().try_for_each(|(key, note)| self.delete_note(run, key.last_number(), note))
    }

    fn delete_note(&mut self, run: RunId, number: u64, note: &Note) -> Result<(), Error> {
        for digest in note.digests() {
            self.writer.delete(DIGESTS, &digest_key(digest, run, number))?;
        }
        self.writer.delete(NOTES, &Key::of(run).and(number))
    }
}
