//! Taking redacted values out of the sentences in which rules quote them.

use super::hiding::inner_json;
use super::{Hiding, REDACTED};
use crate::domain::guard::{Cause, Rule, Violation};
use crate::domain::json::{Json, JsonStr, Number, scalars, string_lossy};
use crate::domain::sensitive::{ContentKind, find_all, mask, mask_text};

/// With more values than this, a sentence is dropped whole.
const MOST_VALUES: usize = 512;
/// No rule quotes this many characters of a value.
const LONGEST_VALUE: usize = 256;
const UNQUOTED: &str = "it broke this rule, and the reason would repeat a redacted value";

/// The redacted values, in the spellings in which a sentence may hold them.
#[derive(Default)]
pub(super) struct Quotes {
    values: Vec<String>,
    has_number: bool,
}

impl Quotes {
    pub fn add_value(&mut self, value: JsonStr) {
        let text = value.text();
        if matches!(text, "true" | "false") {
            self.add(text);
        }
        for scalar in scalars(text).take(MOST_VALUES + 1).map(|range| &text[range]) {
            self.add(
                scalar.strip_prefix('"').and_then(|own| own.strip_suffix('"')).unwrap_or(scalar),
            );
            let plain = Number::parse(scalar).inspect(|_| self.has_number = true);
            let plain = plain.and_then(|number| number.plain()).map(Into::into);
            plain.or_else(|| string_lossy(scalar)).inspect(|own| self.add(own));
        }
    }

    pub fn add_matches(&mut self, kinds: &[ContentKind], text: &str) {
        for found in kinds.iter().flat_map(|kind| find_all(*kind, text)).take(MOST_VALUES + 1) {
            let escaped = serde_json::Value::from(&text[found.clone()]).to_string();
            self.add(&text[found]);
            self.add(&escaped[1..escaped.len() - 1]);
        }
    }

    fn add(&mut self, value: &str) {
        let value = &value[..value.floor_char_boundary(4 * LONGEST_VALUE)];
        let is_new = !value.is_empty() && self.values.last().is_none_or(|last| last != value);
        if is_new && self.values.len() <= MOST_VALUES {
            self.values.push(value.into());
        }
    }
}

/// What was redacted from one call.
pub struct Unquoting<'a> {
    pub kinds: &'a [ContentKind],
    pub hidings: Vec<&'a Hiding>,
}

/// The length of `value` at the start of `text`, whole or cut short.
fn quoted_length(text: &str, value: &str) -> Option<usize> {
    let same = text.bytes().zip(value.bytes()).take_while(|(a, b)| a == b).count();
    let same = text.floor_char_boundary(same);
    let rest = &text[same..];
    // A short value is no part of a longer word or number.
    let ends = value.len() > 5 || !rest.starts_with(char::is_alphanumeric);
    (same > 0 && ((same == value.len() && ends) || rest.starts_with('…'))).then_some(same)
}

impl Unquoting<'_> {
    pub fn text(&self, text: &str) -> String {
        let values = || self.hidings.iter().flat_map(|own| &own.quotes.values);
        if self.hidings.iter().any(|own| own.quotes.values.len() > MOST_VALUES) {
            return UNQUOTED.into();
        }
        let text = mask_text(self.kinds, text);
        let (mut out, mut rest, mut is_inside_word) = (String::new(), &*text, false);
        while let Some(letter) = rest.chars().next() {
            let values = values().filter(|value| value.len() > 5 || !is_inside_word);
            let length = values.filter_map(|value| quoted_length(rest, value)).max();
            out += length.map_or(&rest[..letter.len_utf8()], |_| REDACTED);
            rest = &rest[length.unwrap_or(letter.len_utf8())..];
            is_inside_word = letter.is_alphanumeric();
        }
        out
    }

    pub fn violation(&self, violation: &mut Violation) {
        let Violation { cause, reason, guidance, compared, .. } = violation;
        // A total says what was added to it.
        if *cause == Cause::Rule(Rule::MaxTotal)
            && self.hidings.iter().any(|own| own.quotes.has_number)
        {
            *guidance = guidance.replace(&**reason, UNQUOTED);
            *reason = UNQUOTED.into();
        }
        (*reason, *guidance) = (self.text(reason), self.text(guidance));
        for (operand, value) in compared {
            let is_path = operand.chars().all(|own| own.is_alphanumeric() || "._".contains(own));
            let is_shown = |own: &&Hiding| own.shown.text().contains(&**value);
            // What a function makes of a value cannot be recognised.
            let is_safe = is_path || self.hidings.iter().all(is_shown);
            *value = if is_safe { self.text(value) } else { REDACTED.into() };
        }
        if let Cause::InvalidArgs(errors) = cause {
            for error in errors {
                (error.path, error.message) = (self.text(&error.path), self.text(&error.message));
                error.params = self.json(&error.params);
            }
        }
    }

    /// For a flat object that the engine has written.
    pub fn json(&self, json: &Json) -> Json {
        let Some(object) = inner_json(json.text()).filter(|own| own.is_object()) else {
            return mask(self.kinds, json);
        };
        let members = object.members().map(|(key, value)| {
            let text = string_lossy(value.text()).map(|text| self.text(&text));
            let value =
                text.map_or(value.text().into(), |own| serde_json::Value::from(own).to_string());
            format!("{}:{value}", serde_json::Value::from(key))
        });
        Json::parse(&format!("{{{}}}", Vec::from_iter(members).join(","))).expect("it is an object")
    }
}
