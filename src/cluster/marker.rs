//! The file that makes a data folder a node's: the latest epoch that its store may hold records of.
//!
//! An epoch's salt exists in one history only. So a database that has this epoch, and has it up to
//! the store's last record, has all that the node has ever seen.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use wal::{Disk, Epoch};

use crate::domain::time::Timestamp;
use crate::store::{self, Error};

const FILE: &str = "epoch";

pub fn read(disk: &dyn Disk) -> Result<Option<Epoch>, Error> {
    let file = match disk.open(FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = vec![0; file.size()?.min(64) as usize];
    file.read_at(0, &mut bytes)?;
    let parse = || {
        let (number, salt) = str::from_utf8(&bytes).ok()?.trim().split_once(' ')?;
        Some(Epoch { number: number.parse().ok()?, salt: salt.parse().ok()? })
    };
    parse().map(Some).ok_or_else(|| Error::Damaged(format!("the file `{FILE}` is not two numbers")))
}

pub(super) fn write(disk: &dyn Disk, Epoch { number, salt }: Epoch) -> io::Result<()> {
    disk.replace(FILE, format!("{number} {salt}\n").as_bytes())
}

/// Makes a node's folder one that serves alone, or can move into an empty database.
pub fn detach(disk: &Arc<dyn Disk>, now: Timestamp) -> Result<(), Error> {
    read(&**disk)?.ok_or_else(|| io::Error::other("it is not the folder of a PostgreSQL node"))?;
    store::backup::restore_in_place(disk, now)?;
    disk.remove(FILE)?;
    Ok(disk.sync_folder()?)
}
