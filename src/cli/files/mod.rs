//! Reading the files that users write.

mod yaml;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use super::{Failure, about};
use crate::domain::json::{Document, Json};

/// Past anything that a server takes.
const MAX_BYTES: u64 = 64 << 20;

/// UTF-8, or what its byte order mark says. `-` is standard input.
pub fn text(path: &Path) -> Result<String, Failure> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(about(path))?),
    };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(about(path))? as u64 > MAX_BYTES {
        return Err(about(path)("it is larger than 64 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(about(path)("it is not UTF-8 text; save it as UTF-8")),
    }
}

/// For a mistake of syntax in `text`. Web pages and chats put no-break spaces into what is copied
/// from them, and no parser says so.
pub fn misread<Mistake: Display>(path: &Path, text: &str) -> impl FnOnce(Mistake) -> Failure {
    move |mistake| match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(at) => about(path)(format!(
            "{mistake}; line {} has a no-break space, which may need to be a plain one",
            at + 1
        )),
        None => about(path)(mistake.to_string()),
    }
}

/// Each document of a YAML or JSON file, as JSON with every number as it was written.
pub fn documents(path: &Path) -> Result<Vec<Json>, Failure> {
    let text = text(path)?;
    let is_named_json = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let documents = match Json::parse(&text) {
        _ if text.trim().is_empty() => Vec::new(),
        Ok(json) => vec![json],
        Err(error) if is_named_json => return Err(misread(path, &text)(error)),
        Err(_) => yaml::to_json(&text).map_err(misread(path, &text))?,
    };
    for document in &documents {
        Document::read(document).map_err(|flaw| about(path)(format!("it {flaw}")))?;
    }
    if documents.is_empty() { Err(about(path)("it is empty")) } else { Ok(documents) }
}

/// For a flag that takes JSON.
pub fn parse_json(text: &str) -> Result<Json, String> {
    Json::parse(text).map_err(|error| format!("it must be JSON: {error}"))
}
