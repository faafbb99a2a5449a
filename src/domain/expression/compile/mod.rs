//! From the parser's tree to a [`Term`]. Parts are visited in the order of the text.

mod calls;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SelectExpr};

use super::collection::Map;
use super::doubt::Fault;
use super::number::Number;
use super::syntax::{InvalidExpression, Source, Span};
use super::term::{Absent, Op, Term};
use super::value::{Payload, TYPE_NAMES, Value};
use super::{Expression, Work};
use crate::domain::condition::Regexes;
use crate::domain::json::shorten;
use crate::domain::spelling::suggest;
use crate::memory::Footprint;

/// Compiling and evaluating recurse this deep.
const MAX_DEPTH: usize = 64;
/// For working out all the literals of an expression.
const LITERAL_WORK: u64 = 5_000_000;

type Compiled<T> = Result<T, InvalidExpression>;

pub(super) fn compile(
    text: &str,
    variables: &[&str],
    regexes: &mut Regexes,
) -> Compiled<Expression> {
    let (source, tree) = Source::parse(text)?;
    let mut compiler = Compiler {
        source,
        variables,
        regexes,
        used: vec![false; variables.len()],
        locals: Vec::new(),
        depth: 0,
        bytes: size_of::<Expression>() + 2 * text.len() + variables.len(),
        work: Work::new(LITERAL_WORK),
    };
    let root = compiler.boolean(&tree)?;
    let Compiler { mut source, used, bytes, .. } = compiler;
    let _footprint = Footprint::of(bytes).map_err(|full| {
        let here = source.take();
        source.refuse(here, full.to_string())
    })?;
    Ok(Expression { text: text.into(), root, used: used.into(), bytes, _footprint })
}

struct Compiler<'a> {
    source: Source<'a>,
    variables: &'a [&'a str],
    regexes: &'a mut Regexes,
    used: Vec<bool>,
    /// The names of the macros around this term, outermost first.
    locals: Vec<&'a str>,
    depth: usize,
    bytes: usize,
    work: Work,
}

impl<'a> Compiler<'a> {
    fn term(&mut self, tree: &'a IdedExpr) -> Compiled<Term> {
        if self.depth == MAX_DEPTH {
            let here = self.source.take();
            return Err(self
                .source
                .refuse(here, format!("operations nest more than {MAX_DEPTH} deep")));
        }
        let outer = self.source.enter();
        self.depth += 1;
        let op = match &tree.expr {
            Expr::Literal(literal) => self.literal(literal).map(Op::Constant),
            Expr::Ident(name) => self.name(name),
            Expr::Select(select) => self.select(select),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(expansion) => self.expanded_macro(expansion),
            Expr::Struct(_) | Expr::Unspecified => Err(self.unsupported("messages")),
        }?;
        self.depth -= 1;
        self.bytes += size_of::<Term>();
        Ok(Term { op, span: self.source.leave(outer) })
    }

    fn terms(&mut self, trees: &'a [IdedExpr]) -> Compiled<Vec<Term>> {
        trees.iter().map(|tree| self.term(tree)).collect()
    }

    fn boolean(&mut self, tree: &'a IdedExpr) -> Compiled<Term> {
        let term = self.term(tree)?;
        match term.non_boolean() {
            None => Ok(term),
            Some(found) => Err(self.refuse(term.span, format_args!("is {found}, not a boolean"))),
        }
    }

    fn literal(&mut self, literal: &LiteralValue) -> Compiled<Value<'static>> {
        let is_negative = match literal {
            LiteralValue::Int(int) => *int.inner() < 0,
            LiteralValue::Double(double) => double.inner().is_sign_negative(),
            LiteralValue::Bytes(_) => return Err(self.unsupported("bytes")),
            _ => false,
        };
        let span = self.source.take();
        match literal {
            LiteralValue::Null => return Ok(Value::Null),
            LiteralValue::Boolean(holds) => return Ok(Value::Bool(*holds.inner())),
            LiteralValue::String(text) => return Ok(string(text.inner())),
            _ if is_negative => self.source.take_prefix(),
            _ => {}
        }
        let number = number(span.of(self.source.text), is_negative, &mut self.work);
        number.map(Value::Number).map_err(|fault| self.refuse(span, fault.problem))
    }

    fn name(&mut self, name: &str) -> Compiled<Op> {
        let span = self.source.take_name(name)?;
        if let Some(depth) = self.locals.iter().rev().position(|local| *local == name) {
            return Ok(Op::Local(depth));
        }
        let name = name.trim_start_matches('.');
        if let Some(position) = self.variables.iter().position(|variable| *variable == name) {
            self.used[position] = true;
            return Ok(Op::Variable(position));
        }
        if let Some(bit) = TYPE_NAMES.iter().position(|(known, _)| *known == name) {
            return Ok(Op::Constant(Value::Type(1 << bit)));
        }
        let known = [self.variables, &self.locals, &["true", "false", "null"]].concat();
        Err(self.unknown("variable", name, &known, span))
    }

    fn select(&mut self, select: &'a SelectExpr) -> Compiled<Op> {
        if select.test {
            self.source.take_name("has")?;
        }
        let from = Box::new(self.term(&select.operand)?);
        let span = self.source.take_name(&select.field)?;
        let key = Box::new(Term { op: Op::Constant(string(&select.field)), span });
        self.bytes += size_of::<Term>();
        Ok(Op::Select {
            from,
            key,
            absent: if select.test { Absent::IsFalse } else { Absent::Fails },
        })
    }

    fn list(&mut self, list: &'a ListExpr) -> Compiled<Op> {
        if !list.optional_indices.is_empty() {
            return Err(self.unsupported("optional elements"));
        }
        self.source.take();
        let terms = self.terms(&list.elements)?;
        match terms.iter().map(Term::constant).collect::<Option<Vec<_>>>() {
            Some(values) => self.constant(Value::list(values.into_iter().cloned().map(Ok))),
            None => Ok(Op::List(terms)),
        }
    }

    fn map(&mut self, map: &'a MapExpr) -> Compiled<Op> {
        self.source.take();
        let mut entries = Vec::new();
        for entry in &map.entries {
            match &entry.expr {
                EntryExpr::MapEntry(entry) if !entry.optional => {
                    entries.push((self.term(&entry.key)?, self.term(&entry.value)?));
                }
                _ => return Err(self.unsupported("optional entries")),
            }
        }
        let constant =
            |(key, value): &(Term, Term)| key.constant().cloned().zip(value.constant().cloned());
        match entries.iter().map(constant).collect() {
            Some(constants) => {
                let map = Map::from_entries(constants, &mut self.work);
                self.constant(map)
            }
            None => Ok(Op::Map(entries)),
        }
    }

    /// The term being compiled, worked out now.
    fn constant(&self, outcome: Result<Value<'static>, Fault>) -> Compiled<Op> {
        outcome.map(Op::Constant).map_err(|fault| self.refuse(self.source.taken(), fault.problem))
    }

    fn refuse(&self, span: Span, predicate: impl std::fmt::Display) -> InvalidExpression {
        self.source.refuse(span, format!("`{}` {predicate}", span.quote(self.source.text)))
    }

    fn unsupported(&mut self, what: &str) -> InvalidExpression {
        let here = self.source.take();
        self.source.refuse(here, format!("{what} are not supported"))
    }

    fn unknown(&self, what: &str, name: &str, known: &[&str], span: Span) -> InvalidExpression {
        let name = shorten(name, 80);
        let hint = suggest(&name, known).map(|hint| format!(" ({hint})")).unwrap_or_default();
        self.source.refuse(span, format!("unknown {what} `{name}`{hint}"))
    }
}

fn string(text: &str) -> Value<'static> {
    Value::String(Payload::Made(text.into()))
}

fn number(token: &str, is_negative: bool, work: &mut Work) -> Result<Number, Fault> {
    let digits = token.trim_end_matches(['u', 'U']);
    let number = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => {
            Number::fraction(i128::from_str_radix(hex, 16).map_err(|_| "is too large")?, 1, work)?
        }
        None => Number::parse(digits, work)?,
    };
    if is_negative { number.negate(work) } else { Ok(number) }
}
