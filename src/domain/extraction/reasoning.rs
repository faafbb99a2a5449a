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
    /// A code fence with a language, and one without. Reasoning in a fence may have others inside.
    LabelledFence,
    BareFence,
}

const FENCE: &str = "fence";
const THINKING: &str = "(?i-u:think(?:ing)?|thoughts?|reasoning)(?i-u: process)?";

/// Each is a family of tags, written as `<think>`, `<longcat_think>`, `[THINK]` and so on.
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
    (
        r"[<\[]\|?(?i-u:(?:start|begin)_(?:of_)?(?:think|thought|reason)[a-z]*)\|?[>\]]",
        r"[<\[]\|?(?i-u:(?:end|stop)_(?:of_)?(?:think|thought|reason)[a-z]*)\|?[>\]]",
    ),
    // Open WebUI and other chat front ends fold reasoning away.
    (r"<details(?:[^<>]*>\s*<summary>[^<]*|[^<>]*)(?i-u:think|thought|reason)", "</details>"),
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
            r"(?:[<\[]|◁)\|?{slash}(?i-u:(?:[a-z0-9]+[-:_])?{name})(?:_[a-z0-9_]+|:[a-z0-9]+| [a-z_]+=[^<>\[\]]*)? ?\|?(?:[>\]]|▷)"
        )
    };
    let tags = TAGS.map(|name| (name, tag("", name), tag("/", name)));
    let pairs = PAIRS.map(|(open, close)| (open, open.into(), close.into()));
    // A heading opens reasoning only at the start, since an answer is often explained after it.
    let answer = "(?i-u:(?:final )?(?:answer|response|output|solution))";
    let headings = [(
        "heading",
        format!(r"\A\s*(?:(?:#+ *|\*\*){THINKING}:?(?:\*\*:?| *\r?\n)|{THINKING}:)"),
        format!(r"(?m:^)(?:#+ *{answer}:?|\*\*{answer}:?\*\*:?|{answer}:)"),
    )];
    // Where two patterns match at one place, the first counts.
    let families =
        pairs.into_iter().chain(tags).chain(headings).flat_map(|(family, open, close)| {
            [(open, Mark::Open(family)), (close, Mark::Close(family))]
        });
    let others = [
        (ANSWER_STARTS.into(), Mark::AnswerStarts),
        (ANSWER_ENDS.into(), Mark::AnswerEnds),
        // Poe gives reasoning as a quotation.
        (format!(r"\A\s*[*_>][*_ ]*{THINKING}[^\n]*(?:\s*\n>[^\n]*)+"), Mark::AnswerStarts),
        (format!("```+ *{THINKING}"), Mark::Open(FENCE)),
        ("```+[a-zA-Z]+".into(), Mark::LabelledFence),
        ("```+".into(), Mark::BareFence),
    ];
    let (patterns, marks): (Vec<String>, _) = families.chain(others).unzip();
    (Regex::new_many(&patterns).expect("the patterns are valid"), marks)
});

/// What follows the model's reasoning, or `None` if that never ends. A mark inside a string of
/// well-formed JSON is only text.
pub fn answer(text: &str) -> Option<&str> {
    let is_json = |text: &str| JsonStr::parse(text).is_ok();
    let (regex, marks) = &*MARKS;
    let (mut answer, mut open, mut read_to) = (0..text.len(), None, 0);
    // A bare value that stood before a block of reasoning.
    let (mut earlier, mut inner_fences) = (None, 0_usize);
    for found in regex.find_iter(text) {
        read_to = values_before(text, read_to, found.start()).last().map_or(read_to, |it| it.end);
        if read_to > found.start() {
            continue;
        }
        read_to = found.end();
        let mark = match (marks[found.pattern()], open) {
            (Mark::BareFence, Some(FENCE)) if inner_fences == 0 => Mark::Close(FENCE),
            (mark, _) => mark,
        };
        match (mark, open) {
            (Mark::LabelledFence, Some(FENCE)) => inner_fences += 1,
            (Mark::BareFence, Some(FENCE)) => inner_fences -= 1,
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
            (Mark::LabelledFence | Mark::BareFence, None) | (_, Some(_)) => {}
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
