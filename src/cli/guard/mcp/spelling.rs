//! Names that a server may take for other names. Go's JSON reader ignores case, and C ends a string
//! at NUL, so `Path` can reach a tool as `path` while a rule on `path` sees nothing.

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
pub fn near_miss(schema: Node<'_>, value: Node<'_>) -> Option<(String, String)> {
    if let Some(items) = schema.get("items")
        && let Some(found) = value.elements().find_map(|element| near_miss(items, element))
    {
        return Some(found);
    }
    let properties = schema.get("properties")?.members();
    let declared: HashMap<_, _> = properties.map(|(name, schema)| (name.name(), schema)).collect();
    let mut folded = None::<HashMap<_, _>>;
    value.members().find_map(|(name, member)| match declared.get(&name.name()) {
        Some(schema) => near_miss(*schema, member),
        None => {
            let all = || declared.keys().map(|name| (fold(name), name)).collect();
            let meant = folded.get_or_insert_with(all).get(&fold(&name.name()))?;
            Some((name.name().into_owned(), meant.to_string()))
        }
    })
}
