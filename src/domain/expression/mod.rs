//! Conditions in CEL, evaluated over exact JSON values and within a bound on work.
//! `docs/conditions.md` describes the language.
//!
//! The `cel` crate parses. Its evaluator rounds numbers and meters only loops, so its tree is
//! compiled to a [`Term`], which is evaluated here.

mod collection;
mod compile;
mod doubt;
mod evaluate;
mod explain;
mod functions;
mod number;
mod operators;
mod paths;
mod pattern;
mod syntax;
mod term;
#[cfg(test)]
mod tests;
mod time;
mod value;
mod work;

use std::sync::Arc;

pub use self::doubt::Doubt;
use self::evaluate::Evaluator;
pub use self::syntax::InvalidExpression;
use self::term::Term;
pub use self::work::Work;
use super::condition::Regexes;
use super::json::{IndexedJson, Node};
use super::time::Timestamp;
use super::zone::Zone;
use crate::memory::Footprint;

/// A compiled condition.
pub struct Expression {
    text: Box<str>,
    root: Term,
    /// For each variable, whether the text names it.
    used: Box<[bool]>,
    bytes: usize,
    _footprint: Footprint,
}

/// The value of a variable.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Null,
    Node(Node<'a>),
    Indexed(&'a IndexedJson),
    List(&'a [Arc<IndexedJson>]),
    Time(Timestamp),
    /// Reading it is a [`Doubt`] with this text.
    Unknown(&'a str),
}

impl Expression {
    /// From here on, a variable is its position in `variables`.
    pub fn compile(
        text: &str,
        variables: &[&str],
        regexes: &mut Regexes,
    ) -> Result<Self, InvalidExpression> {
        compile::compile(text, variables, regexes)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its rough size in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn uses(&self, variable: usize) -> bool {
        self.used.get(variable) == Some(&true)
    }

    /// The fields that it reads under a variable, with `*` for an element or a computed key.
    /// No path is the start of another.
    pub fn paths(&self, variable: usize) -> Vec<Vec<String>> {
        paths::under(variable, &self.root)
    }

    /// Only the inputs that it [uses](Self::uses) are read.
    pub fn evaluate(&self, inputs: &[Input], zone: Zone, work: &mut Work) -> Result<bool, Doubt> {
        let outcome = Evaluator { inputs, zone, work }.test(&self.root, None);
        outcome.map_err(|fault| fault.describe(&self.text, inputs))
    }

    /// The source text and the shortened value of a few operands that decided the outcome.
    pub fn compared(&self, inputs: &[Input], zone: Zone, work: &mut Work) -> Vec<(String, String)> {
        explain::operands(self, Evaluator { inputs, zone, work })
    }
}

impl std::fmt::Debug for Expression {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Expression").field(&self.text).finish()
    }
}
