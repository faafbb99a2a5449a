//! Reading one field as the kind of value that it must be.

use std::fmt;
use std::time::Duration;

use super::{Fields, Parsed, Shape};
use crate::domain::agent::Secret;
use crate::domain::json::{Json, JsonStr, Number, shorten, string_lossy};
use crate::domain::money::Money;
use crate::domain::redaction::is_redacted;
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::request::query::{A_TIME, read_time};
use crate::outbound::address::parse_url;

pub const LONGEST_NAME: usize = 256;

/// One field, which may be absent.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The path to the object, with its trailing dot.
    pub(super) within: &'a str,
    pub(super) name: &'static str,
    pub(super) raw: Option<JsonStr<'a>>,
}

/// `null` reads as absent everywhere but in `change`.
impl<'a> Field<'a> {
    pub fn path(&self) -> String {
        format!("{}{}", self.within, self.name)
    }

    pub fn raw(&self) -> Option<JsonStr<'a>> {
        self.raw.filter(|raw| *raw != JsonStr::NULL)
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

    /// Reads the value with `read`, which gives `None` for anything but what is `expected`.
    pub fn expect<T>(
        self,
        expected: impl fmt::Display,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<Option<T>> {
        let Some(text) = self.raw().map(JsonStr::text) else { return Ok(None) };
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

    /// A URL that the server is allowed to call.
    pub fn url(self) -> Parsed<Option<String>> {
        let url = self.text()?;
        url.as_deref().map(parse_url).transpose().map_err(|problem| self.invalid(problem))?;
        if url.as_deref().is_some_and(is_redacted) {
            return Err(self.invalid("is redacted; read it with an admin key, or leave it out"));
        }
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

    pub fn time(self) -> Parsed<Option<Timestamp>> {
        self.expect(A_TIME, |text| read_time(&string_lossy(text)?))
    }

    pub fn one_of<T: Copy>(self, all: &[T], name: fn(T) -> &'static str) -> Parsed<Option<T>> {
        self.expect(choices(all, name), |text| {
            let text = string_lossy(text)?;
            all.iter().copied().find(|choice| name(*choice) == text)
        })
    }

    pub fn list(self, max_items: usize) -> Parsed<Option<Vec<JsonStr<'a>>>> {
        let Some(array) = self.raw() else { return Ok(None) };
        self.expect("an array", |_| array.is_array().then_some(()))?;
        let mut elements = array.elements();
        let items = elements.by_ref().take(max_items).collect();
        match elements.next() {
            Some(_) => Err(self.invalid(format_args!("is over the limit of {max_items} items"))),
            None => Ok(Some(items)),
        }
    }

    pub fn object<F: Fields, T>(
        self,
        shape: &Shape<F>,
        read: impl FnOnce(F::Of<Field>) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let Some(raw) = self.raw() else { return Ok(None) };
        read(shape.split_within(raw, &format!("{}.", self.path()))?).map(Some)
    }

    pub fn objects<F: Fields, T>(
        self,
        max_items: usize,
        shape: &Shape<F>,
        read: impl Fn(F::Of<Field>) -> Parsed<T>,
    ) -> Parsed<Option<Vec<T>>> {
        let Some(items) = self.list(max_items)? else { return Ok(None) };
        let one = |(index, item): (usize, _)| {
            read(shape.split_within(item, &format!("{}[{index}].", self.path()))?)
        };
        items.into_iter().enumerate().map(one).collect::<Parsed<_>>().map(Some)
    }

    /// An object whose members are objects, each read with its name.
    pub fn named_objects<F: Fields, T>(
        self,
        max_items: usize,
        shape: &Shape<F>,
        read: impl Fn(&str, F::Of<Field>) -> Parsed<T>,
    ) -> Parsed<Option<Vec<T>>> {
        let Some(object) = self.raw() else { return Ok(None) };
        self.expect("an object", |_| object.is_object().then_some(()))?;
        let (mut names, mut items) = (Vec::new(), Vec::new());
        for (name, item) in object.members() {
            if items.len() == max_items {
                return Err(self.invalid(format_args!("is over the limit of {max_items} items")));
            }
            let short = shorten(&name, LONGEST_NAME);
            if names.contains(&name) {
                return Err(self.invalid(format_args!("has `{short}` twice")));
            }
            items.push(read(
                &name,
                shape.split_within(item, &format!("{}.{short}.", self.path()))?,
            )?);
            names.push(name.clone());
        }
        Ok(Some(items))
    }
}

pub fn choices<T: Copy>(all: &[T], name: fn(T) -> &'static str) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        let names: Vec<_> = all.iter().map(|choice| name(*choice)).collect();
        write!(out, "one of `{}`", names.join("`, `"))
    })
}

/// Amounts may come as numeric strings.
fn unquoted(text: &str) -> &str {
    text.trim_matches('"')
}
