//! A log whose frames are kept by another system, which several processes share.
//!
//! One of them writes, under a [`Lease`]. Its frames are those of a segment, each on its own.

use crate::frame::{FRAME_HEADER_BYTES, FrameHeader, Records};
use crate::log::State;
use crate::{Batch, Disk, Error, Lease, Log, Options, Seq};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BETWEEN_LEASE_CHECKS: Duration = Duration::from_millis(20);

/// Where the frames go.
pub trait Remote: Send + 'static {
    /// Returns once the frame of records `first..=last` is durable. After an error it may or may
    /// not be.
    fn commit(&mut self, first: Seq, last: Seq, frame: &[u8]) -> io::Result<()>;

    /// Called often while there is nothing to commit. An error stops the log.
    fn idle(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One writer's time with the log. A frame is valid only for the epoch that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub number: u64,
    /// Tells it from an epoch of the same number in another history.
    pub salt: u64,
}

/// Commits what the [`Log`] queues. When it stops, for any reason, the lease ends.
pub struct RemoteWriter {
    log: Log,
    epoch: Epoch,
    lease: Arc<Lease>,
    remote: Box<dyn Remote>,
}

/// Continues a remote log that ends at record `last`. Nothing is written to `disk`.
pub fn resume_remote(
    disk: Arc<dyn Disk>,
    last: Seq,
    epoch: Epoch,
    lease: Arc<Lease>,
    remote: impl Remote,
) -> (Log, RemoteWriter) {
    let options = Options { prefill: false, ..Options::default() };
    let log = Log::new(disk, &options, last, Vec::new(), Some(lease.clone()));
    (log.clone(), RemoteWriter { log, epoch, lease, remote: Box::new(remote) })
}

impl RemoteWriter {
    /// Commits batches until the log is closed or fails, or the lease passes.
    pub fn run(mut self, mut on_batch: impl FnMut(Batch)) -> Result<(), Error> {
        loop {
            self.log.wait_for_work(Some(BETWEEN_LEASE_CHECKS));
            self.log.segment_ended();
            let (batch, state) = self.log.take();
            if state == State::Failed {
                return Err(Error::Stopped);
            }
            if !self.lease.is_held() {
                return Err(Error::LeasePassed);
            }
            if let Some(mut batch) = batch {
                self.commit(&mut batch)?;
                self.log.0.synced.advance(batch.last());
                on_batch(batch);
            } else if state == State::Open {
                self.remote.idle().map_err(Error::Remote)?;
            }
            if state == State::Closed {
                return Ok(());
            }
        }
    }

    fn commit(&mut self, batch: &mut Batch) -> Result<(), Error> {
        assert_eq!(batch.first, self.log.synced() + 1, "a batch must follow the last one");
        let (started, Epoch { number, salt }) = (Instant::now(), self.epoch);
        let header = FrameHeader::batch(batch.first, batch.body()).encode(salt, number);
        batch.frame[..FRAME_HEADER_BYTES].copy_from_slice(&header);
        self.remote.commit(batch.first, batch.last(), &batch.frame).map_err(Error::Remote)?;
        batch.sync_time = started.elapsed();
        Ok(())
    }
}

impl Drop for RemoteWriter {
    fn drop(&mut self) {
        self.lease.end();
        self.log.fail();
    }
}

impl Batch {
    /// The batch in a remote frame, if that is whole, of this epoch, and begins at record `first`.
    pub fn from_frame(frame: Vec<u8>, epoch: Epoch, first: Seq) -> Option<Self> {
        let header = FrameHeader::decode(&frame, epoch.salt, epoch.number)?;
        let body = &frame[FRAME_HEADER_BYTES..];
        let count = Records(body).count_exactly().filter(|count| *count > 0)? as usize;
        let is_whole = header == FrameHeader::batch(first, body);
        is_whole.then_some(Self { frame, first, count, sync_time: Duration::ZERO })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failed;
    use crate::fake::FakeDisk;
    use std::pin::pin;
    use std::sync::mpsc;
    use std::task::{Context, Poll, Waker};

    const EPOCH: Epoch = Epoch { number: 3, salt: 77 };

    impl Remote for mpsc::Sender<Vec<u8>> {
        fn commit(&mut self, _: Seq, _: Seq, frame: &[u8]) -> io::Result<()> {
            self.send(frame.into()).map_err(io::Error::other)
        }
    }

    fn open() -> (Log, RemoteWriter, Arc<Lease>, mpsc::Receiver<Vec<u8>>) {
        let lease = Arc::new(Lease::until(Lease::now() + Duration::from_hours(1)));
        let ((sender, frames), disk) = (mpsc::channel(), Arc::new(FakeDisk::new(1)));
        let (log, writer) = resume_remote(disk, 9, EPOCH, lease.clone(), sender);
        (log, writer, lease, frames)
    }

    fn wait(log: &Log, seq: Seq) -> Poll<Result<(), Failed>> {
        pin!(log.wait(seq)).poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn no_answer_may_rest_on_the_log_once_the_lease_has_passed() {
        let (log, _writer, lease, _frames) = open();
        assert_eq!(wait(&log, 9), Poll::Ready(Ok(())));
        lease.end();
        assert_eq!(wait(&log, 9), Poll::Ready(Err(Failed)));
    }

    #[test]
    fn a_commit_that_fails_ends_the_lease() {
        let (log, writer, lease, frames) = open();
        drop(frames);
        log.append(b"lost");
        assert!(matches!(writer.run(drop), Err(Error::Remote(_))));
        assert_eq!((lease.is_held(), log.synced()), (false, 9));
    }

    #[test]
    fn a_frame_is_read_only_whole_and_in_its_own_place() {
        let (log, writer, _, frames) = open();
        log.append(b"spent");
        log.close();
        writer.run(drop).unwrap();
        let frame = frames.recv().unwrap();
        let batch = Batch::from_frame(frame.clone(), EPOCH, 10).unwrap();
        assert_eq!(Vec::from_iter(batch.records()), [(10, &b"spent"[..])]);

        assert!(Batch::from_frame(frame.clone(), EPOCH, 11).is_none());
        assert!(Batch::from_frame(frame.clone(), Epoch { number: 4, ..EPOCH }, 10).is_none());
        for at in 0..frame.len() {
            let mut flipped = frame.clone();
            flipped[at] ^= 1;
            assert!(Batch::from_frame(flipped, EPOCH, 10).is_none());
            assert!(Batch::from_frame(frame[..at].into(), EPOCH, 10).is_none());
        }
    }
}
