//! Why a condition has no answer.

use std::fmt;

use super::Input;
use super::syntax::Span;
use super::value::Type;

/// It names what was lacking in the condition's own words, and repeats no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Doubt {
    message: String,
    out_of_work: bool,
}

impl Doubt {
    pub fn is_out_of_work(&self) -> bool {
        self.out_of_work
    }
}

/// A [`Doubt`] before it is put in words. It costs no allocation, since `||` may discard it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub problem: Problem,
    span: Option<Span>,
}

/// Each reads as the rest of a sentence that starts with the text at fault.
#[derive(Clone, Copy, Debug)]
pub(super) enum Problem {
    OutOfWork,
    /// The variable at this position is an [`Input::Unknown`].
    Unknown(usize),
    Missing,
    /// What it is, and what it should be.
    Is(Type, &'static str),
    /// What it should be given, and what it was.
    Needs(&'static str, Type),
    /// A verb, and the operands that it does not fit.
    Cannot(&'static str, Type, Type),
    Other(&'static str),
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self { problem, span: None }
    }
}

impl From<&'static str> for Fault {
    fn from(predicate: &'static str) -> Self {
        Problem::Other(predicate).into()
    }
}

impl Fault {
    /// Blames `span`, unless something inside it is blamed already.
    pub fn at(self, span: Span) -> Self {
        Self { span: self.span.or(Some(span)), ..self }
    }

    pub fn is_out_of_work(self) -> bool {
        matches!(self.problem, Problem::OutOfWork)
    }

    #[cold]
    pub fn describe(self, text: &str, inputs: &[Input]) -> Doubt {
        let message = if let Problem::Unknown(variable) = self.problem
            && let Some(Input::Unknown(why)) = inputs.get(variable)
        {
            (*why).to_owned()
        } else {
            let span = self.span.filter(|_| !self.is_out_of_work());
            let subject = span.map_or("the condition".to_owned(), |span| span.quote(text));
            format!("{subject} {}", self.problem)
        };
        Doubt { message, out_of_work: self.is_out_of_work() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfWork => out.write_str("takes too much work to evaluate"),
            Self::Unknown(_) => out.write_str("is not known"),
            Self::Missing => out.write_str("is missing"),
            Self::Is(found, wanted) => write!(out, "is {found}, not {wanted}"),
            Self::Needs(wanted, found) => write!(out, "needs {wanted}, not {found}"),
            Self::Cannot(verb, left, right) => write!(out, "cannot {verb} {left} and {right}"),
            Self::Other(predicate) => out.write_str(predicate),
        }
    }
}

/// CEL's `||` over many operands: one that holds outweighs a fault in another.
#[inline]
pub(super) fn any<T>(
    items: impl IntoIterator<Item = T>,
    mut holds: impl FnMut(T) -> Result<bool, Fault>,
) -> Result<bool, Fault> {
    let mut first_fault = None;
    for item in items {
        match holds(item) {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            Err(fault) if fault.is_out_of_work() => return Err(fault),
            Err(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    first_fault.map_or(Ok(false), Err)
}

/// CEL's `&&` over many operands: one that does not hold outweighs a fault in another.
#[inline]
pub(super) fn all<T>(
    items: impl IntoIterator<Item = T>,
    mut holds: impl FnMut(T) -> Result<bool, Fault>,
) -> Result<bool, Fault> {
    Ok(!any(items, |item| Ok(!holds(item)?))?)
}
