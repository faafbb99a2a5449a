//! Redacting one JSON value. All that is not redacted stays as it was written.

use std::borrow::Cow;

use serde_json::Value;

use super::path::{Begun, Part, Paths};
use super::quotes::Quotes;
use super::{REDACTED, Redaction, stand_in};
use crate::domain::json::{Json, JsonStr, MAX_NESTING, string_lossy};
use crate::domain::sensitive::{ContentKind, mask, mask_text, reading};

/// Markers and stand-ins may add this much besides the value's own length. A value that needs
/// more is redacted whole.
const SPARE_BYTES: usize = 256 << 10;

pub struct Hiding {
    pub shown: Json,
    /// With a stand-in for each value that is redacted.
    pub for_rules: Json,
    pub(super) quotes: Quotes,
}

/// A value's text as it is shown, and as rules read it.
type Texts = [String; 2];

struct Walk<'a> {
    paths: &'a Paths<'a>,
    kinds: &'a [ContentKind],
    quotes: Quotes,
    /// `None` once it has run out.
    room: Option<usize>,
}

impl Hiding {
    pub(super) fn of(redaction: &Redaction, json: &Json, part: Part) -> Option<Self> {
        let (paths, value) = (Paths::new(&redaction.fields, part), json.borrowed());
        let (quotes, room) = (Quotes::default(), Some(json.text().len() + SPARE_BYTES));
        let mut walk = Walk { paths: &paths, kinds: &redaction.kinds, quotes, room };
        let texts = walk.value(value, (!paths.name_the_whole()).then(Vec::new), 0);
        let texts = match walk.room {
            Some(_) => texts?,
            None => [string(REDACTED), stand_in::UNKNOWN.into()],
        };
        let [shown, for_rules] =
            texts.map(|text| Json::parse(&text).expect("only whole values were replaced"));
        Some(Self { shown, for_rules, quotes: walk.quotes })
    }
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

/// The object or list that a string holds, however often it has been encoded.
pub(super) fn inner_json(text: &str) -> Option<JsonStr<'_>> {
    text.trim_ascii_start().starts_with(['{', '[', '"']).then(|| JsonStr::parse(text).ok())?
}

impl<'a> Walk<'a> {
    /// `begun` is `None` where a path ends. It gives `None` if nothing changes.
    fn value(&mut self, value: JsonStr, begun: Option<Begun<'a>>, depth: usize) -> Option<Texts> {
        if value == JsonStr::NULL || self.room.is_none() {
            return None;
        }
        let Some(begun) = begun.filter(|_| depth <= 2 * MAX_NESTING) else {
            self.quotes.add_value(value);
            return Some(self.replaced(value, string(REDACTED)));
        };
        if value.is_object() {
            return self.object(value, &begun, depth + 1);
        }
        if !value.is_array() {
            return self.scalar(value, begun, depth + 1);
        }
        let mut spliced = Spliced::new(value);
        for (position, element) in value.elements().enumerate() {
            let begun = self.paths.after_position(&begun, position);
            spliced.replace(element, self.value(element, begun, depth + 1));
        }
        spliced.finish()
    }

    fn object(&mut self, object: JsonStr, begun: &Begun<'a>, depth: usize) -> Option<Texts> {
        let (mut spliced, mut has_masked_key) = (Spliced::new(object), false);
        for (key, member) in object.members() {
            has_masked_key |= self.masked(&key).is_some();
            let begun = self.paths.after_key(begun, &key);
            spliced.replace(member, self.value(member, begun, depth));
        }
        let texts = spliced.finish();
        if !has_masked_key {
            return texts;
        }
        // A rule could look that key up, and must not find it absent.
        let shown = texts.as_ref().map_or(object.text(), |[shown, _]| shown);
        let shown = mask(self.kinds, &Json::parse(shown).expect("it is an object"));
        Some(self.replaced(object, shown.text().into()))
    }

    fn scalar(&mut self, value: JsonStr, begun: Begun<'a>, depth: usize) -> Option<Texts> {
        let text = string_lossy(value.text());
        let inner = text.as_deref().and_then(inner_json);
        if inner.is_none() && text.as_deref().is_some_and(|text| self.paths.are_keys_in(text)) {
            self.quotes.add_value(value);
            return Some(self.replaced(value, string(REDACTED)));
        }
        let inner = inner.and_then(|inner| self.value(inner, Some(begun), depth));
        if !self.kinds.is_empty() {
            let read = || text.or_else(|| reading(value.text()));
            let shown = inner.as_ref().map(|[shown, _]| Cow::from(shown)).or_else(read)?;
            if let Some(masked) = self.masked(&shown) {
                return Some(self.replaced(value, string(&masked)));
            }
        }
        inner.map(|texts| texts.map(|text| string(&text)))
    }

    fn masked(&mut self, text: &str) -> Option<String> {
        let Cow::Owned(masked) = mask_text(self.kinds, text) else { return None };
        self.quotes.add_matches(self.kinds, text);
        Some(masked)
    }

    fn replaced(&mut self, value: JsonStr, shown: String) -> Texts {
        let for_rules = stand_in::for_value(value);
        let added = shown.len().max(for_rules.len()).saturating_sub(value.text().len());
        self.room = self.room.and_then(|room| room.checked_sub(added));
        [shown, for_rules]
    }
}

/// A container's text, with some of its children replaced, in order.
struct Spliced<'t> {
    text: &'t str,
    copied: usize,
    out: Texts,
}

impl<'t> Spliced<'t> {
    fn new(container: JsonStr<'t>) -> Self {
        Self { text: container.text(), copied: 0, out: Texts::default() }
    }

    fn replace(&mut self, child: JsonStr, with: Option<Texts>) {
        let Some(with) = with else { return };
        let start = child.text().as_ptr().addr() - self.text.as_ptr().addr();
        for (out, new) in self.out.iter_mut().zip(with) {
            out.extend([&self.text[self.copied..start], &new]);
        }
        self.copied = start + child.text().len();
    }

    fn finish(self) -> Option<Texts> {
        (self.copied > 0).then(|| self.out.map(|out| out + &self.text[self.copied..]))
    }
}
