//! Rules of a bundle that are valid, but cannot do what their author probably meant.

use super::{Bundle, Rule};
use crate::domain::guard::CallKind;
use crate::domain::guard::predicates::Target;
use crate::domain::guard::warnings::{for_all, of_field, of_formula, of_target};
use crate::domain::json::Node;
use crate::domain::tool::Tool;

pub fn of(bundle: &Bundle, tools: &[Tool]) -> Vec<String> {
    let about = |rule: &Rule, what| format!("bundle rule `{}` {what}", rule.effect.rule_id);
    let mut warnings = Vec::new();
    for rule in &bundle.rules {
        let names = Vec::from_iter(rule.targets.names.iter().flat_map(|globs| globs.names()));
        let mut found = Vec::from_iter(names.iter().filter_map(|name| of_target(name, tools)));
        // A glob may well match tools that are not registered, whose arguments are unknown.
        let is_named = |tool: &&Tool| {
            let target = Target { kind: CallKind::Tool, name: &tool.name, registered: None };
            names.contains(&&*tool.name) && rule.targets.cover(target)
        };
        found.extend(for_all(&Vec::from_iter(tools.iter().filter(is_named)), |own| {
            of_rule(rule, own)
        }));
        warnings.extend(found.into_iter().map(|what| about(rule, what)));
    }
    let mut unreached = bundle.rules.iter().skip_while(|rule| !matches_every_call(rule));
    if let (Some(all), Some(next)) = (unreached.next(), unreached.next()) {
        let id = &all.effect.rule_id;
        warnings.push(about(next, format!("is never reached, since `{id}` matches every call")));
    }
    warnings
}

fn of_rule(rule: &Rule, schema: Option<Node>) -> Vec<String> {
    let of_paths = rule.arguments.conditions.iter().filter_map(|own| {
        let has_position = own.path.text().split('.').any(|step| step.parse::<usize>().is_ok());
        let in_list = || "but a bundle's path never enters a list; use `expr`".to_owned();
        let why = of_field(own.path.text(), schema).or_else(|| has_position.then(in_list))?;
        Some(format!("reads {}, {why}", own.path.quoted()))
    });
    of_paths.chain(rule.expr.iter().flat_map(|expr| of_formula(expr, schema))).collect()
}

fn matches_every_call(Rule { targets, agents, arguments, expr, history, .. }: &Rule) -> bool {
    targets.kind.is_none()
        && targets.names.is_empty()
        && agents.is_empty()
        && arguments.conditions.is_empty()
        && expr.is_none()
        && history.is_empty()
}
