//! Writing JSON as YAML that reads back as the same value, with every digit and character.

use std::fmt::Write;

use crate::cli::client::Raw;
use crate::domain::visible::Unseen;

/// A value that takes more is written as a block.
const LINE_WIDTH: usize = 100;
/// YAML finds the end of a key only within 1,024 characters, unless `?` announces it.
const LONGEST_IMPLICIT_KEY: usize = 1_000;
/// What some version of YAML does not read as text.
const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];

#[derive(Default)]
pub struct Yaml {
    pub lines: Vec<String>,
}

impl Yaml {
    /// One line, whatever the text holds.
    pub fn comment(&mut self, indent: usize, text: &str) {
        self.lines.push(format!("{:indent$}# {}", "", printable(text)));
    }

    pub fn member(&mut self, indent: usize, name: &str, value: Raw) {
        let mut head = format!("{:indent$}{}", "", key(name));
        if head[indent..].starts_with("? ") {
            self.lines.push(std::mem::replace(&mut head, " ".repeat(indent)));
        }
        let line = format!("{head}: {}", flow(value));
        if fits(&line, value) {
            return self.lines.push(line);
        }
        self.lines.push(head + ":");
        self.block(indent + 2, value);
    }

    /// An item of a list, whose lines `write` adds at the indent that it is given.
    pub fn item(&mut self, indent: usize, write: impl FnOnce(&mut Self, usize)) {
        let first = self.lines.len();
        write(self, indent + 2);
        self.lines[first].replace_range(indent..=indent, "-");
    }

    fn block(&mut self, indent: usize, value: Raw) {
        value.members().into_iter().for_each(|(name, own)| self.member(indent, &name, own));
        for item in value.items() {
            self.item(indent, |yaml, indent| match format!("{:indent$}{}", "", flow(item)) {
                line if fits(&line, item) => yaml.lines.push(line),
                _ => yaml.block(indent, item),
            });
        }
    }
}

fn fits(line: &str, value: Raw) -> bool {
    line.len() <= LINE_WIDTH || (value.members().is_empty() && value.items().is_empty())
}

fn flow(value: Raw) -> String {
    if value.is_object() {
        let member =
            |(name, own): (std::borrow::Cow<str>, Raw)| format!("{}: {}", key(&name), flow(own));
        format!("{{{}}}", Vec::from_iter(value.members().into_iter().map(member)).join(", "))
    } else if value.is_list() {
        format!("[{}]", Vec::from_iter(value.items().into_iter().map(flow)).join(", "))
    } else {
        value.string().map_or_else(|| value.source().into(), |text| scalar(&text))
    }
}

fn key(name: &str) -> String {
    match scalar(name) {
        long if long.len() > LONGEST_IMPLICIT_KEY => format!("? {long}"),
        short => short,
    }
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    match is_plain {
        true => text.into(),
        false => format!("\"{}\"", printable(&text.replace('\\', r"\\").replace('"', "\\\""))),
    }
}

/// With YAML's escapes for what a reader cannot see, and for what a file may not hold.
fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        let is_odd = Unseen::of(letter).is_some() || matches!(letter, '\u{fffe}' | '\u{ffff}');
        // A string takes every write.
        let _ = match u32::from(letter) {
            _ if !is_odd => out.write_char(letter),
            0x0a => out.write_str("\\n"),
            code @ ..=0xffff => write!(out, "\\u{code:04x}"),
            code => write!(out, "\\U{code:08x}"),
        };
    }
    out
}
