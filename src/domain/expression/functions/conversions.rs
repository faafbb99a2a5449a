//! Types, conversions between them, and optionals.

use super::Function;
use super::Style::{Global, Method};
use crate::domain::expression::doubt::Problem;
use crate::domain::expression::number::{Number, Rounding};
use crate::domain::expression::time::spell_duration;
use crate::domain::expression::value::{Evaluated, TYPE_NAMES, Type, Value};
use crate::domain::expression::work::Work;

pub(super) static ALL: &[Function] = &[
    Function::new("dyn", Global, &["value"], None, |a, _, _| Ok(a[0].clone())),
    Function::new("type", Global, &["value"], Some(Type::Name), |a, _, _| Ok(type_of(&a[0]))),
    Function::new("int", Global, &["value"], Some(Type::Number), |a, _, work| int(&a[0], work)),
    Function::new("uint", Global, &["value"], Some(Type::Number), |a, _, work| {
        let whole = int(&a[0], work)?;
        if whole.as_number()?.is_negative() { Err("is out of range".into()) } else { Ok(whole) }
    }),
    Function::new("double", Global, &["value"], Some(Type::Number), |a, _, work| match &a[0] {
        Value::String(text) => Number::parse(text, work).map(Value::Number),
        other => other.as_number().cloned().map(Value::Number),
    }),
    Function::new("string", Global, &["value"], Some(Type::String), |a, _, work| {
        string(&a[0], work)
    }),
    Function::new("bool", Global, &["value"], Some(Type::Bool), |a, _, _| match &a[0] {
        Value::Bool(holds) => Ok(Value::Bool(*holds)),
        other => match other.as_str()? {
            "true" | "True" | "TRUE" | "t" | "1" => Ok(Value::Bool(true)),
            "false" | "False" | "FALSE" | "f" | "0" => Ok(Value::Bool(false)),
            _ => Err("is not a boolean".into()),
        },
    }),
    Function::new("optional.of", Global, &["value"], Some(Type::Optional), |a, _, work| {
        Value::optional(Some(a[0].clone()), work)
    }),
    Function::new("optional.none", Global, &[], Some(Type::Optional), |_, _, _| {
        Ok(Value::Optional(None))
    }),
    Function::new("hasValue", Method, &["optional"], Some(Type::Bool), |a, _, _| {
        Ok(Value::Bool(a[0].as_optional()?.is_some()))
    }),
    Function::new("value", Method, &["optional"], None, |a, _, _| {
        a[0].as_optional()?.cloned().ok_or(Problem::Missing.into())
    }),
];

/// A number has every numeric type that can hold it, so that `100` and `100.0` are alike.
fn type_of<'a>(value: &Value) -> Value<'a> {
    let fits = |name| match (value, name) {
        (Value::Number(number), "int") => number.is_whole(),
        (Value::Number(number), "uint") => number.is_whole() && !number.is_negative(),
        _ => true,
    };
    let names = TYPE_NAMES.iter().zip(0..);
    let own = names.filter(|((name, of), _)| *of == value.type_of() && fits(*name));
    match own.map(|(_, bit)| 1 << bit).sum() {
        // A type with no name equals only itself.
        0 => Value::Type(1 << (TYPE_NAMES.len() + value.type_of() as usize - Type::Time as usize)),
        bits => Value::Type(bits),
    }
}

fn int<'a>(value: &Value, work: &mut Work) -> Evaluated<'a> {
    match value {
        Value::String(text) => {
            let number = Number::parse(text, work)?;
            let is_whole = number.is_whole();
            Ok(Value::Number(is_whole.then_some(number).ok_or("is not a whole number")?))
        }
        Value::Time(at) => {
            let since = at.since_epoch();
            Ok(Value::whole(since.as_secs() - i64::from(since.subsec_nanos() < 0)))
        }
        other => other.as_number()?.round(Rounding::TowardZero, work).map(Value::Number),
    }
}

fn string<'a>(value: &Value<'a>, work: &mut Work) -> Evaluated<'a> {
    work.spend(15)?;
    let text = match value {
        Value::String(_) => return Ok(value.clone()),
        Value::Bool(holds) => holds.to_string(),
        Value::Number(number) => number.spell(work)?,
        Value::Time(at) => at.spell()?,
        Value::Duration(span) => spell_duration(*span, work)?,
        other => return Err(other.is_not("a number, a boolean, a timestamp or a duration")),
    };
    if text.contains('/') { Err("has no exact decimal".into()) } else { Value::string(&text, work) }
}
