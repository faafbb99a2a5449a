//! Finding the JSON in what a model wrote, and judging it.

use super::{CompiledSchema, reasoning};
use crate::domain::json::{Comparand, Json, JsonStr};

impl CompiledSchema {
    /// The value, or the errors to show the model.
    pub fn judge(&self, text: &str) -> Result<Json, Vec<String>> {
        let value = find_json(text).map_err(|why| vec![format!("/ must be valid JSON: {why}")])?;
        match self.validator.validate(&value) {
            Ok(()) => Ok(value),
            Err(errors) => Err(errors.iter().map(ToString::to_string).collect()),
        }
    }
}

/// The one value that the model gave as its answer, or why there is none.
fn find_json(text: &str) -> Result<Json, String> {
    if let Ok(value) = Json::parse(text) {
        return Ok(value);
    }
    let text = reasoning::answer(text).ok_or("the reasoning never ended, so no answer came")?;
    let value = unwrap_json(text).map_err(|error| error.to_string())?;
    match has_rival(text, &value) {
        true => Err("there are several different values; give only the final one".into()),
        false => Ok(value),
    }
}

/// Whether the text holds another value like this one. Either might be a draft, from reasoning
/// whose marks the server has stripped.
fn has_rival(text: &str, value: &Json) -> bool {
    if JsonStr::parse(text).is_ok() {
        return false;
    }
    let values = reasoning::values_before(text, 0, text.len()).map(|span| &text[span]);
    let alike = values.filter(|other| other.as_bytes().first() == value.text().as_bytes().first());
    let value = Comparand::new(value);
    alike
        .chain(fences(text))
        .filter_map(|other| Json::parse(other).ok())
        .any(|other| !value.is(&other))
}

/// Tries the whole text, its first code fence, and then its outermost brackets.
fn unwrap_json(text: &str) -> Result<Json, serde_json::Error> {
    let mut error = match Json::parse(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    let mut spans = [span(text, '{', '}'), span(text, '[', ']')];
    // An object is not the answer if an array holds it, even a broken one; nor is an array inside
    // an object, or a citation such as [1] beside one.
    if let [Some(object), Some(array)] = &spans {
        let holds_object = array.start < object.start && object.end < array.end;
        let before = &text[..object.start];
        spans = if before.matches('[').count() > before.matches(']').count() {
            [spans[1].take(), None]
        } else if holds_object {
            [spans[1].take(), spans[0].take()]
        } else {
            [spans[0].take(), None]
        };
    }
    let spans = spans.into_iter().flatten().filter_map(|span| text.get(span));
    for candidate in fences(text).take(1).chain(spans) {
        match Json::parse(candidate) {
            Ok(value) => return Ok(value),
            Err(later) => error = later,
        }
    }
    Err(error)
}

fn fences(text: &str) -> impl Iterator<Item = &str> {
    let closed = text.rsplit_once("```").map_or("", |(closed, _)| closed);
    closed.split("```").skip(1).step_by(2).map(|inside| {
        let tag = inside.get(..4).filter(|tag| tag.eq_ignore_ascii_case("json"));
        &inside[tag.map_or(0, str::len)..]
    })
}

fn span(text: &str, open: char, close: char) -> Option<std::ops::Range<usize>> {
    let start = text.find(open)?;
    Some(start..text.rfind(close).filter(|end| *end > start).map_or(text.len(), |end| end + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_however_a_model_wraps_it() {
        for (text, json) in [
            (" {\"a\": 1.50}\n", "{\"a\": 1.50}"),
            ("0", "0"),
            ("\"\"", "\"\""),
            ("Sure {of course}:\n```JSON\n{\"a\":1}\n```\nDone.", "{\"a\":1}"),
            ("```\nfalse\n```", "false"),
            ("```json\n{\"code\":\"```\"}\n```", "{\"code\":\"```\"}"),
            ("As [1] says: {\"a\":[2]}.", "{\"a\":[2]}"),
            ("See [1]: {\"a\":2} and [3].", "{\"a\":2}"),
            ("Here: [{\"a\":1}]", "[{\"a\":1}]"),
            ("<think>maybe {\"a\":0}</think>{\"a\":1}", "{\"a\":1}"),
        ] {
            assert_eq!(find_json(text).unwrap().text(), json, "{text}");
        }
    }

    /// What opens reasoning, what closes it, and what follows the answer.
    const FAMILIES: [(&str, &str, &str); 26] = [
        ("<think>", "</think>", ""),
        ("Okay. <Thinking>", "</Thinking>\n\n", ""),
        ("<thought>", "</thought>", ""),
        ("<reasoning effort=\"low\">", "</reasoning>", ""),
        ("<seed:think>", "</seed:think>", ""),
        ("<longcat_think>", "</longcat_think>", ""),
        ("<start_thinking>", "<end_thinking>", ""),
        ("<details type=\"reasoning\" done=\"true\">", "</details>", ""),
        ("<details>\n<summary>Thought for 2 seconds</summary>", "</details>", ""),
        ("## Thinking\n", "\n## Final Response\n", ""),
        ("**Reasoning:** ", "\n**Answer:** ", ""),
        ("Thinking Process:\n", "\nFinal Answer: ", ""),
        ("[THINK]", "[/THINK]", ""),
        ("◁think▷", "◁/think▷", ""),
        ("<think>", "</think><answer>", "</answer>"),
        (
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
            "<|return|>",
        ),
        ("<|channel|>commentary<|message|>", "<|channel|>final <|constrain|>json<|message|>", ""),
        ("analysisWe need", "assistantfinal", ""),
        ("<|channel>thought\n", "<channel|>", ""),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
        ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>", "<|end_of_solution|>"),
        ("<|inner_prefix|>", "<|inner_suffix|>", ""),
        ("<unused94>thought", "<unused95>", ""),
        ("Here is my thought process:", "Here is my response:", ""),
        ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]"),
        ("Thinking...\n", "\n...done thinking.\n", ""),
    ];

    #[test]
    fn a_draft_in_reasoning_is_never_the_answer() {
        let drafts =
            ["{\"a\":0}", "Maybe\n```json\n{\"a\":0}\n```\nNo.", "{\"a\":0} or {\"a\": \"b"];
        for ((open, close, end), draft) in FAMILIES.iter().flat_map(|it| drafts.map(|d| (it, d))) {
            for (open, answer) in [(*open, "{\"a\":1}"), ("", "{\"a\":1}"), (open, "7")] {
                let text = format!("{open}{draft}{close}{answer}{end}");
                assert_eq!(find_json(&text).expect(&text).text(), answer, "{text}");
            }
            for text in [
                format!("{open}{draft}"),
                format!("{open}{draft}{close}"),
                format!("{draft}{close}No."),
            ] {
                assert!(find_json(&text).is_err(), "{text}");
            }
        }
    }

    #[test]
    fn reasoning_in_a_fence_or_a_quotation_is_never_the_answer() {
        for reasoning in [
            "```thinking\n{\"a\":0}\n```\n",
            "```reasoning\nMaybe\n```json\n{\"a\":0}\n```\nor {\"a\":2}\n```\n",
            "*Thinking...*\n\n> Maybe\n>\n> {\"a\":0}\n\n",
        ] {
            for answer in ["{\"a\":1}", "```json\n{\"a\":1}\n```"] {
                let text = format!("{reasoning}{answer}");
                assert_eq!(find_json(&text).expect(&text).text(), "{\"a\":1}");
            }
            assert!(find_json(&format!("{reasoning}No.")).is_err(), "{reasoning}");
        }
        assert!(find_json("```thinking\n{\"a\":0}").is_err());
    }

    #[test]
    fn reasoning_may_come_in_several_blocks_and_mention_marks() {
        for text in [
            r#"<think>{"a":0}</think><think>{"a":2}</think>{"a":1}"#,
            r#"<think>I end with </think>, after {"a":0}</think>{"a":1}"#,
            r#"<think>{"a":"</think>"}</think>{"a":1}"#,
            r#"{"a":1} <think>or {"a":0}</think>"#,
            "{\"a\":1}\n\n## Reasoning\nThe text says so.",
            "```json\n{\"a\":1}\n```\nThat is, { \"a\": 1 }.",
        ] {
            assert_eq!(find_json(text).expect(text).text(), r#"{"a":1}"#);
        }
        for text in [
            r#"<think></reasoning><answer>{"a":0}</answer>"#,
            r#"<think></think>{"a":0}<think>No, wait"#,
            "First:\n```json\n{\"a\":0}\n```\nBetter:\n```json\n{\"a\":1}\n```",
            "First:\n```json\n{\"a\":0}\n```\nBetter: {\"a\":1}",
            "```\n0\n```\nNo:\n```\n1\n```",
        ] {
            assert!(find_json(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_answer_whose_strings_hold_marks_stays_whole() {
        for (open, close, end) in FAMILIES {
            let string = serde_json::json!(format!("{close} {{}} {end} {open} [1]"));
            let object = format!("{{\"a\":{string}}}");
            for (before, answer, after) in [
                ("", &object, ""),
                ("Sure:\n```json\n", &object, "\n```"),
                ("<think>{}</think>Here: ", &object, "."),
                ("{}</think>", &string.to_string(), ""),
            ] {
                let text = format!("{before}{answer}{after}");
                assert_eq!(find_json(&text).expect(&text).text(), answer);
            }
        }
    }

    #[test]
    fn a_part_of_a_broken_answer_is_never_taken_for_the_answer() {
        let objects = ["", "no", "{\"a\": [1, 2], \"b\"", "{'a': [1]}", "<think>{\"a\":0}", "} {"];
        let arrays = ["[{\"a\":1}, {\"a\":", "[{\"a\":1}, ...]", "[{\"a\":[1]}, {\"a\""];
        for text in objects.into_iter().chain(arrays) {
            assert!(find_json(text).is_err(), "{text}");
        }
    }

    #[test]
    fn whatever_is_found_is_json_that_the_model_wrote() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "{",
            "}",
            "[",
            "]",
            "```",
            "json",
            "\"é\"",
            ":",
            "1",
            ",",
            "é",
            "<think>",
            "</think>",
            "</answer>",
            "\n",
        ];
        let mut found = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(json) = find_json(&text) {
                assert!(text.contains(json.text()), "{text}");
                found += 1;
            }
        }
        assert!(found > 100);
    }
}
