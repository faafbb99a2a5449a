//! Counts of what one place in a tool's arguments has held.

use super::bounds::{Extremes, Round};
use super::earlier::Earlier;
use super::meaning::{is_plain, looks_like_a_choice, looks_like_an_id, looks_like_data};
use crate::domain::json::{Kind, Node};
use crate::domain::replay::Moment;

const MOST_MEMBERS: usize = 64;
const MOST_DEPTH: usize = 6;
const MOST_CHOICES: usize = 8;
const MOST_PRIORS: usize = 16;
/// What so many customers have used is none of theirs.
const MANY_CUSTOMERS: usize = 3;

/// The call that is being counted.
pub struct Visit<'a> {
    pub call: u64,
    pub run: u64,
    pub customer: u64,
    pub at: Moment,
    pub earlier: &'a Earlier,
    /// How many more fields may be counted.
    pub spare_fields: usize,
}

#[derive(Default)]
pub struct Field {
    /// Values, by [`Kind`].
    kinds: [u64; 6],
    pub calls: Distinct,
    pub runs: Distinct,
    customers: Customers,
    members: Vec<(Box<str>, Field)>,
    /// Whether it has had keys that are not counted.
    has_other_members: bool,
    pub items: Option<Box<Field>>,
    pub has_been_empty: bool,
    /// Calls with a value that `seen_in` would not find: without the user's messages, and with them.
    pub unseen: [Distinct; 2],
    pub like_ids: u64,
    choices: Vec<(Box<str>, Customers)>,
    has_other_choices: bool,
    pub positive: Extremes,
    pub negative: Extremes,
    pub has_fractions: bool,
    /// The tools that had succeeded with the same value. This and the rest are for top-level fields.
    pub priors: Priors,
    /// Calls that succeeded, and those of them whose result held the value.
    pub answered: u64,
    pub echoed: u64,
}

/// Counts calls or runs, which are numbered from 1 and come in order.
#[derive(Default)]
pub struct Distinct {
    pub count: u64,
    latest: u64,
}

impl Distinct {
    fn add(&mut self, number: u64) {
        self.count += u64::from(self.latest != number);
        self.latest = number;
    }
}

#[derive(Default)]
struct Customers(Vec<u64>);

impl Customers {
    fn add(&mut self, customer: u64) {
        if !self.are_many() && !self.0.contains(&customer) {
            self.0.push(customer);
        }
    }

    fn are_many(&self) -> bool {
        self.0.len() == MANY_CUSTOMERS
    }
}

/// Tools by their position, with the number of calls that each came before.
#[derive(Default)]
pub struct Priors(pub Vec<(usize, u64)>);

impl Priors {
    /// One that nearly always comes first is among the first to be met.
    pub fn add(&mut self, tools: impl Iterator<Item = usize>) {
        for tool in tools {
            match self.0.iter().position(|(known, _)| *known == tool) {
                Some(at) => self.0[at].1 += 1,
                None if self.0.len() < MOST_PRIORS => self.0.push((tool, 1)),
                None => {}
            }
        }
    }
}

impl Visit<'_> {
    fn take_field(&mut self, parent: Node) -> bool {
        let may = parent.depth() < MOST_DEPTH && self.spare_fields > 0;
        self.spare_fields -= usize::from(may);
        may
    }
}

impl Field {
    /// A field that is refused once is refused for good, so each has counted all of its values.
    pub fn add(&mut self, value: Node, visit: &mut Visit) {
        self.kinds[value.kind() as usize] += 1;
        self.calls.add(visit.call);
        self.runs.add(visit.run);
        self.customers.add(visit.customer);
        match value.kind() {
            Kind::Object => self.add_members(value, visit),
            Kind::Array => {
                self.has_been_empty |= value.is_empty();
                if self.items.is_none() && !value.is_empty() && visit.take_field(value) {
                    self.items = Some(Box::default());
                }
                if let Some(items) = &mut self.items {
                    value.elements().for_each(|item| items.add(item, visit));
                }
            }
            Kind::String | Kind::Number => self.add_scalar(value, visit),
            Kind::Null | Kind::Boolean => {}
        }
    }

    fn add_members(&mut self, object: Node, visit: &mut Visit) {
        for (key, value) in object.members() {
            let name = key.name();
            let is_wanted = self.members.len() < MOST_MEMBERS;
            let at = match self.members.iter().position(|(known, _)| **known == *name) {
                Some(at) => at,
                None if is_wanted && !looks_like_data(&name) && visit.take_field(object) => {
                    self.members.push((Box::from(&*name), Self::default()));
                    self.members.len() - 1
                }
                None => {
                    self.has_other_members = true;
                    continue;
                }
            };
            let member = &mut self.members[at].1;
            member.add(value, visit);
            if object.depth() == 0 && may_be_an_id(value) {
                member.priors.add(visit.earlier.succeeded_with(&name, value, visit.at));
            }
        }
    }

    fn add_scalar(&mut self, value: Node, visit: &Visit) {
        let seen = visit.earlier.has_seen(value, visit.at);
        for (unseen, _) in self.unseen.iter_mut().zip(seen).filter(|(_, is_seen)| !is_seen) {
            unseen.add(visit.call);
        }
        if let Some(text) = value.as_str() {
            self.like_ids += u64::from(looks_like_an_id(&text));
            if !self.has_other_choices {
                self.add_choice(&text, visit.customer);
            }
        } else if let Some(number) = value.as_number() {
            self.has_fractions |= !number.is_integer();
            let side = if number.is_negative() { &mut self.negative } else { &mut self.positive };
            Round::above(number).into_iter().for_each(|size| side.add(visit.call, size));
        }
    }

    fn add_choice(&mut self, text: &str, customer: u64) {
        match self.choices.iter().position(|(known, _)| **known == *text) {
            Some(at) => self.choices[at].1.add(customer),
            None if self.choices.len() < MOST_CHOICES && looks_like_a_choice(text) => {
                self.choices.push((text.into(), Customers(vec![customer])));
            }
            None => (self.choices, self.has_other_choices) = (Vec::new(), true),
        }
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        self.members.iter().find(|(known, _)| **known == *name).map(|(_, member)| member)
    }

    pub fn member_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.members.iter_mut().find(|(known, _)| **known == *name).map(|(_, member)| member)
    }

    pub fn values(&self) -> u64 {
        self.kinds.iter().sum()
    }

    pub fn count(&self, kind: Kind) -> u64 {
        self.kinds[kind as usize]
    }

    /// Whether it has held these kinds and no other, `null` aside.
    pub fn holds_only(&self, kinds: &[Kind]) -> bool {
        let count: u64 = kinds.iter().map(|kind| self.count(*kind)).sum();
        count > 0 && count + self.count(Kind::Null) == self.values()
    }

    pub fn always_has(&self, member: &Self) -> bool {
        member.values() == self.count(Kind::Object)
    }

    /// The members whose keys are names of fields, and not data, in the order of their names.
    /// `is_record` is for the arguments themselves and for a list's items, which are seldom maps.
    pub fn named_members(&self, is_record: bool) -> Vec<(&str, &Self)> {
        let is_named = |(name, member): &(&str, &Self)| {
            let is_common =
                !self.has_other_members && member.values() * 20 >= self.count(Kind::Object);
            let is_usual = self.always_has(member) || is_common;
            let is_likely = is_record || (self.always_has(member) && member.runs.count > 1);
            is_usual && (member.customers.are_many() || (is_likely && is_plain(name)))
        };
        let members = self.members.iter().map(|(name, member)| (&**name, member));
        let mut named = Vec::from_iter(members.filter(is_named));
        named.sort_unstable_by_key(|(name, _)| *name);
        named
    }

    /// All the strings that it has held, in order, if they are few and many customers used each.
    pub fn shared_choices(&self) -> Option<Vec<&str>> {
        let shared = self.choices.iter().map(|(text, by)| by.are_many().then_some(&**text));
        let mut choices: Vec<_> = shared.collect::<Option<_>>()?;
        choices.sort_unstable();
        (!choices.is_empty()).then_some(choices)
    }
}

pub fn may_be_an_id(value: Node) -> bool {
    matches!(value.kind(), Kind::String | Kind::Number)
}
