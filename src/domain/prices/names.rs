//! The names that clouds, routers and frameworks give to models and providers.

use std::sync::LazyLock;

use genai_prices::Calculator;
use regex_automata::meta::Regex;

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

/// The end of a name that says only which release of a model it is, or how long its context is.
static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    let dates = "[0-9]{4}(?:-?[0-9]{2}){0,2}|[0-9]{2}-[0-9]{2}(?:[0-9]{2})?";
    let numbers = "0[0-9]{2}|v[0-9]+(?:[.][0-9]+)?|[0-9]+[km]";
    let words = "latest|preview|exp|beta|default|batch|instruct|customtools|native-audio";
    let one = format!(r"[-@:_\[](?:{dates}|{numbers}|{words})\]?|(?:-[0-9])?:[0-9]");
    Regex::new(&format!("(?:{one})*$")).expect("the pattern is valid")
});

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
    let (is_regional, is_gov) = (has_regional_host(provider), is_govcloud(model, provider));
    let (mut name, mut provider) = (without_resource_path(model), provider_id(data, provider));
    for _ in 0..=MAX_PREFIXES {
        if is_bedrocks(name) {
            // The data has Claude at the rates of other regions there.
            if !(is_gov && name.contains("anthropic.")) {
                add(Some("aws"), name, false);
            }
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

/// The name without any date or version at its end.
pub fn unversioned(name: &str) -> &str {
    &name[..VERSION.find(name).map_or(name.len(), |version| version.start())]
}

/// If the response names the model that was asked for: what it adds to that name, such as a date.
/// A response leaves out the route, the region and the speed.
pub(super) fn same_model<'a>(asked: &str, answered: &'a str) -> Option<&'a str> {
    let answered = answered.rsplit('/').next()?;
    let plain = |name: &str| {
        let name = name.to_lowercase();
        unversioned(name.strip_suffix("-fast").unwrap_or(&name)).replace('.', "-")
    };
    let more = answered.strip_prefix(asked.rsplit('/').next()?).unwrap_or_default();
    let (asked, answered) = (plain(asked), plain(answered));
    // Whatever is before the model's own name ends with a separator.
    let route = asked.strip_suffix(&answered)?;
    (!route.ends_with(char::is_alphanumeric)).then_some(more)
}

pub(super) fn is_govcloud(model: &str, provider: &str) -> bool {
    model.contains("us-gov") || provider.contains("us-gov")
}

pub(super) fn is_fine_tuned(name: &str) -> bool {
    name.starts_with("ft:") || name.contains(".ft-")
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
