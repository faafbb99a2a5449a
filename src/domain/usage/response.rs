//! Finding the usage in a response or a stream. What the model wrote is never taken for it.

use super::counts::{Key, MAX_DEPTH, Reader, note_service};
use super::{BYTES_PER_TOKEN, Bill};
use crate::domain::json::{JsonStr, string_lossy};

/// The output items for which OpenAI charges a fee that its usage does not count.
pub(super) const PAID_ITEMS: [&str; 4] =
    ["web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"];

/// A usage, a response, or the list of a stream's chunks.
pub(super) fn of_json(json: JsonStr) -> Bill {
    let mut stream = Stream::default();
    if json.is_array() {
        json.elements().for_each(|event| _ = stream.note(event));
    } else {
        note_response(&mut stream.reader, json);
    }
    stream.finish()
}

/// Server-sent events, or a value per line. Lines that are neither are skipped.
pub(super) fn of_stream(text: &str) -> Bill {
    let (mut stream, mut unfinished) = (Stream::default(), String::new());
    let lines = text.trim_start_matches('\u{FEFF}').lines().flat_map(|line| line.split('\r'));
    for line in lines.map(str::trim).chain([""]) {
        let data = line.strip_prefix("data:");
        match JsonStr::parse(data.unwrap_or(line)) {
            Ok(event) if event.is_object() => {
                stream.note(event);
                // It may also be a piece of an event that has several lines.
                unfinished.extend(data.filter(|_| !unfinished.is_empty()));
            }
            _ if line.is_empty() => {
                JsonStr::parse(&unfinished).into_iter().for_each(|event| _ = stream.note(event));
                unfinished.clear();
            }
            _ => unfinished.extend(data),
        }
    }
    stream.finish()
}

#[derive(Clone, Default)]
pub(super) struct Stream {
    pub reader: Reader,
    /// What the model has written since its output was last counted.
    bytes: u64,
    words: u64,
}

impl Stream {
    /// Whether it has a usage in it.
    pub fn note(&mut self, event: JsonStr) -> bool {
        let counted = self.reader.output();
        let has_usage = note_response(&mut self.reader, event);
        if self.reader.output() > counted {
            (self.bytes, self.words) = (0, 0);
        } else {
            self.note_text(event, 0);
        }
        has_usage
    }

    fn note_text(&mut self, value: JsonStr, depth: u8) {
        if depth > 2 * MAX_DEPTH {
            return;
        }
        value.elements().for_each(|element| self.note_text(element, depth + 1));
        for (name, value) in value.members() {
            let is_written = matches!(
                &*name,
                "text"
                    | "content"
                    | "delta"
                    | "response"
                    | "thinking"
                    | "reasoning"
                    | "reasoning_content"
                    | "partial_json"
                    | "arguments"
                    | "input"
            );
            match string_lossy(value.text()) {
                Some(text) if is_written => {
                    self.bytes += text.len() as u64;
                    self.words += text.split_whitespace().count() as u64;
                }
                Some(_) => {}
                None => self.note_text(value, depth + 1),
            }
        }
    }

    pub fn finish(self) -> Bill {
        self.reader.finish(self.bytes.div_ceil(BYTES_PER_TOKEN).max(self.words))
    }
}

/// One with no usage inside it may be a usage itself, or have its counts at the top as Ollama's do.
pub(super) fn note_response(reader: &mut Reader, response: JsonStr) -> bool {
    let has_usage = find_usage(reader, response, 0);
    if !has_usage {
        reader.note(response);
    }
    has_usage
}

/// Whether it found any. The outermost is the call's own.
fn find_usage(reader: &mut Reader, value: JsonStr, depth: u8) -> bool {
    if depth > MAX_DEPTH {
        return false;
    }
    let (mut found, mut wrappers) = (false, Vec::new());
    for (name, value) in value.members() {
        match Key::of(&name).bytes() {
            b"usage" | b"usagemetadata" | b"tokenusage" | b"amazonbedrockinvocationmetrics"
                if value.is_object() =>
            {
                reader.note(value);
                found = true;
            }
            b"model" | b"modelversion" | b"modelname" => {
                let model = string_lossy(value.text()).filter(|model| !model.is_empty());
                reader.bill.model = model.map(Into::into).or(reader.bill.model.take());
            }
            b"servicetier" => note_service(&mut reader.bill.service.tier, value),
            b"output" => note_paid_items(&mut reader.bill, value),
            b"candidates" => note_searches(&mut reader.bill, value),
            b"response" | b"message" | b"metadata" | b"meta" | b"delta" | b"choices" | b"body"
            | b"result" | b"data" | b"xgroq" | b"interaction" | b"responsemetadata"
            | b"llmoutput" | b"kwargs"
                if wrappers.len() < 16 =>
            {
                wrappers.push(value)
            }
            _ => {}
        }
    }
    found
        || value
            .elements()
            .chain(wrappers)
            .fold(false, |found, inner| find_usage(reader, inner, depth + 1) | found)
}

fn note_paid_items(bill: &mut Bill, output: JsonStr) {
    let mut uses = [0; PAID_ITEMS.len()];
    for item in output.elements() {
        let kind = item.sole_member("type").and_then(|kind| string_lossy(kind.text()));
        let paid = PAID_ITEMS.iter().position(|paid| kind.as_deref() == Some(paid));
        paid.into_iter().for_each(|at| uses[at] += 1);
    }
    PAID_ITEMS.iter().zip(uses).for_each(|(name, uses)| bill.note_tool(name, uses));
}

/// Gemini lists the searches that grounded an answer.
fn note_searches(bill: &mut Bill, candidates: JsonStr) {
    fn under<'a>(object: JsonStr<'a>, key: &[u8]) -> Option<JsonStr<'a>> {
        object.members().find(|(name, _)| Key::of(name).bytes() == key).map(|(_, value)| value)
    }
    let lists = candidates
        .elements()
        .filter_map(|one| under(under(one, b"groundingmetadata")?, b"websearchqueries"));
    bill.note_tool("web_search", lists.flat_map(JsonStr::elements).count() as u64);
}
