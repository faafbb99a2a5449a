//! Lists and maps, read in place wherever they are kept. Their contents may be unread.

use std::sync::Arc;

use super::doubt::{Fault, Problem, any};
use super::operators::equal;
use super::value::{Evaluated, Payload, Type, Value};
use super::work::Work;
use crate::domain::json::{IndexedJson, Node};

#[derive(Clone)]
pub(super) enum List<'a> {
    Json(Node<'a>),
    Results(&'a [Arc<IndexedJson>]),
    Values(Payload<'a, [Value<'a>]>),
}

#[derive(Clone)]
pub(super) enum Map<'a> {
    Json(Node<'a>),
    Entries(Payload<'a, [(Value<'a>, Value<'a>)]>),
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(node) => node.len(),
            Self::Results(results) => results.len(),
            Self::Values(values) => values.len(),
        }
    }

    pub fn get(&self, position: usize, work: &mut Work) -> Result<Option<Value<'a>>, Fault> {
        if let Self::Json(node) = self {
            work.spend(node.search_length().min(position) / 2)?;
        }
        Ok(self.at(position))
    }

    fn at(&self, position: usize) -> Option<Value<'a>> {
        match self {
            Self::Json(node) => node.at(position).map(Value::Unread),
            Self::Results(results) => Some(Value::Unread(results.get(position)?.root())),
            Self::Values(Payload::Borrowed(values)) => values.get(position).map(Value::borrowed),
            Self::Values(values) => values.get(position).cloned(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> {
        let mut elements = if let Self::Json(node) = self { Some(node.elements()) } else { None };
        (0..self.len()).map_while(move |position| match &mut elements {
            Some(elements) => elements.next().map(Value::Unread),
            None => self.at(position),
        })
    }

    pub fn contains(&self, wanted: &Value<'a>, work: &mut Work) -> Result<bool, Fault> {
        any(self.iter(), |element| equal(wanted.clone(), element, work))
    }
}

impl<'a> Map<'a> {
    pub fn from_entries(entries: Vec<(Value<'a>, Value<'a>)>, work: &mut Work) -> Evaluated<'a> {
        work.allocate(size_of_val(&*entries))?;
        for (count, (key, _)) in entries.iter().enumerate() {
            if !matches!(key.type_of(), Type::String | Type::Number | Type::Bool) {
                return Err(key.is_not("a string, a number or a boolean for a key"));
            }
            for (earlier, _) in &entries[..count] {
                work.spend(1)?;
                if earlier.type_of() == key.type_of() && equal(earlier.clone(), key.clone(), work)?
                {
                    return Err("has a key twice".into());
                }
            }
        }
        Ok(Value::Map(Self::Entries(Payload::Made(entries.into()))))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Json(node) => node.len(),
            Self::Entries(entries) => entries.len(),
        }
    }

    /// A key of another type than the map's is a fault, as it is for `==`.
    pub fn get(&self, key: &Value<'a>, work: &mut Work) -> Result<Option<Value<'a>>, Fault> {
        match (self, key) {
            (Self::Json(node), Value::String(name)) => {
                let found = member(*node, name, work)?;
                if found.is_some() {
                    name.confirm_match(work)?;
                }
                Ok(found)
            }
            (Self::Json(_), Value::Null) => Ok(None),
            (Self::Json(_), _) => Err(Problem::Needs("a string for a key", key.type_of()).into()),
            (Self::Entries(_), _) => {
                let mut found = None;
                any(self.iter(), |(candidate, value)| {
                    found = equal(key.clone(), candidate, work)?.then_some(value);
                    Ok(found.is_some())
                })?;
                Ok(found)
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut members = if let Self::Json(node) = self { Some(node.members()) } else { None };
        (0..self.len()).map_while(move |position| match self {
            Self::Json(_) => {
                let (key, value) = members.as_mut()?.next()?;
                Some((Value::Unread(key), Value::Unread(value)))
            }
            Self::Entries(Payload::Borrowed(entries)) => {
                entries.get(position).map(|(key, value)| (key.borrowed(), value.borrowed()))
            }
            Self::Entries(entries) => entries.get(position).cloned(),
        })
    }
}

#[inline]
pub(super) fn member<'a>(
    object: Node<'a>,
    name: &str,
    work: &mut Work,
) -> Result<Option<Value<'a>>, Fault> {
    work.spend(object.search_length().saturating_mul(1 + name.len() / 16))?;
    Ok(object.get(name).map(Value::Unread))
}
