//! Lines in and out, without a thread in between.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::cli::terminal;

const MAX_LINE_BYTES: u64 = 64 << 20;
/// Past this many lines, whoever sends waits.
const QUEUED_LINES: usize = 8;

pub struct Inlet(BufReader<pipe::Receiver>);

impl Inlet {
    pub fn new(source: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&source, true)?;
        let source = pipe::Receiver::from_owned_fd_unchecked(source)?;
        Ok(Self(BufReader::with_capacity(64 << 10, source)))
    }

    pub fn stdin() -> io::Result<Self> {
        if let Some(stream) = as_stream(io::stdin().as_fd())? {
            return Self::new(stream);
        }
        let (reader, mut writer) = io::pipe()?;
        std::thread::spawn(move || io::copy(&mut io::stdin(), &mut writer));
        Self::new(reader.into())
    }

    /// With its line break. `None` is the end.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line).await {
            // A socket whose other end was closed with our lines unread.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            read => read?,
        };
        if line.len() as u64 > MAX_LINE_BYTES {
            return Err(io::Error::other("a message is larger than 64 MiB"));
        }
        line.extend(line.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}

/// A task of its own does the writing, so a sender that is cancelled never leaves half a line.
pub struct Outlet(mpsc::Sender<Option<Vec<u8>>>);

impl Outlet {
    pub fn new(sink: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&sink, true)?;
        let mut sink = pipe::Sender::from_owned_fd_unchecked(sink)?;
        Ok(Self::writing(async move |line| sink.write_all(&line).await.is_ok()))
    }

    pub fn stdout() -> io::Result<Self> {
        match as_stream(io::stdout().as_fd())? {
            Some(stream) => Self::new(stream),
            None => Ok(Self::writing(async |line| terminal::write(&line).is_ok())),
        }
    }

    fn writing(mut write: impl AsyncFnMut(Vec<u8>) -> bool + 'static) -> Self {
        let (sender, mut lines) = mpsc::channel(QUEUED_LINES);
        spawn_local(async move {
            while let Some(Some(line)) = lines.recv().await
                && write(line).await
            {}
        });
        Self(sender)
    }

    /// The line has its line break. If the reader has gone, the proxy is about to end anyway.
    pub async fn send(&self, line: impl Into<Vec<u8>>) {
        let _ = self.0.send(Some(line.into())).await;
    }

    /// Writes what is queued first.
    pub async fn close(&self) {
        let _ = self.0.send(None).await;
        self.closed().await;
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

/// A pipe or a socket, as clients give. A file cannot be polled, and a terminal is shared.
fn as_stream(standard: BorrowedFd) -> io::Result<Option<OwnedFd>> {
    let file = File::from(standard.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    Ok((kind.is_fifo() || kind.is_socket()).then(|| file.into()))
}
