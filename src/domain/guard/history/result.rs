//! A tool's result is the same whichever way it came.

use crate::domain::json::{Json, JsonStr};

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

/// The value that rules see. `None` if the result says that the call failed.
pub fn read_result(logged: &Json) -> Option<Json> {
    let result = unwrap_string(logged);
    let json = result.borrowed();
    if json.is_array() {
        return Some(sole_text(json).unwrap_or(result));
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
    let value = structured.map(|value| unwrap_structured(value.into()));
    Some(value.or_else(|| sole_text(content?)).unwrap_or(result))
}

/// A string that holds a JSON object or list is that value.
fn unwrap_string(json: &Json) -> Json {
    let inner = json.unwrapped().and_then(Result::ok);
    let inner = inner.filter(|inner| inner.borrowed().is_object() || inner.borrowed().is_array());
    inner.unwrap_or_else(|| json.clone())
}

/// Python's MCP servers give the string that a tool returned as `{"result": "…"}`.
fn unwrap_structured(value: Json) -> Json {
    let json = value.borrowed();
    let wrapped =
        json.sole_member("result").filter(|_| json.members().count() == 1).map(Json::from);
    match wrapped.map(|wrapped| (unwrap_string(&wrapped), wrapped)) {
        Some((inner, wrapped)) if inner != wrapped => inner,
        _ => unwrap_string(&value),
    }
}

/// The text of a list of content blocks, if it has just one block and that is text.
fn sole_text(blocks: JsonStr<'_>) -> Option<Json> {
    let mut blocks = blocks.elements();
    let block = blocks.next().filter(|_| blocks.next().is_none())?;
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
            json!([block]),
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
