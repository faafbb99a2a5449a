//! Schemas that a run brings for its own tools. They can only add checks to the agent's.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Objection;
use super::args::Args;
use super::guidance::{invalid_args, unusable_tool};
use super::toolbox::QUICK_BYTES;
use crate::domain::json::Json;
use crate::domain::schema::Schema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSchema {
    pub name: String,
    pub schema: Json,
}

/// By the tool's exact name.
#[derive(Debug)]
pub struct SuppliedSchemas(HashMap<String, Result<Schema, String>>);

impl SuppliedSchemas {
    /// A schema that does not compile blocks every call of its tool, as does a name given twice.
    pub fn compile(schemas: &[ToolSchema]) -> Self {
        let mut compiled = HashMap::default();
        for ToolSchema { name, schema } in schemas {
            let schema = match compiled.contains_key(name) {
                true => Err("the name is given twice".into()),
                false => Schema::compile(schema).map_err(|problem| format!("schema {problem}")),
            };
            compiled.insert(name.clone(), schema);
        }
        Self(compiled)
    }

    /// Why the schema of this name is unusable, if it is.
    pub fn problem(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_ref().err().map(String::as_str)
    }

    pub fn is_slow(&self, name: &str, args: &Json) -> bool {
        let bytes = args.text().len();
        matches!(self.0.get(name), Some(Ok(schema)) if bytes > QUICK_BYTES || schema.is_slow(bytes))
    }

    /// `None` if there is no schema of this name.
    pub fn check(&self, name: &str, args: &Json) -> Option<Result<(), Objection>> {
        let (schema, args) = (self.0.get(name)?, Args::new(Some(args)));
        Some(schema.as_ref().map_err(|why| unusable_tool(name, why)).and_then(|schema| {
            let args = args.read_object().map_err(|error| invalid_args(name, vec![error]))?;
            schema.validate_document(&args).map_err(|errors| invalid_args(name, errors))
        }))
    }
}
