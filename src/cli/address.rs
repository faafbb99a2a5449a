//! How local commands find the server of a data folder: it keeps its address there, in a file that
//! it holds locked. Once it has gone, any program may have the port, so an unlocked file says nothing.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use super::{Failure, about};

const FILE: &str = "address";

/// The address stands until the file that is returned is closed.
pub fn announce(data_dir: &Path, mut address: SocketAddr) -> Result<File, Failure> {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let path = data_dir.join(FILE);
    let mut file = File::create(&path).map_err(about(&path))?;
    // A full disk must not keep the server from starting: halts and reads still work on one.
    match writeln!(file, "{address}") {
        Ok(()) => file.lock().map_err(about(&path))?,
        Err(error) => tracing::warn!(%error, "local commands will need --url and --key"),
    }
    Ok(file)
}

pub fn of_running_server(data_dir: &Path) -> Option<SocketAddr> {
    let file = File::open(data_dir.join(FILE)).ok()?;
    let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    io::read_to_string(file).ok().filter(|_| is_held)?.trim().parse().ok()
}
