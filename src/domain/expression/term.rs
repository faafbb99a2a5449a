//! The compiled tree, with every name and literal resolved.

use super::functions::Function;
use super::operators::Relation;
use super::pattern::Pattern;
use super::syntax::Span;
use super::value::{Type, Value};

pub(super) struct Term {
    pub op: Op,
    pub span: Span,
}

pub(super) enum Op {
    Constant(Value<'static>),
    Variable(usize),
    /// A name from a macro or `cel.bind`, counted from the innermost.
    Local(usize),
    /// A field, or what `[]` names.
    Select {
        from: Box<Term>,
        key: Box<Term>,
        absent: Absent,
    },
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Not(Box<Term>),
    And(Vec<Term>),
    Or(Vec<Term>),
    /// The condition, then the two branches.
    Conditional(Box<[Term; 3]>),
    Relation(Relation, Box<[Term; 2]>),
    /// A method's receiver is its first argument.
    Call(&'static Function, Vec<Term>),
    Matches(Box<Term>, Box<Pattern>),
    /// `or` and `orValue`, which evaluate the second term only if the first has no value.
    Fallback {
        terms: Box<[Term; 2]>,
        unwraps: bool,
    },
    /// The value, then the term that can name it.
    Bind(Box<[Term; 2]>),
    Loop(Box<Loop>),
}

/// What a selection does about a key that may not be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absent {
    Fails,
    /// `a.?b`
    IsNone,
    /// `has(a.b)`
    IsFalse,
}

pub(super) struct Loop {
    pub kind: LoopKind,
    pub range: Term,
    /// Whether it names a position or key as well as a value, as in `all(i, x, ...)`.
    pub is_paired: bool,
    pub test: Option<Term>,
    /// Without it, [`LoopKind::Collect`] keeps the element itself.
    pub transform: Option<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    Collect,
}

impl Term {
    pub fn constant(&self) -> Option<&Value<'static>> {
        if let Op::Constant(value) = &self.op { Some(value) } else { None }
    }

    /// A type other than boolean that it is sure to have on some branch.
    pub fn non_boolean(&self) -> Option<Type> {
        let known = match &self.op {
            Op::Constant(value) => Some(value.type_of()),
            Op::Select { absent: Absent::IsNone, .. } => Some(Type::Optional),
            Op::Fallback { unwraps: false, .. } => Some(Type::Optional),
            Op::Fallback { terms, .. } | Op::Bind(terms) => terms[1].non_boolean(),
            Op::List(_) => Some(Type::List),
            Op::Map(_) => Some(Type::Map),
            Op::Conditional(terms) => terms[1..].iter().find_map(Self::non_boolean),
            Op::Call(function, _) => function.gives,
            Op::Loop(each) if each.kind == LoopKind::Collect => Some(Type::List),
            _ => None,
        };
        known.filter(|&known| known != Type::Bool)
    }

    /// The terms directly inside, in the order of the text.
    pub fn operands(&self) -> Vec<&Self> {
        match &self.op {
            Op::Constant(_) | Op::Variable(_) | Op::Local(_) => Vec::new(),
            Op::Select { from, key, .. } => vec![from, key],
            Op::List(terms) | Op::And(terms) | Op::Or(terms) | Op::Call(_, terms) => {
                terms.iter().collect()
            }
            Op::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
            Op::Not(term) | Op::Matches(term, _) => vec![term],
            Op::Conditional(terms) => terms.iter().collect(),
            Op::Relation(_, terms) | Op::Fallback { terms, .. } | Op::Bind(terms) => {
                terms.iter().collect()
            }
            Op::Loop(each) => {
                [&each.range].into_iter().chain(&each.test).chain(&each.transform).collect()
            }
        }
    }
}
