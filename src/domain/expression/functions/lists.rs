//! Lists, and lists taken as sets.

use super::Function;
use super::Style::{Global, GlobalOrMethod, Method};
use crate::domain::expression::doubt::{Fault, all, any};
use crate::domain::expression::operators::equal;
use crate::domain::expression::value::{Evaluated, Type, Value};
use crate::domain::expression::work::Work;

const BOOL: Option<Type> = Some(Type::Bool);
const LIST: Option<Type> = Some(Type::List);
const OPTIONAL: Option<Type> = Some(Type::Optional);

pub(super) static ALL: &[Function] = &[
    Function::new("size", GlobalOrMethod, &["value"], Some(Type::Number), |a, _, work| {
        let size = match &a[0] {
            Value::List(list) => list.len(),
            Value::Map(map) => map.len(),
            Value::String(text) => work.compare(text.len()).map(|()| text.chars().count())?,
            other => return Err(other.is_not("a list, an object or a string")),
        };
        Ok(Value::whole(size as i64))
    }),
    Function::new("first", Method, &["list"], OPTIONAL, |a, _, work| {
        Value::optional(a[0].as_list()?.get(0, work)?, work)
    }),
    Function::new("last", Method, &["list"], OPTIONAL, |a, _, work| {
        let list = a[0].as_list()?;
        Value::optional(list.get(list.len().saturating_sub(1), work)?, work)
    }),
    Function::new("slice", Method, &["list", "start", "end"], LIST, |a, _, work| {
        let list = a[0].as_list()?;
        let end = a[2].as_position(list.len())?;
        let start = a[1].as_position(end)?;
        work.allocate(end * size_of::<Value>())?;
        Value::list(list.iter().take(end).skip(start).map(Ok))
    }),
    Function::new("flatten", Method, &["list"], LIST, |a, _, work| flatten(&a[0], work)),
    Function::new("distinct", Method, &["list"], LIST, |a, _, work| distinct(&a[0], work)),
    Function::new("lists.range", Global, &["count"], LIST, |a, _, work| {
        let count = a[0].as_position(usize::MAX)?;
        work.allocate(count.saturating_mul(size_of::<Value>()))?;
        Value::list((0..).take(count).map(Value::whole).map(Ok))
    }),
    Function::new("sets.contains", Global, &["list", "sublist"], BOOL, |a, _, work| {
        covers(&a[0], &a[1], work).map(Value::Bool)
    }),
    Function::new("sets.equivalent", Global, &["list", "list"], BOOL, |a, _, work| {
        all([(0, 1), (1, 0)], |(i, j)| covers(&a[i], &a[j], work)).map(Value::Bool)
    }),
    Function::new("sets.intersects", Global, &["list", "list"], BOOL, |a, _, work| {
        let (left, right) = (a[0].as_list()?, a[1].as_list()?);
        work.spend(left.len())?;
        any(left.iter(), |element| right.contains(&element, work)).map(Value::Bool)
    }),
];

fn covers<'a>(whole: &Value<'a>, part: &Value<'a>, work: &mut Work) -> Result<bool, Fault> {
    let (whole, part) = (whole.as_list()?, part.as_list()?);
    all(part.iter(), |element| whole.contains(&element, work))
}

/// By one level.
fn flatten<'a>(list: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    let mut flat = Vec::new();
    for element in list.as_list()?.iter() {
        work.allocate(size_of::<Value>())?;
        match element.read(work)? {
            Value::List(inner) => {
                work.allocate(inner.len() * size_of::<Value>())?;
                flat.extend(inner.iter());
            }
            other => flat.push(other),
        }
    }
    Value::list(flat.into_iter().map(Ok))
}

fn distinct<'a>(list: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    let mut kept: Vec<Value> = Vec::new();
    for element in list.as_list()?.iter() {
        work.allocate(size_of::<Value>())?;
        let element = element.read(work)?;
        if !any(&kept, |earlier| equal(earlier.clone(), element.clone(), work))? {
            kept.push(element);
        }
    }
    Value::list(kept.into_iter().map(Ok))
}
