//! Facts: the results of earlier calls, by the names that conditions use.

use std::sync::Arc;

use super::guidance::{Explanation, quote};
use super::history::{Addition, Entry, Kept, Past, Progress, Scope};
use super::predicates::{Content, Link, Predicates, Sources};
use super::variables::BUILT_IN;
use super::{Cause, Rule, Violation};
use crate::domain::condition::Path;
use crate::domain::expression::Input;
use crate::domain::json::{IndexedJson, Kind, Unreadable};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::redact::{EarlierRead, Part};
use crate::domain::tool::{Action, FactRule};

#[derive(Debug)]
pub struct Fact {
    pub name: String,
    pub from: Sources,
    pub scope: Scope,
    /// Equal for facts that keep the same results.
    pub identity: Fingerprint,
    /// Counts the results that lack what they would be matched by.
    unmatchable: Fingerprint,
    by_args: Predicates,
    by_result: Predicates,
    all: bool,
    optional: bool,
    id: Option<String>,
    reason: Option<String>,
    /// The call that would give it, and the arguments of this one that it is matched by, as
    /// messages say them.
    wanted: String,
    matched_by: String,
}

/// What a fact comes to for one call.
pub enum Found<'a> {
    Value(Input<'a>),
    /// Why it cannot be told.
    Doubt(String),
    /// There is none, and the call needs one.
    Missing(Explanation),
}

impl Fact {
    /// An error starts with the key at fault.
    pub fn compile(rule: &FactRule) -> Result<Self, String> {
        let name = &rule.name;
        let at = |key: &str, cure: &str| format!("facts.{}{key} {cure}", quote(name));
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let is_taken =
            BUILT_IN.contains(&&**name) || ["true", "false", "null", "in"].contains(&&**name);
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) || is_taken {
            let cure =
                "must be named by letters, digits and `_`, and not args, context, run or now";
            return Err(at("", cure));
        }
        if (rule.all || rule.optional) && (rule.id.is_some() || rule.reason.is_some()) {
            let cure = "blocks nothing with `optional` or `all`, so it takes no `id` or `reason`";
            return Err(at("", cure));
        }
        let (mut by_args, mut by_result) = (Predicates::default(), Predicates::default());
        let mut matched_by = Vec::new();
        for (earlier, new) in &rule.matching {
            let (side, rest) = match earlier.split_once('.') {
                Some(("args", rest)) => (&mut by_args, rest),
                Some(("result", rest)) => (&mut by_result, rest),
                _ => return Err(at(".match", "needs keys that start with `args.` or `result.`")),
            };
            let path = |text: &str| match Path::parse(text) {
                Ok(_) if text.split('.').any(|step| step == "*") => {
                    Err(at(".match", "must have no `*`"))
                }
                path => path.map_err(|cure| at(".match", cure)),
            };
            let (earlier, new) = (path(rest)?, path(new)?);
            matched_by.push(new.quoted());
            side.links.push(Link::Match { earlier, new });
        }
        let from = Sources::compile(&rule.from).map_err(|cure| at(".from", cure))?;
        let matched_by = matched_by.join(" and ");
        let for_this = if matched_by.is_empty() { "" } else { " for this " };
        let paths = rule.matching.iter().map(|(earlier, _)| earlier);
        let parts = rule.from.iter().chain(paths).map(String::as_bytes);
        let kind = [rule.from.len() as u8, rule.all.into(), rule.scope as u8];
        let identity = fingerprint(&Vec::from_iter([&b"fact"[..], &kind].into_iter().chain(parts)));
        Ok(Self {
            name: name.clone(),
            identity,
            unmatchable: fingerprint(&[b"unmatchable", &identity]),
            wanted: format!("{}{for_this}{matched_by}", from.quoted()),
            from,
            scope: rule.scope,
            by_args,
            by_result,
            all: rule.all,
            optional: rule.optional,
            id: rule.id.clone(),
            reason: rule.reason.clone(),
            matched_by,
        })
    }

    /// The paths that it matches earlier calls by.
    pub fn earlier_reads(&self) -> impl Iterator<Item = EarlierRead<'_>> {
        [(Part::Args, &self.by_args), (Part::Result, &self.by_result)].into_iter().flat_map(
            move |(part, by)| {
                by.links
                    .iter()
                    .map(move |link| EarlierRead::new(Some(&self.name), part, link.path(false)))
            },
        )
    }

    /// Whether a call that has given no result yet can put it in doubt.
    pub fn heeds_starts(&self) -> bool {
        self.all || self.optional
    }

    /// What a call of one of its tools adds. `result` is `None` unless it can be read.
    pub fn enter(
        &self,
        args: &Content,
        progress: &Progress,
        result: Option<&Arc<IndexedJson>>,
        mut add: impl FnMut(Entry),
    ) {
        // A call that was logged without its arguments could have been about anything.
        let by_args = self.by_args.key_of_earlier(self.identity, args);
        let mut is_hidden = by_args == Err(Unreadable::Redacted);
        let by_args = by_args.ok().flatten();
        let (scope, result) = (self.scope, by_args.zip(result));
        if let Some((key, value)) = result {
            let key = self.by_result.key_of_earlier(key, &Content::of(value.root()));
            is_hidden |= key == Err(Unreadable::Redacted);
            if let Ok(key) = key {
                let adds = match key {
                    Some(key) => {
                        Addition::Result { key, value: value.clone(), keeps_all: self.all }
                    }
                    None => Addition::Calls { key: self.unmatchable, unfinished: 0, failed: true },
                };
                add(Entry { scope, adds });
            }
        }
        // A result that cannot be placed is never known, so its call stays unfinished.
        if self.heeds_starts() && !(is_hidden && *progress != Progress::Started) {
            let (key, has_ended) =
                (by_args.unwrap_or(self.identity), *progress != Progress::Started);
            let (unfinished, failed) =
                (if has_ended { -1 } else { 1 }, has_ended && result.is_none());
            add(Entry { scope, adds: Addition::Calls { key, unfinished, failed } });
        }
    }

    pub fn look_up<'a>(&self, args: &Content, past: &'a Past) -> Found<'a> {
        let (history, wanted) = (past.get(self.scope), &self.wanted);
        let by_args = self.by_args.key_of_new(self.identity, args).ok().flatten();
        let key = by_args.and_then(|key| self.by_result.key_of_new(key, args).ok().flatten());
        let Some((by_args, key)) = by_args.zip(key) else {
            let reason = format!("{} is missing, or is not one string or number", self.matched_by);
            return self
                .unknown(reason, "Correct the arguments, or tell the user that you cannot.");
        };
        let (kept, calls) =
            (history.results(&key), [self.identity, by_args].map(|key| history.calls(&key)));
        let newest = kept.and_then(|kept| kept.times.last().copied());
        if self.heeds_starts() && calls.iter().any(|calls| calls.unfinished > 0) {
            return Found::Doubt(format!(
                "a call to {wanted} has been allowed, and has no result yet"
            ));
        }
        if self.optional && calls.iter().any(|calls| calls.last_failure > newest) {
            return Found::Doubt(format!(
                "a call to {wanted} has failed, so its result is unknown"
            ));
        }
        match kept {
            Some(Kept { is_incomplete: true, .. }) => {
                let reason = format!("the result of {wanted} is too old to have been kept");
                self.unknown(reason, &format!("Call {wanted} again."))
            }
            Some(Kept { values, .. }) if self.all => Found::Value(Input::List(values)),
            // Or a call that was logged without its output would pass for no call at all.
            Some(Kept { values, .. }) if self.optional && values[0].root().kind() == Kind::Null => {
                Found::Doubt(format!("a call to {wanted} was logged with no result"))
            }
            Some(Kept { values, .. }) => Found::Value(Input::Indexed(&values[0])),
            None if self.all => Found::Value(Input::List(&[])),
            None if self.optional => Found::Value(Input::Null),
            None if let Some(reason) = &self.reason => {
                self.unknown(reason.clone(), "Do that, and then try again.")
            }
            None => {
                let mut reason =
                    format!("no call to {wanted} has succeeded in this {}", self.scope.name());
                if history.calls(&self.unmatchable).last_failure.is_some() {
                    let paths = self.by_result.links.iter().map(|link| link.path(false).quoted());
                    let paths = Vec::from_iter(paths).join(" and ");
                    reason += &format!("; a result had no {paths} to match it by");
                }
                self.unknown(reason, &format!("Call {wanted} first, and check what it returns."))
            }
        }
    }

    /// For a call that needs the fact and lacks it.
    pub fn violation(&self, tool_name: &str, missing: Explanation) -> Violation {
        let violation = missing.violation(tool_name, Action::Block);
        Violation { cause: self.id.clone().map_or(violation.cause, Cause::Require), ..violation }
    }

    fn unknown<'a>(&self, reason: String, advice: &str) -> Found<'a> {
        match self.heeds_starts() {
            true => Found::Doubt(reason),
            false => Found::Missing(Explanation {
                rule: Rule::RequiresPrior,
                reason,
                advice: advice.into(),
            }),
        }
    }
}

impl Found<'_> {
    pub fn input(&self) -> Input<'_> {
        match self {
            Self::Value(input) => *input,
            Self::Doubt(reason) | Self::Missing(Explanation { reason, .. }) => {
                Input::Unknown(reason)
            }
        }
    }
}

/// Compiles the facts of one tool, policy or bundle.
pub fn compile_all(rules: &[FactRule]) -> Result<Vec<Arc<Fact>>, String> {
    rules.iter().map(|rule| Fact::compile(rule).map(Arc::new)).collect()
}
