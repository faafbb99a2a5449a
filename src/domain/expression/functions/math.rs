//! Arithmetic.

use std::cmp::Ordering;

use cel::common::ast::operators::{ADD, DIVIDE, MODULO, MULTIPLY, NEGATE, SUBSTRACT};

use super::Function;
use super::Style::{Global, GlobalOrMethod, Operator};
use crate::domain::expression::number::{Number, Rounding};
use crate::domain::expression::operators::{add, negate, subtract};
use crate::domain::expression::value::{Evaluated, Type, Value};
use crate::domain::expression::work::Work;

const NUMBER: Option<Type> = Some(Type::Number);

pub(super) static ALL: &[Function] = &[
    Function::new(ADD, Operator, &[], NUMBER, |a, _, work| add(&a[0], &a[1], work)),
    Function::new(SUBSTRACT, Operator, &[], NUMBER, |a, _, work| subtract(&a[0], &a[1], work)),
    Function::new(NEGATE, Operator, &[], NUMBER, |a, _, work| negate(&a[0], work)),
    Function::new(MULTIPLY, Operator, &[], NUMBER, |a, _, work| {
        a[0].as_number()?.multiply(a[1].as_number()?, work).map(Value::Number)
    }),
    Function::new(DIVIDE, Operator, &[], NUMBER, |a, _, work| {
        a[0].as_number()?.divide(a[1].as_number()?, work).map(Value::Number)
    }),
    Function::new(MODULO, Operator, &[], NUMBER, |a, _, work| {
        a[0].as_number()?.remainder(a[1].as_number()?, work).map(Value::Number)
    }),
    Function::new("sum", GlobalOrMethod, &["list"], NUMBER, |a, _, work| {
        let sum = a[0].as_list()?.iter().try_fold(Number::from(0), |sum, element| {
            work.spend(3)?;
            sum.add(element.read(work)?.as_number()?, work)
        });
        sum.map(Value::Number)
    }),
    Function::new("math.greatest", Global, &["numbers"], NUMBER, |a, _, work| {
        extreme(&a[0], Ordering::Greater, work)
    }),
    Function::new("math.least", Global, &["numbers"], NUMBER, |a, _, work| {
        extreme(&a[0], Ordering::Less, work)
    }),
    Function::new("math.abs", Global, &["number"], NUMBER, |a, _, work| {
        if a[0].as_number()?.is_negative() { negate(&a[0], work) } else { Ok(a[0].clone()) }
    }),
    Function::new("math.floor", Global, &["number"], NUMBER, |a, _, work| {
        a[0].as_number()?.round(Rounding::Down, work).map(Value::Number)
    }),
    Function::new("math.ceil", Global, &["number"], NUMBER, |a, _, work| {
        a[0].as_number()?.round(Rounding::Up, work).map(Value::Number)
    }),
    Function::new("math.round", Global, &["number"], NUMBER, |a, _, work| {
        a[0].as_number()?.round(Rounding::Nearest, work).map(Value::Number)
    }),
    Function::new("math.trunc", Global, &["number"], NUMBER, |a, _, work| {
        a[0].as_number()?.round(Rounding::TowardZero, work).map(Value::Number)
    }),
];

fn extreme<'a>(numbers: &Value<'a>, wanted: Ordering, work: &mut Work) -> Evaluated<'a> {
    if let Value::Number(_) = numbers {
        return Ok(numbers.clone());
    }
    let mut best: Option<Number> = None;
    for element in numbers.as_list()?.iter() {
        work.spend(3)?;
        let number = element.read(work)?.as_number()?.clone();
        if best.as_ref().map_or(Ok(wanted), |best| number.compare(best, work))? == wanted {
            best = Some(number);
        }
    }
    Ok(Value::Number(best.ok_or("is given an empty list")?))
}
