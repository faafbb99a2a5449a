//! Versioned schemas for output. A version never changes; its slug links it to the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Dialect;
use crate::domain::Error;
use crate::domain::id::{ProjectId, SchemaId};
use crate::domain::json::{Document, Json};
use crate::domain::schema::Schema;
use crate::domain::time::Timestamp;

/// Names one version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SchemaLabel {
    pub id: SchemaId,
    pub name: String,
    pub slug: String,
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputSchema {
    pub label: SchemaLabel,
    pub project: ProjectId,
    pub description: Option<String>,
    pub definition: Json,
    /// Deliberately not held to the definition: it often says that there is no answer.
    pub safe_fallback: Option<Json>,
    pub system_prompt: Option<String>,
    pub fallback_providers: Vec<String>,
    pub created_at: Timestamp,
}

/// The versions that share a slug.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub latest: SchemaId,
    pub versions: u64,
    /// Deleting a slug deactivates the versions that it has by then.
    pub deleted_through: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SchemaVersion {
    pub schema: OutputSchema,
    pub is_active: bool,
}

/// A new version. What is `None` comes from the version that it is based on.
#[derive(Clone, Debug, Default)]
pub struct SchemaDraft {
    pub name: Option<String>,
    pub description: Option<Option<String>>,
    pub definition: Option<Json>,
    pub safe_fallback: Option<Option<Json>>,
    pub system_prompt: Option<Option<String>>,
    pub fallback_providers: Option<Vec<String>>,
}

impl SchemaDraft {
    /// The slug for a schema that was given none.
    pub fn slug_for(name: &str) -> String {
        let name = name.to_ascii_lowercase();
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
    }

    pub fn is_slug(text: &str) -> bool {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        !text.is_empty() && text.bytes().all(allowed)
    }

    pub fn over(self, base: OutputSchema) -> Self {
        Self {
            name: self.name.or(Some(base.label.name)),
            description: self.description.or(Some(base.description)),
            definition: self.definition.or(Some(base.definition)),
            safe_fallback: self.safe_fallback.or(Some(base.safe_fallback)),
            system_prompt: self.system_prompt.or(Some(base.system_prompt)),
            fallback_providers: self.fallback_providers.or(Some(base.fallback_providers)),
        }
    }

    pub fn into_version(
        self,
        id: SchemaId,
        project: ProjectId,
        slug: String,
        family: Option<Family>,
        now: Timestamp,
    ) -> Result<OutputSchema, Error> {
        let required = |field| Error::Invalid(format!("`{field}` is required"));
        let name = self.name.ok_or_else(|| required("name"))?;
        let version = family.map_or(0, |family| family.versions) + 1;
        Ok(OutputSchema {
            label: SchemaLabel { id, name, slug, version },
            project,
            description: self.description.flatten(),
            definition: self.definition.ok_or_else(|| required("definition"))?,
            safe_fallback: self.safe_fallback.flatten(),
            system_prompt: self.system_prompt.flatten(),
            fallback_providers: self.fallback_providers.unwrap_or_default(),
            created_at: now,
        })
    }
}

/// A version that is ready to be used.
#[derive(Debug)]
pub struct CompiledSchema {
    pub schema: OutputSchema,
    pub(super) validator: Arc<Schema>,
    native_in: Vec<Dialect>,
}

impl CompiledSchema {
    pub fn new(schema: OutputSchema) -> Result<Self, Error> {
        let validator = Self::validator(&schema.definition)?;
        let document = Document::read(&schema.definition).ok();
        let fits = |dialect: &Dialect| document.as_ref().is_some_and(|d| dialect.takes(d.root()));
        let native_in = Dialect::ALL.into_iter().filter(fits).collect();
        Ok(Self { schema, validator, native_in })
    }

    /// Saving and using a schema compile it alike, so one that was saved can be used.
    pub fn validator(definition: &Json) -> Result<Arc<Schema>, Error> {
        Schema::compile(definition)
            .map_err(|problem| Error::InvalidSchema(format!("`definition`: {problem}")))
    }

    /// Whether a provider can enforce the definition as it is written.
    pub fn is_native_in(&self, dialect: Dialect) -> bool {
        self.native_in.contains(&dialect)
    }

    pub fn is_slow(&self, output_bytes: usize) -> bool {
        self.validator.is_slow(output_bytes)
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let OutputSchema { description, definition, safe_fallback, system_prompt, .. } =
            &self.schema;
        let texts: usize =
            [description, system_prompt].into_iter().flatten().map(String::len).sum();
        let fallback = safe_fallback.as_ref().map_or(0, |json| json.text().len());
        4096 + 32 * definition.text().len() + texts + fallback
    }
}
