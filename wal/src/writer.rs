//! The one place that writes records: take the queue, write, sync, release the waiters.

use crate::log::{Sealed, State};
use crate::segment::Segment;
use crate::{Batch, Error, Log};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

/// Long enough that a client's next request comes first, and need not queue behind a vouch.
const IDLE_BEFORE_VOUCH: Duration = Duration::from_millis(50);
/// A log that is hardly written would gain less from a spare segment than filling one costs.
const BATCHES_BEFORE_SPARE: u64 = 64;

#[derive(Clone, Debug)]
pub struct Options {
    /// A batch that would take a segment past this size starts the next one. It is never split.
    pub segment_bytes: u64,
    /// Whether to fill segments with zeros ahead of time, for quicker syncs.
    pub prefill: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, prefill: true }
    }
}

/// Writes what the [`Log`] queues. After any error, and when dropped, it fails the log: a write
/// or a sync that failed is never tried again.
#[derive(Debug)]
pub struct Writer {
    log: Log,
    options: Options,
    segment: Segment,
    prefilled: bool,
    owes_vouch: bool,
}

impl Writer {
    pub(crate) fn new(log: Log, segment: Segment, options: Options) -> Self {
        Self { log, options, segment, prefilled: false, owes_vouch: false }
    }

    /// Writes and syncs what is queued, if anything, and releases its waiters.
    pub fn step(&mut self) -> Result<Option<Batch>, Error> {
        self.end_segment_if_asked()?;
        let (mut batch, state) = self.log.take();
        if state == State::Failed {
            return Err(Error::Stopped);
        }
        if let Some(batch) = &mut batch {
            self.write(batch).inspect_err(|_| self.log.fail())?;
            self.log.0.synced.advance(batch.last());
        }
        if state == State::Closed {
            self.log.0.synced.stop();
        }
        Ok(batch)
    }

    /// Records that the last batch was synced, so that damage to it cannot pass for a torn tail.
    pub fn vouch(&mut self) -> Result<(), Error> {
        if self.log.state() == State::Failed {
            return Err(Error::Stopped);
        }
        if std::mem::take(&mut self.owes_vouch) {
            self.segment.vouch(self.log.synced() + 1).inspect_err(|_| self.log.fail())?;
        }
        Ok(())
    }

    /// Steps until the log is closed or fails. `on_batch` delays the next batch, so keep it short.
    pub fn run(mut self, on_batch: impl FnMut(Batch)) -> Result<(), Error> {
        let log = self.log.clone();
        let outcome = thread::scope(|scope| {
            let (want_spare, wishes) = mpsc::sync_channel(1);
            // Without this thread the log is only slower.
            let _ = thread::Builder::new()
                .name("wal-spare".into())
                .spawn_scoped(scope, || prepare_spares(&log, wishes));
            self.serve(want_spare, on_batch)
        });
        log.0.spare.discard();
        outcome
    }

    fn serve(
        &mut self,
        want_spare: SyncSender<()>,
        mut on_batch: impl FnMut(Batch),
    ) -> Result<(), Error> {
        let (mut asked_during, mut batches) = (None, 0);
        loop {
            if !self.log.wait_for_work(self.owes_vouch.then_some(IDLE_BEFORE_VOUCH)) {
                self.vouch()?;
                continue;
            }
            if self.end_segment_if_asked()? {
                continue;
            }
            // There was work but no batch, so the log is closed and drained.
            let Some(batch) = self.step()? else { return self.vouch() };
            on_batch(batch);
            batches += 1;
            let number = self.segment.header.number;
            if batches >= BATCHES_BEFORE_SPARE && asked_during.replace(number) != Some(number) {
                let _ = want_spare.try_send(());
            }
        }
    }

    fn write(&mut self, batch: &mut Batch) -> Result<(), Error> {
        assert_eq!(batch.first, self.log.synced() + 1, "a batch must follow the last one");
        let started = Instant::now();
        let full = self.segment.end + batch.frame.len() as u64 > self.options.segment_bytes;
        let could_be_quicker = !self.prefilled && self.log.0.spare.is_ready();
        if (full || could_be_quicker) && !self.segment.is_empty() {
            self.change_segment()?;
        }
        self.segment.append_batch(batch)?;
        self.owes_vouch = true;
        batch.sync_time = started.elapsed();
        Ok(())
    }

    /// Gives whether it was asked.
    fn end_segment_if_asked(&mut self) -> Result<bool, Error> {
        if !self.log.is_ending_segment() {
            return Ok(false);
        }
        if self.log.state() == State::Failed {
            return Err(Error::Stopped);
        }
        if !self.segment.is_empty() {
            self.change_segment().inspect_err(|_| self.log.fail())?;
            // The seal vouches for the last batch.
            self.owes_vouch = false;
        }
        self.log.segment_ended();
        Ok(true)
    }

    fn change_segment(&mut self) -> Result<(), Error> {
        let shared = &self.log.0;
        let (number, last) = (self.segment.header.number, self.log.synced());
        let spare = shared.spare.adopt(number + 1, last + 1);
        self.prefilled = spare.is_some();
        let next = spare.unwrap_or_else(|| Segment::create(&*shared.disk, number + 1, last + 1))?;
        std::mem::replace(&mut self.segment, next).seal(last + 1)?;
        shared.sealed.lock().push(Sealed { number, last });
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.log.fail();
    }
}

fn prepare_spares(log: &Log, wishes: Receiver<()>) {
    for () in wishes {
        // After an error, the next segment grows as it is written and asks again.
        while log.prepare().unwrap_or(false) {}
    }
}
