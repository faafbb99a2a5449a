//! An agent's `redact`. One that names nothing is stored as absent.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::json::{JsonStr, string_lossy};
use crate::domain::redact::Redaction;
use crate::domain::sensitive::ContentKind;
use crate::http::error::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional};

fields! {
    pub const REDACT: RedactFields = {
        fields: optional(|| {
            let paths = kind::list_up_to(Redaction::MOST_FIELDS, kind::filled_text());
            kind::described(paths, "Dotted paths, each of which matches at any depth.")
        }),
        kinds: optional(|| kind::list(kind::one_of(&ContentKind::ALL, ContentKind::name))),
    };
}

pub fn read_redact(field: Field) -> Result<Option<Arc<Redaction>>, ApiError> {
    let redaction = field.object(&REDACT, |given| {
        let fields = strings(given.fields)?;
        for path in &fields {
            let invalid = |cure| given.fields.invalid(format_args!("has a path that {cure}"));
            Redaction::check_field(path).map_err(invalid)?;
        }
        let named = strings(given.kinds)?;
        let is_known = |name: &String| ContentKind::ALL.iter().any(|kind| kind.name() == name);
        if !named.iter().all(is_known) {
            return Err(given.kinds.invalid("may hold only `card_number` and `secret`"));
        }
        let is_named = |kind: &ContentKind| named.iter().any(|name| name == kind.name());
        Ok(Redaction { fields, kinds: ContentKind::ALL.into_iter().filter(is_named).collect() })
    })?;
    Ok(redaction.filter(|own| *own != Redaction::default()).map(Arc::new))
}

fn strings(field: Field) -> Result<Vec<String>, ApiError> {
    let items = field.list(Redaction::MOST_FIELDS)?.unwrap_or_default();
    let string = |item: &JsonStr| string_lossy(item.text()).map(String::from);
    let all = field
        .expect("a list of strings", |_| items.iter().map(string).collect::<Option<Vec<_>>>())?;
    Ok(all.unwrap_or_default())
}

#[derive(Serialize, ToSchema)]
pub struct RedactView<'a> {
    fields: &'a [String],
    kinds: Vec<&'static str>,
}

impl<'a> From<&'a Redaction> for RedactView<'a> {
    fn from(Redaction { fields, kinds }: &'a Redaction) -> Self {
        Self { fields, kinds: kinds.iter().map(|kind| kind.name()).collect() }
    }
}
