//! The functions that a condition may call. Each charges for its own work.

mod conversions;
mod lists;
mod math;
mod strings;
mod times;

use super::value::{Evaluated, Type, Value};
use super::work::Work;
use crate::domain::zone::Zone;

pub(super) const MAX_ARGUMENTS: usize = 4;

/// Its arguments are read, and as many as the function takes.
type Body = for<'a> fn(&[Value<'a>], Zone, &mut Work) -> Evaluated<'a>;

pub(super) struct Function {
    pub name: &'static str,
    pub style: Style,
    /// What a message calls them, from the receiver on. One that may be left out ends in `?`.
    parameters: &'static [&'static str],
    /// None if it depends on the arguments and may be a boolean.
    pub gives: Option<Type>,
    pub call: Body,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Operator,
    Global,
    Method,
    GlobalOrMethod,
}

impl Function {
    const fn new(
        name: &'static str,
        style: Style,
        parameters: &'static [&'static str],
        gives: Option<Type>,
        call: Body,
    ) -> Self {
        assert!(parameters.len() <= MAX_ARGUMENTS);
        Self { name, style, parameters, gives, call }
    }

    pub fn accepts(&self, is_method: bool, count: usize) -> bool {
        let required = self.parameters.iter().filter(|name| !name.ends_with('?')).count();
        let style = if is_method { Style::Method } else { Style::Global };
        [style, Style::GlobalOrMethod].contains(&self.style)
            && (required..=self.parameters.len()).contains(&count)
    }

    pub fn usage(&self) -> String {
        match (self.style, self.parameters) {
            (Style::Method, [receiver, rest @ ..]) => {
                format!("{receiver}.{}({})", self.name, rest.join(", "))
            }
            (_, all) => format!("{}({})", self.name, all.join(", ")),
        }
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Function> {
    [conversions::ALL, lists::ALL, math::ALL, strings::ALL, times::ALL].into_iter().flatten()
}

pub(super) fn named(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}
