//! Reading a person's name, address and groups from an ID token, or from userinfo.

use openidconnect::core::{
    CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm,
};
use openidconnect::{AdditionalClaims, IdTokenClaims, UserInfoClaims};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::people::{Claims, ProviderAccount};

pub(super) type IdToken = openidconnect::IdToken<
    Others,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

/// The claims that the standard does not name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Others {
    #[serde(flatten)]
    all: Map<String, Value>,
}

impl AdditionalClaims for Others {}

impl Others {
    /// `claim` is a name, or else a path such as `realm_access.roles`. An empty one asks for none.
    fn groups(&self, claim: &str) -> Option<Vec<String>> {
        if claim.is_empty() {
            return Some(Vec::new());
        }
        let nested = || {
            let mut path = claim.split('.');
            let first = self.all.get(path.next()?)?;
            path.try_fold(first, |value, name| value.get(name))
        };
        match self.all.get(claim).or_else(nested)? {
            Value::String(only) => Some(vec![only.clone()]),
            Value::Array(all) => {
                Some(all.iter().filter_map(Value::as_str).map(Into::into).collect())
            }
            _ => None,
        }
    }
}

pub(super) struct Profile {
    name: Option<String>,
    /// With whether it is verified. They stay together, since that holds only of this address.
    address: Option<(String, Option<bool>)>,
    groups: Option<Vec<String>>,
}

/// The two kinds of claims have the same methods, and no trait for them.
macro_rules! profile {
    ($claims:ident, $groups_claim:ident) => {
        Profile {
            name: $claims.name().and_then(|name| name.get(None)).map(|name| name.to_string()),
            address: $claims.email().map(|address| (address.to_string(), $claims.email_verified())),
            groups: $claims.additional_claims().groups($groups_claim),
        }
    };
}

impl Profile {
    pub fn of_token(claims: &IdTokenClaims<Others, CoreGenderClaim>, groups_claim: &str) -> Self {
        profile!(claims, groups_claim)
    }

    pub fn of_user_info(
        claims: &UserInfoClaims<Others, CoreGenderClaim>,
        groups_claim: &str,
    ) -> Self {
        profile!(claims, groups_claim)
    }

    fn says_if_verified(&self) -> bool {
        matches!(self.address, Some((_, Some(_))))
    }

    pub fn is_complete(&self) -> bool {
        self.says_if_verified() && self.groups.is_some()
    }

    pub fn or(self, other: Self) -> Self {
        let address =
            if self.says_if_verified() { self.address } else { other.address.or(self.address) };
        Self { name: self.name.or(other.name), address, groups: self.groups.or(other.groups) }
    }

    pub fn into_claims(self, account: ProviderAccount) -> Claims {
        let is_verified = matches!(self.address, Some((_, Some(true))));
        let address = self.address.map(|(address, _)| address);
        Claims {
            account,
            name: self.name,
            address,
            is_verified,
            groups: self.groups.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_are_found_by_a_name_or_a_path() {
        let claims = json!({"https://acme.test/groups": ["a", 1], "realm": {"roles": "b"}, "n": 2});
        let claims: Others = serde_json::from_value(claims).unwrap();
        assert_eq!(claims.groups("https://acme.test/groups").unwrap(), ["a"]);
        assert_eq!(claims.groups("realm.roles").unwrap(), ["b"]);
        assert_eq!([claims.groups("n"), claims.groups("realm.none")], [None, None]);
    }
}
