//! The settings for people: their provider, and the mapping to roles.

use openidconnect::IssuerUrl;
use serde::Deserialize;
use url::Host;

use super::config::Config;
use crate::cli::Failure;
use crate::domain::agent::Secret;
use crate::domain::people::{Grant, Mapping};
use crate::outbound::oidc;

/// One table under `[people]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantSettings {
    role: String,
    #[serde(default)]
    addresses: Vec<String>,
    #[serde(default)]
    groups: Vec<String>,
    projects: Option<Vec<String>>,
}

impl GrantSettings {
    fn grant(&self) -> Result<Grant, String> {
        let role = Grant::ROLES.into_iter().find(|role| role.name() == self.role);
        let role = role.ok_or("`role` must be `admin`, `approver` or `viewer`")?;
        if self.addresses.is_empty() && self.groups.is_empty() {
            return Err("it needs `addresses` or `groups`".into());
        }
        let is_whole = |address: &&String| {
            let parts = address.split_once('@').filter(|_| !address.contains(['*', ' ']));
            parts.is_some_and(|(name, domain)| !name.is_empty() && !domain.is_empty())
        };
        if let Some(wrong) = self.addresses.iter().find(|address| !is_whole(address)) {
            return Err(format!("`{wrong}` is not one whole address; map a group to name many"));
        }
        let projects = self.projects.clone().unwrap_or_else(|| vec!["default".into()]);
        Ok(Grant { role, addresses: self.addresses.clone(), groups: self.groups.clone(), projects })
    }
}

impl Config {
    pub fn mapping(&self) -> Result<Mapping, Failure> {
        let grants = self.people.iter().map(|(name, settings)| {
            settings.grant().map_err(|why| format!("`people.{name}`: {why}"))
        });
        Ok(Mapping {
            issuer: self.oidc()?.map(|settings| settings.issuer.to_string()),
            session_lifetime: self.session_lifetime,
            group_lifetime: self.group_lifetime,
            grants: grants.collect::<Result<_, _>>()?,
        })
    }

    pub fn oidc(&self) -> Result<Option<oidc::Settings>, Failure> {
        if self.oidc_issuer.is_empty() != self.oidc_client_id.is_empty() {
            return Err(
                "`oidc_issuer` and `oidc_client_id` go together; set both or neither".into()
            );
        }
        if self.oidc_issuer.is_empty() {
            return Ok(None);
        }
        let issuer = IssuerUrl::new(self.oidc_issuer.clone()).ok().filter(is_private_enough);
        Ok(Some(oidc::Settings {
            issuer: issuer
                .ok_or("`oidc_issuer` must be an https URL, unless it is on this machine")?,
            client_id: self.oidc_client_id.clone(),
            client_secret: Some(Secret(self.oidc_client_secret.clone()))
                .filter(|own| !own.0.is_empty()),
            scopes: self.oidc_scopes.split_whitespace().map(Into::into).collect(),
            groups_claim: self.oidc_groups_claim.clone(),
        }))
    }
}

/// Whoever could change the provider's answers on their way could sign in as anyone.
fn is_private_enough(issuer: &IssuerUrl) -> bool {
    match (issuer.url().scheme(), issuer.url().host()) {
        ("https", _) => true,
        ("http", Some(Host::Domain(name))) => name == "localhost",
        ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_is_https_or_on_this_machine() {
        let passes = |url: &str| is_private_enough(&IssuerUrl::new(url.into()).unwrap());
        assert!(
            ["https://id.test/a", "http://localhost:1", "http://[::1]"].into_iter().all(passes)
        );
        assert!(!["http://id.test", "http://10.0.0.1", "ftp://localhost"].into_iter().any(passes));
    }
}
