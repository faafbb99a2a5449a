//! Rules that are valid, but cannot do what their author probably meant.

use super::guidance::quote;
use super::policy::{CompiledPolicy, PolicySource};
use super::variables::Formula;
use crate::domain::json::{Document, Json, Kind, Node};
use crate::domain::spelling::suggest;
use crate::domain::tool::{SharedPolicy, Tool};

pub fn of_tool(tool: &Tool, compiled: &CompiledPolicy, all: &[Tool]) -> Vec<String> {
    let mut warnings = Vec::from_iter(of_name(&tool.name));
    if let Ok(schema) = Document::read(&tool.args_schema) {
        warnings.extend(of_policy(tool.into(), compiled, Some(schema.root())));
    }
    warnings.extend(of_sources(tool.into(), all));
    if !tool.quorum.is_any_one() && !tool.requires_approval && !PolicySource::from(tool).escalates()
    {
        warnings.push(
            "approvers are asked only when a shared policy or the bundle escalates a call; to ask \
             them always, set `requires_approval`"
                .into(),
        );
    }
    warnings
}

/// A rule that suits some of its tools may well not suit the others.
pub fn of_shared(
    shared: &SharedPolicy,
    compiled: &CompiledPolicy,
    bound: &[&Tool],
    all: &[Tool],
) -> Vec<String> {
    let source = PolicySource::shared("", shared);
    let mut warnings = for_all(bound, |schema| of_policy(source, compiled, schema));
    warnings.extend(of_sources(source, all));
    let misspelt = shared.tools.iter().filter_map(|name| of_target(name, all));
    warnings.extend(misspelt.map(|why| format!("tools {why}")));
    warnings
}

/// What `of_schema` finds with every one of the tools, or with no schema if there are none.
pub fn for_all(tools: &[&Tool], of_schema: impl Fn(Option<Node>) -> Vec<String>) -> Vec<String> {
    let of_tool = |tool: &&Tool| {
        of_schema(Document::read(&tool.args_schema).ok().as_ref().map(Document::root))
    };
    let mut common = tools.first().map_or_else(|| of_schema(None), of_tool);
    for tool in tools.iter().skip(1) {
        let found = if common.is_empty() { break } else { of_tool(tool) };
        common.retain(|warning| found.contains(warning));
    }
    common
}

fn of_sources(source: PolicySource, all: &[Tool]) -> Vec<String> {
    let of_facts = source.facts.iter().flat_map(|fact| &fact.from).map(|name| ("facts", name));
    let of_seen = source.policy.seen_in.iter().flat_map(|own| own.rule.tools.iter().flatten());
    let names = of_facts.chain(of_seen.map(|name| ("policy.seen_in", name)));
    names.filter_map(|(place, name)| Some(format!("{place} {}", near_miss(name, all)?))).collect()
}

/// Of a glob in a bundle or in `policies`.
pub fn of_target(name: &str, all: &[Tool]) -> Option<String> {
    let cure = if name.trim() != name {
        format!("did you mean `{}`?", quote(name.trim()))
    } else if name.contains(['|', ',', '{']) {
        "a glob has no alternatives, so list each name".to_owned()
    } else {
        return near_miss(name, all);
    };
    Some(format!("names \"{}\", which is hardly a tool; {cure}", quote(name)))
}

/// A tool need not be registered to be named, so only a name that is nearly another's is odd.
fn near_miss(name: &str, all: &[Tool]) -> Option<String> {
    if name.contains(['*', '?', '[']) || all.iter().any(|tool| tool.name == name) {
        return None;
    }
    let plain = |name: &str| name.trim().to_lowercase().replace(['_', '-'], "");
    let near =
        all.iter().find(|tool| strsim::osa_distance(&plain(name), &plain(&tool.name)) <= 1)?;
    Some(format!(
        "names \"{}\", which is no registered tool; did you mean `{}`?",
        quote(name),
        near.name
    ))
}

/// Of the fields that an expression reads.
pub fn of_formula(formula: &Formula, schema: Option<Node>) -> Vec<String> {
    let problem = |path: &Vec<String>| {
        let why = field_in(schema?, path.iter().map(String::as_str)).err()?;
        Some(format!("reads `args.{}`, {why}", quote(&path.join("."))))
    };
    formula.fields().iter().filter_map(problem).collect()
}

fn of_name(name: &str) -> Option<String> {
    if name.trim() != name {
        Some(format!("name has white space at an end; did you mean `{}`?", name.trim()))
    } else if name.contains(['*', '?', '|']) {
        let cure = "to bind many tools, use the agent's `policies`";
        Some(format!("name is no pattern, and binds only a tool of exactly that name; {cure}"))
    } else {
        None
    }
}

fn of_policy(source: PolicySource, compiled: &CompiledPolicy, schema: Option<Node>) -> Vec<String> {
    let (policy, mut warnings) = (source.policy, Vec::new());
    let of_conditions = compiled.required.iter().flat_map(|rule| of_formula(&rule.formula, schema));
    warnings.extend(of_conditions.map(|why| format!("policy.require {why}")));
    for (_, field) in source.facts.iter().flat_map(|fact| &fact.matching) {
        let problem = of_field(field, schema);
        warnings.extend(problem.map(|why| format!("facts match \"{}\", {why}", quote(field))));
    }
    for (rule, field) in policy.fields() {
        let problem = of_field(field, schema);
        warnings
            .extend(problem.map(|why| format!("policy.{rule} reads \"{}\", {why}", quote(field))));
    }
    let lists =
        [("allowed_values", &policy.allowed_values), ("blocked_values", &policy.blocked_values)];
    for (rule, list) in
        lists.iter().flat_map(|(rule, all)| all.iter().map(move |own| (rule, &own.rule)))
    {
        let Some(Ok(Some(field))) = schema.map(|schema| field_in(schema, list.field.split('.')))
        else {
            continue;
        };
        if let Some(value) = list.values.iter().find(|value| is_ruled_out(value, field)) {
            let (value, field) = (quote(value.text()), quote(&list.field));
            warnings.push(format!(
                "policy.{rule} lists {value}, which the schema does not let \"{field}\" be"
            ));
        }
    }
    warnings
}

/// What is odd about a path into the arguments. It completes "the rule reads this field, …".
pub fn of_field(field: &str, schema: Option<Node>) -> Option<String> {
    let is_declared =
        |name: &str| schema.and_then(|own| own.get("properties")?.get(name)).is_some();
    match field.split_once('.') {
        Some(("context", _)) if !is_declared("context") => Some(
            "which is an argument that the model writes, not the guard call's `context`".to_owned(),
        ),
        Some(("args", rest)) if !is_declared("args") => {
            Some(format!("but paths start inside the arguments; did you mean `{}`?", quote(rest)))
        }
        _ if field.starts_with(['/', '$']) || field.ends_with(']') => {
            let meant =
                field.trim_start_matches(['/', '$', '.']).replace(['/', '['], ".").replace(']', "");
            let cure = format!("but a path has only dots; did you mean `{}`?", quote(&meant));
            (!is_declared(field)).then_some(cure)
        }
        _ => field_in(schema?, field.split('.')).err(),
    }
}

/// The schema of a field, if it is plainly stated. The error is why there can be no such field.
fn field_in<'a, 'p>(
    root: Node<'a>,
    path: impl IntoIterator<Item = &'p str>,
) -> Result<Option<Node<'a>>, String> {
    let mut here = root;
    for name in path {
        here = resolved(root, here);
        let is_position = name == "*" || name.parse::<usize>().is_ok();
        match here.get("items").map(|items| resolved(root, items)) {
            Some(items) if is_position => {
                here = items;
                continue;
            }
            // Some rules search the lists on their way.
            Some(items) => here = items,
            None => {}
        }
        let properties = here.get("properties");
        let is_closed = here.get("additionalProperties").and_then(Node::as_bool) == Some(false)
            && here.get("patternProperties").is_none();
        here = match properties.and_then(|all| all.get(name)) {
            Some(field) => field,
            None if is_closed && name != "*" && !has_dotted_key(properties, name) => {
                let known =
                    properties.into_iter().flat_map(Node::members).map(|(key, _)| key.name());
                let known = Vec::from_iter(known);
                let near = suggest(name, &Vec::from_iter(known.iter().map(|own| &**own)));
                let near = near.map(|near| format!("; {near}")).unwrap_or_default();
                return Err(format!("but the schema allows no `{}`{near}", quote(name)));
            }
            None => return Ok(None),
        };
    }
    Ok(Some(resolved(root, here)))
}

fn has_dotted_key(properties: Option<Node>, name: &str) -> bool {
    let mut keys = properties.into_iter().flat_map(Node::members).map(|(key, _)| key.name());
    keys.any(|key| key.split('.').next() == Some(name))
}

/// Follows one `$ref` within the schema, as Pydantic writes for a nested model.
fn resolved<'a>(root: Node<'a>, schema: Node<'a>) -> Node<'a> {
    let target = || {
        let pointer = schema.get("$ref")?.as_str()?;
        pointer.strip_prefix("#/")?.split('/').try_fold(root, |here, name| here.get(name))
    };
    target().unwrap_or(schema)
}

/// Whether a field that has one plain type could never hold the value.
fn is_ruled_out(value: &Json, field: Node) -> bool {
    let kind = match field.get("type").and_then(Node::as_str).as_deref() {
        Some("string") => Kind::String,
        Some("number" | "integer") => Kind::Number,
        Some("boolean") => Kind::Boolean,
        _ => return false,
    };
    Document::read(value).is_ok_and(|value| ![kind, Kind::Null].contains(&value.root().kind()))
}
