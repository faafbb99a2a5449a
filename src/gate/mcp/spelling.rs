//! Names that a server may take for other names. Go's JSON reader ignores case, and C ends a string
//! at NUL, so `Path` can reach a tool as `path` while a rule on `path` sees nothing.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::domain::json::Node;

/// What is left when case, punctuation and all after a NUL are ignored.
pub fn fold(name: &str) -> String {
    let letters = name.chars().take_while(|letter| *letter != '\0');
    let letters = letters.filter(|letter| letter.is_alphanumeric());
    // Through upper case, which joins the likes of `ſ` and `s`.
    letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The first argument that the schema does not declare but nearly does, and the declared name.
pub fn near_miss<'a>(root: Node<'a>, args: Node<'_>) -> Option<(String, String)> {
    search(root, vec![root], args)
}

fn search<'a>(root: Node<'a>, schemas: Vec<Node<'a>>, value: Node<'_>) -> Option<(String, String)> {
    if value.is_empty() || schemas.is_empty() {
        return None;
    }
    let schemas = with_parts(root, schemas);
    let under = |keyword| schemas.iter().filter_map(move |schema| schema.get(keyword));
    let items = Vec::from_iter(under("items").chain(under("prefixItems")));
    if let Some(found) = value.elements().find_map(|element| search(root, items.clone(), element)) {
        return Some(found);
    }
    let mut declared = HashMap::<_, Vec<_>>::default();
    for (name, schema) in under("properties").flat_map(Node::members) {
        declared.entry(name.name()).or_default().push(schema);
    }
    let mut folded = None::<HashMap<_, _>>;
    value.members().find_map(|(name, member)| match declared.get(&name.name()) {
        Some(schemas) => search(root, schemas.clone(), member),
        None => {
            let all = || declared.keys().map(|name| (fold(name), name)).collect();
            match folded.get_or_insert_with(all).get(&fold(&name.name())) {
                Some(meant) => Some((name.name().into_owned(), meant.to_string())),
                None => search(root, under("additionalProperties").collect(), member),
            }
        }
    })
}

/// Adds the schemas that these refer to, combine or list.
fn with_parts<'a>(root: Node<'a>, mut pending: Vec<Node<'a>>) -> Vec<Node<'a>> {
    let mut all = BTreeMap::new();
    while let Some(schema) = pending.pop() {
        if all.insert(schema.id(), schema).is_none() {
            let combined =
                ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key));
            let referred = schema.get("$ref").and_then(|address| {
                let address = address.name();
                address.strip_prefix('#')?.split('/').skip(1).try_fold(root, Node::get)
            });
            pending.extend(combined.chain(referred).chain(schema.elements()));
        }
    }
    all.into_values().collect()
}
