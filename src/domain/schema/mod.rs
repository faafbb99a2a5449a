//! JSON Schema validation, exact in its numbers and bounded in its work.
//!
//! A user's schema, in any draft, is rewritten (`rewrite`) as plain 2020-12 for the `jsonschema`
//! crate to apply. Keywords that it would round or run without a limit become `check`s of ours.
//! It reads the value through `instance`, which counts each access against a limit (`meter`), and
//! `report` puts its errors in Ajv's terms.

mod assertions;
mod check;
mod cost;
mod dialect;
mod format;
mod instance;
mod meter;
mod pattern;
mod report;
mod resources;
mod rewrite;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use self::check::Check;
use self::cost::Cost;
use self::instance::{InPlace, Instance};
use self::meter::Meter;
use self::pattern::Pattern;
use self::report::Report;
pub use self::report::{MAX_ERRORS, ValidationError};
use super::json::{Document, Json, Node, shorten};
use crate::memory::{Footprint, MemoryFull, compile_once};

/// Says where the schema is wrong and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSchema(String);

impl InvalidSchema {
    fn at(place: Node<'_>, problem: impl fmt::Display) -> Self {
        Self(remark(place, problem))
    }
}

impl From<MemoryFull> for InvalidSchema {
    fn from(full: MemoryFull) -> Self {
        Self(full.into())
    }
}

fn remark(place: Node<'_>, text: impl fmt::Display) -> String {
    format!("{} {}", place.pointer(), shorten(&text.to_string(), 400))
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Strictness {
    #[default]
    Standard,
    /// Formats, `\w`, `\d` and `default: null` admit what validators such as Pydantic's do.
    Lenient,
}

pub struct Schema {
    validator: Validator<InPlace>,
    /// What `validator` was built from, and where its errors point.
    rewritten: Value,
    checks: Arc<[Arc<Check>]>,
    key_patterns: Vec<Arc<Pattern>>,
    cost: Cost,
    warnings: Vec<String>,
    _footprint: Footprint,
}

impl Schema {
    pub fn compile(schema: &Json) -> Result<Arc<Self>, InvalidSchema> {
        compile_once("schema", schema.text(), || Self::compile_as(schema, Strictness::Standard))
    }

    /// For a schema that a tool gives of itself, which must not refuse what that tool accepts.
    pub fn compile_lenient(schema: &Json) -> Result<Arc<Self>, InvalidSchema> {
        compile_once("lenient", schema.text(), || Self::compile_as(schema, Strictness::Lenient))
    }

    fn compile_as(schema: &Json, strictness: Strictness) -> Result<Self, InvalidSchema> {
        let document = Document::read(schema)
            .map_err(|problem| InvalidSchema(ValidationError::from(problem).to_string()))?;
        let plan = rewrite::rewrite(&document, strictness)?;
        let checks: Arc<[_]> = plan.checks.into();
        let patterns = PatternOptions::fancy_regex()
            .backtrack_limit(pattern::MAX_BACKTRACKS)
            .dfa_size_limit(pattern::BACKTRACKING_CACHE_BYTES);
        let validator = check::register(jsonschema::options_for(), Arc::clone(&checks))
            .with_draft(Draft::Draft202012)
            .with_pattern_options(patterns)
            .offline()
            .build(&plan.schema)
            .map_err(|error| InvalidSchema::at(document.root(), error))?;
        Ok(Self {
            validator,
            rewritten: plan.schema,
            checks,
            key_patterns: plan.key_patterns,
            cost: plan.cost,
            warnings: plan.warnings,
            _footprint: plan.footprint,
        })
    }

    /// What the schema seems to ask for and does not get.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether validating this many bytes might hold a thread for more than a moment.
    pub fn is_slow(&self, bytes: usize) -> bool {
        self.cost.is_slow(bytes)
    }

    /// Fails with 1 to [`MAX_ERRORS`] errors. A value that cannot be checked in full fails.
    pub fn validate(&self, value: &Json) -> Result<(), Vec<ValidationError>> {
        let document = Document::read(value).map_err(|problem| vec![problem.into()])?;
        self.validate_document(&document)
    }

    pub fn validate_document(&self, document: &Document<'_>) -> Result<(), Vec<ValidationError>> {
        let root = document.root();
        let meter = Meter::for_deciding(root, &self.cost, &self.key_patterns);
        let valid = self.validator.is_valid(Instance::new(root, &meter));
        // Once the meter has run out the answer means nothing: `not` may have inverted it.
        match meter.into_overrun() {
            Some(overrun) => Err(vec![report::overrun(document, overrun)]),
            None if valid => Ok(()),
            None => Err(self.explain(document)),
        }
    }

    #[cold]
    fn explain(&self, document: &Document<'_>) -> Vec<ValidationError> {
        let root = document.root();
        let meter = Meter::for_explaining(root, &self.cost, &self.key_patterns);
        let mut report = Report::new(self, document);
        self.validator
            .iter_errors(Instance::new(root, &meter))
            .for_each(|error| report.add(&error));
        report.finish()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Schema").field("rewritten", &self.rewritten).finish_non_exhaustive()
    }
}
