//! The protocol's headers. The stateless protocol repeats parts of a message in them, and a server
//! may act on either. So they are always written from the message as it was judged, never copied.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::domain::json::Json;
use crate::domain::json::raw::Raw;

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const LAST_EVENT: &str = "last-event-id";
/// The JSON-RPC error for headers that contradict their message.
pub const MISMATCH: i32 = -32020;
const FIRST_STATELESS_VERSION: &str = "2026-07-28";
const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// The version that a request of the stateless protocol states.
pub fn version_in(message: Raw) -> Option<String> {
    let meta = message.get("params").get("_meta");
    meta.get("io.modelcontextprotocol/protocolVersion").string().map(String::from)
}

pub fn is_stateless(version: Option<&str>) -> bool {
    version.is_some_and(|version| version >= FIRST_STATELESS_VERSION)
}

/// What every request of a session carries.
pub fn of_session(session: Option<HeaderValue>, version: Option<&str>) -> HeaderMap {
    let mut headers =
        HeaderMap::from_iter(session.map(|id| (HeaderName::from_static(SESSION), id)));
    version.into_iter().for_each(|version| add(&mut headers, VERSION, version));
    headers
}

/// Leaves out what no header can hold, which the server then misses.
pub fn add(headers: &mut HeaderMap, name: &str, value: &str) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        headers.insert(name, value);
    }
}

/// Adds the headers that repeat `message`. `stated_name` is the client's own `Mcp-Name`.
pub fn repeat(
    headers: &mut HeaderMap,
    message: Raw,
    stated_name: Option<&str>,
    schema: Option<&Json>,
) {
    let [method, params] = message.pick(["method", "params"]);
    let Some(method) = method.string() else { return };
    add(headers, METHOD, &method);
    name_of(&method, params, stated_name).into_iter().for_each(|name| add(headers, NAME, &name));
    let schema = schema.filter(|schema| schema.text().contains("x-mcp-header"));
    let mut pending =
        Vec::from_iter(schema.map(|schema| (Raw::of(schema), params.get("arguments"))));
    while let Some((schema, object)) = pending.pop() {
        for (name, property) in schema.get("properties").members() {
            let value = object.get(&name);
            if value.is_object() {
                pending.push((property, value));
            } else if let Some(header) = property.get("x-mcp-header").string()
                && value.present().is_some_and(|value| !value.is_list())
            {
                add(headers, &format!("mcp-param-{header}"), &encode(&value.text()));
            }
        }
    }
}

/// The first of a client's own headers that says something other than its message.
pub fn contradiction(
    message: Raw,
    method: Option<&str>,
    name: Option<&str>,
) -> Option<&'static str> {
    method.or(name)?;
    let [sent, params] = message.pick(["method", "params"]);
    if method.is_some_and(|method| !sent.is(method)) {
        return Some("Mcp-Method");
    }
    let is_true = |stated| {
        let own = sent.string().and_then(|sent| name_of(&sent, params, Some(stated)));
        own.is_some_and(|own| decode(&own) == decode(stated))
    };
    name.is_some_and(|stated| !is_true(stated)).then_some("Mcp-Name")
}

/// Encoded. An extension's method may be named by any of its parameters, so the client says which.
fn name_of(method: &str, params: Raw, stated: Option<&str>) -> Option<String> {
    let name = match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ if method.starts_with("tasks/") => params.get("taskId"),
        _ if method.starts_with("events/") => params.get("name"),
        _ => {
            let stated = decode(stated?)?;
            params.members().into_iter().find(|(_, value)| value.is(&stated))?.1
        }
    };
    Some(encode(&name.string()?))
}

fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    match is_plain && wrapped_in(text).is_none() {
        true => text.into(),
        false => format!("{}{}{}", ENCODED.0, STANDARD.encode(text), ENCODED.1),
    }
}

fn decode(value: &str) -> Option<String> {
    let Some(encoded) = wrapped_in(value) else { return Some(value.into()) };
    String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
}

fn wrapped_in(value: &str) -> Option<&str> {
    value.strip_prefix(ENCODED.0)?.strip_suffix(ENCODED.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn parsed(value: Value) -> Json {
        Json::parse(&value.to_string()).unwrap()
    }

    #[test]
    fn the_arguments_that_a_schema_marks_are_repeated_at_any_depth() {
        let marked = |header| json!({"x-mcp-header": header});
        let inner = json!({"properties": {"id": marked("Id"), "gone": marked("Gone")}});
        let schema = json!({"properties": {"a": marked("A"), "b": marked("B"), "c": inner}});
        let args = json!({"a": "é", "b": true, "c": {"id": 7, "gone": null}, "d": 1});
        let call =
            parsed(json!({"method": "tools/call", "params": {"name": "t", "arguments": args}}));
        let mut headers = HeaderMap::new();
        repeat(&mut headers, Raw::of(&call), Some("other"), Some(&parsed(schema)));
        let pairs = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        let wanted = json!({"mcp-method": "tools/call", "mcp-name": "t", "mcp-param-id": "7",
            "mcp-param-a": "=?base64?w6k=?=", "mcp-param-b": "true"});
        assert_eq!(Value::from_iter(pairs), wanted);
    }

    proptest! {
        #[test]
        fn a_name_passes_in_a_header_only_as_itself(
            name in r"(=\?base64\?)?[ a-c\né=]{0,4}(\?=)?",
            other in r"[ a-c\né=]{0,4}",
            method in "tools/call|prompts/get|acme/run",
        ) {
            let call = parsed(json!({"method": method, "params": {"name": name}}));
            let stated = |name: &str| contradiction(Raw::of(&call), Some(&method), Some(&encode(name)));
            prop_assert!(HeaderValue::try_from(encode(&name)).is_ok());
            prop_assert_eq!(stated(&name), None);
            prop_assert_eq!(stated(&other).is_none(), other == name);
        }
    }
}
