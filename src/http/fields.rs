//! Reading a JSON object field by field, with errors that name the field and the cure.
//!
//! Values stay as slices of the request until they are asked for, so users' JSON is never parsed
//! into a tree.

use std::fmt;
use std::time::Duration;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::ApiError;
use super::openapi::Member;
use crate::domain::agent::Secret;
use crate::domain::json::{Json, Number, shorten, string_lossy};
use crate::domain::money::Money;
use crate::outbound::address::parse_url;

type Parsed<T> = Result<T, ApiError>;

pub(super) const LONGEST_NAME: usize = 256;

/// The fields that an object may have.
pub struct Shape<const N: usize> {
    pub known: [Member; N],
    /// What a GET shows but a write cannot set.
    pub read_only: &'static [&'static str],
    pub loose: bool,
}

/// One field, which may be absent.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The path to the object, with its trailing dot.
    within: &'a str,
    name: &'static str,
    raw: Option<&'a RawValue>,
}

impl<const N: usize> Shape<N> {
    pub const fn of(known: [Member; N]) -> Self {
        Self { known, read_only: &[], loose: false }
    }

    pub const fn ignoring(self, read_only: &'static [&'static str]) -> Self {
        Self { read_only, ..self }
    }

    /// Ignores fields that it does not know, and takes `runId` for `run_id`.
    pub const fn loosely(self) -> Self {
        Self { loose: true, ..self }
    }

    pub fn read<'a>(&self, text: &'a str) -> Parsed<[Field<'a>; N]> {
        self.read_within(text, "")
    }

    pub fn read_within<'a>(&self, text: &'a str, within: &'a str) -> Parsed<[Field<'a>; N]> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let members = parser.deserialize_map(Members { shape: self, within });
        let values =
            members.and_then(|values| parser.end().map(|()| values)).map_err(|error| {
                ApiError::invalid(match (error.is_data(), within.strip_suffix('.')) {
                    (true, Some(path)) => format!("`{path}` must be a JSON object"),
                    (true, None) => "the body must be a JSON object".into(),
                    (false, _) => format!("the body is not valid JSON: {error}"),
                })
            })??;
        Ok(std::array::from_fn(|at| Field { within, name: self.known[at].name, raw: values[at] }))
    }
}

struct Members<'s, const N: usize> {
    shape: &'s Shape<N>,
    within: &'s str,
}

impl<'a, const N: usize> Visitor<'a> for Members<'_, N> {
    type Value = Parsed<[Option<&'a RawValue>; N]>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let (Shape { known, read_only, loose }, within) = (self.shape, self.within);
        let mut values = [None; N];
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let name = string_lossy(name.get()).unwrap_or_default();
            let is_named =
                |known: &Member| known.name == name || *loose && spelt_alike(known.name, &name);
            let problem = match known.iter().position(is_named) {
                Some(at) if values[at].replace(value).is_none() => continue,
                Some(_) => format!("`{within}{name}` is given twice; keep one"),
                None if *loose || read_only.contains(&&*name) => continue,
                None => unknown("field", within, &name, known),
            };
            while members.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            return Ok(Err(ApiError::invalid(problem)));
        }
        Ok(Ok(values))
    }
}

fn spelt_alike(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| name.bytes().filter(|byte| *byte != b'_'));
    a.map(|byte| byte.to_ascii_lowercase()).eq(b.map(|byte| byte.to_ascii_lowercase()))
}

pub(super) fn unknown(noun: &str, within: &str, name: &str, known: &[Member]) -> String {
    let shown = shorten(name, 64);
    match nearest(&shown, known.iter().map(|member| member.name)) {
        Some(nearest) => format!("unknown {noun} `{within}{shown}`; did you mean `{nearest}`?"),
        None => format!("unknown {noun} `{within}{shown}`; this request takes none"),
    }
}

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'k>(name: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let likeness = |known: &str| strsim::jaro_winkler(&plain(name), &plain(known));
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// `null` reads as absent everywhere but in `change`.
impl<'a> Field<'a> {
    pub fn path(&self) -> String {
        format!("{}{}", self.within, self.name)
    }

    pub fn raw(&self) -> Option<&'a RawValue> {
        self.raw.filter(|raw| raw.get() != "null")
    }

    /// `problem` completes a sentence that begins with the field's name.
    pub fn invalid(&self, problem: impl fmt::Display) -> ApiError {
        ApiError::invalid(format!("`{}` {problem}", self.path()))
    }

    pub fn required<T>(self, read: impl FnOnce(Self) -> Parsed<Option<T>>) -> Parsed<T> {
        read(self)?.ok_or_else(|| self.invalid("is required"))
    }

    /// For an edit: `None` if absent, and `Some(None)` if it is `null`, which clears it.
    pub fn change<T>(
        self,
        read: impl FnOnce(Self) -> Parsed<Option<T>>,
    ) -> Parsed<Option<Option<T>>> {
        self.raw.map(|_| read(self)).transpose()
    }

    pub fn without_null(self) -> Self {
        Self { raw: self.raw(), ..self }
    }

    /// Reads the value with `read`, which gives `None` for anything but what is `expected`.
    pub fn expect<T>(
        self,
        expected: impl fmt::Display,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<Option<T>> {
        let Some(text) = self.raw().map(RawValue::get) else { return Ok(None) };
        let wrong = || self.invalid(format_args!("must be {expected}, not {}", shorten(text, 40)));
        read(text).map(Some).ok_or_else(wrong)
    }

    pub fn json(self) -> Parsed<Option<Json>> {
        Ok(self.raw().map(Json::from))
    }

    pub fn text(self) -> Parsed<Option<String>> {
        self.expect("a string", |text| Some(string_lossy(text)?.into_owned()))
    }

    pub fn name(self) -> Parsed<Option<String>> {
        self.expect(format_args!("a string of 1 to {LONGEST_NAME} bytes"), |text| {
            let name = string_lossy(text)?;
            (!name.trim().is_empty() && name.len() <= LONGEST_NAME).then(|| name.into_owned())
        })
    }

    /// One that the server may call.
    pub fn url(self) -> Parsed<Option<String>> {
        let url = self.text()?;
        url.as_deref().map(parse_url).transpose().map_err(|problem| self.invalid(problem))?;
        Ok(url)
    }

    /// Unlike other fields, a wrong one is not quoted back.
    pub fn secret(self) -> Parsed<Option<Secret>> {
        match self.text() {
            Ok(secret) if secret.as_deref() != Some("") => Ok(secret.map(Secret)),
            _ => Err(self.invalid("must be a string that is not empty")),
        }
    }

    pub fn flag(self) -> Parsed<Option<bool>> {
        self.expect("true or false", |text| text.parse().ok())
    }

    pub fn count(self) -> Parsed<Option<u64>> {
        self.expect("a whole number from 0 to 2^64-1", |text| {
            let number = Number::parse(unquoted(text))?;
            let whole = number.is_integer() && !number.is_negative();
            whole.then(|| number.scaled(0)?.try_into().ok())?
        })
    }

    pub fn money(self) -> Parsed<Option<Money>> {
        self.expect("an amount of dollars from 0 to 1e26", |text| Money::parse(unquoted(text)))
    }

    /// Kept as text, so that it compares exactly.
    pub fn number(self) -> Parsed<Option<Json>> {
        self.expect("a number", |text| {
            Number::parse(unquoted(text)).and_then(|_| Json::parse(unquoted(text)).ok())
        })
    }

    pub fn measure(self) -> Parsed<Option<f64>> {
        self.expect("a number that is not negative", |text| {
            unquoted(text).parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
        })
    }

    pub fn seconds(self) -> Parsed<Option<Duration>> {
        self.expect("a number of seconds from 0.001 to 1e9", |text| {
            let millis = Number::parse(unquoted(text)).filter(|n| !n.is_negative())?.scaled(3)?;
            (1..=1_000_000_000_000).contains(&millis).then(|| Duration::from_millis(millis as u64))
        })
    }

    pub fn one_of<T: Copy>(self, all: &[T], name: fn(T) -> &'static str) -> Parsed<Option<T>> {
        self.expect(choices(all, name), |text| {
            let text = string_lossy(text)?;
            all.iter().copied().find(|choice| name(*choice) == text)
        })
    }

    pub fn list(self, max_items: usize) -> Parsed<Option<Vec<&'a RawValue>>> {
        let read =
            |text| serde_json::Deserializer::from_str(text).deserialize_seq(Items(max_items));
        match self.expect("an array", |text| read(text).ok())? {
            Some(None) => Err(self.invalid(format_args!("is over the limit of {max_items} items"))),
            items => Ok(items.flatten()),
        }
    }

    pub fn object<const N: usize, T>(
        self,
        shape: &Shape<N>,
        read: impl FnOnce([Field; N]) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let Some(raw) = self.raw() else { return Ok(None) };
        read(shape.read_within(raw.get(), &format!("{}.", self.path()))?).map(Some)
    }

    pub fn objects<const N: usize, T>(
        self,
        max_items: usize,
        shape: &Shape<N>,
        read: impl Fn([Field; N]) -> Parsed<T>,
    ) -> Parsed<Option<Vec<T>>> {
        let Some(items) = self.list(max_items)? else { return Ok(None) };
        let one = |(index, item): (usize, &RawValue)| {
            read(shape.read_within(item.get(), &format!("{}[{index}].", self.path()))?)
        };
        items.into_iter().enumerate().map(one).collect::<Parsed<_>>().map(Some)
    }
}

pub(super) fn choices<T: Copy>(all: &[T], name: fn(T) -> &'static str) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        let names: Vec<_> = all.iter().map(|choice| name(*choice)).collect();
        write!(out, "one of `{}`", names.join("`, `"))
    })
}

/// Amounts may come as numeric strings.
fn unquoted(text: &str) -> &str {
    text.trim_matches('"')
}

/// An array's items, or `None` if there are more than this many.
struct Items(usize);

impl<'a> Visitor<'a> for Items {
    type Value = Option<Vec<&'a RawValue>>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Self::Value, S::Error> {
        let mut kept = Some(Vec::new());
        while let Some(item) = items.next_element()? {
            kept.take_if(|kept| kept.len() == self.0);
            kept.iter_mut().for_each(|kept| kept.push(item));
        }
        Ok(kept)
    }
}
