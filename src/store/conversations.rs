//! Reading runs' notes on their conversations, and finding a run by a digest.

use super::Error;
use super::index::{Tag, Window};
use super::tables::{DIGESTS, Key, NOTES, Rows, View};
use crate::domain::conversation::{Digest, Note};
use crate::domain::id::{Id, RunId};
use crate::domain::run::{Phase, Run};
use crate::domain::time::Timestamp;

/// Equal conversations have equal digests. Only this many of the newest are told apart.
const MOST_RUNS_OF_DIGEST: usize = 256;

pub(super) fn digest_key(digest: &Digest, run: RunId, number: u64) -> Key {
    Key::EMPTY.and_bytes(digest).and(run.ordinal()).and(number)
}

impl View {
    pub fn notes(
        &self,
        run: RunId,
    ) -> Result<impl Iterator<Item = Result<(u64, Note), Error>>, Error> {
        let rows = self.scan(NOTES, Key::of(run).prefix())?;
        Ok(rows.map(|row| row.map(|(key, note)| (key.last_number(), note))))
    }

    pub fn has_digest(&self, digest: &Digest) -> Result<bool, Error> {
        Ok(self.scan(DIGESTS, Key::EMPTY.and_bytes(digest).prefix())?.next().transpose()?.is_some())
    }

    /// The runs that have this digest, each with whether it has had no turn since.
    pub fn runs_of_digest(&self, digest: &Digest) -> Result<Vec<(RunId, bool)>, Error> {
        let rows = self.scan(DIGESTS, Key::EMPTY.and_bytes(digest).prefix())?;
        let with_standing = |row: Result<(Key, RunId), Error>| {
            let (key, run) = row?;
            let later = Key::of(run).and(key.last_number() + 1)..Key::of(run).prefix().end;
            for note in self.scan(NOTES, later)? {
                if matches!(note?.1, Note::Turn(_)) {
                    return Ok((run, false));
                }
            }
            Ok((run, true))
        };
        rows.rev().take(MOST_RUNS_OF_DIGEST).map(with_standing).collect()
    }

    /// The running runs that the gateway started and that have recorded nothing since `cutoff`, of
    /// which `is_wanted` says so.
    pub fn conversations_silent_since(
        &self,
        cutoff: Timestamp,
        is_wanted: impl Fn(&Run) -> bool,
    ) -> Result<Vec<RunId>, Error> {
        let (tags, mut wanted) = ([Tag::RunIn(Phase::Running), Tag::RunOfGateway], Vec::new());
        for ordinal in self.started_in(&tags, &(Timestamp::default()..cutoff), Window::ALL)?.items {
            let run = self.bare_run_at(ordinal)?;
            wanted.extend((run.updated_at <= cutoff && is_wanted(&run)).then_some(run.id));
        }
        Ok(wanted)
    }
}
