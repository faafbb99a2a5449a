//! The routes that pass. Stored responses, conversations and files are not among them, since under
//! one provider key they would show any agent's.

use percent_encoding::percent_decode_str;

use super::{Api, Protocol};

/// Where SDKs put their key. Gemini also takes it in the query.
pub const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// Headers that must not go upstream: they change the method, or mask the usage out of an answer.
pub const DROPPED_HEADERS: [&str; 4] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-goog-fieldmask"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Generate,
    Compact,
    Embed,
    CountTokens,
    Models,
}

impl Kind {
    pub fn is_metered(self) -> bool {
        matches!(self, Self::Generate | Self::Compact | Self::Embed)
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub kind: Kind,
    /// The path below the API's version, decoded.
    pub segments: Vec<String>,
    /// To send upstream. It holds no key.
    pub query: String,
    /// The key in the client's query.
    pub key: Option<String>,
    pub(super) protocol: Protocol,
    pub(super) api: Api,
}

impl Route {
    /// `path` may begin with a version, as in `v1/messages`.
    pub fn find(protocol: Protocol, method: &str, path: &str, query: &str) -> Option<Self> {
        let decoded = |segment| Some(percent_decode_str(segment).decode_utf8().ok()?.into_owned());
        let mut segments: Vec<String> =
            path.trim_matches('/').split('/').map(decoded).collect::<Option<_>>()?;
        if matches!(segments[0].as_str(), "v1" | "v1beta" | "v1alpha") {
            segments.remove(0);
        }
        let mut names = segments.iter().flat_map(|segment| segment.split(['/', '\\']));
        if names.any(|name| matches!(name, "" | "." | "..")) {
            return None;
        }
        let names = Vec::from_iter(segments.iter().map(String::as_str));
        let (api, kind) = match protocol {
            Protocol::Gemini => (Api::Gemini, gemini_kind(method, &names)?),
            Protocol::Anthropic => (Api::Anthropic, anthropic_kind(method, &names)?),
            // Local servers and routers speak Anthropic's API too.
            Protocol::Compatible if names.first() == Some(&"messages") => {
                (Api::Anthropic, anthropic_kind(method, &names)?)
            }
            _ => openai_kind(method, &names)?,
        };
        let (mut passed, mut key) = (form_urlencoded::Serializer::new(String::new()), None);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            // Google's other parameters can mask members of the answer, or change its format.
            let passes = api != Api::Gemini
                || matches!((&*name, &*value), ("alt", "sse") | ("pageSize" | "pageToken", _));
            if name == "key" {
                key = Some(value.into_owned());
            } else if passes {
                passed.append_pair(&name, &value);
            }
        }
        Some(Self { kind, segments, query: passed.finish(), key, protocol, api })
    }

    /// The model and the method in a Gemini path.
    pub(super) fn gemini_target(&self) -> Option<(&str, &str)> {
        self.segments.get(1).filter(|_| self.api == Api::Gemini)?.split_once(':')
    }
}

fn openai_kind(method: &str, path: &[&str]) -> Option<(Api, Kind)> {
    Some(match (method, path) {
        ("POST", ["chat", "completions"]) => (Api::Chat, Kind::Generate),
        ("POST", ["embeddings"]) => (Api::Chat, Kind::Embed),
        ("POST", ["responses"]) => (Api::Responses, Kind::Generate),
        ("POST", ["responses", "compact"]) => (Api::Responses, Kind::Compact),
        ("POST", ["responses", "input_tokens"]) => (Api::Responses, Kind::CountTokens),
        // A router's models have a slash in their names.
        ("GET", ["models"] | ["models", _] | ["models", _, _]) => (Api::Chat, Kind::Models),
        _ => return None,
    })
}

fn anthropic_kind(method: &str, path: &[&str]) -> Option<Kind> {
    Some(match (method, path) {
        ("POST", ["messages"]) => Kind::Generate,
        ("POST", ["messages", "count_tokens"]) => Kind::CountTokens,
        ("GET", ["models"] | ["models", _]) => Kind::Models,
        _ => return None,
    })
}

fn gemini_kind(method: &str, path: &[&str]) -> Option<Kind> {
    let is_model = |name: &str| !name.is_empty() && !name.contains([':', '/']);
    match (method, path) {
        ("GET", ["models"]) => Some(Kind::Models),
        ("GET", ["models", model]) if is_model(model) => Some(Kind::Models),
        ("POST", ["models", target]) => {
            match target.split_once(':').filter(|(model, _)| is_model(model))?.1 {
                "generateContent" | "streamGenerateContent" => Some(Kind::Generate),
                "embedContent" | "batchEmbedContents" => Some(Kind::Embed),
                "countTokens" => Some(Kind::CountTokens),
                _ => None,
            }
        }
        _ => None,
    }
}
