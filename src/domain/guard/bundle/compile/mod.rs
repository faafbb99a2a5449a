//! From a bundle's text to its rules. Whatever would make a rule silently match everything, match
//! nothing or limit nothing is an error.

mod then;
mod when;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use serde::de::IgnoredAny;

use super::yaml::{self, Key, fault};
use super::{Rule, parse_duration, source};
use crate::domain::condition::Regexes;
use crate::domain::guard::fact::{self, Fact};
use crate::domain::guard::history::Scope;
use crate::domain::json::shorten;
use crate::domain::tool::{Action, FactRule};

const MAX_BUNDLE_BYTES: usize = 1 << 20;
const MAX_ID_BYTES: usize = 256;
const MAX_QUOTED: usize = 80;

/// An error is a message for the bundle's author.
type Compiled<T> = Result<T, String>;

pub struct Parts {
    pub rules: Vec<Rule>,
    pub default_action: Option<Action>,
    pub facts: Vec<Arc<Fact>>,
}

pub fn read(text: &str) -> Compiled<source::Bundle> {
    if text.len() > MAX_BUNDLE_BYTES {
        return Err(format!("the bundle is over the limit of {} MiB", MAX_BUNDLE_BYTES >> 20));
    }
    Ok(yaml::read::<Option<source::Bundle>>(text)?.unwrap_or_default())
}

pub fn fact_rules(bundle: &source::Bundle) -> Compiled<Vec<FactRule>> {
    let scopes = [
        ("execution", Scope::Run),
        ("run", Scope::Run),
        ("family", Scope::Family),
        ("session", Scope::Session),
    ];
    let read = |(name, given): (&String, &yaml::Spanned<source::Fact>)| {
        let source::Fact { from, matching, all, optional, scope } = &given.value;
        let from = match from.clone() {
            source::Tools::One(tool) => vec![tool],
            source::Tools::Many(tools) => tools,
        };
        let (name, matching) = (name.clone(), matching.clone().into_iter().collect());
        let scope = choice(scope, "scope", &scopes)?.unwrap_or_default();
        let rule = FactRule {
            name,
            from,
            matching,
            all: *all,
            optional: *optional,
            scope,
            id: None,
            reason: None,
        };
        Fact::compile(&rule).map(|_| rule).map_err(|problem| fault(given, problem))
    };
    bundle.facts.iter().flatten().map(read).collect()
}

pub fn parts(text: &str, hash: &Arc<str>) -> Compiled<Parts> {
    let bundle = read(text)?;
    let facts = fact::compile_all(&fact_rules(&bundle)?)?;
    let names = Vec::from_iter(facts.iter().map(|fact| &*fact.name));
    let actions = [("allow", None), ("deny", Some(Action::Block))];
    let default_action = choice(&bundle.default_action, "default_action", &actions)?;
    let (mut rules, mut ids, mut regexes) = (Vec::new(), HashSet::default(), Regexes::default());
    let any_call = source::When::default();
    for rule in bundle.rules.iter().flatten() {
        let id = rule.value.id.read("id", |id| match id.len() {
            _ if id.trim().is_empty() => Err("must not be empty".to_owned()),
            ..=MAX_ID_BYTES if ids.insert(id) => Ok(id),
            ..=MAX_ID_BYTES => Err(format!("must be unique, but `{id}` is used again")),
            _ => Err(format!("must not be over {MAX_ID_BYTES} bytes")),
        })?;
        let id = id.ok_or_else(|| fault(rule, "a rule needs an `id`"))?;
        let mut compile = || {
            let effect = then::effect(id, hash, rule)?;
            when::rule(rule.value.when.as_ref().unwrap_or(&any_call), effect, &names, &mut regexes)
        };
        rules.push(compile().map_err(|problem| format!("rule `{id}`: {problem}"))?);
    }
    Ok(Parts { rules, default_action: default_action.unwrap_or(Some(Action::Block)), facts })
}

fn choice<T: Copy>(key: &Key<String>, name: &str, all: &[(&str, T)]) -> Compiled<Option<T>> {
    key.read(name, |given| {
        let found = all.iter().find(|(spelling, _)| spelling == given);
        found.map(|(_, value)| *value).ok_or_else(|| {
            let spellings: Vec<_> = all.iter().map(|(spelling, _)| *spelling).collect();
            must_be(&format!("one of `{}`", spellings.join("`, `")), given)
        })
    })
}

fn must_be(expected: &str, given: &str) -> String {
    format!("must be {expected}, not `{}`", shorten(given, MAX_QUOTED))
}

fn scope(scope: &Key<String>) -> Compiled<Scope> {
    let all = [("execution", Scope::Run), ("session", Scope::SessionOrRun)];
    Ok(choice(scope, "scope", &all)?.unwrap_or(Scope::Run))
}

fn duration(text: &str) -> Compiled<Duration> {
    parse_duration(text).ok_or_else(|| must_be("a duration such as 30s, 5m or 1h30m", text))
}

fn positive_duration(text: &str) -> Compiled<Duration> {
    Some(duration(text)?).filter(|span| !span.is_zero()).ok_or_else(|| must_be("above zero", text))
}

fn unsupported(key: &Key<IgnoredAny>, name: &str) -> Compiled<()> {
    key.read(name, |_| Err::<(), _>("is not supported")).map(drop)
}

fn filled(text: &str) -> Result<&str, &'static str> {
    if text.is_empty() { Err("must not be empty") } else { Ok(text) }
}

fn filled_list<T>(list: &[T]) -> Result<&[T], &'static str> {
    if list.is_empty() { Err("must not be an empty list") } else { Ok(list) }
}

/// A list of one or more names, none of them empty.
fn names(list: &[String]) -> Result<&[String], &'static str> {
    list.iter().try_for_each(|name| filled(name).map(drop))?;
    filled_list(list)
}
