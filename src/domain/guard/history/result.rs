//! A tool's result is the same whichever way it came.

use crate::domain::json::{Document, Json, JsonStr, canonical};

/// The members of an MCP result, as the protocol and its Python SDK spell them.
const MCP_MEMBERS: [&str; 9] = [
    "content",
    "structuredContent",
    "structured_content",
    "isError",
    "is_error",
    "resultType",
    "result_type",
    "_meta",
    "meta",
];

const TEXT_BLOCK_MEMBERS: [&str; 6] = ["type", "text", "annotations", "id", "_meta", "meta"];
/// The types of content block that hold no text for a rule to read.
const MEDIA: [&str; 6] = ["image", "image_url", "audio", "file", "resource", "resource_link"];
const MOST_ENCODINGS: usize = 3;

/// The value that rules see. `None` if the result says that the call failed.
pub fn read_result(logged: &Json) -> Option<Json> {
    let result = unwrap_string(logged);
    let json = result.borrowed();
    if json.is_array() {
        return Some(sole_text(json).unwrap_or(result));
    }
    if json.members().all(|(name, _)| TEXT_BLOCK_MEMBERS.contains(&&*name)) {
        return Some(text_of(json).filter(is_structured).unwrap_or(result));
    }
    let is_mcp = json.members().all(|(name, _)| MCP_MEMBERS.contains(&&*name));
    let member = |names: [&str; 2]| {
        names.into_iter().filter_map(|name| json.sole_member(name)).find(|own| own.text() != "null")
    };
    let content = json.sole_member("content").filter(|content| content.is_array());
    let structured = member(["structuredContent", "structured_content"]);
    if !is_mcp || (content.is_none() && structured.is_none()) {
        return Some(result);
    }
    if member(["isError", "is_error"]).is_some_and(|flag| flag.text() == "true") {
        return None;
    }
    let text = || sole_text(content?);
    Some(
        structured
            .map_or_else(text, |own| Some(unwrap_structured(own.into(), text)))
            .unwrap_or(result),
    )
}

fn is_structured(json: &Json) -> bool {
    json.borrowed().is_object() || json.borrowed().is_array()
}

/// A string that holds a JSON object or list is that value.
fn unwrap_string(json: &Json) -> Json {
    let decodings = std::iter::successors(Some(json.clone()), |outer| outer.unwrapped()?.ok());
    decodings.take(1 + MOST_ENCODINGS).find(is_structured).unwrap_or_else(|| json.clone())
}

/// Python's MCP servers may wrap what a tool returned as `{"result": …}`. Their text does not.
fn unwrap_structured(value: Json, text: impl Fn() -> Option<Json>) -> Json {
    let json = value.borrowed();
    let wrapped =
        json.sole_member("result").filter(|_| json.members().count() == 1).map(Json::from);
    let spelling = |json: &Json| Document::read(json).ok().map(|own| canonical(own.root()));
    let is_text = |inner: &Json| text().is_some_and(|text| spelling(&text) == spelling(inner));
    match wrapped.map(|wrapped| (unwrap_string(&wrapped), wrapped)) {
        Some((inner, wrapped)) if inner != wrapped => inner,
        Some((inner, _)) if inner.borrowed().is_object() && is_text(&inner) => inner,
        _ => unwrap_string(&value),
    }
}

/// The text of a list of content blocks, if just one is text and the rest are media.
fn sole_text(blocks: JsonStr<'_>) -> Option<Json> {
    let is_media = |block: &JsonStr| {
        block.sole_member("type").is_some_and(|kind| MEDIA.contains(&kind.text().trim_matches('"')))
    };
    let mut blocks = blocks.elements().filter(|block| !is_media(block));
    text_of(blocks.next().filter(|_| blocks.next().is_none())?)
}

fn text_of(block: JsonStr<'_>) -> Option<Json> {
    let text = block.sole_member("text").filter(|text| text.text().starts_with('"'))?;
    (block.sole_member("type")?.text() == r#""text""#).then(|| unwrap_string(&text.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(logged: &Value) -> Option<Value> {
        read_result(&logged.clone().into()).map(|json| json.text().parse().unwrap())
    }

    #[test]
    fn a_result_is_the_same_however_it_is_wrapped() {
        let paid = json!({"status": "paid"});
        let block = json!({"type": "text", "text": format!(" {paid:#}\n")});
        let mcp = json!({"content": [block], "isError": false, "structuredContent": null});
        for logged in [
            paid.clone(),
            json!(paid.to_string()),
            json!(json!(paid.to_string()).to_string()),
            block.clone(),
            json!([block]),
            json!({"content": [{"type": "image", "data": "AA=="}, block]}),
            json!({"content": [block], "structuredContent": {"result": paid}}),
            json!(mcp.to_string()),
            mcp,
            json!({"content": [{"type": "text", "text": "ok"}], "structuredContent": paid}),
            json!({"content": [], "structured_content": paid, "is_error": false}),
            json!({"content": [block], "structuredContent": {"result": paid.to_string()}}),
        ] {
            assert_eq!(read(&logged), Some(paid.clone()), "{logged}");
        }
    }

    #[test]
    fn what_only_resembles_a_wrapper_stays_as_it_is() {
        let block = json!({"type": "text", "text": "{}"});
        for logged in [
            json!("12"),
            json!("{broken"),
            json!({}),
            json!({"content": "text"}),
            json!({"type": "text", "text": "a note"}),
            json!({"content": [block], "title": "a page"}),
            json!({"content": [block, block]}),
            json!([{"type": "image", "text": "{}"}]),
        ] {
            assert_eq!(read(&logged), Some(logged.clone()));
        }
    }

    #[test]
    fn an_mcp_error_is_no_result() {
        assert_eq!(read(&json!({"content": [], "isError": true})), None);
    }
}
