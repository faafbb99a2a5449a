//! The keywords that we evaluate ourselves, behind one custom keyword of the validator's.

use std::cmp::Ordering;
use std::sync::Arc;

use jsonschema::{Keyword, Retrieve, ValidationError, ValidationOptions};

use super::dialect::with_ascii_classes;
use super::format::{Format, fits_bits};
use super::instance::{InPlace, Instance};
use super::pattern::Pattern;
use super::report::Complaint;
use crate::domain::json::{Divisor, Kind, Number, ValueSet, first_repeat};

/// Holds the positions of a subschema's checks among those of the whole schema.
pub const KEYWORD: &str = "x-checks";

pub struct Check {
    pub test: Test,
    pub complaint: Complaint,
}

pub enum Test {
    /// The number must not compare to `limit` in a way that is listed.
    Bound {
        limit: Box<str>,
        refuses: &'static [Ordering],
    },
    MultipleOf(Divisor),
    OneOf {
        values: ValueSet,
        or_null: bool,
    },
    Pattern(Arc<Pattern>),
    /// Also passes if it matches with `\w` and `\d` covering every script, as in Python.
    UnicodePattern(Arc<Pattern>),
    Format(Format),
    UniqueItems,
    MaxItems(usize),
    Dependency {
        present: Arc<str>,
        needs: Box<str>,
    },
}

impl Test {
    /// Each test passes the kinds of value that it does not speak of.
    fn passes(&self, Instance { node, meter }: Instance<'_>) -> bool {
        let steps = match (self, node.kind()) {
            (Self::UniqueItems, Kind::Array) | (_, Kind::Number) => node.text().len(),
            (Self::OneOf { .. }, _) | (_, Kind::String) => node.text().len() / 4,
            _ => 2 * node.len(),
        };
        if !meter.spend(1 + steps, node) {
            return false;
        }
        match self {
            Self::Bound { limit, refuses } => node.as_number().is_none_or(|number| {
                Number::parse(limit).is_some_and(|limit| !refuses.contains(&number.cmp(&limit)))
            }),
            Self::MultipleOf(divisor) => {
                node.as_number().is_none_or(|number| number.is_multiple_of(*divisor))
            }
            Self::OneOf { values, or_null } => {
                (*or_null && node.kind() == Kind::Null) || values.contains(node)
            }
            Self::Pattern(pattern) => {
                node.as_str().is_none_or(|text| meter.matches(pattern, node, &text) == Some(true))
            }
            Self::UnicodePattern(pattern) => node.as_str().is_none_or(|text| {
                let matches = |text: &str| meter.matches(pattern, node, text) == Some(true);
                matches(&text)
                    || with_ascii_classes(pattern.source(), &text)
                        .is_some_and(|text| matches(&text))
            }),
            Self::Format(Format::Text(is_valid)) => {
                node.as_str().is_none_or(|text| is_valid(&text))
            }
            Self::Format(Format::Integer(bits)) => {
                node.as_number().is_none_or(|number| fits_bits(number, *bits))
            }
            Self::UniqueItems => first_repeat(node).is_none(),
            Self::MaxItems(limit) => node.kind() != Kind::Array || node.len() <= *limit,
            Self::Dependency { present, needs } => {
                node.get(present).is_none() || node.get(needs).is_some()
            }
        }
    }
}

type Options = ValidationOptions<'static, Arc<dyn Retrieve>, InPlace>;

pub fn register(options: Options, all: Arc<[Arc<Check>]>) -> Options {
    options.with_keyword(KEYWORD, move |_, positions, _| {
        let positions = positions.as_array().into_iter().flatten();
        let checks = positions.map(|position| {
            let position = position.as_u64()? as usize;
            Some((position, Arc::clone(all.get(position)?)))
        });
        match checks.collect() {
            Some(checks) => Ok(Box::new(Checks(checks))),
            None => Err(ValidationError::schema("lost one of its keywords while compiling")),
        }
    })
}

/// An error's message is the position of the check that failed.
struct Checks(Vec<(usize, Arc<Check>)>);

impl<'i> Keyword<'i, InPlace> for Checks {
    fn is_valid(&self, instance: Instance<'i>) -> bool {
        self.0.iter().all(|(_, check)| check.test.passes(instance))
    }

    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        self.iter_errors(instance).next().map_or(Ok(()), Err)
    }

    fn iter_errors(
        &self,
        instance: Instance<'i>,
    ) -> Box<dyn Iterator<Item = ValidationError<'i>> + 'i> {
        let failed = self.0.iter().filter(|(_, check)| !check.test.passes(instance));
        let errors: Vec<_> = failed
            .take(super::MAX_ERRORS)
            .inspect(|_| instance.meter.count_error(instance.node))
            .map(|(position, _)| ValidationError::custom(position.to_string()))
            .collect();
        Box::new(errors.into_iter())
    }
}
