//! A provider as the operator describes it.

use reqwest::Url;
use reqwest::header::HeaderValue;
use serde::Deserialize;

use super::endpoint::Endpoint;
use super::{Projects, Protocol, Provider};
use crate::domain::agent::Secret;
use crate::domain::extraction::SchemaDraft;
use crate::outbound::address::parse_url;

/// `config.toml` explains each.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub protocol: Protocol,
    pub base_url: String,
    pub api_key: Option<Secret>,
    pub model: Option<String>,
    pub projects: Vec<String>,
    pub native_schema: bool,
    pub takes_output_limit: Option<bool>,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        let (base_url, api_key, model, projects) = Default::default();
        Self {
            protocol: Protocol::Compatible,
            base_url,
            api_key,
            model,
            projects,
            native_schema: true,
            takes_output_limit: None,
        }
    }
}

/// As in `OPENAI_API_KEY`.
pub fn variable_name(provider: &str, setting: &str) -> String {
    format!("{}_{setting}", provider.to_uppercase().replace('-', "_"))
}

impl ProviderSettings {
    /// No error repeats the key or the URL, which may hold one.
    pub(super) fn resolve(
        &self,
        name: &str,
        variable: &impl Fn(&str) -> Option<String>,
    ) -> Result<Provider, String> {
        if !SchemaDraft::is_slug(name) {
            return Err("a name may hold only a-z, 0-9, `_` and `-`".into());
        }
        let filled = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let lookup = |setting, googles: &str| {
            let own = variable(&variable_name(name, setting)).as_deref().and_then(filled);
            own.or_else(|| filled(&variable(googles).filter(|_| name == "gemini")?))
        };
        let key = lookup("API_KEY", "GOOGLE_API_KEY").or_else(|| filled(&self.api_key.as_ref()?.0));
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err("the key holds a control character; copy it again".into());
        }
        let base_url = lookup("BASE_URL", "GOOGLE_GEMINI_BASE_URL");
        let base_url = parse_url(base_url.as_ref().unwrap_or(&self.base_url))
            .map_err(|problem| format!("the base URL {problem}"))?;
        Ok(Provider {
            name: name.into(),
            default_model: self.model.as_deref().and_then(filled),
            // The backend of ChatGPT's subscriptions refuses a request that has one.
            takes_output_limit: self
                .takes_output_limit
                .unwrap_or(base_url.host_str() != Some("chatgpt.com")),
            endpoint: Endpoint {
                protocol: self.protocol,
                root: api_root(base_url, self.protocol),
                key: key.map(Secret),
                client: Default::default(),
            },
            projects: Projects::parse(&self.projects)?,
            native_schema: self.native_schema,
            rejected: Default::default(),
        })
    }
}

/// Vendors' SDKs disagree on whether a base URL ends in the version, so both ways are taken.
fn api_root(mut url: Url, protocol: Protocol) -> Url {
    let path = url.path().trim_end_matches('/');
    let version = match protocol {
        _ if path.ends_with("/v1") || path.ends_with("/v1beta") => "",
        Protocol::OpenAi | Protocol::Compatible if !path.is_empty() => "",
        Protocol::Gemini => "/v1beta",
        Protocol::Groq => "/openai/v1",
        _ => "/v1",
    };
    url.set_path(&format!("{path}{version}"));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_means_the_same_with_or_without_its_version() {
        for (protocol, given, root) in [
            (Protocol::Anthropic, "/", "/v1"),
            (Protocol::Anthropic, "/proxy/v1/", "/proxy/v1"),
            (Protocol::Groq, "", "/openai/v1"),
            (Protocol::Groq, "/openai/v1", "/openai/v1"),
            (Protocol::Gemini, "/proxy", "/proxy/v1beta"),
            (Protocol::Compatible, "", "/v1"),
            (Protocol::OpenAi, "/deployments/mine", "/deployments/mine"),
        ] {
            let url = Url::parse(&format!("http://localhost{given}")).unwrap();
            assert_eq!(api_root(url, protocol).path(), root);
        }
    }
}
