//! Schemas that a run brings for its own tools. They can only add checks to the agent's.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Violation;
use super::args::Args;
use super::guidance::{invalid_args, unusable_tool};
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::schema::Schema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSchema {
    pub name: String,
    pub schema: Json,
}

/// A compiled schema can take fifty times its text, and any agent may give one to every run. So
/// past this much text, a schema is compiled afresh for each call.
const MOST_BYTES_KEPT_COMPILED: usize = 256 << 10;

/// By the tool's exact name.
#[derive(Debug)]
pub struct SuppliedSchemas(HashMap<String, Supplied>);

#[derive(Debug)]
enum Supplied {
    Compiled(Box<Schema>),
    Text(Json),
    Unusable(String),
}

impl Supplied {
    fn compile(schema: &Json) -> Self {
        match Schema::compile_lenient(schema) {
            Ok(schema) => Self::Compiled(Box::new(schema)),
            Err(problem) => Self::Unusable(format!("schema {problem}")),
        }
    }

    /// Goes back to its text unless that fits in `room`, which it then takes.
    fn kept_within(self, room: &mut usize, schema: &Json) -> Self {
        match (&self, room.checked_sub(schema.text().len())) {
            (Self::Compiled(_), None) => return Self::Text(schema.clone()),
            (Self::Compiled(_), Some(left)) => *room = left,
            _ => {}
        }
        self
    }

    fn check(&self, name: &str, args: &Json) -> Result<(), Violation> {
        match self {
            Self::Unusable(why) => Err(unusable_tool(name, why)),
            Self::Text(schema) => Self::compile(schema).check(name, args),
            Self::Compiled(schema) => {
                let args = Args::new(Some(args));
                let args = args.read_object().map_err(|error| invalid_args(name, vec![error]))?;
                schema.validate_document(&args).map_err(|errors| invalid_args(name, errors))
            }
        }
    }
}

impl SuppliedSchemas {
    /// A schema that does not compile blocks every call of its tool, as does a name given twice.
    pub fn compile(schemas: &[ToolSchema]) -> Self {
        let (mut all, mut room) = (HashMap::default(), MOST_BYTES_KEPT_COMPILED);
        for ToolSchema { name, schema } in schemas {
            let supplied = match all.contains_key(name) {
                true => Supplied::Unusable("the name is given twice".into()),
                false => Supplied::compile(schema).kept_within(&mut room, schema),
            };
            all.insert(name.clone(), supplied);
        }
        Self(all)
    }

    /// Why the schema of this name is unusable, if it is.
    pub fn problem(&self, name: &str) -> Option<&str> {
        if let Supplied::Unusable(why) = self.0.get(name)? { Some(why) } else { None }
    }

    pub fn is_slow(&self, name: &str, bytes: usize) -> bool {
        match self.0.get(name) {
            Some(Supplied::Compiled(schema)) => bytes > QUICK_BYTES || schema.is_slow(bytes),
            Some(Supplied::Text(_)) => true,
            Some(Supplied::Unusable(_)) | None => false,
        }
    }

    /// `None` if there is no schema of this name.
    pub fn check(&self, name: &str, args: &Json) -> Option<Result<(), Violation>> {
        Some(self.0.get(name)?.check(name, args))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_too_large_to_keep_compiled_is_still_enforced() {
        let schema =
            json!({"required": ["n"], "description": "x".repeat(MOST_BYTES_KEPT_COMPILED)}).into();
        let schemas = SuppliedSchemas::compile(&[ToolSchema { name: "big".into(), schema }]);
        assert!(matches!(schemas.0["big"], Supplied::Text(_)));
        assert_eq!(schemas.check("big", &json!({"n": 1}).into()), Some(Ok(())));
        assert!(schemas.check("big", &Json::empty_object()).unwrap().is_err());
    }
}
