//! The rules that count: `rate_limit` in either form, `max_total` and `max_repeats`. Each turns a
//! call into a quota, which is weighed against a counter of the run or of its agent.

use std::sync::Arc;
use std::time::Duration;

use super::bundle::Effect;
use super::enforcement::Enforcement;
use super::guidance::{Explanation, describe};
use super::history::{Amount, Scope};
use super::policy::PolicySource;
use super::requirements::path;
use super::{Cause, Rule, Violation};
use crate::domain::condition::{Found, Path};
use crate::domain::counter::{Bucket, Counted, Pool, Reading, Slot};
use crate::domain::id::{Id, RunId};
use crate::domain::json::{Kind, Node, Number, canonical, loose_key};
use crate::domain::money::Money;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::time::Timestamp;
use crate::domain::token_bucket::TokenBucket;
use crate::domain::tool::{MaxTotal, Period, RateLimit};

/// The reason given when a bundle's bucket is empty.
pub const RATE_LIMITED: &str = "rate_limit_exceeded";

/// Totals are kept as money is. This is 1e18, which leaves a counter room never to overflow.
const LARGEST_AMOUNT: u128 = 10u128.pow(30);

/// What a call would add to a counter, and how far that counter may go.
#[derive(Clone, Debug)]
pub struct Quota {
    pub slot: Slot,
    pub span: Span,
    limit: u128,
    pub(super) enforcement: Enforcement,
    /// What a total is of, as messages say it, or the id of a bucket's rule.
    of: Option<Arc<str>>,
}

/// How long a counter remembers a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    Run,
    Calendar(Period),
    /// A token bucket, which counts the nanoseconds until it is full.
    Refilling {
        window: Duration,
        shared: bool,
    },
}

impl Span {
    pub fn period(self) -> Option<Period> {
        if let Self::Calendar(period) = self { Some(period) } else { None }
    }

    /// Whether other runs count in it too.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Calendar(_) | Self::Refilling { shared: true, .. })
    }
}

#[derive(Debug)]
pub struct Quotas {
    calls: Fingerprint,
    rates: Vec<(Enforcement, RateLimit)>,
    totals: Vec<Total>,
}

#[derive(Debug)]
struct Total {
    counter: Fingerprint,
    field: Path,
    by: Option<Path>,
    per_subject: bool,
    period: Option<Period>,
    limit: u128,
    enforcement: Enforcement,
    of: Arc<str>,
}

/// A quota, or why the call cannot be counted, which violates the rule outright.
type Countable = Result<Quota, (Enforcement, Explanation)>;

impl Quotas {
    pub fn compile(source: PolicySource) -> Result<Self, String> {
        let rates = source.enforced(Rule::RateLimit, &source.policy.rate_limit)?.into_iter();
        let totals = source.enforced(Rule::MaxTotal, &source.policy.max_total)?.into_iter();
        let total = |(rule, enforcement)| Total::compile(source.name, rule, enforcement);
        Ok(Self {
            calls: fingerprint(&[b"calls", source.name.as_bytes()]),
            rates: rates.map(|(rule, enforcement)| (enforcement, *rule)).collect(),
            totals: totals.map(total).collect::<Result<_, _>>()?,
        })
    }

    pub fn enforcements(&self) -> impl Iterator<Item = &Enforcement> {
        let of_rates = self.rates.iter().map(|(enforcement, _)| enforcement);
        of_rates.chain(self.totals.iter().map(|total| &total.enforcement))
    }

    pub fn is_empty(&self) -> bool {
        self.rates.is_empty() && self.totals.is_empty()
    }

    pub fn of_rates(
        &self,
        subject: Option<&str>,
        buckets: impl Fn() -> [Bucket; 3],
    ) -> impl Iterator<Item = Countable> {
        self.rates.iter().map(move |&(ref enforcement, RateLimit { max, period, per_subject })| {
            let counter = of_subject(self.calls, per_subject, subject, Rule::RateLimit);
            let (counter, buckets) =
                (counter.map_err(|why| (enforcement.clone(), why))?, Some(buckets()));
            let pool = Pool::of(self.calls, counter);
            let slot = Slot { counts: Counted::Calls, counter, buckets, amount: 1, pool };
            let (span, enforcement) = (Span::Calendar(period), enforcement.clone());
            Ok(Quota { slot, span, limit: max.into(), enforcement, of: None })
        })
    }

    pub fn of_totals(
        &self,
        args: Node<'_>,
        subject: Option<&str>,
        buckets: impl Fn() -> [Bucket; 3],
    ) -> impl Iterator<Item = Countable> {
        self.totals.iter().map(move |total| {
            let counter = of_subject(total.counter, total.per_subject, subject, Rule::MaxTotal);
            let counter = counter.map_err(|why| (total.enforcement.clone(), why))?;
            total.quota(counter, args, &buckets).map_err(|reason| {
                let advice = "Correct the arguments, or tell the user that you cannot.".into();
                (total.enforcement.clone(), Explanation { rule: Rule::MaxTotal, reason, advice })
            })
        })
    }
}

/// The run's subject's own counter, if the rule keeps one for each.
fn of_subject(
    counter: Fingerprint,
    per_subject: bool,
    subject: Option<&str>,
    rule: Rule,
) -> Result<Fingerprint, Explanation> {
    match subject {
        _ if !per_subject => Ok(counter),
        Some(subject) => Ok(fingerprint(&[&counter, b"subject", subject.as_bytes()])),
        None => Err(Explanation {
            rule,
            reason: "the limit is for each subject, and this run was started without one".into(),
            advice: "Do not retry. Tell the user that you cannot.".into(),
        }),
    }
}

impl Total {
    fn compile(tool: &str, rule: &MaxTotal, enforcement: Enforcement) -> Result<Self, String> {
        if rule.per_subject && rule.period.is_none() {
            return Err(
                "max_total.per needs a calendar `period`, since a run has one subject".into()
            );
        }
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
            per_subject: rule.per_subject,
            period: rule.period,
            enforcement,
        })
    }

    fn quota(
        &self,
        counter: Fingerprint,
        args: Node<'_>,
        buckets: impl Fn() -> [Bucket; 3],
    ) -> Result<Quota, String> {
        let counter = match &self.by {
            Some(by) => fingerprint(&[&counter, &group(by, args)?]),
            None => counter,
        };
        let buckets = self.period.map(|_| buckets());
        let pool = buckets.and(Pool::of(self.counter, counter));
        let slot = Slot { counts: Counted::Total, counter, buckets, amount: self.sum(args)?, pool };
        let span = self.period.map_or(Span::Run, Span::Calendar);
        Ok(Quota {
            slot,
            span,
            limit: self.limit,
            enforcement: self.enforcement.clone(),
            of: Some(self.of.clone()),
        })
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
    let amount = Amount::of(number).filter(|_| !number.is_negative())?;
    amount.rounded().map(Money::units).filter(|units| *units <= LARGEST_AMOUNT)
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
    pub(super) fn of_repeats(
        tool: &str,
        args: Node<'_>,
        most: u64,
        enforcement: Enforcement,
    ) -> Self {
        let counter = fingerprint(&[b"repeats", tool.as_bytes(), &canonical(args)]);
        let slot = Slot { counts: Counted::Repeats, counter, buckets: None, amount: 1, pool: None };
        Self { slot, span: Span::Run, limit: most.into(), enforcement, of: None }
    }

    /// For the rule of a bundle that matched, if it has a rate limit.
    pub(super) fn of_rate_limit(
        effect: &Effect,
        (run, session): (RunId, Option<&str>),
    ) -> Option<Self> {
        let (limit, rule_id) = (effect.rate_limit?, effect.rule_id.as_bytes());
        let (counter, shared) = match (limit.per, session) {
            (None, _) => (fingerprint(&[rule_id, b"agent", b""]), true),
            (Some(Scope::SessionOrRun), Some(session)) => {
                (fingerprint(&[rule_id, b"session", session.as_bytes()]), true)
            }
            (Some(_), _) => (Self::bucket_of_run(&effect.rule_id, run), false),
        };
        let max_calls = u128::from(limit.max_calls);
        let per_token = (limit.window.as_nanos() / max_calls).max(1);
        Some(Self {
            slot: Slot {
                counts: Counted::Calls,
                counter,
                buckets: None,
                amount: per_token,
                pool: None,
            },
            span: Span::Refilling { window: limit.window, shared },
            limit: per_token * max_calls,
            enforcement: Enforcement::Block,
            of: Some(effect.rule_id.clone()),
        })
    }

    /// The counter of a bundle's rule that limits each run by itself.
    pub fn bucket_of_run(rule_id: &str, run: RunId) -> Fingerprint {
        fingerprint(&[rule_id.as_bytes(), b"run", &run.bits().to_le_bytes()])
    }

    /// What a [`Reading`] counts in. For a bucket that is tokens, which outlast a change of rate.
    pub fn unit(&self) -> u128 {
        if matches!(self.span, Span::Refilling { .. }) { self.slot.amount } else { 1 }
    }

    pub(super) fn reading(&self, used: u128) -> Reading {
        let (counter, period) = (self.slot.counter, self.span.period());
        Reading { counter, period, used: used.div_ceil(self.unit()) }
    }

    /// If it is a bucket: how it stands once the call has taken its token.
    pub fn token(&self, used: u128, now: Timestamp) -> Option<TokenBucket> {
        let is_bucket = matches!(self.span, Span::Refilling { .. });
        is_bucket.then(|| TokenBucket::new(self.slot.counter, used + self.slot.amount, now))
    }

    /// If it is a bucket: the time until the call would fit.
    pub(super) fn wait(&self, used: u128) -> Option<Duration> {
        let short = used.saturating_add(self.slot.amount).saturating_sub(self.limit);
        let millis = short.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        matches!(self.span, Span::Refilling { .. }).then(|| Duration::from_millis(millis))
    }

    /// `None` if the call fits beside what is `used`.
    pub(super) fn violation(&self, tool_name: &str, used: u128) -> Option<Violation> {
        (used.saturating_add(self.slot.amount) > self.limit).then(|| self.exceeded(tool_name, used))
    }

    #[cold]
    fn exceeded(&self, tool_name: &str, used: u128) -> Violation {
        let (limit, of) = (self.limit, self.of.as_deref().unwrap_or_default());
        let (span, now) = self.span.period().map_or(("run", "in this run"), Period::words);
        let (cause, reason, advice) = match (self.wait(used), self.slot.counts) {
            (Some(wait), _) => (
                Cause::Bundle(of.into()),
                RATE_LIMITED.into(),
                format!("Wait {} seconds before calling it again.", wait.as_secs() + 1),
            ),
            (None, Counted::Calls) => (
                Cause::Rule(Rule::RateLimit),
                format!("the limit of {limit} per {span} has been reached"),
                format!("Do not call it again {now}."),
            ),
            (None, Counted::Total) => (
                Cause::Rule(Rule::MaxTotal),
                format!(
                    "it would take the total of {of} to {} {now}, over the limit of {}",
                    Money::from_units(used.saturating_add(self.slot.amount)),
                    Money::from_units(limit)
                ),
                "Smaller calls add up to the same total. If more is needed, tell the user.".into(),
            ),
            (None, Counted::Repeats) => (
                Cause::Rule(Rule::MaxRepeats),
                format!("the same call has reached its limit of {limit} in this run"),
                "Repeating it will not help. Try something else, or tell the user.".into(),
            ),
        };
        Violation::new(tool_name, self.enforcement.action(), cause, reason, &advice)
    }
}
