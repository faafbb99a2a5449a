//! How local commands find the server of a data folder: it keeps its address there, in a file that
//! it holds locked. Once it has gone any program may have the port, so an unlocked file says
//! nothing. If it ends TLS, a second line has its certificate, which need not name that address.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use crate::outbound::tls::Certificate;

const FILE: &str = "address";

/// The address stands until the file that is returned is closed. A full disk does not keep the
/// server from starting, since halts and reads still work on one.
pub fn announce(data_dir: &Path, address: SocketAddr, certificate: Option<&[u8]>) -> Option<File> {
    let write = || {
        let mut file = File::create(data_dir.join(FILE))?;
        writeln!(file, "{}", reachable(address))?;
        certificate.map_or(Ok(()), |own| writeln!(file, "{}", hex::encode(own)))?;
        file.lock().map(|()| file)
    };
    write().inspect_err(|error| tracing::warn!(%error, "local commands will need --key")).ok()
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

pub fn of_running_server(data_dir: &Path) -> Option<SocketAddr> {
    announced(data_dir)?.lines().next()?.parse().ok()
}

pub fn certificate_of_running_server(data_dir: &Path) -> Option<Certificate> {
    Some(hex::decode(announced(data_dir)?.lines().nth(1)?).ok()?.into())
}

fn announced(data_dir: &Path) -> Option<String> {
    let file = File::open(data_dir.join(FILE)).ok()?;
    let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    io::read_to_string(file).ok().filter(|_| is_held)
}
