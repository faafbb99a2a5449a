//! Conditions on the values in a call's arguments. Tool policies and policy bundles both compile
//! to these.

mod path;
mod pattern;
mod regex;

pub use self::path::{Found, Path, quoted_place};
pub use self::pattern::{Regexes, literal, opens_count};
pub use self::regex::{Regex, Sizes};
use super::json::{Json, Node, Number, ValueSet, compact};

#[derive(Debug)]
pub struct Condition {
    pub path: Path,
    pub holds: Holds,
    pub test: Test,
}

/// Which values the test is put to, and what it must say of them.
#[derive(Clone, Copy, Debug)]
pub enum Holds {
    /// The one value that [`Path::get`] finds passes.
    AsAWhole,
    /// The path names a value each way through its `*`s, and each passes.
    ForEach,
    /// Nothing that the path could be taken to name passes, nor anything inside it.
    Nowhere,
}

#[derive(Debug)]
pub enum Test {
    AtMost(Json),
    OneOf(ValueSet),
    Contains(Box<str>),
    Matches(Regex),
}

impl Condition {
    /// The error is what stands in the way.
    pub fn check<'a>(&self, args: Node<'a>) -> Result<(), Found<'a>> {
        let Self { path, holds, test } = self;
        match holds {
            Holds::AsAWhole => {
                let value = path.get(args).ok_or(Found::Nothing)?;
                if test.passes(value) { Ok(()) } else { Err(Found::Value(value)) }
            }
            Holds::ForEach => path.follow(args, |found| test.each_passes(found)),
            Holds::Nowhere => path.search(args, |found| match found {
                Found::Value(node) => test.find_within(node).map(Found::Value).map_or(Ok(()), Err),
                Found::Nothing => Ok(()),
                Found::DeadEnd(_) => Err(found),
            }),
        }
    }
}

impl Test {
    fn passes(&self, value: Node<'_>) -> bool {
        match self {
            Self::AtMost(limit) => {
                value.as_number().zip(Number::parse(limit.text())).is_some_and(|(n, l)| n <= l)
            }
            Self::OneOf(values) => values.contains(value),
            Self::Contains(part) => reads_as(value, |text| text.contains(&**part)),
            Self::Matches(regex) => reads_as(value, |text| regex.is_match(text)),
        }
    }

    /// A list passes as a whole or by every element. An empty one has no value to vouch for it,
    /// and many tools read it as "all".
    fn each_passes<'a>(&self, found: Found<'a>) -> Result<(), Found<'a>> {
        match found {
            Found::Value(node) if self.passes(node) => Ok(()),
            Found::Value(list) if list.elements().next().is_some() => {
                let failing = list.elements().find(|&element| !self.passes(element));
                failing.map(Found::Value).map_or(Ok(()), Err)
            }
            _ => Err(found),
        }
    }

    /// Wrapping a value in a list or an object does not hide it.
    fn find_within<'a>(&self, node: Node<'a>) -> Option<Node<'a>> {
        if self.passes(node) {
            return Some(node);
        }
        let mut children = node.elements().chain(node.members().map(|(_, value)| value));
        children.find_map(|child| self.find_within(child))
    }
}

/// A number is also read in its plainest spelling, so that `5e3` does not slip past `^\d{4}$`.
fn reads_as(value: Node<'_>, fits: impl Fn(&str) -> bool) -> bool {
    match (value.as_str(), value.as_number()) {
        (Some(text), _) => fits(&text),
        (_, Some(number)) => fits(value.text()) || number.plain().is_some_and(|plain| fits(&plain)),
        _ => fits(&compact(value)),
    }
}
