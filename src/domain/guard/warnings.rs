//! Rules that are valid, but cannot do what their author probably meant.

use super::guidance::quote;
use crate::domain::json::{Document, Json, Kind, Node};
use crate::domain::suggestion::suggest;
use crate::domain::tool::{Policy, Tool};

pub fn of_tool(tool: &Tool) -> Vec<String> {
    let mut warnings = Vec::from_iter(of_name(&tool.name));
    if let Ok(schema) = Document::read(&tool.args_schema) {
        warnings.extend(of_policy(&tool.policy, Some(schema.root())));
    }
    warnings
}

fn of_name(name: &str) -> Option<String> {
    if name.trim() != name {
        Some(format!("name has white space at an end; did you mean `{}`?", name.trim()))
    } else if name.contains(['*', '?']) {
        let cure = "to bind many tools, use `unknown_tools` or a bundle's `target`";
        Some(format!("name is no pattern, and binds only a tool of exactly that name; {cure}"))
    } else {
        None
    }
}

fn of_policy(policy: &Policy, schema: Option<Node>) -> Vec<String> {
    let mut warnings = Vec::new();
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
    let is_declared = |name| schema.and_then(|own| own.get("properties")?.get(name)).is_some();
    match field.split_once('.') {
        Some(("context", _)) if !is_declared("context") => Some(
            "which is an argument that the model writes, not the guard call's `context`".to_owned(),
        ),
        Some(("args", rest)) if !is_declared("args") => {
            Some(format!("but paths start inside the arguments; did you mean `{}`?", quote(rest)))
        }
        _ => field_in(schema?, field.split('.')).err(),
    }
}

/// The schema of a field, if it is plainly stated. The error is why there can be no such field.
pub fn field_in<'a, 'p>(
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
