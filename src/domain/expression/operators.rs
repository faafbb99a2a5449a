//! Comparison and arithmetic.

use std::cmp::Ordering;

use super::doubt::{Fault, Problem, all};
use super::time::{self, Time};
use super::value::{Evaluated, Type, Value};
use super::work::Work;

#[derive(Clone, Copy)]
pub(super) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
}

impl Relation {
    #[inline]
    pub fn holds<'a>(
        self,
        left: Value<'a>,
        right: Value<'a>,
        work: &mut Work,
    ) -> Result<bool, Fault> {
        let accepts = match self {
            Self::Equal => return equal(left, right, work),
            Self::Unequal => return Ok(!equal(left, right, work)?),
            Self::In => return is_in(&left.read(work)?, &right.read(work)?, work),
            Self::Less => Ordering::is_lt,
            Self::AtMost => Ordering::is_le,
            Self::Greater => Ordering::is_gt,
            Self::AtLeast => Ordering::is_ge,
        };
        order(&left.read(work)?, &right.read(work)?, work).map(accepts)
    }
}

fn cannot(verb: &'static str, left: &Value, right: &Value) -> Fault {
    Problem::Cannot(verb, left.type_of(), right.type_of()).into()
}

/// Values of two types are neither equal nor unequal, unless one is null.
pub(super) fn equal<'a>(left: Value<'a>, right: Value<'a>, work: &mut Work) -> Result<bool, Fault> {
    work.spend(2)?;
    match (left.type_of(), right.type_of()) {
        // `a.?b != null` would hold when there is no `b`, which its author cannot mean.
        (Type::Optional, Type::Null) | (Type::Null, Type::Optional) => {
            return Err(cannot("compare", &left, &right));
        }
        (Type::Null, other) | (other, Type::Null) => return Ok(other == Type::Null),
        (one, other) if one != other => return Err(cannot("compare", &left, &right)),
        _ => {}
    }
    match (&left.read(work)?, &right.read(work)?) {
        (Value::String(left), Value::String(right)) => {
            work.compare(left.len().min(right.len()))?;
            if **left != **right {
                return Ok(false);
            }
            left.confirm_match(work).and(right.confirm_match(work)).map(|()| true)
        }
        (Value::List(left), Value::List(right)) => Ok(left.len() == right.len()
            && all(left.iter().zip(right.iter()), |(left, right)| equal(left, right, work))?),
        (Value::Map(left), Value::Map(right)) => Ok(left.len() == right.len()
            && all(left.iter(), |(key, left)| match right.get(&key.read(work)?, work)? {
                Some(right) => equal(left, right, work),
                None => Ok(false),
            })?),
        (Value::Optional(left), Value::Optional(right)) => match (left, right) {
            (Some(left), Some(right)) => equal((**left).clone(), (**right).clone(), work),
            _ => Ok(left.is_none() && right.is_none()),
        },
        (Value::Type(left), Value::Type(right)) => Ok(left & right != 0),
        (left, right) => order(left, right, work).map(Ordering::is_eq),
    }
}

#[inline]
pub(super) fn order(left: &Value, right: &Value, work: &mut Work) -> Result<Ordering, Fault> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.compare(right, work),
        (Value::String(left), Value::String(right)) => {
            work.compare(left.len().min(right.len()))?;
            Ok((**left).cmp(right))
        }
        (Value::Bool(left), Value::Bool(right)) => Ok(left.cmp(right)),
        (Value::Time(left), Value::Time(right)) => Ok(left.cmp(right)),
        (Value::Duration(left), Value::Duration(right)) => Ok(left.cmp(right)),
        _ => Err(cannot("compare", left, right)),
    }
}

fn is_in<'a>(wanted: &Value<'a>, among: &Value<'a>, work: &mut Work) -> Result<bool, Fault> {
    match among {
        Value::List(list) => list.contains(wanted, work),
        Value::Map(map) => Ok(map.get(wanted, work)?.is_some()),
        other => Err(other.is_not("a list or an object after `in`")),
    }
}

pub(super) fn add<'a>(left: &Value<'a>, right: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.add(right, work).map(Value::Number),
        (Value::String(left), Value::String(right)) => {
            work.allocate(left.len() + right.len())?;
            Value::string(&[&**left, right].concat(), work)
        }
        (Value::List(left), Value::List(right)) => {
            work.allocate((left.len() + right.len()) * size_of::<Value>())?;
            Value::list(left.iter().chain(right.iter()).map(Ok))
        }
        (Value::Time(at), Value::Duration(span)) | (Value::Duration(span), Value::Time(at)) => {
            Time::new(at.since_epoch() + *span).map(Value::Time)
        }
        (Value::Duration(left), Value::Duration(right)) => time::duration(*left + *right),
        _ => Err(cannot("add", left, right)),
    }
}

pub(super) fn subtract<'a>(left: &Value<'a>, right: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => {
            left.subtract(right, work).map(Value::Number)
        }
        (Value::Time(at), Value::Duration(span)) => {
            Time::new(at.since_epoch() - *span).map(Value::Time)
        }
        (Value::Time(left), Value::Time(right)) => {
            time::duration(left.since_epoch() - right.since_epoch())
        }
        (Value::Duration(left), Value::Duration(right)) => time::duration(*left - *right),
        _ => Err(cannot("subtract", left, right)),
    }
}

pub(super) fn negate<'a>(value: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    match value {
        Value::Duration(span) => time::duration(-*span),
        other => other.as_number()?.negate(work).map(Value::Number),
    }
}
