//! Reading the members that a check depends on, so that we and the provider read the same thing.

use std::borrow::Cow;

use super::Failure;
use crate::domain::json::{JsonStr, Kind, Node, Number, shorten};

/// A member that is not null. A name in camel case is Gemini's, and may be in snake case too.
///
/// Some servers ignore case and others do not, so any other spelling is refused.
pub(super) fn field<'a>(object: Node<'a>, name: &str) -> Result<Option<Node<'a>>, Failure> {
    let mut found = None;
    for (key, value) in object.members() {
        let key = key.name();
        if key != name && !has_same_letters(&key, name) {
            continue;
        }
        if found.replace(value).is_some() {
            return Err(Failure::invalid(format!("`{name}` is given twice")));
        }
        if !spells(&key, name) {
            let key = shorten(&key, 80);
            return Err(Failure::invalid(format!("`{key}` must be spelt `{name}`")));
        }
    }
    Ok(found.filter(|value| value.kind() != Kind::Null))
}

fn has_same_letters(key: &str, name: &str) -> bool {
    // The first letter tells most names apart.
    let first = |text: &str| text.bytes().next().filter(u8::is_ascii_lowercase);
    (first(key).is_none() || first(key) == first(name)) && letters(key).eq(letters(name))
}

/// Go's decoder also takes the long s and the Kelvin sign for letters.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| *letter != '_').map(|letter| match letter {
        '\u{17F}' => 's',
        '\u{212A}' => 'k',
        _ => letter.to_ascii_lowercase(),
    })
}

/// Whether `key` is `name`, or `name` in snake case.
pub(super) fn spells(key: &str, name: &str) -> bool {
    let snake = name.bytes().flat_map(|letter| {
        letter.is_ascii_uppercase().then_some(b'_').into_iter().chain([letter.to_ascii_lowercase()])
    });
    key == name || (key.len() > name.len() && key.bytes().eq(snake))
}

fn typed<'a, T>(
    object: Node<'a>,
    name: &str,
    expected: &str,
    read: impl FnOnce(Node<'a>) -> Option<T>,
) -> Result<Option<T>, Failure> {
    let wrong = || Failure::invalid(format!("`{name}` must be {expected}"));
    field(object, name)?.map(|value| read(value).ok_or_else(wrong)).transpose()
}

/// Empty if it is absent.
pub(super) fn text<'a>(object: Node<'a>, name: &str) -> Result<Cow<'a, str>, Failure> {
    Ok(typed(object, name, "a string", Node::as_str)?.unwrap_or_default())
}

pub(super) fn flag(object: Node<'_>, name: &str) -> Result<Option<bool>, Failure> {
    typed(object, name, "true or false", Node::as_bool)
}

pub(super) fn object<'a>(parent: Node<'a>, name: &str) -> Result<Option<Node<'a>>, Failure> {
    typed(parent, name, "an object", |value| (value.kind() == Kind::Object).then_some(value))
}

pub(super) fn count(object: Node<'_>, name: &str) -> Result<Option<u64>, Failure> {
    typed(object, name, "a whole number, 0 or more", |value| whole_number(value.json()))
}

/// Google takes a number in quotes too.
pub(super) fn whole_number(value: JsonStr<'_>) -> Option<u64> {
    let number = Number::parse(value.text().trim_matches('"'))?;
    let is_whole = number.is_integer() && !number.is_negative();
    number.scaled(0).filter(|_| is_whole)?.try_into().ok()
}

/// The objects in a list. Google takes one object for a list of one.
pub(super) fn list<'a>(
    parent: Node<'a>,
    name: &str,
) -> Result<impl Iterator<Item = Node<'a>> + use<'a>, Failure> {
    let is_object = |value: Node<'_>| value.kind() == Kind::Object;
    let found = typed(parent, name, "a list of objects", |value| {
        let is_list = value.kind() == Kind::Array && value.elements().all(is_object);
        (is_list || is_object(value)).then_some(value)
    })?;
    Ok(found.into_iter().flat_map(objects))
}

/// An object itself, or the elements of an array.
pub(super) fn objects(value: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    (value.kind() == Kind::Object).then_some(value).into_iter().chain(value.elements())
}

/// A member that is not null, of text that has been checked.
pub(super) fn get<'a>(object: JsonStr<'a>, name: &str) -> Option<JsonStr<'a>> {
    let found = object.members().find(|(key, _)| spells(key, name));
    found.map(|(_, value)| value).filter(|value| *value != JsonStr::NULL)
}

/// The string at `path`, or an empty one.
pub fn text_at(node: Node<'_>, path: &[&str]) -> String {
    let found = path.iter().try_fold(node, |node, name| node.get(name));
    found.map(|node| node.name().into_owned()).unwrap_or_default()
}

/// What stands between the quotes of a string, with its escapes.
pub(super) fn literal(value: Node<'_>) -> Option<&str> {
    value.text().strip_prefix('"')?.strip_suffix('"')
}
