//! Tools and calls that many tests use.

use std::path::Path;

use serde_json::{Value, json};

pub const REFUND: &str = "issue_refund";

/// The arguments of a refund.
pub fn refund(amount: impl Into<Value>) -> Value {
    json!({"order_id": "o_991", "amount_usd": amount.into()})
}

/// The refund tool, with `fields` added to it or replacing its own.
pub fn refund_tool(fields: Value) -> Value {
    let args_schema = json!({
        "type": "object",
        "required": ["order_id", "amount_usd"],
        "properties": {"order_id": {"type": "string"}, "amount_usd": {"type": "number"}},
        "additionalProperties": false,
    });
    merged(json!({"name": REFUND, "args_schema": args_schema}), fields)
}

/// A policy that caps a refund.
pub fn refund_cap(limit: u64) -> Value {
    json!({"max_value": {"field": "amount_usd", "limit": limit}})
}

/// A policy that counts calls by the month, whose end a test is least likely to meet.
pub fn rate_limit(max: u64) -> Value {
    json!({"rate_limit": {"max": max, "period": "monthly"}})
}

/// An agent whose only tool is the refund, with these fields.
pub fn refunding(tool_fields: Value) -> Value {
    json!({"tools": [refund_tool(tool_fields)]})
}

/// An agent with these fields, every refund of which needs a person.
pub fn supervised(agent_fields: Value) -> Value {
    merged(refunding(json!({"requires_approval": true})), agent_fields)
}

pub fn merged(mut object: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("{fields} is not an object") };
    object.as_object_mut().expect("an object").extend(fields);
    object
}

/// A file by its path from the root of the repository.
#[track_caller]
pub fn read_file(path: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A policy that caps the sum of refunds over `period`.
pub fn refund_total(limit: u64, period: &str) -> Value {
    json!({"max_total": {"field": "amount_usd", "limit": limit, "period": period}})
}

/// An agent whose runs share so many dollars a month.
pub fn monthly_usd(max_usd: f64) -> Value {
    json!({"budgets": [{"period": "monthly", "max_usd": max_usd}]})
}
