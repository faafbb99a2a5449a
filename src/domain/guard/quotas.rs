//! The rules that count: `rate_limit`, `max_total` and `max_repeats`. Each turns a call into a
//! quota, which is weighed against a counter of the run or of its agent.

use std::sync::Arc;

use super::guidance::{Violation, describe};
use super::policy::path;
use super::{Objection, Rule, Setting};
use crate::domain::condition::{Found, Path};
use crate::domain::counter::{Bucket, Counted, Slot};
use crate::domain::json::{Kind, Node, Number, canonical, loose_key};
use crate::domain::money::Money;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::tool::{Action, Enforced, MaxTotal, Period, RateLimit, Tool};

/// Totals are kept as money is. This is 1e18, which leaves a counter room never to overflow.
const LARGEST_AMOUNT: u128 = 10u128.pow(30);

/// What a call would add to a counter, and how far that counter may go.
#[derive(Clone, Debug)]
pub struct Quota {
    pub slot: Slot,
    /// `None` is the run.
    pub period: Option<Period>,
    limit: u128,
    action: Action,
    /// For a total: what it is of, as messages say it.
    of: Option<Arc<str>>,
}

#[derive(Debug)]
pub struct Quotas {
    calls: Fingerprint,
    rates: Vec<(Action, RateLimit)>,
    totals: Vec<Total>,
}

#[derive(Debug)]
struct Total {
    counter: Fingerprint,
    field: Path,
    by: Option<Path>,
    period: Option<Period>,
    limit: u128,
    action: Action,
    of: Arc<str>,
}

impl Quotas {
    pub fn compile(tool: &Tool) -> Result<Self, String> {
        let action = |own: &Option<Action>| own.unwrap_or(tool.on_violation);
        let rate = |Enforced { rule, on_violation }: &Enforced<_>| (action(on_violation), *rule);
        let total = |Enforced { rule, on_violation }: &_| {
            Total::compile(&tool.name, rule, action(on_violation))
        };
        Ok(Self {
            calls: fingerprint(&[b"calls", tool.name.as_bytes()]),
            rates: tool.policy.rate_limit.iter().map(rate).collect(),
            totals: tool.policy.max_total.iter().map(total).collect::<Result<_, _>>()?,
        })
    }

    pub fn of_rates(&self, setting: Setting) -> impl Iterator<Item = Quota> {
        self.rates.iter().map(move |&(action, RateLimit { max, period })| {
            let buckets = Some(Bucket::all(setting.now, setting.timezone));
            let slot = Slot { counts: Counted::Calls, counter: self.calls, buckets, amount: 1 };
            Quota { slot, period: Some(period), limit: max.into(), action, of: None }
        })
    }

    /// A call whose amount cannot be told violates the rule outright.
    pub fn of_totals(
        &self,
        args: Node<'_>,
        setting: Setting,
    ) -> impl Iterator<Item = Result<Quota, (Action, Violation)>> {
        self.totals.iter().map(move |total| {
            total.quota(args, setting).map_err(|reason| {
                let advice = "Correct the arguments, or tell the user that you cannot.".into();
                (total.action, Violation { rule: Rule::MaxTotal, reason, advice })
            })
        })
    }
}

impl Total {
    fn compile(tool: &str, rule: &MaxTotal, action: Action) -> Result<Self, String> {
        let limit = Number::parse(rule.limit.text()).and_then(amount);
        let field = path(Rule::MaxTotal, "field", &rule.field)?;
        let by = rule.by.as_ref().map(|by| path(Rule::MaxTotal, "by", by)).transpose()?;
        let each = by.as_ref().map(|by| format!(" for this {}", by.quoted())).unwrap_or_default();
        let names = ["total", tool, &rule.field, rule.by.as_deref().unwrap_or_default()];
        Ok(Self {
            counter: fingerprint(&names.map(str::as_bytes)),
            limit: limit.ok_or("max_total.limit must be a number from 0 to 1e18")?,
            of: format!("{}{each}", field.quoted()).into(),
            field,
            by,
            period: rule.period,
            action,
        })
    }

    fn quota(&self, args: Node<'_>, setting: Setting) -> Result<Quota, String> {
        let counter = match &self.by {
            Some(by) => fingerprint(&[&self.counter, &group(by, args)?]),
            None => self.counter,
        };
        let buckets = self.period.map(|_| Bucket::all(setting.now, setting.timezone));
        let slot = Slot { counts: Counted::Total, counter, buckets, amount: self.sum(args)? };
        let Self { period, limit, action, .. } = *self;
        Ok(Quota { slot, period, limit, action, of: Some(self.of.clone()) })
    }

    fn sum(&self, args: Node<'_>) -> Result<u128, String> {
        let mut sum = 0;
        let mut add = |node: Node<'_>| {
            let total = node.as_number().and_then(amount).map(|amount| sum + amount);
            let total = total.filter(|total| *total <= LARGEST_AMOUNT);
            sum = total
                .ok_or_else(|| format!("{} is not a number from 0 to 1e18", describe(node)))?;
            Ok(())
        };
        self.field.follow(args, |found| match found {
            Found::Value(list) if list.elements().next().is_some() => {
                list.elements().try_for_each(&mut add)
            }
            Found::Value(node) => add(node),
            Found::Nothing | Found::DeadEnd(_) => {
                Err(format!("{} is missing", self.field.quoted()))
            }
        })?;
        Ok(sum)
    }
}

fn amount(number: Number<'_>) -> Option<u128> {
    Money::of(number).map(Money::units).filter(|units| *units <= LARGEST_AMOUNT)
}

/// `42` and `"42"` are one customer, and wrapping it in a list does not make another.
fn group(by: &Path, args: Node<'_>) -> Result<Vec<u8>, String> {
    match by.values(args).as_deref() {
        Some([node]) if matches!(node.kind(), Kind::String | Kind::Number | Kind::Boolean) => {
            Ok(loose_key(*node))
        }
        Some(_) => Err(format!("{} is not one string, number or boolean", by.quoted())),
        None => Err(format!("{} is missing", by.quoted())),
    }
}

impl Quota {
    pub(super) fn of_repeats(tool: &str, args: Node<'_>, most: u64, action: Action) -> Self {
        let counter = fingerprint(&[b"repeats", tool.as_bytes(), &canonical(args)]);
        let slot = Slot { counts: Counted::Repeats, counter, buckets: None, amount: 1 };
        Self { slot, period: None, limit: most.into(), action, of: None }
    }

    /// `None` if the call fits beside what is `used`.
    pub fn objection(&self, tool_name: &str, used: u128) -> Option<Objection> {
        let total = used.saturating_add(self.slot.amount);
        (total > self.limit).then(|| self.violation(total).objection(tool_name, self.action))
    }

    #[cold]
    fn violation(&self, total: u128) -> Violation {
        let (limit, (span, now)) =
            (self.limit, self.period.map_or(("run", "in this run"), Period::words));
        let (rule, reason, advice) = match self.slot.counts {
            Counted::Calls => (
                Rule::RateLimit,
                format!("the limit of {limit} per {span} has been reached"),
                format!("Do not call it again {now}."),
            ),
            Counted::Total => (
                Rule::MaxTotal,
                format!(
                    "it would take the total of {} to {} {now}, over the limit of {}",
                    self.of.as_deref().unwrap_or_default(),
                    Money::from_units(total),
                    Money::from_units(limit)
                ),
                "Smaller calls add up to the same total. If more is needed, tell the user.".into(),
            ),
            Counted::Repeats => (
                Rule::MaxRepeats,
                format!("the same call has reached its limit of {limit} in this run"),
                "Repeating it will not help. Try something else, or tell the user.".into(),
            ),
        };
        Violation { rule, reason, advice }
    }
}
