//! What is shown of a URL to those who may not read it whole.
//!
//! Services put tokens in a URL's user, path and query, and in its subdomain too.

use url::{Host, Url};

const HIDDEN: &str = "***";

/// Such as `https://***.slack.com/***`.
pub fn redacted_url(text: &str) -> String {
    let Ok(url) = Url::parse(text) else { return HIDDEN.into() };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}/{HIDDEN}", url.scheme(), redacted_host(&url))
}

/// Without its subdomains.
pub fn redacted_host(url: &Url) -> String {
    let Some(Host::Domain(domain)) = url.host() else {
        return url.host_str().unwrap_or_default().into();
    };
    match domain.trim_end_matches('.').rmatch_indices('.').nth(1) {
        Some((at, _)) => format!("{HIDDEN}{}", &domain[at..]),
        None => domain.into(),
    }
}

pub fn is_redacted(url: &str) -> bool {
    redacted_url(url) == url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scheme_the_domain_and_the_port_are_left() {
        for (url, shown) in [
            ("https://hooks.example.com/services/T0/token", "https://***.example.com/***"),
            ("https://token.m.example.net.", "https://***.example.net./***"),
            ("http://user:token@example.com:8080?key=token#token", "http://example.com:8080/***"),
            ("HTTP://token@10.0.0.7\\token", "http://10.0.0.7/***"),
            ("http://[::1]:9/a;token", "http://[::1]:9/***"),
            ("http://localhost", "http://localhost/***"),
        ] {
            assert_eq!(redacted_url(url), shown);
            assert!(is_redacted(shown) && !is_redacted(url), "{url}");
        }
    }
}
