//! Making timestamps and durations, and reading their parts.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::Function;
use super::Style::{Global, Method};
use crate::domain::expression::time::{self, Time};
use crate::domain::expression::value::{Evaluated, Type, Value};
use crate::domain::expression::work::Work;

pub(super) static ALL: &[Function] = &[
    Function::new("timestamp", Global, &["text"], Some(Type::Time), |a, zone, work| {
        work.spend(10)?;
        match &a[0] {
            Value::Time(at) => Ok(Value::Time(*at)),
            Value::Number(seconds) => Time::from_seconds(seconds, work).map(Value::Time),
            other => Time::parse(other.as_str()?, zone.rules()).map(Value::Time),
        }
    }),
    Function::new("duration", Global, &["text"], Some(Type::Duration), |a, _, work| match &a[0] {
        Value::Duration(span) => Ok(Value::Duration(*span)),
        other => time::parse_duration(other.as_str()?, work),
    }),
    getter("getFullYear", |a, _, work| part(a, work, |at| at.year())),
    getter("getMonth", |a, _, work| part(a, work, |at| (at.month() - 1).into())),
    getter("getDate", |a, _, work| part(a, work, |at| at.day().into())),
    getter("getDayOfMonth", |a, _, work| part(a, work, |at| (at.day() - 1).into())),
    getter("getDayOfYear", |a, _, work| part(a, work, |at| at.day_of_year() - 1)),
    getter("getDayOfWeek", |a, _, work| {
        part(a, work, |at| at.weekday().to_sunday_zero_offset().into())
    }),
    getter("getHours", |a, _, work| {
        length(a, |span| span.as_hours()).unwrap_or_else(|| part(a, work, |at| at.hour().into()))
    }),
    getter("getMinutes", |a, _, work| {
        length(a, |span| span.as_mins()).unwrap_or_else(|| part(a, work, |at| at.minute().into()))
    }),
    getter("getSeconds", |a, _, work| {
        length(a, |span| span.as_secs()).unwrap_or_else(|| part(a, work, |at| at.second().into()))
    }),
    getter("getMilliseconds", |a, _, work| {
        length(a, |span| span.subsec_millis().into())
            .unwrap_or_else(|| part(a, work, |at| at.millisecond()))
    }),
];

const fn getter(name: &'static str, call: super::Body) -> Function {
    Function::new(name, Method, &["timestamp", "zone?"], Some(Type::Number), call)
}

/// None unless it is asked of a duration.
fn length<'a>(arguments: &[Value], read: fn(SignedDuration) -> i64) -> Option<Evaluated<'a>> {
    if let [Value::Duration(span)] = arguments { Some(Ok(Value::whole(read(*span)))) } else { None }
}

fn part<'a>(arguments: &[Value], work: &mut Work, read: fn(DateTime) -> i16) -> Evaluated<'a> {
    let Value::Time(at) = &arguments[0] else { return Err(arguments[0].is_not("a timestamp")) };
    work.spend(10)?;
    let local = match arguments.get(1) {
        None => at.in_zone(&TimeZone::UTC),
        Some(Value::Zone(zone)) => at.in_zone(zone),
        Some(name) => work.spend(200).and_then(|()| at.in_zone(&time::zone(name.as_str()?)?)),
    };
    Ok(Value::whole(read(local?).into()))
}
