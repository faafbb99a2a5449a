//! A rule's `when`.

use std::slice;
use std::sync::Arc;

use super::{
    Compiled, choice, filled, filled_list, must_be, names, positive_duration, scope, unsupported,
};
use crate::domain::condition::{Condition, Holds, Path, Regexes, Test};
use crate::domain::guard::CallKind;
use crate::domain::guard::bundle::yaml::{Key, Spanned, fault, meaning};
use crate::domain::guard::bundle::{Effect, Rule, Targets, source};
use crate::domain::guard::globs::Globs;
use crate::domain::guard::history::{Amount, Clause, Measure};
use crate::domain::guard::predicates::{Link, Predicates};
use crate::domain::guard::variables::Formula;
use crate::domain::json::{Document, Json, Number, ValueSet};
use crate::domain::record::{Fingerprint, fingerprint};

const MAX_PATH_STEPS: usize = 32;

pub fn rule(
    when: &source::When,
    effect: Effect,
    facts: &[&str],
    regexes: &mut Regexes,
) -> Compiled<Rule> {
    unsupported(&when.subjects, "subjects")?;
    for predicate in when.arguments.0.iter().flat_map(|given| given.value.values()) {
        let misplaced = |_| Err::<(), _>("belongs in a `history` clause");
        predicate.value.equals_arg.read("equals_arg", misplaced)?;
    }
    let targets = read_targets(&when.step_kind, &when.target, &when.targets, regexes)?;
    let arguments = predicates(&when.arguments, regexes)?;
    let agent = when.agent_id.read("agent_id", |id| names(slice::from_ref(id)))?;
    let agents = when.agent_ids.read("agent_ids", |ids| names(ids))?;
    let agents = agent.into_iter().chain(agents).map(<[String]>::to_vec).collect();
    let clauses = when.history.read("history", |list| filled_list(list))?.unwrap_or_default();
    let mut history = Vec::new();
    for (given, number) in clauses.iter().zip(0_u64..) {
        let source::Clause { step_kind, target, targets, .. } = &given.value;
        let identity = fingerprint(&[effect.rule_id.as_bytes(), &number.to_le_bytes()]);
        let targets = read_targets(step_kind, target, targets, regexes)?;
        history.push((targets, Arc::new(clause(identity, given, regexes)?)));
    }
    let expr = when.expr.read("expr", |text| {
        Formula::compile(text, facts, regexes)
            .map_err(|why| format!("is invalid: {why}; it starts"))
    })?;
    Ok(Rule { targets, agents, arguments, expr, history, effect: Arc::new(effect) })
}

fn read_targets(
    kind: &Key<String>,
    one: &Key<String>,
    many: &Key<Vec<String>>,
    regexes: &mut Regexes,
) -> Compiled<Targets> {
    let kind = choice(kind, "step_kind", &CallKind::ALL.map(|kind| (kind.name(), kind)))?;
    let one = one.read("target", |glob| Globs::compile(names(slice::from_ref(glob))?, regexes))?;
    let many = many.read("targets", |globs| Globs::compile(names(globs)?, regexes))?;
    Ok(Targets { kind, names: one.into_iter().chain(many).collect() })
}

fn predicates(key: &Key<source::Predicates>, regexes: &mut Regexes) -> Compiled<Predicates> {
    let mut all = Predicates::default();
    for (name, given) in key.0.iter().flat_map(|given| &given.value) {
        let subject = || path(name).map_err(|cure| fault(given, format!("a key {cure}")));
        let source::Predicate { equals, one_of, contains, regex, equals_arg } = &given.value;
        let tests = [
            equals.read("equals", |text| filled(text).map(|_| spelt(equals.0.as_slice())))?,
            one_of.read("one_of", |texts| filled_list(texts).map(spelt))?,
            contains
                .read("contains", |part| filled(part).map(|part| Test::Contains(part.into())))?,
            regex.read("regex", |source| regexes.re2(filled(source)?).map(Test::Matches))?,
        ];
        match equals_arg.read("equals_arg", |name| path(name))? {
            Some(new) => all.links.push(Link::EqualsArg { earlier: subject()?, new }),
            None if tests.iter().any(Option::is_some) => {}
            None => {
                let cure = "a predicate needs `equals`, `one_of`, `contains` or `regex`";
                return Err(fault(given, cure));
            }
        }
        for test in tests.into_iter().flatten() {
            all.conditions.push(Condition { path: subject()?, holds: Holds::AsAWhole, test });
        }
    }
    Ok(all)
}

/// Each passes as text, and as the value that JSON or YAML reads it as.
fn spelt(scalars: &[Spanned<String>]) -> Test {
    let mut values = ValueSet::default();
    for scalar in scalars {
        values.insert_spelt(&scalar.value);
        let meant = meaning(scalar).and_then(|json| Json::parse(&json).ok());
        meant.iter().flat_map(Document::read).for_each(|value| values.insert(value.root()));
    }
    Test::OneOf(values)
}

fn path(text: &str) -> Compiled<Path> {
    let mut steps = filled(text)?.split('.');
    if steps.clone().count() > MAX_PATH_STEPS {
        return Err(format!("must not have more than {MAX_PATH_STEPS} steps"));
    }
    // Tool policies have `*`, so someone will try it here, where it would never match.
    if steps.any(|step| step == "*") {
        return Err("must not have `*`: a path in a bundle names one value, through objects".into());
    }
    Ok(Path::of_keys(text))
}

fn clause(
    identity: Fingerprint,
    given: &Spanned<source::Clause>,
    regexes: &mut Regexes,
) -> Compiled<Clause> {
    let clause = &given.value;
    clause.result.read("result", |predicates| match predicates.is_empty() {
        true => Err("needs at least one predicate"),
        false => Ok(()),
    })?;
    let sum = clause.sum.read("sum", |name| path(name))?;
    let measure = match (sum, clause.distinct.read("distinct", |name| path(name))?) {
        (None, None) => Measure::Count,
        (Some(path), None) => Measure::Sum(path),
        (None, Some(path)) => Measure::Distinct(path),
        _ => return Err(fault(given, "a clause takes `sum` or `distinct`, not both")),
    };
    let (at_least, at_most) =
        match (bound(&clause.at_least, "at_least")?, bound(&clause.at_most, "at_most")?) {
            (None, None) => (Some(Amount::ONE), None),
            (Some(least), Some(most)) if least > most => {
                return Err(fault(given, "`at_least` must not be above `at_most`"));
            }
            bounds => bounds,
        };
    let result = clause.result.0.as_ref().map(|_| predicates(&clause.result, regexes));
    Ok(Clause {
        identity,
        result: result.transpose()?,
        arguments: predicates(&clause.arguments, regexes)?,
        scope: scope(&clause.scope)?,
        within: clause.within.read("within", |text| positive_duration(text))?,
        measure,
        bounds: at_least.unwrap_or(Amount::MIN)..=at_most.unwrap_or(Amount::MAX),
    })
}

fn bound(key: &Key<String>, name: &str) -> Compiled<Option<Amount>> {
    key.read(name, |text| {
        let bound = Number::parse(&text.replace('_', "")).and_then(Amount::of);
        let bound = bound.filter(|&bound| bound >= Amount::ZERO);
        bound.ok_or_else(|| must_be("a number from 0 to 1e20", text))
    })
}
