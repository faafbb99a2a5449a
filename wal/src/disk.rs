//! What the log and the store need from a disk.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

/// One flat folder. A change to its names is durable only after [`Disk::sync_folder`].
pub trait Disk: Debug + Send + Sync + 'static {
    /// Makes an empty file, private to the user, replacing any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Fails with [`io::ErrorKind::NotFound`] if there is no such file.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Replaces `to` atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    fn sync_folder(&self) -> io::Result<()>;

    fn free_bytes(&self) -> io::Result<u64>;

    /// Writes a small file durably. After a crash it has the old contents or the new, never a part.
    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let unfinished = format!("{name}.new");
        let file = self.create(&unfinished)?;
        file.write_at(0, contents)?;
        file.sync()?;
        self.rename(&unfinished, name)?;
        self.sync_folder()
    }

    /// A number that no client can guess. A simulated disk draws it from its seed instead, so
    /// that a run repeats byte for byte.
    fn salt(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

/// A file whose contents and size are durable only after [`File::sync`]. Until then, each
/// 512-byte sector may reach the disk or not, but never in part.
pub trait File: Debug + Send + Sync + 'static {
    fn size(&self) -> io::Result<u64>;

    /// Fills `out`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Writes all of `data`, growing the file if need be.
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    /// Cuts the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}
