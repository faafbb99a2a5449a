//! Dotted paths into a call's arguments: `amount`, `items.0.price`, `items.*.price`.

use crate::domain::json::{Kind, MAX_NESTING, Node, shorten};

const MAX_QUOTED: usize = 200;

#[derive(Debug)]
pub struct Path {
    text: Box<str>,
    steps: Box<[Step]>,
}

#[derive(Debug)]
struct Step {
    name: Box<str>,
    /// What `name` means in a list.
    position: Option<usize>,
}

/// What a path comes to, once for each way through its `*`s.
#[derive(Clone, Copy)]
pub enum Found<'a> {
    Value(Node<'a>),
    Nothing,
    /// A string, number or boolean, where the path had further to go.
    DeadEnd(Node<'a>),
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_odd = |name: &str| {
            let is_subscript = |inside: &str| inside.bytes().all(|b| b"*0123456789".contains(&b));
            let subscript = name.strip_suffix(']').and_then(|name| name.rsplit_once('['));
            name.is_empty()
                || name.trim() != name
                || (name.contains('*') && name != "*")
                || subscript.is_some_and(|(_, inside)| is_subscript(inside))
        };
        let names = text.split('.');
        if text.starts_with("$.")
            || names.clone().count() > MAX_NESTING
            || names.clone().any(is_odd)
        {
            return Err("must be a dotted path such as amount, items.0.price or items.*.price");
        }
        Ok(Self::of_keys(text))
    }

    /// Takes any text, since any text can be a key.
    pub fn of_keys(text: &str) -> Self {
        let step = |name: &str| Step { name: name.into(), position: name.parse().ok() };
        Self { text: text.into(), steps: text.split('.').map(step).collect() }
    }

    /// The one value under a key spelt like the whole path, or else down through objects.
    pub fn get<'a>(&self, args: Node<'a>) -> Option<Node<'a>> {
        let literal = (self.steps.len() > 1).then(|| args.get(&self.text)).flatten();
        literal.or_else(|| self.steps.iter().try_fold(args, |here, step| here.get(&step.name)))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// For messages.
    pub fn quoted(&self) -> String {
        format!("\"{}\"", shorten(&self.text, MAX_QUOTED))
    }

    /// The value each way through its `*`s, or `None` if any is missing.
    pub fn values<'a>(&self, args: Node<'a>) -> Option<Vec<Node<'a>>> {
        let mut values = Vec::new();
        let all_there = self.follow(args, |found| {
            let Found::Value(value) = found else { return Err(()) };
            values.push(value);
            Ok(())
        });
        all_there.ok().map(|()| values)
    }

    /// Visits what the path names, for a rule that needs a value there.
    pub fn follow<'a, E>(
        &self,
        args: Node<'a>,
        mut visit: impl FnMut(Found<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        follow(&self.steps, args, &mut visit)
    }

    /// Visits all that the path could be taken to name, for a rule that an absent value passes:
    /// it also goes through lists where it has no `*`, and through keys that hold dots.
    pub fn search<'a, E>(
        &self,
        args: Node<'a>,
        mut visit: impl FnMut(Found<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        search(&self.steps, args, &mut visit)
    }
}

/// Where `node` is, for messages.
pub fn quoted_place(node: Node<'_>) -> String {
    format!("\"{}\"", shorten(&node.path().join("."), MAX_QUOTED))
}

fn follow<'a, E>(
    steps: &[Step],
    here: Node<'a>,
    visit: &mut impl FnMut(Found<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let Some((step, rest)) = steps.split_first() else { return visit(Found::Value(here)) };
    if step.is_wildcard() && !here.is_empty() {
        let mut children = here.elements().chain(here.members().map(|(_, value)| value));
        return children.try_for_each(|child| follow(rest, child, visit));
    }
    match here.get(&step.name).or_else(|| here.elements().nth(step.position?)) {
        Some(child) => follow(rest, child, visit),
        None => visit(Found::Nothing),
    }
}

fn search<'a, E>(
    steps: &[Step],
    here: Node<'a>,
    visit: &mut impl FnMut(Found<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let Some((step, rest)) = steps.split_first() else { return visit(Found::Value(here)) };
    match (here.kind(), step.position) {
        (Kind::Null, _) => Ok(()),
        (Kind::Object, _) => here.members().try_for_each(|(key, value)| {
            let rest = if step.is_wildcard() { Some(rest) } else { after_key(steps, &key.name()) };
            rest.map_or(Ok(()), |rest| search(rest, value, visit))
        }),
        (Kind::Array, Some(position)) => {
            here.elements().nth(position).map_or(Ok(()), |child| search(rest, child, visit))
        }
        (Kind::Array, None) => {
            let rest = if step.is_wildcard() { rest } else { steps };
            here.elements().try_for_each(|child| search(rest, child, visit))
        }
        _ => visit(Found::DeadEnd(here)),
    }
}

/// The steps that are left if `key` spells the first one or more of them.
fn after_key<'s>(steps: &'s [Step], key: &str) -> Option<&'s [Step]> {
    key.split('.').try_fold(steps, |steps, name| {
        let (step, rest) = steps.split_first()?;
        (step.is_wildcard() || *step.name == *name).then_some(rest)
    })
}

impl Step {
    fn is_wildcard(&self) -> bool {
        &*self.name == "*"
    }
}
