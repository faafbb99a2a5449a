//! Separating a model's answer from the reasoning that open models write before it.
//!
//! Reasoning often holds drafts of the answer. Its opening mark is missing when the chat template
//! wrote it, and its closing mark when the model was cut off.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use serde::de::IgnoredAny;

use crate::domain::json::JsonStr;

#[derive(Clone, Copy)]
enum Mark {
    /// Reasoning starts, and lasts until a `Close` of the same family.
    Open(&'static str),
    Close(&'static str),
    /// What came before is not the answer. It has no effect inside reasoning.
    AnswerStarts,
    AnswerEnds,
}

/// Each is a family of tags, written as `<think>`, `<seed:think>`, `[THINK]`, `◁think▷` and so on.
const TAGS: [&str; 8] = [
    "think",
    "thinking",
    "thoughts?",
    "reason(?:ing)?",
    "reflection",
    "analysis",
    "scratch_?pad",
    "inner_monologue",
];

/// The other families: what opens reasoning, and what closes it.
const PAIRS: [(&str, &str); 9] = [
    // OpenAI's harmony format, with its special tokens or with them stripped.
    (
        r"<\|channel\|>\s*(?:analysis|commentary)|\A\s*analysis[A-Z{]|assistant(?:analysis|commentary)",
        r"<\|channel\|>\s*final(?:[^<{]*(?:<\|constrain\|>[^<]*)?<\|message\|>)?|assistantfinal",
    ),
    (r"<\|channel>", r"<channel\|>"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),
    ("<unused94>", "<unused95>"),
    ("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:"),
    ("Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),
    (r"\A\s*Thinking\.\.\.", r"\.\.\.done thinking\."),
];

const ANSWER_STARTS: &str =
    r"<(?:answer|final|final_answer|output|response)>|<\|(?:START_RESPONSE|begin_of_solution)\|>";
const ANSWER_ENDS: &str = r"</(?:answer|final|final_answer|output|response)>|\[END FINAL RESPONSE\]|<\|(?:END_RESPONSE|end_of_solution|return|end)\|>";

/// The marks are in the order of the regex's patterns.
static MARKS: LazyLock<(Regex, Vec<Mark>)> = LazyLock::new(|| {
    let tag = |slash, name| {
        format!(
            r"(?:[<\[]|◁)\|?{slash}(?i-u:(?:[a-z]+:)?{name})(?:_[a-z0-9_]+|:[a-z0-9]+| [a-z_]+=[^<>\[\]]*)? ?\|?(?:[>\]]|▷)"
        )
    };
    let tags = TAGS.map(|name| (name, tag("", name), tag("/", name)));
    let pairs = PAIRS.map(|(open, close)| (open, open.into(), close.into()));
    let families = tags.into_iter().chain(pairs).flat_map(|(family, open, close)| {
        [(open, Mark::Open(family)), (close, Mark::Close(family))]
    });
    let answer =
        [(ANSWER_STARTS.into(), Mark::AnswerStarts), (ANSWER_ENDS.into(), Mark::AnswerEnds)];
    let (patterns, marks): (Vec<String>, _) = families.chain(answer).unzip();
    (Regex::new_many(&patterns).expect("the patterns are valid"), marks)
});

/// What follows the model's reasoning, or `None` if that never ends. A mark inside a string of
/// well-formed JSON is only text.
pub fn answer(text: &str) -> Option<&str> {
    let is_json = |text: &str| JsonStr::parse(text).is_ok();
    let (regex, marks) = &*MARKS;
    let (mut answer, mut open, mut read_to) = (0..text.len(), None, 0);
    // A bare value that stood before a block of reasoning.
    let mut earlier = None;
    for found in regex.find_iter(text) {
        read_to = values_before(text, read_to, found.start()).last().map_or(read_to, |it| it.end);
        if read_to > found.start() {
            continue;
        }
        read_to = found.end();
        match (marks[found.pattern()], open) {
            (Mark::Open(family), None) => {
                let before = &text[answer.start..answer.end.min(found.start())];
                (earlier, open) = (Some(before).filter(|before| is_json(before)), Some(family));
            }
            (Mark::Close(family), Some(opened)) if family != opened => {}
            (Mark::Close(_), _) | (Mark::AnswerStarts, None) => {
                earlier = earlier.filter(|_| open.is_some());
                (answer, open) = (found.end()..text.len(), None);
                if is_json(&text[answer.clone()]) {
                    break;
                }
            }
            (Mark::AnswerEnds, None) => answer.end = answer.end.min(found.start()),
            (_, Some(_)) => {}
        }
    }
    let answer = &text[answer];
    open.is_none().then(|| earlier.filter(|_| answer.trim().is_empty()).unwrap_or(answer))
}

/// The well-formed objects and arrays in prose that start in `from..limit`. The parts of a broken
/// one are passed over, which also keeps the search linear.
pub fn values_before(
    text: &str,
    mut from: usize,
    limit: usize,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        loop {
            let ahead = text.as_bytes().get(from..limit)?;
            let start = from + ahead.iter().position(|byte| b"{[".contains(byte))?;
            let mut values =
                serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
            match values.next()? {
                Ok(_) => {
                    from = start + values.byte_offset();
                    return Some(start..from);
                }
                Err(error) => {
                    let lines =
                        text[start..].split_inclusive('\n').take(error.line().saturating_sub(1));
                    let read = lines.map(str::len).sum::<usize>() + error.column();
                    from = start + read.saturating_sub(1).max(1);
                }
            }
        }
    })
}
