//! Deriving, from data that an earlier format stored, the tables which that format lacked.
//!
//! It is done before any record is folded, in rounds that a crash does not undo.

use serde::{Deserialize, Serialize};

use super::{Durability, Fold, Round};
use crate::store::tables::{
    ATTEMPTS, EXTRACTIONS, Key, LABELS, OUTPUTS, POSITION, PROMPTS, RUNS, Rows, RunRow,
};
use crate::store::{Error, trace};

/// Steps, runs and extractions.
const ITEMS_PER_ROUND: u64 = 100_000;

/// What is next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::store) enum Backfill {
    #[default]
    NotBegun,
    Run {
        ordinal: u64,
        step: u64,
    },
    Extraction {
        ordinal: u64,
    },
    Done,
}

impl Fold {
    pub(in crate::store) fn backfill(&mut self) -> Result<(), Error> {
        let mut next = self.store.view()?.require(POSITION, &Key::EMPTY)?.backfill;
        while next != Backfill::Done {
            tracing::info!(?next, "indexing earlier data");
            next = self.store.write(Durability::Durable, |writer| {
                let (mut round, mut done) = (Round::new(writer)?, 0);
                while done < ITEMS_PER_ROUND && round.position.backfill != Backfill::Done {
                    done += 1 + round.backfill_next()?;
                }
                let next = round.position.backfill;
                round.finish().map(|_| next)
            })?;
        }
        Ok(())
    }
}

impl Round<'_> {
    /// Gives the number of steps that it read.
    fn backfill_next(&mut self) -> Result<u64, Error> {
        let from = |ordinal| Key::number(ordinal)..Key::EMPTY.prefix().end;
        let mut read = 0;
        self.position.backfill = match self.position.backfill {
            Backfill::NotBegun => Backfill::Run { ordinal: 0, step: 0 },
            Backfill::Run { ordinal, step } => {
                let found = self.writer.scan(RUNS, from(ordinal))?.next().transpose()?;
                match found.map(|(key, row)| (key.last_number(), row)) {
                    None => Backfill::Extraction { ordinal: 0 },
                    Some((ordinal, row)) => {
                        read = self.backfill_run(&row, step)?;
                        match read > 0 && step + read < row.run.trace_length {
                            true => Backfill::Run { ordinal, step: step + read },
                            false => Backfill::Run { ordinal: ordinal + 1, step: 0 },
                        }
                    }
                }
            }
            Backfill::Extraction { ordinal } => {
                let found = self.writer.scan(EXTRACTIONS, from(ordinal))?.next().transpose()?;
                match found {
                    None => Backfill::Done,
                    Some((key, extraction)) => {
                        for attempt in self.writer.all(ATTEMPTS, key.clone())? {
                            let Some(result) = &attempt.result else { continue };
                            let asked = (attempt.model.name.as_str(), attempt.started_at);
                            self.count_attempt(&extraction, asked, result)?;
                        }
                        let prompt = self.writer.require(PROMPTS, &key)?;
                        let output = self.writer.get(OUTPUTS, &key)?;
                        self.index_extraction(&extraction, Some(&prompt), output.as_ref())?;
                        Backfill::Extraction { ordinal: key.last_number() + 1 }
                    }
                }
            }
            Backfill::Done => Backfill::Done,
        };
        Ok(read)
    }

    /// One page of the run's steps, from index `first`. Gives how many that was.
    fn backfill_run(&mut self, row: &RunRow, first: u64) -> Result<u64, Error> {
        if first == 0 {
            self.index_run(&row.run, &self.writer.require(LABELS, &Key::of(row.run.id))?)?;
        }
        let steps = trace::read(&self.writer, row, first)?;
        for (index, step) in (first..).zip(&steps) {
            self.count_usage(&row.run, index, step);
            self.index_step(&row.run, index, step)?;
        }
        Ok(steps.len() as u64)
    }
}
