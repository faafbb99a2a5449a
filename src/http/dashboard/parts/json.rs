//! Users' JSON in a page. It is laid out token by token, so keys keep their order and numbers
//! their digits, and only as much is read as is shown.

use std::borrow::Cow;

use maud::{Markup, PreEscaped, Render, html};

use super::format::bytes;
use super::text::{Revealed, misleads, prose};
use crate::domain::json::{JsonStr, member, string_lossy};
use crate::domain::visible::escaped;

/// Of one value's markup. Past this the page offers a download.
const SHOWN_BYTES: usize = 256 << 10;
/// The largest value that is offered for editing.
pub const EDITABLE_BYTES: usize = 256 << 10;
const GIST_READ_BYTES: usize = 16 << 10;
/// A string no longer than this is never cut to make room for others.
const SHORT_STRING_BYTES: usize = 32;
const DEEPEST_INDENT: usize = 16;
/// A list or object without nesting stays on one line if it is no longer than this.
const INLINE_BYTES: usize = 44;

#[derive(Clone)]
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let ends_word = |byte: u8| b"{}[],:".contains(&byte) || byte.is_ascii_whitespace();
        let length = match text.bytes().next()? {
            b'"' => {
                let mut is_escaped = false;
                let closing = text.bytes().skip(1).position(|byte| {
                    let closes = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                });
                closing.map_or(text.len(), |at| at + 2)
            }
            first if ends_word(first) => 1,
            _ => text.bytes().position(ends_word).unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        Some(token)
    }
}

impl Tokens<'_> {
    fn closes_soon(&self) -> bool {
        let mut length = 0;
        let stop = self.clone().find(|token| {
            length += token.len();
            length > INLINE_BYTES || matches!(*token, "{" | "[" | "}" | "]")
        });
        matches!(stop, Some("}" | "]"))
    }
}

/// Writes white space itself, and has `write` write each token, told whether it is a key. Gives
/// false if it stopped because `out` had reached `limit`.
fn lay_out(
    json: &str,
    out: &mut String,
    limit: usize,
    on_one_line: bool,
    write: impl Fn(&str, bool, &mut String),
) -> bool {
    let (mut tokens, mut depth, mut inline) = (Tokens(json), 0_usize, on_one_line);
    let new_line = |out: &mut String, depth: usize| {
        out.push('\n');
        out.extend(std::iter::repeat_n("  ", depth.min(DEEPEST_INDENT)));
    };
    while let Some(token) = tokens.next() {
        if out.len() >= limit {
            return false;
        }
        if matches!(token, "}" | "]") && !std::mem::replace(&mut inline, on_one_line) {
            depth = depth.saturating_sub(1);
            new_line(out, depth);
        }
        write(token, tokens.0.trim_ascii_start().starts_with(':'), out);
        match token {
            "{" | "[" if on_one_line || tokens.closes_soon() => inline = true,
            "{" | "[" => {
                depth += 1;
                new_line(out, depth);
            }
            "," if !inline => new_line(out, depth),
            "," | ":" => out.push(' '),
            _ => {}
        }
    }
    true
}

/// For editing: the same value exactly, with unseen characters as escapes.
pub fn indented(json: &str) -> String {
    let mut out = String::new();
    lay_out(json, &mut out, usize::MAX, false, |token, _, out| out.push_str(&escaped(token)));
    out
}

fn prefix(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The value of a string literal that may have been cut anywhere.
fn string_of(literal: &str) -> Option<Cow<'_, str>> {
    let reclosed = |dropped| {
        let whole = format!("{}\"", prefix(literal, literal.len().checked_sub(dropped)?));
        Some(Cow::Owned(string_lossy(&whole)?.into_owned()))
    };
    string_lossy(literal).or_else(|| (0..6).find_map(reclosed))
}

fn highlight(token: &str, is_key: bool, out: &mut String) {
    let class = match token.as_bytes() {
        [b'"', ..] if is_key => "key",
        [b'"', ..] => "string",
        [b'{' | b'}' | b'[' | b']' | b',' | b':'] => return out.push_str(token),
        _ => "literal",
    };
    // Escapes are read, so that `\u00e9` shows as a letter, but a quote can never end a string.
    let read =
        string_lossy(token).filter(|value| token.contains('\\') && !value.contains('\u{fffd}'));
    let read = read.map(|value| format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"")));
    html! { span class=(class) { (Revealed(read.as_deref().unwrap_or(token), &[])) } }
        .render_to(out);
}

/// With whether all of it is there.
fn highlighted(json: &str, limit: usize, on_one_line: bool) -> (Markup, bool) {
    let (mut out, start) = (String::new(), prefix(json, limit));
    let finished = lay_out(start, &mut out, limit, on_one_line, highlight);
    (PreEscaped(out), finished && start.len() == json.len())
}

/// One line of about `max_bytes`. Long strings are cut first, so that none hides what follows it.
pub fn line(json: &str, max_bytes: usize) -> Markup {
    let (mut start, mut tokens) = (String::new(), Tokens(json));
    let longest =
        if json.len() > max_bytes { (max_bytes / 4).max(SHORT_STRING_BYTES) } else { usize::MAX };
    while start.len() <= max_bytes
        && let Some(token) = tokens.next()
    {
        match string_of(prefix(token, longest)).filter(|_| token.len() > longest) {
            Some(cut) => start += &serde_json::Value::from(format!("{cut}…")).to_string(),
            None => start += prefix(token, max_bytes + 1),
        }
    }
    let (shown, is_whole) = highlighted(prefix(&start, max_bytes), 16 * max_bytes, true);
    html! { code.json { (shown) @if !is_whole || start.len() > max_bytes { "…" } } }
}

/// The value exactly as it is. `source` is the API's path to the whole of it.
pub fn exact(json: &str, source: &str) -> Markup {
    let (shown, is_whole) = highlighted(json, SHOWN_BYTES, false);
    html! {
        @if !is_whole { (cut_notice(json.len(), source)) }
        pre.json tabindex="0" { (shown) @if !is_whole { "…" } }
    }
}

/// Whether `exact` shows only its start.
pub fn is_cut(json: &str) -> bool {
    !highlighted(json, SHOWN_BYTES, false).1
}

/// Text that keeps its line breaks.
pub fn writing(text: &str, source: &str) -> Markup {
    html! {
        @if text.len() > SHOWN_BYTES / 4 { (cut_notice(text.len(), source)) }
        .prose tabindex="0" { (prose(prefix(text, SHOWN_BYTES / 4), usize::MAX)) }
    }
}

fn cut_notice(size: usize, source: &str) -> Markup {
    html! {
        p.notice.warn {
            span { "This is " (bytes(size)) ", and only its start is shown." }
            button.button.small type="button" data-download=(source) { "Download all of it" }
        }
    }
}

/// What a string says, if it says anything.
fn speech(json: &str) -> Option<Cow<'_, str>> {
    json.starts_with('"').then(|| string_of(json))?.filter(|said| !said.is_empty())
}

fn holds_json(text: &str) -> bool {
    text.starts_with(['{', '[']) && JsonStr::parse(text).is_ok()
}

/// As `exact`, but a string reads as text, or as the JSON that it holds.
pub fn readable(json: &str, source: &str) -> Markup {
    match speech(json).filter(|_| json.len() <= SHOWN_BYTES) {
        None => exact(json, source),
        Some(said) if holds_json(&said) => html! {
            (exact(&said, source))
            p.hint { "Sent as a string that holds this JSON." }
        },
        Some(said) => writing(&said, source),
    }
}

/// The start of what `readable` would show.
pub fn gist(json: &str, max_bytes: usize) -> Markup {
    match speech(prefix(json, GIST_READ_BYTES)) {
        Some(said) if said.starts_with("{\"") || said.starts_with("[{") => line(&said, max_bytes),
        Some(said) => prose(&said, max_bytes),
        None => line(json, max_bytes),
    }
}

/// A chat message, taken apart.
struct Message<'a> {
    said: Option<Cow<'a, str>>,
    /// The names of the tools that it calls.
    asks_for: Option<String>,
    /// An object of whatever else it holds.
    rest: Option<String>,
}

impl<'a> Message<'a> {
    fn of(json: &'a str) -> Option<Self> {
        let (mut said, mut asks_for, mut rest) = (None, None, Vec::new());
        for (name, value) in members(Some(json).filter(|json| json.len() <= SHOWN_BYTES)?) {
            match (name.as_str(), speech(value), tools_called(value)) {
                ("role", ..) => {}
                _ if matches!(value, "null" | "[]" | "\"\"") => {}
                ("content" | "text", Some(words), _) if said.is_none() => said = Some(words),
                ("tool_calls", _, Some(names)) => asks_for = Some(names),
                _ => rest.push(format!("{}:{value}", serde_json::Value::from(name))),
            }
        }
        let rest = (!rest.is_empty()).then(|| format!("{{{}}}", rest.join(",")));
        (said.is_some() || asks_for.is_some()).then_some(Self { said, asks_for, rest })
    }
}

fn tools_called(calls: &str) -> Option<String> {
    let name = |call| string_field(field(call, "function").unwrap_or(call), "name");
    let calls = calls.starts_with('[').then(|| elements(calls))?;
    Some(calls.into_iter().map(name).collect::<Option<Vec<_>>>()?.join(", "))
}

/// As `readable`, for what a model or a person said. A tool's data is never read this way.
pub fn readable_message(json: &str, source: &str) -> Markup {
    let Some(Message { said: Some(said), asks_for, rest }) = Message::of(json) else {
        return readable(json, source);
    };
    html! {
        (writing(&said, source))
        details.raw open[asks_for.is_some() || rest.is_some()] {
            summary { "As JSON" } (exact(json, source))
        }
    }
}

/// The start of what `readable_message` would show.
pub fn message_gist(json: &str, max_bytes: usize) -> Markup {
    let Some(Message { said, asks_for, rest }) = Message::of(json) else {
        return gist(json, max_bytes);
    };
    let is_alone = asks_for.is_none() && rest.is_none();
    html! {
        @if let Some(said) = said { (prose(&said, if is_alone { max_bytes } else { max_bytes / 2 })) }
        @if let Some(tools) = asks_for { " Asks for " code { (prose(&tools, max_bytes)) } }
        @if let Some(rest) = rest { " " (line(&rest, max_bytes)) }
    }
}

/// Whether a key or a string has a character that could mislead its reader.
pub fn hides_something(json: &str) -> bool {
    Tokens(json).filter_map(string_lossy).any(|value| misleads(&value))
}

/// Whether they differ in nothing but white space.
pub fn same(one: &str, other: &str) -> bool {
    one == other || Tokens(one).eq(Tokens(other))
}

/// An object's members in order. Anything else has none.
pub fn members(json: &str) -> Vec<(String, &str)> {
    let members = JsonStr::parse(json).into_iter().flat_map(JsonStr::members);
    members.map(|(name, value)| (name.into_owned(), value.text())).collect()
}

/// An array's elements. Anything else is its own only element.
pub fn elements(json: &str) -> Vec<&str> {
    let array = JsonStr::parse(json).ok().filter(|json| json.is_array());
    array.map_or_else(|| vec![json], |array| array.elements().map(JsonStr::text).collect())
}

/// A member that is not `null`.
pub fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    member(json, name).filter(|value| *value != "null")
}

pub fn string_field<'a>(json: &'a str, name: &str) -> Option<Cow<'a, str>> {
    string_lossy(field(json, name)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str =
        r#"{"z":9007199254740993,"a":[1.50,"x\"]\\"],"o":{"e":{},"s":"\ud83e é<"}}"#;

    #[test]
    fn indenting_changes_nothing_but_white_space() {
        let expected = r#"{
  "z": 9007199254740993,
  "a": [1.50, "x\"]\\"],
  "o": {
    "e": {},
    "s": "\ud83e é<"
  }
}"#;
        assert_eq!(indented(SAMPLE), expected);
        assert!(same(SAMPLE, expected) && !same("[1]", "[1.0]"));
    }

    #[test]
    fn a_value_cut_anywhere_stays_text() {
        for limit in 0..SAMPLE.len() {
            let shown = line(SAMPLE, limit).into_string();
            assert!(shown.ends_with("…</code>") && !shown.contains("é<\""), "{shown}");
            assert_eq!(shown.matches("<span").count(), shown.matches("</span>").count());
        }
        assert_eq!(string_of(r#""ab\u00e"#).as_deref(), Some("ab"));
    }

    #[test]
    fn no_member_hides_another() {
        let long = "so sorry ".repeat(5000);
        for name in ["text", "content", "note"] {
            let call = format!(r#"{{"{name}":"{long}","amount_usd":4200}}"#);
            for shown in [gist(&call, 200), message_gist(&call, 200)] {
                assert!(shown.0.contains("so sorry") && shown.0.contains("4200"), "{}", shown.0);
            }
        }
    }

    #[test]
    fn what_is_shown_of_a_large_value_is_bounded() {
        for item in ["1,", "\"\u{200b}\u{202e}\",", "[[[[0]]]],"] {
            let large = format!("[{}0]", item.repeat(300_000));
            assert!(exact(&large, "/").into_string().len() < SHOWN_BYTES + 1000);
        }
    }

    #[test]
    fn an_escape_hides_no_character() {
        assert!(hides_something(r#"{"to\u200b": 1}"#) && hides_something("[\"\u{202e}\"]"));
        assert!(!hides_something(r#"{"note": "two\nlines, and \\u200b"}"#));
    }
}
