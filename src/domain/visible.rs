//! Characters that a reader cannot see, or that change how their neighbours look.
//!
//! A person who approves a call must see what the tool will get, so pages and the terminal spell
//! these out.

use std::borrow::Cow;
use std::fmt::Write;

use icu_properties::props::{
    BidiControl, BinaryProperty, DefaultIgnorableCodePoint, EnumeratedProperty, GeneralCategory,
};

/// Symbols that draw nothing, which no Unicode property marks: the empty Braille pattern, the
/// placeholder for an embedded object, and the null notehead.
const BLANK_SYMBOLS: [char; 3] = ['\u{2800}', '\u{fffc}', '\u{1d159}'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unseen {
    /// It moves the cursor or commands a terminal. Tabs and line breaks are among these.
    Control,
    /// It reorders the text around it.
    Direction,
    /// It draws nothing, or passes for a plain space.
    Hidden,
}

impl Unseen {
    pub fn of(character: char) -> Option<Self> {
        use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator, SpaceSeparator};
        if matches!(character, ' '..='~') {
            return None;
        }
        match GeneralCategory::for_char(character) {
            _ if BidiControl::for_char(character) => Some(Self::Direction),
            Control | LineSeparator | ParagraphSeparator => Some(Self::Control),
            Format | SpaceSeparator => Some(Self::Hidden),
            _ if DefaultIgnorableCodePoint::for_char(character) => Some(Self::Hidden),
            _ => BLANK_SYMBOLS.contains(&character).then_some(Self::Hidden),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Direction => "direction-changing",
            Self::Hidden => "hidden",
        }
    }
}

/// Writes each unseen character as JSON would escape it, so that compact JSON keeps its meaning.
pub fn escaped(text: &str) -> Cow<'_, str> {
    escaped_except(text, &[])
}

/// The same, but leaves `kept` alone, such as the line breaks of indented JSON.
pub fn escaped_except<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_escaped = |character| Unseen::of(character).is_some() && !kept.contains(&character);
    if !text.chars().any(is_escaped) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        match character {
            _ if !is_escaped(character) => out.push(character),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(out, "\\u{unit:04x}"); // A string takes every write.
                }
            }
        }
    }
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_writing_is_left_alone() {
        let text = "Zoë paid ¥500 — שלום, مرحبا, 你好 🙂";
        assert!(matches!(escaped(text), Cow::Borrowed(same) if same == text));
    }

    #[test]
    fn each_kind_is_told_apart() {
        let kinds = ['\u{1b}', '\u{9b}', '\u{202e}', '\u{2067}', '\u{200b}', '\u{e0041}'];
        let names = kinds.map(|character| Unseen::of(character).map_or("", Unseen::name));
        let direction = "direction-changing";
        assert_eq!(names, ["control", "control", direction, direction, "hidden", "hidden"]);
    }

    #[test]
    fn escapes_are_those_of_json() {
        assert_eq!(escaped("a\u{202e}b\n\u{e0041}"), r"a\u202eb\n\udb40\udc41");
        assert_eq!(escaped_except("a\n\u{1b}", &['\n']), "a\n\\u001b");
    }

    #[test]
    fn no_control_character_or_odd_space_gets_through() {
        let odd = ('\0'..=char::MAX).filter(|c| *c != ' ' && (c.is_control() || c.is_whitespace()));
        assert!(escaped(&odd.collect::<String>()).bytes().all(|byte| byte.is_ascii_graphic()));
    }
}
