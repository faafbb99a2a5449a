//! Splitting an object into the fields that it may have.

use std::marker::PhantomData;
use std::ops::Deref;

use super::{Field, Parsed};
use crate::domain::json::{JsonStr, shorten};
use crate::domain::spelling::suggest;
use crate::http::ApiError;
use crate::http::openapi::Member;

/// Declares the fields of a body, or the parameters of a query, once.
///
/// Each declaration gives a [`Shape`], which reads requests and writes their OpenAPI schema, and a
/// struct with the same names, which reading fills. A field that no code reads is dead code.
macro_rules! fields {
    ($(
        $visibility:vis const $shape:ident: $name:ident = {
            $($field:ident: $member:expr),+ $(,)?
        } $(.$option:ident($($argument:expr)?))*;
    )+) => {$(
        #[derive(Clone, Copy)]
        $visibility struct $name<T> {
            $(pub $field: T),+
        }

        impl $crate::http::fields::Fields for $name<()> {
            type Of<T> = $name<T>;
            const MEMBERS: &'static [$crate::http::openapi::Member] =
                &[$($member.named(stringify!($field))),+];

            fn bind<T>(
                absent: impl Fn(&'static str) -> T,
                fill: impl FnOnce(&mut [T]) -> $crate::http::fields::Parsed<()>,
            ) -> $crate::http::fields::Parsed<$name<T>> {
                let mut all = std::array::from_fn(|at| absent(Self::MEMBERS[at].name));
                fill(&mut all)?;
                let [$($field),+] = all;
                Ok($name { $($field),+ })
            }
        }

        $visibility const $shape: $crate::http::fields::Shape<$name<()>> =
            $crate::http::fields::Shape::STRICT$(.$option($($argument)?))*;
    )+};
}
pub(crate) use fields;

/// A struct that `fields!` has declared.
pub trait Fields {
    /// The struct, with a `T` under each name.
    type Of<T>;
    const MEMBERS: &'static [Member];

    fn bind<T>(
        absent: impl Fn(&'static str) -> T,
        fill: impl FnOnce(&mut [T]) -> Parsed<()>,
    ) -> Parsed<Self::Of<T>>;
}

/// The fields that an object may have.
pub struct Shape<F> {
    fields: PhantomData<F>,
    /// What a GET shows but a write cannot set.
    pub read_only: &'static [&'static str],
    pub loose: bool,
}

impl<F: Fields> Deref for Shape<F> {
    type Target = [Member];

    fn deref(&self) -> &[Member] {
        F::MEMBERS
    }
}

impl<F: Fields> Shape<F> {
    pub const STRICT: Self = Self { fields: PhantomData, read_only: &[], loose: false };

    pub const fn ignoring(self, read_only: &'static [&'static str]) -> Self {
        Self { read_only, ..self }
    }

    /// Ignores fields that it does not know, and takes `runId` for `run_id`.
    pub const fn loosely(self) -> Self {
        Self { loose: true, ..self }
    }

    pub fn read<'a>(&self, text: &'a str) -> Parsed<F::Of<Field<'a>>> {
        self.split(well_formed(text)?)
    }

    /// Takes a field that is `null` as left out, even in [`Field::change`].
    pub fn read_without_nulls<'a>(&self, text: &'a str) -> Parsed<F::Of<Field<'a>>> {
        F::bind(
            |name| Field { within: "", name, raw: None },
            |fields| {
                fill(fields, well_formed(text)?, "", self.read_only, self.loose)?;
                fields.iter_mut().for_each(|field| field.raw = field.raw());
                Ok(())
            },
        )
    }

    pub fn split<'a>(&self, object: JsonStr<'a>) -> Parsed<F::Of<Field<'a>>> {
        self.split_within(object, "")
    }

    /// `within` is the path to the object, with its trailing dot.
    pub fn split_within<'a>(
        &self,
        object: JsonStr<'a>,
        within: &'a str,
    ) -> Parsed<F::Of<Field<'a>>> {
        F::bind(
            |name| Field { within, name, raw: None },
            |fields| fill(fields, object, within, self.read_only, self.loose),
        )
    }
}

/// For a body that must be `{}`.
pub fn no_fields(text: &str) -> Parsed<()> {
    fill(&mut [], well_formed(text)?, "", &[], false)
}

fn fill<'a>(
    fields: &mut [Field<'a>],
    object: JsonStr<'a>,
    within: &str,
    read_only: &[&str],
    loose: bool,
) -> Parsed<()> {
    if !object.is_object() {
        return Err(ApiError::invalid(match within.strip_suffix('.') {
            Some(path) => format!("`{path}` must be a JSON object"),
            None => "the body must be a JSON object".into(),
        }));
    }
    for (name, value) in object.members() {
        let is_named =
            |field: &Field| field.name == name || loose && spelt_alike(field.name, &name);
        let problem = match fields.iter().position(is_named) {
            Some(at) if fields[at].raw.replace(value).is_none() => continue,
            Some(_) => format!("`{within}{name}` is given twice; keep one"),
            None if loose || read_only.contains(&&*name) => continue,
            None => unknown("field", within, &name, fields.iter().map(|field| field.name)),
        };
        return Err(ApiError::invalid(problem));
    }
    Ok(())
}

pub fn well_formed(body: &str) -> Parsed<JsonStr<'_>> {
    JsonStr::parse(body)
        .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))
}

fn spelt_alike(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| name.bytes().filter(|byte| *byte != b'_'));
    a.map(|byte| byte.to_ascii_lowercase()).eq(b.map(|byte| byte.to_ascii_lowercase()))
}

pub fn unknown(
    noun: &str,
    within: &str,
    name: &str,
    known: impl Iterator<Item = &'static str>,
) -> String {
    let shown = shorten(name, 64);
    let known = Vec::from_iter(known);
    let cure = suggest(&shown, &known).unwrap_or_else(|| match known[..] {
        [] => "this request takes none".into(),
        _ => format!("the known ones are `{}`", known.join("`, `")),
    });
    format!("unknown {noun} `{within}{shown}`; {cure}")
}
