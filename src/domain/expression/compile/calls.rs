//! Operators, functions and macros, all of which the parser gives as calls or their expansions.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, operators as cel_op};

use super::{Compiled, Compiler};
use crate::domain::expression::functions::{self, Function, Style};
use crate::domain::expression::operators::Relation;
use crate::domain::expression::pattern::Pattern;
use crate::domain::expression::syntax::{InvalidExpression, Span};
use crate::domain::expression::term::{Absent, Loop, LoopKind, Op, Term};
use crate::domain::expression::time;
use crate::domain::expression::value::Value;
use crate::domain::zone::Zone;

/// Names that are not in the table of functions, with how each is written.
const FORMS: [(&str, &str); 11] = [
    ("has", "has(object.field)"),
    ("all", "list.all(x, test)"),
    ("exists", "list.exists(x, test)"),
    ("exists_one", "list.exists_one(x, test)"),
    ("existsOne", "list.existsOne(x, test)"),
    ("filter", "list.filter(x, test)"),
    ("map", "list.map(x, value)"),
    ("transformList", "list.transformList(i, x, value)"),
    ("cel.bind", "cel.bind(name, value, expression)"),
    ("or", "optional.or(optional)"),
    ("orValue", "optional.orValue(value)"),
];

const NAMESPACES: [&str; 5] = ["cel", "lists", "math", "optional", "sets"];

impl<'a> Compiler<'a> {
    pub(super) fn call(&mut self, call: &'a CallExpr) -> Compiled<Op> {
        let (name, args) = (call.func_name.as_str(), call.args.as_slice());
        match (call.target.as_deref(), name, args) {
            (Some(target), ..) => match self.namespace(target, name) {
                Some(namespace) => self.qualified(namespace, name, args),
                None => self.method(target, name, args),
            },
            (_, cel_op::LOGICAL_AND, _) => self.booleans(args).map(Op::And),
            (_, cel_op::LOGICAL_OR, _) => self.booleans(args).map(Op::Or),
            (_, cel_op::LOGICAL_NOT, [operand]) => {
                let operand = self.boolean(operand)?;
                self.source.take_prefix();
                Ok(Op::Not(Box::new(operand)))
            }
            (_, cel_op::CONDITIONAL, [test, yes, no]) => Ok(Op::Conditional(Box::new([
                self.boolean(test)?,
                self.term(yes)?,
                self.term(no)?,
            ]))),
            (_, cel_op::INDEX | cel_op::OPT_INDEX | cel_op::OPT_SELECT, [from, key]) => {
                let from = Box::new(self.term(from)?);
                if name != cel_op::OPT_SELECT {
                    self.source.take();
                }
                let absent = if name == cel_op::INDEX { Absent::Fails } else { Absent::IsNone };
                Ok(Op::Select { from, key: Box::new(self.term(key)?), absent })
            }
            _ => self.operator_or_function(name, args),
        }
    }

    fn booleans(&mut self, trees: &'a [IdedExpr]) -> Compiled<Vec<Term>> {
        trees.iter().map(|tree| self.boolean(tree)).collect()
    }

    fn operator_or_function(&mut self, name: &str, args: &'a [IdedExpr]) -> Compiled<Op> {
        if let (Some(relation), [left, right]) = (relation(name), args) {
            return Ok(Op::Relation(relation, Box::new([self.term(left)?, self.term(right)?])));
        }
        if let Some(operator) = functions::named(name).filter(|f| f.style == Style::Operator) {
            let operands = self.terms(args)?;
            if name == cel_op::NEGATE {
                self.source.take_prefix();
            }
            return Ok(Op::Call(operator, operands));
        }
        let span = self.take_function(name)?;
        let function = self.function(name, false, args.len(), span)?;
        let terms = self.terms(args)?;
        self.prepare(function, terms)
    }

    /// A variable may share a namespace's name, and keeps its own methods.
    fn namespace(&self, target: &'a IdedExpr, name: &str) -> Option<&'a str> {
        let Expr::Ident(prefix) = &target.expr else { return None };
        let prefix = prefix.as_str();
        let is_variable = self.variables.contains(&prefix) || self.locals.contains(&prefix);
        let is_known = || known_names().any(|known| known == format!("{prefix}.{name}"));
        (NAMESPACES.contains(&prefix) && (!is_variable || is_known())).then_some(prefix)
    }

    fn qualified(&mut self, namespace: &str, name: &str, args: &'a [IdedExpr]) -> Compiled<Op> {
        let span = self.source.take_name(namespace)?;
        self.take_function(name)?;
        let name = format!("{namespace}.{name}");
        if let ("cel.bind", [local, value, body]) = (name.as_str(), args) {
            let local = self.local_name(local)?;
            let value = self.term(value)?;
            self.locals.push(local);
            let body = self.term(body)?;
            self.locals.pop();
            return Ok(Op::Bind(Box::new([value, body])));
        }
        let is_spread = matches!(name.as_str(), "math.greatest" | "math.least") && args.len() > 1;
        let function = self.function(&name, false, if is_spread { 1 } else { args.len() }, span)?;
        let mut terms = self.terms(args)?;
        if is_spread {
            terms = vec![Term { op: Op::List(terms), span: self.source.taken() }];
        }
        Ok(Op::Call(function, terms))
    }

    fn method(&mut self, target: &'a IdedExpr, name: &str, args: &'a [IdedExpr]) -> Compiled<Op> {
        let target = self.term(target)?;
        let span = self.take_function(name)?;
        let (names, test, transform) = match (name, args) {
            ("or" | "orValue", [other]) => {
                let terms = Box::new([target, self.term(other)?]);
                return Ok(Op::Fallback { terms, unwraps: name == "orValue" });
            }
            ("all" | "exists" | "exists_one" | "existsOne", [i, x, test]) => {
                ([i, x], Some(test), None)
            }
            ("transformList", [i, x, value]) => ([i, x], None, Some(value)),
            ("transformList", [i, x, test, value]) => ([i, x], Some(test), Some(value)),
            _ => {
                let function = self.function(name, true, 1 + args.len(), span)?;
                let terms = [target].into_iter().chain(self.terms(args)?).collect();
                return self.prepare(function, terms);
            }
        };
        let names = [self.local_name(names[0])?, self.local_name(names[1])?];
        if names[0] == names[1] {
            return Err(self.refuse(span, "needs two different names"));
        }
        self.each(name, target, &names, test, transform)
    }

    /// Takes back the arguments from the loop that the parser made of a standard macro.
    pub(super) fn expanded_macro(&mut self, expansion: &'a ComprehensionExpr) -> Compiled<Op> {
        let range = self.term(&expansion.iter_range)?;
        let name = self.source.take().of(self.source.text);
        self.source.take_name(&expansion.iter_var)?;
        // The step is `result && test`, `result + [value]`, or `test ? step : result`.
        let (test, transform) = match (name, arguments(&expansion.loop_step)) {
            ("all" | "exists", [_, test]) => (Some(test), None),
            ("exists_one" | "existsOne" | "filter", [test, _, _]) => (Some(test), None),
            ("map", [_, list]) => (None, arguments(list).first()),
            ("map", [test, step, _]) => {
                (Some(test), arguments(step).last().and_then(|list| arguments(list).first()))
            }
            _ => return Err(self.unsupported("such macros")),
        };
        self.each(name, range, &[&expansion.iter_var], test, transform)
    }

    fn each(
        &mut self,
        name: &str,
        range: Term,
        names: &[&'a str],
        test: Option<&'a IdedExpr>,
        transform: Option<&'a IdedExpr>,
    ) -> Compiled<Op> {
        let kind = match name {
            "all" => LoopKind::All,
            "exists" => LoopKind::Exists,
            "exists_one" | "existsOne" => LoopKind::ExistsOne,
            _ => LoopKind::Collect,
        };
        self.locals.extend(names);
        let test = test.map(|test| self.boolean(test)).transpose()?;
        let transform = transform.map(|transform| self.term(transform)).transpose()?;
        self.locals.truncate(self.locals.len() - names.len());
        Ok(Op::Loop(Box::new(Loop { kind, range, is_paired: names.len() == 2, test, transform })))
    }

    fn local_name(&mut self, tree: &'a IdedExpr) -> Compiled<&'a str> {
        let span = self.source.take();
        match &tree.expr {
            Expr::Ident(name) => Ok(name),
            _ => Err(self.source.refuse(span, "a simple name is needed")),
        }
    }

    fn take_function(&mut self, name: &str) -> Compiled<Span> {
        let span = self.source.take_name(name)?;
        self.source.take_parenthesis();
        Ok(span)
    }

    /// `count` includes a method's receiver.
    fn function(
        &self,
        name: &str,
        is_method: bool,
        count: usize,
        span: Span,
    ) -> Compiled<&'static Function> {
        let misused = |usage: &str| -> InvalidExpression {
            self.source.refuse(span, format!("`{name}` is written `{usage}`"))
        };
        match (functions::named(name), FORMS.iter().find(|(form, _)| *form == name)) {
            (Some(function), _) if function.accepts(is_method, count) => Ok(function),
            (Some(function), _) => Err(misused(&function.usage())),
            (_, Some((_, usage))) => Err(misused(usage)),
            _ => Err(self.unknown("function", name, &known_names().collect::<Vec<_>>(), span)),
        }
    }

    /// Checks and reads a literal pattern, time, duration or zone once.
    fn prepare(&mut self, function: &'static Function, mut terms: Vec<Term>) -> Compiled<Op> {
        let Some(Term { op: Op::Constant(literal), span }) = terms.last() else {
            return Ok(Op::Call(function, terms));
        };
        let (literal, span) = (literal.clone(), *span);
        match (function.name, &literal) {
            ("matches", Value::String(source)) => {
                let pattern = Pattern::new(source, self.regexes);
                let pattern = pattern.map_err(|predicate| self.refuse(span, predicate))?;
                self.bytes += pattern.bytes();
                return Ok(Op::Matches(Box::new(terms.swap_remove(0)), Box::new(pattern)));
            }
            ("timestamp" | "duration", _) => {
                let outcome = (function.call)(&[literal], Zone::UTC, &mut self.work);
                let constant = self.constant(outcome)?;
                // A time's meaning may depend on the agent's zone.
                if function.name == "duration" {
                    return Ok(constant);
                }
            }
            (name, Value::String(zone)) if name.starts_with("get") && terms.len() == 2 => {
                terms[1].op = self.constant(time::zone(zone).map(Value::Zone))?;
            }
            _ => {}
        }
        Ok(Op::Call(function, terms))
    }
}

fn known_names() -> impl Iterator<Item = &'static str> {
    let named = functions::all().filter(|function| function.style != Style::Operator);
    named.map(|function| function.name).chain(FORMS.map(|(name, _)| name))
}

fn relation(name: &str) -> Option<Relation> {
    Some(match name {
        cel_op::EQUALS => Relation::Equal,
        cel_op::NOT_EQUALS => Relation::Unequal,
        cel_op::LESS => Relation::Less,
        cel_op::LESS_EQUALS => Relation::AtMost,
        cel_op::GREATER => Relation::Greater,
        cel_op::GREATER_EQUALS => Relation::AtLeast,
        cel_op::IN => Relation::In,
        _ => return None,
    })
}

/// Of a call, or the elements of a list.
fn arguments(tree: &IdedExpr) -> &[IdedExpr] {
    match &tree.expr {
        Expr::Call(call) => &call.args,
        Expr::List(list) => &list.elements,
        _ => &[],
    }
}
