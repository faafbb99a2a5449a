//! Finding the values that decided a condition, for the trace and the approver.

use super::Expression;
use super::doubt::Fault;
use super::evaluate::{Evaluator, Scope, items, within};
use super::term::{Loop, LoopKind, Op, Term};
use super::time::spell_duration;
use super::value::{TYPE_NAMES, Value};
use super::work::Work;
use crate::domain::json::shorten;

const MAX_OPERANDS: usize = 6;
const MAX_CHARS: usize = 80;

pub(super) fn operands<'a>(
    expression: &'a Expression,
    evaluator: Evaluator<'a, '_>,
) -> Vec<(String, String)> {
    let mut explainer = Explainer { text: &expression.text, evaluator, found: Vec::new() };
    explainer.explain(&expression.root, None);
    explainer.found
}

struct Explainer<'a, 'w> {
    text: &'a str,
    evaluator: Evaluator<'a, 'w>,
    found: Vec<(String, String)>,
}

impl<'a> Explainer<'a, '_> {
    /// `term` is a boolean.
    fn explain(&mut self, term: &'a Term, scope: Scope<'_, 'a>) {
        match &term.op {
            Op::Not(operand) => self.explain(operand, scope),
            Op::And(terms) | Op::Or(terms) => {
                let decisive = matches!(term.op, Op::Or(_));
                let outcomes: Vec<_> =
                    terms.iter().map(|term| self.evaluator.test(term, scope).ok()).collect();
                match deciding(outcomes, decisive) {
                    Some(position) => self.explain(&terms[position], scope),
                    None => terms.iter().for_each(|term| self.explain(term, scope)),
                }
            }
            Op::Conditional(terms) => {
                self.explain(&terms[0], scope);
                if let Ok(holds) = self.evaluator.test(&terms[0], scope) {
                    self.explain(&terms[if holds { 1 } else { 2 }], scope);
                }
            }
            Op::Bind(terms) => {
                if let Ok(local) = self.evaluator.bind(&terms[0], scope) {
                    self.explain(&terms[1], Some(&local));
                }
            }
            Op::Loop(each) => {
                if self.explain_element(each, scope).is_none() {
                    self.note(&each.range, scope);
                }
            }
            Op::Relation(..) | Op::Call(..) | Op::Matches(..) => {
                term.operands().into_iter().for_each(|operand| self.note(operand, scope));
            }
            _ => self.note(term, scope),
        }
    }

    /// None if no one element decided the loop.
    fn explain_element(&mut self, each: &'a Loop, scope: Scope<'_, 'a>) -> Option<()> {
        let test = each.test.as_ref().filter(|_| each.kind != LoopKind::ExistsOne)?;
        let range = self.evaluator.value(&each.range, scope).ok()?;
        let outcomes = items(each, &range).ok()?.map_while(|item| {
            let outcome = within(each, item, scope, |scope| self.evaluator.passes(each, scope));
            (!outcome.is_err_and(Fault::is_out_of_work)).then_some(outcome.ok())
        });
        let position = deciding(outcomes, each.kind == LoopKind::Exists)?;
        let item = items(each, &range).ok()?.nth(position)?;
        within(each, item, scope, |scope| self.explain(test, scope));
        Some(())
    }

    fn note(&mut self, term: &'a Term, scope: Scope<'_, 'a>) {
        if self.found.len() == MAX_OPERANDS || term.constant().is_some() {
            return;
        }
        let mut shown = String::new();
        let value = self.evaluator.unread(term, scope);
        if value.and_then(|value| show(&value, &mut shown, self.evaluator.work)).is_ok() {
            let operand = (term.span.quote(self.text), shorten(&shown, MAX_CHARS).into_owned());
            if !self.found.contains(&operand) {
                self.found.push(operand);
            }
        }
    }
}

/// The position of the first outcome that is `decisive`, or else of the first in doubt.
fn deciding(outcomes: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<usize> {
    let mut in_doubt = None;
    for (position, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Some(holds) if holds == decisive => return Some(position),
            Some(_) => {}
            None => in_doubt = in_doubt.or(Some(position)),
        }
    }
    in_doubt
}

/// Like JSON. It stops soon after [`MAX_CHARS`], however large the value.
fn show(value: &Value, out: &mut String, work: &mut Work) -> Result<(), Fault> {
    let start = out.len();
    let is_full = |out: &str| out.chars().count() > MAX_CHARS;
    let separate = |out: &mut String| *out += if out.len() > start + 1 { ", " } else { "" };
    match value {
        _ if is_full(out) => {}
        Value::Null | Value::Optional(None) | Value::Zone(_) => *out += "null",
        Value::Bool(holds) => *out += &holds.to_string(),
        Value::Number(number) => *out += &number.spell(work)?,
        Value::String(text) => {
            *out += &serde_json::Value::from(shorten(text, MAX_CHARS)).to_string();
        }
        Value::Time(at) => *out += &at.spell()?,
        Value::Duration(span) => *out += &spell_duration(*span, work)?,
        Value::Optional(Some(value)) => show(value, out, work)?,
        Value::Type(bits) => {
            *out += TYPE_NAMES.get(bits.trailing_zeros() as usize).map_or("type", |name| name.0);
        }
        Value::Unread(node) => *out += &shorten(node.text(), MAX_CHARS),
        Value::List(list) => {
            out.push('[');
            for element in list.iter().take(MAX_CHARS) {
                separate(out);
                show(&element, out, work)?;
            }
            out.push(']');
        }
        Value::Map(map) => {
            out.push('{');
            for (key, value) in map.iter().take(MAX_CHARS) {
                separate(out);
                show(&key, out, work)?;
                *out += ": ";
                show(&value, out, work)?;
            }
            out.push('}');
        }
    }
    Ok(())
}
