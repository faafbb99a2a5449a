//! A question about earlier calls: which of them count, what is measured, and its bounds.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::total::{Amount, Value};
use super::{Addition, Entry, Scope};
use crate::domain::condition::Path;
use crate::domain::guard::predicates::{Content, Predicates};
use crate::domain::json::{Node, Number, Unreadable};
use crate::domain::record::Fingerprint;
use crate::domain::redact::stand_in::{self, Digest};
use crate::domain::redact::{EarlierRead, Part};
use crate::domain::time::Timestamp;

#[derive(Debug)]
pub struct Clause {
    /// Tells its totals from those of the rule set's other clauses.
    pub identity: Fingerprint,
    pub arguments: Predicates,
    /// If there are any, calls count once they have succeeded. Otherwise, once they have started.
    pub result: Option<Predicates>,
    pub scope: Scope,
    pub within: Option<Duration>,
    pub measure: Measure,
    pub bounds: RangeInclusive<Amount>,
}

#[derive(Debug)]
pub enum Measure {
    Count,
    Sum(Path),
    Distinct(Path),
}

/// A clause, as one new call asks it.
#[derive(Debug)]
pub struct Query {
    pub(super) clause: Arc<Clause>,
    /// The totals that it reads, each narrower than the last. A call that could not be read is
    /// entered under the narrowest key that was known of it.
    pub(super) keys: [Option<Fingerprint>; 3],
    /// What the new call adds itself.
    pub(super) own: Option<Value>,
}

impl Query {
    pub fn scope(&self) -> Scope {
        self.clause.scope
    }
}

impl Clause {
    /// How often, at worst, it scans a new call.
    pub fn passes(&self) -> usize {
        let measures = usize::from(!matches!(self.measure, Measure::Count));
        let links = self.result.as_ref().map_or(0, |result| result.links.len());
        self.arguments.passes() + links + measures
    }

    /// What it needs the very values of. Comparing for equality works on redacted ones too.
    pub fn earlier_reads(&self) -> impl Iterator<Item = EarlierRead<'_>> {
        let summed = if let Measure::Sum(path) = &self.measure { Some(path) } else { None };
        let in_args = self.arguments.conditions.iter().map(|own| &own.path).chain(summed);
        let in_result = self.result.iter().flat_map(|own| &own.conditions).map(|own| &own.path);
        let in_args = in_args.map(|path| EarlierRead::new(None, Part::Args, path));
        in_args.chain(in_result.map(|path| EarlierRead::new(None, Part::Result, path)))
    }

    /// For an earlier call whose target the clause selects.
    pub fn entry(&self, args: &Content, result: &Content, started_at: Timestamp) -> Option<Entry> {
        let mut key = self.identity;
        let value = self.select(&mut key, args, result).unwrap_or(Some(match self.measure {
            Measure::Sum(_) => Value::NoAmount,
            Measure::Count | Measure::Distinct(_) => Value::Perhaps,
        }))?;
        let dated = self.within.map(|_| started_at);
        Some(Entry { scope: self.scope, adds: Addition::Total { key, value, dated } })
    }

    /// `is_selected` says whether the clause selects the new call's own target.
    pub fn query(self: &Arc<Self>, args: &Content, is_selected: bool) -> Result<Query, Unreadable> {
        let by_args = self.arguments.key_of_new(self.identity, args)?;
        let (mut by_result, mut own) = (None, None);
        match (&self.result, by_args) {
            (Some(result), Some(key)) => by_result = result.key_of_new(key, args)?,
            (None, Some(wanted)) if is_selected => {
                let mut key = self.identity;
                own = self.select(&mut key, args, &Content::new(None))?.filter(|_| key == wanted);
            }
            _ => {}
        }
        let keys = [
            Some(self.identity),
            by_args.filter(|key| *key != self.identity),
            by_result.filter(|key| Some(*key) != by_args),
        ];
        Ok(Query { clause: self.clone(), keys, own })
    }

    /// Narrows `key` as far as the call can be read. `None` if the call is not selected.
    fn select(
        &self,
        key: &mut Fingerprint,
        args: &Content,
        result: &Content,
    ) -> Result<Option<Value>, Unreadable> {
        let Some(by_args) = self.arguments.key_of_earlier(*key, args)? else { return Ok(None) };
        *key = by_args;
        if let Some(predicates) = &self.result {
            let Some(by_result) = predicates.key_of_earlier(*key, result)? else { return Ok(None) };
            *key = by_result;
        }
        Ok(match &self.measure {
            Measure::Count => Some(Value::Amount(Amount::ONE)),
            Measure::Sum(path) => {
                Some(args.get(path)?.and_then(amount_in).map_or(Value::NoAmount, Value::Amount))
            }
            Measure::Distinct(path) => {
                args.root()?.map_or(Ok(()), |root| stand_in::check_way(path, root))?;
                let digest = args.get(path)?.map(Digest::of_recorded).transpose()?;
                digest.map(|own| Value::Distinct(own.loose))
            }
        })
    }
}

/// Money often travels as a string.
fn amount_in(value: Node<'_>) -> Option<Amount> {
    Amount::of(Number::parse(value.as_str().as_deref().unwrap_or(value.text()))?)
}
