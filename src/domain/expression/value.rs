//! What a term evaluates to.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::tz::TimeZone;

use super::collection::{List, Map};
use super::doubt::{Fault, Problem};
use super::number::Number;
use super::time::Time;
use super::work::Work;
use crate::domain::json::{Kind, Node};
use crate::domain::redact::stand_in;

pub(super) type Evaluated<'a> = Result<Value<'a>, Fault>;

/// Cheap to clone, whatever it holds.
#[derive(Clone, Default)]
pub(super) enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Payload<'a, str>),
    Time(Time),
    Duration(SignedDuration),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Arc<Value<'a>>>),
    /// A bit for each of the [`TYPE_NAMES`] that it equals.
    Type(u16),
    /// A literal's time zone, looked up once.
    Zone(TimeZone),
    /// JSON that is not yet [read](Value::read), so that `page != null` decodes nothing.
    Unread(Node<'a>),
}

/// Part of an input or of the expression, or made while evaluating.
pub(super) enum Payload<'a, T: ?Sized> {
    Borrowed(&'a T),
    Made(Arc<T>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Null,
    Bool,
    Number,
    String,
    Time,
    Duration,
    List,
    Map,
    Optional,
    Name,
}

/// What `type(x)` is compared with.
pub(super) const TYPE_NAMES: [(&str, Type); 9] = [
    ("null_type", Type::Null),
    ("bool", Type::Bool),
    ("int", Type::Number),
    ("uint", Type::Number),
    ("double", Type::Number),
    ("string", Type::String),
    ("list", Type::List),
    ("map", Type::Map),
    ("type", Type::Name),
];

impl<'a> Value<'a> {
    /// Never gives [`Value::Unread`], though a list or a map may hold such values.
    #[inline]
    pub fn read(self, work: &mut Work) -> Evaluated<'a> {
        let Self::Unread(node) = self else { return Ok(self) };
        Ok(match node.kind() {
            Kind::Null => Self::Null,
            Kind::Boolean => Self::Bool(node.as_bool() == Some(true)),
            Kind::Number => Self::Number(Number::parse(node.text(), work)?),
            Kind::Array => Self::List(List::Json(node)),
            Kind::Object => Self::Map(Map::Json(node)),
            Kind::String if node.text()[1..].starts_with(stand_in::MARK) => {
                return Err("has been redacted".into());
            }
            Kind::String => match node.name() {
                Cow::Borrowed(plain) => Self::String(Payload::Borrowed(plain)),
                // JSON inside a string may have been redacted in part.
                Cow::Owned(_) if stand_in::is_within(node) => {
                    return Err("has been redacted".into());
                }
                Cow::Owned(decoded) => {
                    work.allocate(2 * node.text().len())?;
                    Self::String(Payload::Made(decoded.into()))
                }
            },
        })
    }

    /// A copy that touches no reference count, which threads would contend for.
    #[inline]
    pub fn borrowed(&'a self) -> Self {
        match self {
            Self::String(text) => Self::String(Payload::Borrowed(text)),
            Self::List(List::Values(items)) => Self::List(List::Values(Payload::Borrowed(items))),
            Self::Map(Map::Entries(items)) => Self::Map(Map::Entries(Payload::Borrowed(items))),
            other => other.clone(),
        }
    }

    pub fn string(text: &str, work: &mut Work) -> Evaluated<'a> {
        work.allocate(text.len())?;
        Ok(Self::String(Payload::Made(text.into())))
    }

    pub fn list(items: impl IntoIterator<Item = Evaluated<'a>>) -> Evaluated<'a> {
        Ok(Self::List(List::Values(Payload::Made(items.into_iter().collect::<Result<_, _>>()?))))
    }

    pub fn optional(value: Option<Self>, work: &mut Work) -> Evaluated<'a> {
        work.allocate(size_of::<Self>())?;
        Ok(Self::Optional(value.map(Arc::new)))
    }

    pub fn whole(number: i64) -> Self {
        Self::Number(number.into())
    }

    #[inline]
    pub fn type_of(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Bool(_) => Type::Bool,
            Self::Number(_) => Type::Number,
            Self::String(_) | Self::Zone(_) => Type::String,
            Self::Time(_) => Type::Time,
            Self::Duration(_) => Type::Duration,
            Self::List(_) => Type::List,
            Self::Map(_) => Type::Map,
            Self::Optional(_) => Type::Optional,
            Self::Type(_) => Type::Name,
            Self::Unread(node) => match node.kind() {
                Kind::Null => Type::Null,
                Kind::Boolean => Type::Bool,
                Kind::Number => Type::Number,
                Kind::String => Type::String,
                Kind::Array => Type::List,
                Kind::Object => Type::Map,
            },
        }
    }

    /// The fault of a function that was given this.
    pub fn is_not(&self, wanted: &'static str) -> Fault {
        Problem::Needs(wanted, self.type_of()).into()
    }

    pub fn as_str(&self) -> Result<&str, Fault> {
        if let Self::String(text) = self { Ok(text) } else { Err(self.is_not("a string")) }
    }

    pub fn as_number(&self) -> Result<&Number, Fault> {
        if let Self::Number(number) = self { Ok(number) } else { Err(self.is_not("a number")) }
    }

    pub fn as_whole(&self) -> Result<i128, Fault> {
        Ok(self.as_number()?.whole().ok_or("needs a whole number")?)
    }

    /// A position from 0 to `last`.
    pub fn as_position(&self, last: usize) -> Result<usize, Fault> {
        let position = usize::try_from(self.as_whole()?).ok();
        Ok(position.filter(|&position| position <= last).ok_or("is out of range")?)
    }

    pub fn as_list(&self) -> Result<&List<'a>, Fault> {
        if let Self::List(list) = self { Ok(list) } else { Err(self.is_not("a list")) }
    }

    pub fn as_optional(&self) -> Result<Option<&Self>, Fault> {
        match self {
            Self::Optional(value) => Ok(value.as_deref()),
            _ => Err(self.is_not("an optional")),
        }
    }
}

impl<T: ?Sized> Clone for Payload<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Borrowed(part) => Self::Borrowed(part),
            Self::Made(made) => Self::Made(Arc::clone(made)),
        }
    }
}

impl<T: ?Sized> Deref for Payload<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(part) => part,
            Self::Made(made) => made,
        }
    }
}

impl Payload<'_, str> {
    /// Every unpaired surrogate is read as U+FFFD, so two texts that hold one only seem equal.
    pub fn confirm_match(&self, work: &mut Work) -> Result<(), Fault> {
        if let Self::Made(text) = self {
            work.scan(text.len())?;
            if text.contains(char::REPLACEMENT_CHARACTER) {
                return Err("compares text that is not valid Unicode".into());
            }
        }
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Time => "a timestamp",
            Self::Duration => "a duration",
            Self::List => "a list",
            Self::Map => "an object",
            Self::Optional => "an optional",
            Self::Name => "a type",
        })
    }
}
