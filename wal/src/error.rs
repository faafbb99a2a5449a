use crate::Seq;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {file}: {source}")]
    Io { action: &'static str, file: String, source: io::Error },
    #[error("another process is using the data folder {}; stop it or choose another folder", path.display())]
    Locked { path: PathBuf },
    #[error("the log is damaged: {file} at offset {offset}: {problem}")]
    Corrupt { file: String, offset: u64, problem: &'static str },
    #[error(
        "{file} has log format {found}, newer than this build's {supported}; upgrade to read it"
    )]
    NewerFormat { file: String, found: u32, supported: u32 },
    #[error("the log is incomplete: {file} is missing")]
    MissingSegment { file: String },
    #[error("the log is missing: the store holds {folded} records, but there is no log file")]
    MissingLog { folded: Seq },
    #[error(
        "the log begins at record {first} in {file}, but the store ends at record {folded}: \
         a log file is missing, or the store is missing or older than the log"
    )]
    BeginsAfterStore { file: String, first: Seq, folded: Seq },
    #[error(
        "the log ends at record {last} ({file} at offset {offset}), but the store holds \
         {folded} records: the log is damaged or older than the store"
    )]
    EndsBeforeStore { file: String, offset: u64, last: Seq, folded: Seq },
    #[error("the folder already holds a log: {file}")]
    AlreadyExists { file: String },
    #[error("the log has stopped after a failure")]
    Stopped,
    #[error("the shared log cannot be written: {0}")]
    Remote(io::Error),
    #[error("the lease was not renewed in time")]
    LeasePassed,
}

/// The log stopped before it synced a record, or its lease has passed. The record may or may not
/// survive a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the log stopped before the record was synced")]
pub struct Failed;

/// How errors name the folder itself.
pub(crate) const FOLDER: &str = "the data folder";

pub(crate) trait Context<T> {
    /// Says what was being done, and to which file.
    fn context(self, action: &'static str, file: &str) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, file: &str) -> Result<T, Error> {
        self.map_err(|source| Error::Io { action, file: file.to_owned(), source })
    }
}
