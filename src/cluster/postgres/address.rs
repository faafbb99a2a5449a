//! A `postgres://` URL, with libpq's meanings for its TLS parameters.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::outbound::client::root_cause;
use crate::outbound::tls::{Identity, Trust, read_certificates};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Short enough that no firewall forgets the connection that appends.
const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

/// The parameters that the driver leaves to us.
#[derive(Default)]
struct TlsParameters {
    mode: Option<String>,
    authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Address {
    /// No error repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err("must be a URL such as postgres://user:password@host/database".into());
        }
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut others) = (TlsParameters::default(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match name {
                "sslmode" => tls.mode = value,
                "sslrootcert" => tls.authorities = value,
                "sslcert" => tls.certificate = value,
                "sslkey" => tls.key = value,
                _ => others.push(pair),
            }
        }
        let rest = format!("{place}?{}", others.join("&"));
        let mut config: Config = rest.parse().map_err(|error| root_cause(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("names no host".into());
        }
        if config.get_application_name().is_none() {
            config.application_name("checkrein");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        // Only the primary will do, and in a fixed order a host that hangs would hide it for ever.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.load_balance_hosts(LoadBalanceHosts::Random).keepalives_idle(KEEPALIVE);
        let (mode, trust) = tls.mode_and_trust()?;
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(trust.client_config(tls.identity()?)?) })
    }

    /// This machine's address on the network that leads to the database. Nothing is sent.
    pub fn local_ip(&self) -> Option<IpAddr> {
        let Host::Tcp(host) = self.config.get_hosts().first()? else { return None };
        (host.as_str(), 5432).to_socket_addrs().ok()?.find_map(|database| {
            let socket = UdpSocket::bind(if database.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" });
            let local =
                socket.and_then(|own| own.connect(database).and_then(|()| own.local_addr()));
            Some(local.ok()?.ip())
        })
    }
}

impl TlsParameters {
    fn mode_and_trust(&self) -> Result<(SslMode, Trust), String> {
        let authorities = match self.authorities.as_deref() {
            None => None,
            Some("system") => Some(Trust::System),
            Some(file) => Some(Trust::Authorities(read_certificates(Path::new(file))?)),
        };
        Ok(match (self.mode.as_deref(), authorities) {
            (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
            (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, Trust::Anyone),
            (Some("require"), None) => (SslMode::Require, Trust::Anyone),
            (None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full"), trust) => {
                (SslMode::Require, trust.unwrap_or(Trust::System))
            }
            _ => return Err("`sslmode` must be disable, prefer, require or verify-full".into()),
        })
    }

    fn identity(&self) -> Result<Option<Identity>, String> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => {
                Identity::read(Path::new(certificate), Path::new(key)).map(Some)
            }
            (None, None) => Ok(None),
            _ => Err("`sslcert` and `sslkey` go together".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_list_hosts_and_ask_for_tls() {
        let url =
            "postgresql://app:p%40ss@a:1,b:2/rein?sslmode=require&options=-c%20search_path%3Dx";
        let config = Address::parse(url).unwrap().config;
        assert_eq!((config.get_ports(), config.get_password()), (&[1, 2][..], Some(&b"p@ss"[..])));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);
        assert_eq!(config.get_options(), Some("-c search_path=x"));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("mysql://app:hunter2@db/rein", "must be a URL"),
            ("postgres://app:hunter2@db:port/rein", "port"),
            ("postgres://app:hunter2@db/rein?sslmode=yes", "sslmode"),
            ("postgres://app:hunter2@db/rein?colour=red", "colour"),
            ("postgres://app:hunter2@db/rein?sslrootcert=missing.pem", "missing.pem"),
            ("postgres://app:hunter2@db/rein?sslcert=own.pem", "sslkey"),
        ] {
            let problem = Address::parse(url).err().unwrap();
            assert!(problem.contains(cause) && !problem.contains("hunter2"), "{problem}");
        }
    }
}
