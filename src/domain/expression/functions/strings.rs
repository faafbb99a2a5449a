//! Strings. Positions count characters, not bytes.

use super::Function;
use super::Style::{GlobalOrMethod, Method};
use crate::domain::expression::doubt::Fault;
use crate::domain::expression::pattern::Pattern;
use crate::domain::expression::value::{Evaluated, Type, Value};
use crate::domain::expression::work::Work;
use crate::domain::zone::Zone;

const BOOL: Option<Type> = Some(Type::Bool);
const NUMBER: Option<Type> = Some(Type::Number);
const STRING: Option<Type> = Some(Type::String);

pub(super) static ALL: &[Function] = &[
    Function::new("contains", Method, &["text", "part"], BOOL, |a, _, work| {
        Ok(Value::Bool(scanned(&a[0], work)?.contains(scanned(&a[1], work)?)))
    }),
    Function::new("startsWith", Method, &["text", "prefix"], BOOL, |a, _, work| {
        Ok(Value::Bool(a[0].as_str()?.starts_with(scanned(&a[1], work)?)))
    }),
    Function::new("endsWith", Method, &["text", "suffix"], BOOL, |a, _, work| {
        Ok(Value::Bool(a[0].as_str()?.ends_with(scanned(&a[1], work)?)))
    }),
    Function::new("matches", GlobalOrMethod, &["text", "pattern"], BOOL, |a, _, work| {
        let (text, source) = (a[0].as_str()?, a[1].as_str()?);
        Pattern::computed(source, work)?.is_match(text, work).map(Value::Bool)
    }),
    Function::new("lowerAscii", Method, &["text"], STRING, |a, _, work| {
        Value::string(&scanned(&a[0], work)?.to_ascii_lowercase(), work)
    }),
    Function::new("upperAscii", Method, &["text"], STRING, |a, _, work| {
        Value::string(&scanned(&a[0], work)?.to_ascii_uppercase(), work)
    }),
    Function::new("trim", Method, &["text"], STRING, |a, _, work| {
        Value::string(scanned(&a[0], work)?.trim(), work)
    }),
    Function::new("charAt", Method, &["text", "position"], STRING, |a, _, work| {
        let text = scanned(&a[0], work)?;
        let rest = &text[offset(text, &a[1])?..];
        Value::string(&rest[..rest.ceil_char_boundary(1)], work)
    }),
    Function::new("substring", Method, &["text", "start", "end?"], STRING, |a, _, work| {
        let text = scanned(&a[0], work)?;
        let text = &text[..a.get(2).map_or(Ok(text.len()), |end| offset(text, end))?];
        Value::string(&text[offset(text, &a[1])?..], work)
    }),
    Function::new("indexOf", Method, &["text", "part", "start?"], NUMBER, |a, _, work| {
        let (text, part) = (scanned(&a[0], work)?, scanned(&a[1], work)?);
        let start = a.get(2).map_or(Ok(0), |start| offset(text, start))?;
        Ok(position(text, text[start..].find(part).map(|found| start + found)))
    }),
    Function::new("lastIndexOf", Method, &["text", "part", "start?"], NUMBER, |a, _, work| {
        let (text, part) = (scanned(&a[0], work)?, scanned(&a[1], work)?);
        let start = a.get(2).map_or(Ok(text.len()), |start| offset(text, start))?;
        Ok(position(text, text[..text.floor_char_boundary(start + part.len())].rfind(part)))
    }),
    Function::new("replace", Method, &["text", "old", "new", "limit?"], STRING, |a, _, work| {
        let (text, old, new) = (scanned(&a[0], work)?, scanned(&a[1], work)?, a[2].as_str()?);
        let count = text.matches(old).take(limit(a.get(3))?).count();
        work.allocate(count.saturating_mul(16 + new.len()))?;
        Value::string(&text.replacen(old, new, count), work)
    }),
    Function::new("split", Method, &["text", "separator", "limit?"], Some(Type::List), split),
    Function::new("join", Method, &["list", "separator?"], STRING, |a, _, work| {
        let (mut joined, separator) = (String::new(), a.get(1).map_or(Ok(""), Value::as_str)?);
        for (position, element) in a[0].as_list()?.iter().enumerate() {
            let element = element.read(work)?;
            work.allocate(separator.len() + element.as_str()?.len())?;
            joined.extend([if position == 0 { "" } else { separator }, element.as_str()?]);
        }
        Value::string(&joined, work)
    }),
];

/// The string, once a pass over it is paid for.
fn scanned<'v>(value: &'v Value, work: &mut Work) -> Result<&'v str, Fault> {
    let text = value.as_str()?;
    work.scan(text.len()).map(|()| text)
}

/// The byte at which the character at this position starts. The end counts as a position.
fn offset(text: &str, position: &Value) -> Result<usize, Fault> {
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    Ok(starts.nth(position.as_position(text.len())?).ok_or("is out of range")?)
}

fn position<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    Value::whole(offset.map_or(-1, |offset| text[..offset].chars().count() as i64))
}

/// A negative limit is no limit.
fn limit(value: Option<&Value>) -> Result<usize, Fault> {
    Ok(value.map_or(Ok(-1), Value::as_whole)?.try_into().unwrap_or(usize::MAX))
}

fn split<'a>(a: &[Value<'a>], _: Zone, work: &mut Work) -> Evaluated<'a> {
    let (text, separator, limit) = (scanned(&a[0], work)?, scanned(&a[1], work)?, limit(a.get(2))?);
    // Rust finds an empty separator at both ends too, and CEL only between characters.
    let ends = usize::from(separator.is_empty() && limit > 0);
    let parts = text.splitn(limit.saturating_add(ends), separator);
    Value::list(parts.filter(|part| ends == 0 || !part.is_empty()).map(|part| {
        work.allocate(size_of::<Value>())?;
        Value::string(part, work)
    }))
}
