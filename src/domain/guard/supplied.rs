//! Schemas that a run brings for its own tools. They can only add checks to the agent's.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Violation;
use super::args::Args;
use super::guidance::{invalid_args, unusable_tool};
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::schema::Schema;
use crate::memory::Footprint;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSchema {
    pub name: String,
    pub schema: Json,
}

impl ToolSchema {
    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        2 * size_of::<Self>() + self.name.len() + self.schema.text().len()
    }
}

#[derive(Debug)]
pub struct SuppliedSchemas {
    /// By the tool's exact name. An error is why its schema is unusable.
    all: HashMap<String, Result<Arc<Schema>, String>>,
    /// A call must pass these too.
    others: Option<Arc<Self>>,
    _footprint: Footprint,
}

impl SuppliedSchemas {
    /// A schema that does not compile blocks every call of its tool, as does a name given twice.
    pub fn compile(schemas: &[ToolSchema]) -> Self {
        let (mut all, mut footprint) = (HashMap::default(), Footprint::default());
        for ToolSchema { name, schema } in schemas {
            let compiled = match all.contains_key(name) {
                true => Err("the name is given twice".into()),
                false => Schema::compile_lenient(schema).map_err(|why| format!("schema {why}")),
            };
            let bytes = 128 + name.len() + compiled.as_ref().err().map_or(0, String::len);
            all.insert(name.clone(), footprint.grow(bytes).map_err(String::from).and(compiled));
        }
        Self { all, others: None, _footprint: footprint }
    }

    /// For a call that brings a schema of its own to a run that has some.
    pub fn besides(&self, others: Arc<Self>) -> Self {
        Self { all: self.all.clone(), others: Some(others), _footprint: Footprint::default() }
    }

    /// Why the schema of this name is unusable, if it is.
    pub fn problem(&self, name: &str) -> Option<&str> {
        self.all.get(name)?.as_ref().err().map(String::as_str)
    }

    pub fn is_slow(&self, name: &str, bytes: usize) -> bool {
        matches!(self.all.get(name), Some(Ok(own)) if bytes > QUICK_BYTES || own.is_slow(bytes))
            || self.others.as_ref().is_some_and(|others| others.is_slow(name, bytes))
    }

    /// `None` if there is no schema of this name.
    pub fn check(&self, name: &str, args: &Json) -> Option<Result<(), Violation>> {
        let others = self.others.as_ref().and_then(|others| others.check(name, args));
        self.check_own(name, args).into_iter().chain(others).reduce(Result::and)
    }

    fn check_own(&self, name: &str, args: &Json) -> Option<Result<(), Violation>> {
        let schema = self.all.get(name)?.as_ref().map_err(|why| unusable_tool(name, why));
        Some(schema.and_then(|schema| {
            let args = Args::new(Some(args));
            let args = args.read_object().map_err(|error| invalid_args(name, vec![error]))?;
            schema.validate_document(&args).map_err(|errors| invalid_args(name, errors))
        }))
    }
}
