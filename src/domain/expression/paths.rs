//! The fields that a term reads under a variable.

use super::term::{Absent, LoopKind, Op, Term};
use super::value::Value;

type Path = Vec<String>;

pub(super) fn under(variable: usize, root: &Term) -> Vec<Path> {
    let mut walk = Walk { variable, locals: Vec::new(), found: Vec::new() };
    walk.visit(root);
    let mut found = walk.found;
    found.sort();
    // In this order, a path comes just before those that it is the start of.
    found.dedup_by(|later, earlier| {
        let extends = later.starts_with(earlier);
        if extends {
            std::mem::swap(later, earlier);
        }
        extends
    });
    found
}

struct Walk {
    variable: usize,
    /// Where each local name's value lies under the variable, outermost first.
    locals: Vec<Option<Path>>,
    found: Vec<Path>,
}

impl Walk {
    /// Gives where the term's value lies, if it is part of the variable.
    fn visit(&mut self, term: &Term) -> Option<Path> {
        match &term.op {
            Op::Variable(position) => (*position == self.variable).then(Path::new),
            Op::Local(depth) => self.locals.iter().rev().nth(*depth)?.clone(),
            Op::Select { from, key, absent } => {
                self.visit(key);
                let path = match key.constant() {
                    Some(Value::String(name)) => step(self.visit(from)?, name),
                    _ => step(self.visit(from)?, "*"),
                };
                self.found.push(path.clone());
                (*absent != Absent::IsFalse).then_some(path)
            }
            Op::Fallback { terms, .. } => {
                self.visit(&terms[1]);
                self.visit(&terms[0])
            }
            Op::Bind(terms) => {
                let value = self.visit(&terms[0]);
                self.locals.push(value);
                let path = self.visit(&terms[1]);
                self.locals.pop();
                path
            }
            Op::Loop(each) => {
                let (range, outer) = (self.visit(&each.range), self.locals.len());
                self.locals.extend(each.is_paired.then_some(None));
                self.locals.push(range.clone().map(|path| step(path, "*")));
                for body in each.test.iter().chain(&each.transform) {
                    self.visit(body);
                }
                self.locals.truncate(outer);
                range.filter(|_| each.kind == LoopKind::Collect && each.transform.is_none())
            }
            _ => {
                for operand in term.operands() {
                    self.visit(operand);
                }
                None
            }
        }
    }
}

fn step(mut path: Path, name: &str) -> Path {
    path.push(name.to_owned());
    path
}
