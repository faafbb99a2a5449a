//! `/schemas`.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::Error;
use crate::domain::access::{Administer, Read};
use crate::domain::extraction::{OutputSchema, SchemaDraft, SchemaVersion};
use crate::domain::id::SchemaId;
use crate::domain::json::{Json, string_lossy};
use crate::domain::record::Idempotency;
use crate::domain::time::Timestamp;
use crate::engine::{Listing, SavedSchema, Window};
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::no_params;
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, as_created, encode_onto, ok, written};

const MAX_FALLBACKS: usize = 8;

fields! {
    pub(super) const SCHEMA: SchemaFields = {
        name: optional(kind::name),
        slug: optional(|| kind::matching("^[a-z0-9_-]{1,256}$")),
        description: optional(kind::text),
        definition: optional(kind::json_schema),
        safe_fallback: optional(kind::json),
        system_prompt: optional(kind::text),
        fallback_providers: optional(|| kind::list_up_to(MAX_FALLBACKS, kind::text())),
    }.loosely();
}

/// Gives the slug too, if there is one.
fn parse(text: &str, max_bytes: usize) -> Result<(Option<String>, SchemaDraft), ApiError> {
    let given = SCHEMA.read(text)?;
    for field in [given.description, given.definition, given.safe_fallback, given.system_prompt] {
        if field.raw().is_some_and(|raw| raw.text().len() > max_bytes) {
            let message = format!(
                "`{}` is over the limit of {max_bytes} bytes (`max_schema_bytes`)",
                field.path()
            );
            return Err(Error::InvalidSchema(message).into());
        }
    }
    let slug = given.slug.name()?;
    if slug.as_deref().is_some_and(|slug| !SchemaDraft::is_slug(slug)) {
        return Err(given.slug.invalid("may hold only a-z, 0-9, `_` and `-`"));
    }
    let draft = SchemaDraft {
        name: given.name.name()?,
        description: given.description.change(Field::text)?,
        definition: given.definition.json()?,
        safe_fallback: given.safe_fallback.change(Field::json)?,
        system_prompt: given.system_prompt.change(Field::text)?,
        fallback_providers: given
            .fallback_providers
            .change(read_names)?
            .map(Option::unwrap_or_default),
    };
    Ok((slug, draft))
}

fn read_names(field: Field) -> Result<Option<Vec<String>>, ApiError> {
    let Some(items) = field.list(MAX_FALLBACKS)? else { return Ok(None) };
    let names = items.iter().map(|item| string_lossy(item.text()).map(String::from));
    let names = names.collect::<Option<_>>();
    names.map(Some).ok_or_else(|| field.invalid("must hold the names of providers"))
}

async fn read_draft(
    call: &mut Authorized<Administer>,
    command: String,
) -> Result<(Option<String>, SchemaDraft, Option<Idempotency>), ApiError> {
    let max_bytes = call.limits().schema_bytes;
    let ((slug, draft), once) = call.body(command, move |text| parse(text, max_bytes)).await?;
    for name in draft.fallback_providers.iter().flatten() {
        call.extractor().providers().named(name)?;
    }
    Ok((slug, draft, once))
}

pub(super) async fn create(mut call: Authorized<Administer>) -> Answer {
    let (slug, draft, once) = read_draft(&mut call, "create schema".into()).await?;
    let name =
        draft.name.as_deref().ok_or_else(|| ApiError::invalid("`name` is required".into()))?;
    let slug = slug.unwrap_or_else(|| SchemaDraft::slug_for(name));
    if slug.is_empty() {
        return Err(ApiError::invalid("`slug` is required when `name` has no a-z or 0-9".into()));
    }
    let saved = call.engine().create_schema(call.caller, slug, draft, once).await?;
    as_created(render_saved(&call, saved).await)
}

pub(super) async fn revise(mut call: Authorized<Administer>) -> Answer {
    let name = call.name();
    let (_, draft, once) = read_draft(&mut call, format!("revise schema {name}")).await?;
    render_saved(&call, call.engine().revise_schema(call.caller, &name, draft, once).await?).await
}

async fn render_saved(call: &Authorized<Administer>, saved: SavedSchema) -> Answer {
    let SavedSchema { version, warnings } = saved;
    call.render(move || written(&SchemaView { warnings, ..(&version).into() })).await
}

#[derive(Serialize, ToSchema)]
pub(super) struct Deactivated {
    success: bool,
    message: &'static str,
}

pub(super) async fn delete(mut call: Authorized<Administer>) -> Answer {
    let name = call.name();
    let once = call.no_body(format!("delete schema {name}")).await?;
    call.engine().delete_schema(call.caller, &name, once).await?;
    let message = "Every version of the schema is deactivated. Its executions are kept.";
    ok(Deactivated { success: true, message })
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    let version = call.engine().schema(call.caller, &call.name()).await?;
    call.render(move || written(&SchemaView::from(&version))).await
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    no_params(&call.request)?;
    answer_list(&call, "schemas", call.engine().schemas(call.caller, Window::ALL).await?).await
}

pub(super) async fn versions(call: Authorized<Read>) -> Answer {
    no_params(&call.request)?;
    let all = call.engine().schema_versions(call.caller, &call.name(), Window::ALL).await?;
    answer_list(&call, "versions", all).await
}

async fn answer_list(
    call: &Authorized<Read>,
    name: &'static str,
    all: Listing<SchemaVersion>,
) -> Answer {
    let envelope = List::of(name, [(); 0]);
    let format = array(envelope, |out, one| encode_onto(out, &SchemaView::from(one)));
    listing::answer(call.caller, all, format).await
}

#[derive(Serialize, ToSchema)]
#[schema(as = OutputSchema)]
pub(super) struct SchemaView<'a> {
    id: SchemaId,
    name: &'a str,
    slug: &'a str,
    version: u64,
    description: Option<&'a str>,
    definition: &'a Json,
    safe_fallback: Option<&'a Json>,
    system_prompt: Option<&'a str>,
    fallback_providers: &'a [String],
    is_active: bool,
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl<'a> From<&'a SchemaVersion> for SchemaView<'a> {
    fn from(SchemaVersion { schema, is_active }: &'a SchemaVersion) -> Self {
        let OutputSchema { label, definition, fallback_providers, .. } = schema;
        Self {
            id: label.id,
            name: &label.name,
            slug: &label.slug,
            version: label.version,
            description: schema.description.as_deref(),
            definition,
            safe_fallback: schema.safe_fallback.as_ref(),
            system_prompt: schema.system_prompt.as_deref(),
            fallback_providers,
            is_active: *is_active,
            created_at: schema.created_at,
            warnings: Vec::new(),
        }
    }
}
