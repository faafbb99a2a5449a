//! What to call a conversation, which has no goal.

use crate::domain::json::{shorten, string_lossy};
use crate::domain::step::{Step, StepKind};

const TITLE_CHARS: usize = 200;

/// The message that the first turn answered. Clients put their own instructions before it.
pub fn title<'a>(first_steps: impl IntoIterator<Item = &'a Step>) -> Option<String> {
    let reports = first_steps.into_iter().map(|step| &step.report);
    let asked = reports.take_while(|report| report.kind == StepKind::UserMessage).last()?;
    let message = string_lossy(asked.input.as_ref()?.text())?;
    let words = after_tagged_blocks(&message);
    (!words.is_empty()).then(|| shorten(words, TITLE_CHARS).into_owned())
}

/// Coding agents begin a message with blocks such as `<system-reminder>…</system-reminder>`.
fn after_tagged_blocks(message: &str) -> &str {
    fn after_one(text: &str) -> Option<&str> {
        let (tag, rest) = text.strip_prefix('<')?.split_once('>')?;
        let rest = rest.split_once(&format!("</{tag}>"))?.1.trim_start();
        (!rest.is_empty()).then_some(rest)
    }
    let starts = std::iter::successors(Some(message.trim()), |text| after_one(text));
    starts.last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_blocks_before_some_words_are_left_out() {
        assert_eq!(after_tagged_blocks(" <a>x</a>\n<b-c>y</b-c> Fix <i>it</i>"), "Fix <i>it</i>");
        for whole in ["<a>all of it</a>", "<a>never closed", "< 3", ""] {
            assert_eq!(after_tagged_blocks(whole), whole);
        }
    }
}
