//! Users' text in a page: bounded, and with nothing in it that a reader cannot see.

use maud::{Markup, Render, html};

use crate::domain::json::shorten;
use crate::domain::visible::{Unseen, escaped};

/// Spelt out in a value, but no cause for alarm.
const LAYOUT: [char; 3] = ['\n', '\r', '\t'];
/// Layout, and what ordinary writing and emoji are full of.
const USUAL_IN_PROSE: [char; 6] = ['\n', '\r', '\t', '\u{a0}', '\u{200d}', '\u{fe0f}'];

/// Whether it has a character that could mislead its reader.
pub fn misleads(text: &str) -> bool {
    text.chars().any(|c| !LAYOUT.contains(&c) && Unseen::of(c).is_some())
}

/// A name or a value, where every character counts.
pub fn text(text: &str, max_chars: usize) -> Markup {
    html! { bdi { (Revealed(&shorten(text, max_chars), &[])) } }
}

/// Writing for people, which keeps its line breaks.
pub fn prose(text: &str, max_chars: usize) -> Markup {
    html! { bdi { (Revealed(&shorten(text, max_chars), &USUAL_IN_PROSE)) } }
}

/// For an attribute or a title, where there can be no markup.
pub fn plain(text: &str, max_chars: usize) -> String {
    escaped(&shorten(text, max_chars)).into_owned()
}

/// A message of ours, in which backticks quote names.
pub fn message(message: &str) -> Markup {
    long_message(message, 600)
}

pub fn long_message(message: &str, max_chars: usize) -> Markup {
    let message = shorten(message, max_chars);
    html! {
        @for (position, piece) in message.split('`').enumerate() {
            @if position % 2 == 1 { code { (text(piece, max_chars)) } } @else { (Revealed(piece, &[])) }
        }
    }
}

/// Text with each run of unseen characters spelt out and marked, but for those listed.
pub struct Revealed<'a>(pub &'a str, pub &'a [char]);

impl Render for Revealed<'_> {
    fn render_to(&self, out: &mut String) {
        let (mut rest, kind) = (self.0, |c| Unseen::of(c).filter(|_| !self.1.contains(&c)));
        while let Some((at, first)) = rest.char_indices().find_map(|(at, c)| Some((at, kind(c)?))) {
            let (seen, from) = rest.split_at(at);
            let (unseen, after) =
                from.split_at(from.find(|c| kind(c) != Some(first)).unwrap_or(from.len()));
            seen.render_to(out);
            let class = unseen.chars().all(|c| LAYOUT.contains(&c)).then_some("layout");
            let spelt = html! {
                mark class=[class] title={ (first.name()) " character" } { (escaped(unseen)) }
            };
            spelt.render_to(out);
            rest = after;
        }
        rest.render_to(out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text_and_unseen_characters_are_marked() {
        assert_eq!(
            text("<b>\u{202e}\u{200b}\u{200b}x", 10).into_string(),
            "<bdi>&lt;b&gt;<mark title=\"direction-changing character\">\\u202e</mark>\
             <mark title=\"hidden character\">\\u200b\\u200b</mark>x</bdi>"
        );
    }
}
