//! Schemas for output.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Administer, May, Read};
use crate::domain::audit::{Act, Action};
use crate::domain::extraction::{CompiledSchema, ExtractionChange, SchemaDraft, SchemaVersion};
use crate::domain::id::ProjectId;
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Listing, Result, Window};

/// Above this size, even finding the JSON in an answer would hold a thread for too long.
const LARGE_ANSWER: usize = 64 << 10;

pub struct SavedSchema {
    pub version: SchemaVersion,
    /// Parts of the definition that will not work as they seem meant to.
    pub warnings: Vec<String>,
}

/// Wherever a method takes `name`, it is a version's id, or else a slug for its latest version.
impl Engine {
    /// A slug that is known, even if deleted, gets its next version.
    pub async fn create_schema(
        &self,
        caller: May<Administer>,
        slug: String,
        draft: SchemaDraft,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedSchema> {
        let (project, ticket) = (caller.project, self.admit(Lane::Write).await?);
        let definition = draft.definition.clone().unwrap_or_else(Json::empty_object);
        let check = move || CompiledSchema::validator(&definition).map(|v| v.warnings().to_vec());
        let warnings = self.compile(project, check).await??;
        let save = self.ask_project(project, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(first);
            }
            let known = slug.clone();
            let family = engine.query_catalog(move |view| view.family(project, &known)).await?;
            let now = engine.now();
            let schema =
                draft.into_version(engine.core.ids.mint(now), project, slug, family, now)?;
            let act = Act::new(&caller, Action::SchemaSaved, &schema.label.slug);
            actor.journal.audit(act.detail(format_args!("version {}", schema.label.version)));
            let change = ExtractionChange::SchemaSaved(Box::new(schema.clone()));
            let version = SchemaVersion { schema, is_active: true };
            actor.change_catalog(engine, project, change, idempotency, &version);
            Ok(version)
        });
        Ok(SavedSchema { version: save.await?, warnings })
    }

    /// Saves a new version, with what `draft` leaves out taken from version `name`.
    pub async fn revise_schema(
        &self,
        caller: May<Administer>,
        name: &str,
        draft: SchemaDraft,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedSchema> {
        let base = self.schema(caller.read(), name).await?.schema;
        self.create_schema(caller, base.label.slug.clone(), draft.over(base), idempotency).await
    }

    /// Deactivates every version of the slug.
    pub async fn delete_schema(
        &self,
        caller: May<Administer>,
        name: &str,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let (project, ticket) = (caller.project, self.admit(Lane::Urgent).await?);
        let slug = self.find_schema(project, name).await?.schema.label.slug;
        let delete = self.ask_project(project, ticket, async move |actor, engine| {
            if actor.journal.first_answer::<()>(engine, idempotency).await?.is_none() {
                actor.journal.audit(Act::new(&caller, Action::SchemaDeleted, &slug));
                let change = ExtractionChange::SchemaDeleted { project, slug };
                actor.change_catalog(engine, project, change, idempotency, &());
            }
            Ok(())
        });
        delete.await
    }

    pub async fn schema(&self, caller: May<Read>, name: &str) -> Result<SchemaVersion> {
        let _ticket = self.admit(Lane::Read).await?;
        self.find_schema(caller.project, name).await
    }

    pub async fn schemas(
        &self,
        caller: May<Read>,
        window: Window,
    ) -> Result<Listing<SchemaVersion>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.list(
            move |view| view.schema_ids(caller.project, window),
            |view, id| view.schema_version(id).map(Some),
        )
        .await
    }

    pub async fn schema_versions(
        &self,
        caller: May<Read>,
        name: &str,
        window: Window,
    ) -> Result<Listing<SchemaVersion>> {
        let _ticket = self.admit(Lane::Read).await?;
        let slug = self.find_schema(caller.project, name).await?.schema.label.slug;
        self.list(
            move |view| view.version_ids(caller.project, &slug, window),
            |view, id| view.schema_version(id).map(Some),
        )
        .await
    }

    /// A deleted schema is not found.
    pub async fn compiled_schema(
        &self,
        caller: May<Read>,
        name: &str,
    ) -> Result<Arc<CompiledSchema>> {
        let loading = async {
            let SchemaVersion { schema, is_active } = self.schema(caller, name).await?;
            if !is_active {
                return Err(Error::not_found("schema", name).into());
            }
            let compiled =
                self.compile(caller.project, move || CompiledSchema::new(schema.clone())).await??;
            let weight = compiled.weight();
            Ok((Arc::new(compiled), weight))
        };
        self.core.catalog.schemas.get_or_load((caller.project, name.into()), loading).await
    }

    /// The value in a model's answer, or why there is none that fits the schema.
    pub async fn judge(
        &self,
        schema: &Arc<CompiledSchema>,
        answer: &str,
    ) -> Result<Result<Json, Vec<String>>> {
        if answer.len() <= LARGE_ANSWER && !schema.is_slow(answer.len()) {
            return deciding(|| schema.judge(answer));
        }
        let (schema, answer) = (schema.clone(), answer.to_owned());
        self.compute(move || schema.judge(&answer)).await
    }

    async fn find_schema(&self, project: ProjectId, name: &str) -> Result<SchemaVersion> {
        let text = name.to_owned();
        let found = self.query_catalog(move |view| view.schema(project, &text)).await?;
        Ok(found.ok_or_else(|| Error::not_found("schema", name))?)
    }
}
