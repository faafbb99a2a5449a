//! The names that clouds, routers and frameworks give to models and providers.

use genai_prices::Calculator;

/// What routers put before a model's name that says nothing about who serves it.
const ROUTES: [&str; 9] = [
    "converse",
    "gateway",
    "invoke",
    "litellm",
    "litellm_proxy",
    "openai-chat",
    "openai-responses",
    "responses",
    "vercel_ai_gateway",
];
/// Providers that have models whose names the data does not tell apart as theirs.
const LAST_TRIED: [&str; 3] = ["openai", "perplexity", "groq"];
const MAX_PREFIXES: u8 = 3;

/// A name to look for. With no provider, it is the model's maker's.
#[derive(Debug, PartialEq)]
pub(super) struct Candidate {
    pub provider: Option<String>,
    pub name: String,
    /// Whether it is served from one region, which the price found under this name leaves out.
    pub is_regional: bool,
}

/// The likeliest first. `model` and `provider` are in lower case.
pub(super) fn candidates(data: &Calculator, model: &str, provider: &str) -> Vec<Candidate> {
    let mut found = Vec::new();
    let mut add = |provider: Option<&str>, name: &str, is_regional| {
        found.push(Candidate {
            provider: provider.map(Into::into),
            name: name.into(),
            is_regional,
        });
    };
    let is_regional = has_regional_host(provider);
    let (mut name, mut provider) = (without_resource_path(model), provider_id(data, provider));
    for _ in 0..=MAX_PREFIXES {
        if is_bedrocks(name) {
            add(Some("aws"), name, false);
            if let Some((area, makers)) = name.split_once("anthropic.") {
                add(None, makers.strip_suffix("-v1:0").unwrap_or(makers), area != "global.");
            }
        }
        provider.iter().for_each(|provider| add(Some(provider), name, is_regional));
        // Vertex puts `@` before a snapshot's date.
        if let Some((undated, _)) = name.split_once('@').filter(|(name, _)| !name.is_empty()) {
            add(None, undated, is_regional);
        }
        add(None, name, is_regional);
        let Some((prefix, rest)) = name.split_once(['/', ':']) else { break };
        if !ROUTES.contains(&prefix) {
            // Any other prefix names an open model's author, and each host has its own price.
            let Some(named) = provider_id(data, prefix) else { break };
            provider = Some(named);
        }
        name = without_resource_path(rest);
    }
    if !name.contains('/') {
        LAST_TRIED.into_iter().for_each(|provider| add(Some(provider), name, is_regional));
    }
    found
}

/// The data's id for a provider, given by any of its names or by its API's URL.
pub(super) fn provider_id(data: &Calculator, given: &str) -> Option<String> {
    let find = |name, url| data.find_provider(name, url).ok().flatten().map(|own| own.id().into());
    if given.contains("://") {
        return find(None, Some(given));
    }
    // The AI SDK puts the API after a dot, as in `openai.chat`.
    let name = given.split('.').next().filter(|name| !name.is_empty())?;
    let name = if name.starts_with("azure") { "azure" } else { name };
    let plain = name.replace(['-', '_'], "");
    [name, &plain, plain.trim_end_matches("ai")].into_iter().find_map(|name| find(Some(name), None))
}

/// The model that a snapshot such as `name-20250514` or `name-2025-05-14` is of.
pub(super) fn undated(model: &str) -> Option<&str> {
    ["-00000000", "@00000000", "-0000-00-00"].into_iter().find_map(|shape| {
        let (name, date) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
        let shaped = date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        shaped.eq(shape.bytes()).then_some(name)
    })
}

/// Google's resource names and AWS's ARNs end with the model.
fn without_resource_path(name: &str) -> &str {
    let is_path =
        ["models/", "publishers/", "projects/", "arn:"].iter().any(|p| name.starts_with(p));
    name.rsplit('/').next().filter(|_| is_path).unwrap_or(name)
}

/// As in `us.anthropic.claude-…` or `amazon.nova-…`, and not `gpt-4.1`.
fn is_bedrocks(name: &str) -> bool {
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    name.split_once('.').is_some_and(|(first, _)| is_word(first))
}

/// Vertex and OpenAI charge more at an endpoint that keeps to one region.
fn has_regional_host(provider: &str) -> bool {
    let host = provider.split(['/', ':']).nth(3).unwrap_or_default();
    let ends = ["-aiplatform.googleapis.com", ".rep.googleapis.com", ".api.openai.com"];
    ends.iter().any(|end| host.ends_with(end)) && !host.starts_with("global-")
}
