//! Evaluating a term. Every term costs a unit of work, besides what its operation charges.

use jiff::SignedDuration;

use super::Input;
use super::collection::{List, Map, member};
use super::doubt::{Fault, Problem, all, any};
use super::functions::{Function, MAX_ARGUMENTS};
use super::term::{Absent, Loop, LoopKind, Op, Term};
use super::time::Time;
use super::value::{Evaluated, Value};
use super::work::Work;
use crate::domain::json::Kind;
use crate::domain::zone::Zone;

pub(super) struct Evaluator<'a, 'w> {
    pub inputs: &'a [Input<'a>],
    pub zone: Zone,
    pub work: &'w mut Work,
}

/// The local names in scope, innermost first. They live on the stack.
pub(super) type Scope<'s, 'a> = Option<&'s Local<'s, 'a>>;

pub(super) struct Local<'s, 'a> {
    /// A fault counts only if the name is read.
    pub value: Evaluated<'a>,
    pub outer: Scope<'s, 'a>,
}

impl<'a> Evaluator<'a, '_> {
    pub fn test(&mut self, term: &'a Term, scope: Scope<'_, 'a>) -> Result<bool, Fault> {
        self.work.spend(1)?;
        match &term.op {
            Op::Not(operand) => Ok(!self.test(operand, scope)?),
            Op::And(terms) => all(terms, |term| self.test(term, scope)),
            Op::Or(terms) => any(terms, |term| self.test(term, scope)),
            Op::Relation(relation, terms) => {
                let (left, right) =
                    (self.unread(&terms[0], scope)?, self.unread(&terms[1], scope)?);
                relation.holds(left, right, self.work).map_err(|fault| fault.at(term.span))
            }
            _ => match self.value(term, scope)? {
                Value::Bool(holds) => Ok(holds),
                other => Err(wrong_type(term, &other, "a boolean")),
            },
        }
    }

    #[inline]
    pub fn value(&mut self, term: &'a Term, scope: Scope<'_, 'a>) -> Evaluated<'a> {
        self.unread(term, scope)?.read(self.work).map_err(|fault| fault.at(term.span))
    }

    /// May give [`Value::Unread`].
    pub fn unread(&mut self, term: &'a Term, scope: Scope<'_, 'a>) -> Evaluated<'a> {
        self.work.spend(1)?;
        let outcome = match &term.op {
            Op::Constant(value) => return Ok(value.borrowed()),
            Op::Variable(position) => self.input(*position),
            Op::Local(depth) => {
                let local = std::iter::successors(scope, |local| local.outer).nth(*depth);
                local.expect("the compiler resolved this name").value.clone()
            }
            Op::Select { from, key, absent } => self.select(from, key, *absent, scope),
            Op::List(terms) => self.list(terms, scope),
            Op::Map(entries) => self.map(entries, scope),
            Op::Not(_) | Op::And(_) | Op::Or(_) | Op::Relation(..) => {
                self.test(term, scope).map(Value::Bool)
            }
            Op::Conditional(terms) => {
                let branch = if self.test(&terms[0], scope)? { 1 } else { 2 };
                self.unread(&terms[branch], scope)
            }
            Op::Call(function, terms) => self.call(function, terms, scope),
            Op::Matches(text, pattern) => self
                .value(text, scope)
                .and_then(|text| pattern.is_match(text.as_str()?, self.work).map(Value::Bool)),
            Op::Fallback { terms, unwraps } => self.fall_back(terms, *unwraps, scope),
            Op::Bind(terms) => {
                self.bind(&terms[0], scope).and_then(|local| self.unread(&terms[1], Some(&local)))
            }
            Op::Loop(each) => self.run(each, scope),
        };
        outcome.map_err(|fault| fault.at(term.span))
    }

    fn input(&self, position: usize) -> Evaluated<'a> {
        Ok(match self.inputs.get(position) {
            Some(Input::Null) => Value::Null,
            Some(Input::Node(node)) => Value::Unread(*node),
            Some(Input::Indexed(json)) => Value::Unread(json.root()),
            Some(Input::List(results)) => Value::List(List::Results(results)),
            Some(Input::Time(at)) => {
                Value::Time(Time::new(SignedDuration::from_millis(at.millis().cast_signed()))?)
            }
            Some(Input::Unknown(_)) | None => return Err(Problem::Unknown(position).into()),
        })
    }

    pub fn bind<'s>(
        &mut self,
        term: &'a Term,
        outer: Scope<'s, 'a>,
    ) -> Result<Local<'s, 'a>, Fault> {
        match self.unread(term, outer) {
            Err(fault) if fault.is_out_of_work() => Err(fault),
            value => Ok(Local { value, outer }),
        }
    }

    fn select(
        &mut self,
        from: &'a Term,
        key: &'a Term,
        mut absent: Absent,
        scope: Scope<'_, 'a>,
    ) -> Evaluated<'a> {
        let found = match (self.unread(from, scope)?, &key.op) {
            (Value::Unread(node), Op::Constant(Value::String(name)))
                if node.kind() == Kind::Object =>
            {
                member(node, name, self.work)?
            }
            (mut container, _) => {
                let mut may_be_null = absent == Absent::IsNone;
                // After `.?`, the rest of a path is optional too.
                if let Value::Optional(inner) = &container {
                    absent = if absent == Absent::Fails { Absent::IsNone } else { absent };
                    (container, may_be_null) =
                        (inner.as_deref().cloned().unwrap_or_default(), true);
                }
                let key = self.value(key, scope)?;
                match container.read(self.work)? {
                    Value::Map(map) => map.get(&key, self.work)?,
                    list @ Value::List(_) if matches!(key, Value::String(_)) => {
                        return Err(wrong_type(from, &list, "an object"));
                    }
                    Value::List(list) => {
                        list.get(key.as_whole()?.try_into().unwrap_or(usize::MAX), self.work)?
                    }
                    Value::Null if may_be_null => None,
                    other => return Err(wrong_type(from, &other, "an object or a list")),
                }
            }
        };
        match absent {
            Absent::Fails => found.ok_or(Problem::Missing.into()),
            Absent::IsNone => Value::optional(found, self.work),
            Absent::IsFalse => Ok(Value::Bool(found.is_some())),
        }
    }

    fn list(&mut self, terms: &'a [Term], scope: Scope<'_, 'a>) -> Evaluated<'a> {
        self.work.allocate(terms.len() * size_of::<Value>())?;
        Value::list(terms.iter().map(|term| self.unread(term, scope)))
    }

    fn map(&mut self, entries: &'a [(Term, Term)], scope: Scope<'_, 'a>) -> Evaluated<'a> {
        let entry = |(key, value): &'a _| Ok((self.value(key, scope)?, self.unread(value, scope)?));
        Map::from_entries(entries.iter().map(entry).collect::<Result<_, Fault>>()?, self.work)
    }

    fn call(
        &mut self,
        function: &Function,
        terms: &'a [Term],
        scope: Scope<'_, 'a>,
    ) -> Evaluated<'a> {
        let mut arguments: [Value; MAX_ARGUMENTS] = Default::default();
        for (argument, term) in arguments.iter_mut().zip(terms) {
            *argument = self.value(term, scope)?;
        }
        self.work.spend(2)?;
        (function.call)(&arguments[..terms.len()], self.zone, self.work)
    }

    fn fall_back(
        &mut self,
        terms: &'a [Term; 2],
        unwraps: bool,
        scope: Scope<'_, 'a>,
    ) -> Evaluated<'a> {
        let first = self.unread(&terms[0], scope)?;
        match first.as_optional()? {
            Some(value) if unwraps => Ok(value.clone()),
            Some(_) => Ok(first),
            None if unwraps => self.unread(&terms[1], scope),
            None => self.unread(&terms[1], scope).and_then(|second| {
                second.as_optional()?;
                Ok(second)
            }),
        }
    }

    fn run(&mut self, each: &'a Loop, scope: Scope<'_, 'a>) -> Evaluated<'a> {
        let range = self.value(&each.range, scope)?;
        let mut items = items(each, &range)?;
        let mut passes = |item| within(each, item, scope, |scope| self.passes(each, scope));
        match each.kind {
            LoopKind::All => all(items, passes).map(Value::Bool),
            LoopKind::Exists => any(items, passes).map(Value::Bool),
            LoopKind::ExistsOne => items
                .try_fold(0, |count, item| Ok(count + usize::from(passes(item)?)))
                .map(|count| Value::Bool(count == 1)),
            LoopKind::Collect => {
                self.work.allocate(0)?;
                let kept = |item| within(each, item, scope, |scope| self.kept(each, scope));
                Value::list(items.map(kept).filter_map(Result::transpose))
            }
        }
    }

    pub fn passes(&mut self, each: &'a Loop, scope: Scope<'_, 'a>) -> Result<bool, Fault> {
        self.work.spend(2)?;
        each.test.as_ref().map_or(Ok(true), |test| self.test(test, scope))
    }

    fn kept(&mut self, each: &'a Loop, scope: Scope<'_, 'a>) -> Result<Option<Value<'a>>, Fault> {
        if !self.passes(each, scope)? {
            return Ok(None);
        }
        self.work.allocate(size_of::<Value>())?;
        match &each.transform {
            Some(transform) => self.unread(transform, scope).map(Some),
            None => scope.map(|element| element.value.clone()).transpose(),
        }
    }
}

fn wrong_type(term: &Term, value: &Value, wanted: &'static str) -> Fault {
    Fault::from(Problem::Is(value.type_of(), wanted)).at(term.span)
}

/// For each turn of a loop, the position or key, and what its last name stands for.
pub(super) fn items<'a>(
    each: &Loop,
    range: &Value<'a>,
) -> Result<impl Iterator<Item = (Value<'a>, Value<'a>)>, Fault> {
    let (mut elements, mut entries) = match range {
        Value::List(list) => (Some((0..).map(Value::whole).zip(list.iter())), None),
        Value::Map(map) => (None, Some(map.iter())),
        other => return Err(wrong_type(&each.range, other, "a list or an object")),
    };
    let is_paired = each.is_paired;
    Ok(std::iter::from_fn(move || match &mut elements {
        Some(elements) => elements.next(),
        None => {
            let (key, value) = entries.as_mut()?.next()?;
            Some(if is_paired { (key, value) } else { (Value::Null, key) })
        }
    }))
}

/// Runs `body` with the loop's names bound to one of its [`items`].
#[inline]
pub(super) fn within<'a, T>(
    each: &Loop,
    (key, value): (Value<'a>, Value<'a>),
    outer: Scope<'_, 'a>,
    body: impl FnOnce(Scope<'_, 'a>) -> T,
) -> T {
    let key = Local { value: Ok(key), outer };
    body(Some(&Local { value: Ok(value), outer: if each.is_paired { Some(&key) } else { outer } }))
}
