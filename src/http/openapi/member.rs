//! A field of a body or a parameter of a query: the one declaration that both the reader and the
//! document go by.

use serde_json::{Map, Value, json};

use super::kind;
use crate::http::fields::{Fields, Shape};

#[derive(Clone, Copy)]
pub struct Member {
    pub name: &'static str,
    pub(super) presence: Presence,
    pub(super) kind: fn() -> Value,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Required,
    Optional,
    NeverNull,
}

/// A member that `fields!` has yet to name, so that several shapes can share it.
pub struct Unnamed(Presence, fn() -> Value);

impl Unnamed {
    /// `name` is a Rust identifier, so `type` comes as `r#type`.
    pub const fn named(self, name: &'static str) -> Member {
        let name = if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name };
        Member { name, presence: self.0, kind: self.1 }
    }
}

pub const fn required(kind: fn() -> Value) -> Unnamed {
    Unnamed(Presence::Required, kind)
}

/// In a body it may also be `null`.
pub const fn optional(kind: fn() -> Value) -> Unnamed {
    Unnamed(Presence::Optional, kind)
}

/// May be left out, but not cleared.
pub const fn never_null(kind: fn() -> Value) -> Unnamed {
    Unnamed(Presence::NeverNull, kind)
}

impl<F: Fields> Shape<F> {
    pub fn schema(&self) -> Value {
        self.schema_requiring(&[])
    }

    /// For a shape that creates and edits alike, where creating needs more.
    pub fn schema_requiring(&self, names: &[&str]) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for &Member { name, presence, kind } in F::MEMBERS {
            let is_required = presence == Presence::Required || names.contains(&name);
            let is_nullable = presence == Presence::Optional && !is_required;
            properties
                .insert(name.into(), if is_nullable { kind::or_null(kind()) } else { kind() });
            required.extend(is_required.then_some(name));
        }
        for &name in self.read_only {
            let description = "Ignored, so that what was read can be sent back.";
            properties.insert(name.into(), json!({ "description": description }));
        }
        let mut schema = json!({ "type": "object", "properties": properties, "additionalProperties": self.loose });
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }
}
