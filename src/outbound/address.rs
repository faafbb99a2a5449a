//! Where the server may be told to connect.
//!
//! Loopback and private addresses are fine: that is where receivers usually are. Link-local ones
//! are not, because cloud metadata services hand out credentials there, as a few do elsewhere.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Host;

const FORBIDDEN: &str = "must not be a link-local or cloud metadata address";
/// Of Alibaba Cloud, Azure and Oracle Cloud.
const METADATA_V4: [[u8; 4]; 3] = [[100, 100, 100, 200], [168, 63, 129, 16], [192, 0, 0, 192]];
/// Of EC2, EKS, Google Cloud, Oracle Cloud and Scaleway.
const METADATA_V6: [[u16; 8]; 5] = [
    [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254],
    [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23],
    [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254],
    [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe],
    [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42],
];

fn is_forbidden(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local() || METADATA_V4.contains(&address.octets()),
        IpAddr::V6(address) => {
            address.is_unicast_link_local()
                || METADATA_V6.contains(&address.segments())
                || carried_in(address).is_some_and(|inner| is_forbidden(inner.into()))
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn carried_in(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        _ => address.to_ipv4(),
    }
}

/// The error completes "the URL …".
pub fn parse_url(text: &str) -> Result<Url, String> {
    let url =
        Url::parse(text).map_err(|error| format!("must be an http or https URL ({error})"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must begin with http:// or https://".into());
    }
    let literal = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
    if literal.is_some_and(is_forbidden) {
        return Err(FORBIDDEN.into());
    }
    Ok(url)
}

/// For a host that is not part of a URL. The error completes "the host …".
pub fn check_host(host: &str) -> Result<(), String> {
    let address = match (host.parse::<IpAddr>(), Host::parse(host)) {
        (Ok(address), _) => address,
        (_, Ok(Host::Ipv4(address))) => address.into(),
        (_, Ok(Host::Domain(name))) if name.eq_ignore_ascii_case(host) => return Ok(()),
        _ => return Err("must be a host's name or address, with no scheme or port".into()),
    };
    (!is_forbidden(address)).then_some(()).ok_or_else(|| FORBIDDEN.into())
}

/// The addresses to connect to, all of them checked.
pub(super) async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, String> {
    let resolved =
        tokio::net::lookup_host((host, port)).await.map_err(|error| error.to_string())?;
    Ok(permitted(resolved)?)
}

fn permitted(resolved: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, &'static str> {
    let resolved: Vec<_> = resolved.collect();
    match resolved.iter().any(|address| is_forbidden(address.ip())) {
        true => Err("the host resolves to a link-local or cloud metadata address"),
        false => Ok(resolved),
    }
}

/// Checks the very addresses that are then connected to, so a name cannot change in between.
pub(super) struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve(name.as_str(), 0).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_and_metadata_addresses_are_refused_however_they_are_spelt() {
        let link_local = ["169.254.0.1", "0xa9fe0001", "2851995649", "[fe80::1]"];
        let carried = ["[::ffff:a9fe:1]", "[::a9fe:1]", "[64:ff9b::a9fe:1]", "[2002:a9fe:1::]"];
        let metadata = ["100.100.100.200", "168.63.129.16", "[fd00:ec2::23]", "[fd20:ce::254]"];
        for host in [link_local, carried, metadata].concat() {
            let refusal = parse_url(&format!("http://{host}/hook")).unwrap_err();
            assert_eq!(refusal, "must not be a link-local or cloud metadata address", "{host}");
            assert_eq!(check_host(host.trim_matches(['[', ']'])), Err(refusal), "{host}");
        }
    }

    #[test]
    fn loopback_private_and_public_hosts_are_accepted() {
        let near_misses = ["100.64.0.7", "[fd00::7]", "[64:ff9b::a00:7]", "[2002:a00:7::a9fe:1]"];
        let usual = ["127.0.0.1:9", "[::1]", "10.0.0.7", "localhost", "example.com"];
        for host in usual.into_iter().chain(near_misses) {
            assert!(parse_url(&format!("https://{host}/hook")).is_ok(), "{host}");
        }
    }

    #[test]
    fn a_bare_host_has_no_scheme_port_or_path() {
        for host in ["smtp.Example.com", "localhost", "10.0.0.7", "::1"] {
            assert_eq!(check_host(host), Ok(()), "{host}");
        }
        for host in ["", "smtp://example.com", "example.com:25", "example.com/a", "a b", "%61"] {
            assert!(check_host(host).is_err(), "{host}");
        }
    }

    #[test]
    fn only_http_urls_are_accepted() {
        for url in ["", "example.com/hook", "ftp://example.com", "file:///etc/hosts", "http://"] {
            assert!(parse_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_name_is_refused_if_any_of_its_addresses_is_link_local() {
        let resolved = |addresses: &[&str]| permitted(addresses.iter().map(|a| a.parse().unwrap()));
        assert!(resolved(&["10.0.0.7:0", "169.254.0.1:0"]).is_err());
        assert_eq!(resolved(&["10.0.0.7:0", "[::1]:0"]).unwrap().len(), 2);
    }
}
