//! An agent's settings for the gateway. A default is stored as absent, so that a config which is
//! read and sent back is no change.

use std::time::Duration;

use serde_json::{Value, json};

use crate::domain::conversation::{GatewayLists, GatewaySettings};
use crate::domain::json::string_lossy;
use crate::http::fields::{Field, LONGEST_NAME, Parsed};
use crate::http::openapi::kind;

const MOST_GLOBS: usize = 100;
const LONGEST_WAIT_SECONDS: f64 = 3600.0;

pub fn globs_schema(meaning: &str) -> Value {
    let glob = json!({"type": "string", "minLength": 1, "maxLength": LONGEST_NAME});
    kind::described(kind::list_up_to(MOST_GLOBS, glob), &format!("{meaning} Each is a glob."))
}

pub fn wait_schema() -> Value {
    json!({"type": "number", "minimum": 0, "maximum": LONGEST_WAIT_SECONDS})
}

pub fn read_globs(field: Field) -> Parsed<Option<Vec<String>>> {
    let Some(items) = field.list(MOST_GLOBS)? else { return Ok(None) };
    let globs = items.iter().map(|item| {
        let glob = string_lossy(item.text())?;
        (1..=LONGEST_NAME).contains(&glob.len()).then(|| glob.into_owned())
    });
    let expected = format!("a list of globs of 1 to {LONGEST_NAME} bytes");
    let globs: Option<Vec<_>> = field.expect(expected, |_| globs.collect())?;
    GatewayLists::compile_list(globs.as_deref().unwrap_or_default())
        .map_err(|why| field.invalid(why))?;
    Ok(globs)
}

pub fn read_output_limit(field: Field) -> Parsed<Option<u64>> {
    match field.count()? {
        Some(0) => Err(field.invalid("must be at least 1")),
        limit => Ok(limit.filter(|limit| *limit != GatewaySettings::MAX_OUTPUT_TOKENS)),
    }
}

pub fn read_gateway_wait(field: Field) -> Parsed<Option<Duration>> {
    let seconds = field.measure()?;
    if seconds.is_some_and(|seconds| seconds > LONGEST_WAIT_SECONDS) {
        return Err(field.invalid(format_args!("must be at most {LONGEST_WAIT_SECONDS}")));
    }
    Ok(seconds.map(Duration::from_secs_f64).filter(|wait| *wait != GatewaySettings::WAIT))
}
