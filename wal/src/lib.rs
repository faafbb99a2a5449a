//! A write-ahead log: durable, ordered byte records with group commit.
//!
//! Any thread appends to the [`Log`] and waits for its record to be synced. One [`Writer`] takes
//! everything that is queued, writes it as one frame and syncs once. After a restart, [`inspect`]
//! checks the files and [`Recovery::resume`] replays them. With [`resume_remote`], the frames go
//! to another system in place of files.
//!
//! ```
//! use checkrein_wal::{Error, Options, fake::FakeDisk, inspect};
//! use std::sync::Arc;
//!
//! let disk = FakeDisk::new(7);
//! let recovery = inspect(Arc::new(disk.clone()), None)?;
//! let (log, mut writer) = recovery.resume(Options::default(), |_, _| Ok::<_, Error>(()))?;
//! let seq = log.append(b"spent 5 dollars");
//! writer.step()?;
//! assert_eq!(log.synced(), seq);
//!
//! assert_eq!(inspect(Arc::new(disk.lose_power()), None)?.last(), seq);
//! # Ok::<_, Error>(())
//! ```

mod batch;
mod disk;
mod error;
pub mod fake;
mod folder;
mod frame;
mod lease;
mod log;
mod recovery;
mod remote;
mod scan;
mod segment;
mod spare;
mod watermark;
mod writer;

pub use batch::Batch;
pub use disk::{Disk, File};
pub use error::{Error, Failed};
pub use folder::Folder;
pub use lease::Lease;
pub use log::Log;
pub use recovery::{Recovery, create, exists, inspect, remove};
pub use remote::{Epoch, Remote, RemoteWriter, resume_remote};
pub use writer::{Options, Writer};

/// A record's number. Records are numbered consecutively from 1.
pub type Seq = u64;
