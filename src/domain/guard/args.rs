//! The forms in which arguments arrive.

use serde_json::json;

use crate::domain::json::{
    Document, Json, Kind, MAX_NESTING, Unreadable, nests_deeper_than, string_lossy,
};
use crate::domain::schema::ValidationError;

/// How many times over the arguments may have been encoded as a string.
const MAX_ENCODINGS: usize = 3;

pub struct Args {
    /// As they would be dispatched.
    pub json: Json,
    flaw: Option<Flaw>,
}

/// Why a string was left as it came.
enum Flaw {
    Broken(serde_json::Error),
    TooDeep,
}

impl Args {
    /// Unwraps a string that holds an object, as OpenAI sends them, even if a model or a gateway has
    /// encoded it again. A blank string or a `null` is how they write a call with no arguments.
    pub fn new(sent: Option<&Json>) -> Self {
        let none = || Self { json: Json::empty_object(), flaw: None };
        let Some(sent) = sent else { return none() };
        let as_sent = |flaw| Self { json: sent.clone(), flaw };
        let mut json = sent.clone();
        for _ in 0..=MAX_ENCODINGS {
            let Some(text) = string_lossy(json.text()) else {
                return match json.text().as_bytes().first() {
                    Some(b'n') => none(),
                    Some(b'{') => Self { json, flaw: None },
                    _ => as_sent(None),
                };
            };
            if text.trim_ascii().is_empty() {
                return none();
            }
            json = match Json::parse(&text) {
                Ok(inner) if nests_deeper_than(inner.text(), MAX_NESTING) => {
                    return as_sent(Some(Flaw::TooDeep));
                }
                Ok(inner) => inner,
                Err(error) => return as_sent(Some(Flaw::Broken(error))),
            };
        }
        as_sent(None)
    }

    /// Any value that has just one reading.
    pub fn read(&self) -> Result<Document<'_>, ValidationError> {
        match self.flaw {
            Some(Flaw::TooDeep) => Err(Unreadable::TooDeep.into()),
            _ => Ok(Document::read(&self.json)?),
        }
    }

    pub fn read_object(&self) -> Result<Document<'_>, ValidationError> {
        if let Some(Flaw::Broken(error)) = &self.flaw {
            let message = format!("must be valid JSON: {error}");
            return Err(ValidationError::at_root("json", message, json!({})));
        }
        let document = self.read()?;
        match document.root().kind() {
            Kind::Object => Ok(document),
            _ => Err(ValidationError::at_root("type", "must be object", json!({"type": "object"}))
                .about(document.root())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(sent: serde_json::Value) -> Result<String, String> {
        let args = Args::new(Some(&sent.into()));
        let document = args.read_object().map_err(|error| error.to_string())?;
        Ok(document.root().text().into())
    }

    #[test]
    fn each_way_of_sending_no_arguments_is_an_empty_object() {
        for sent in
            [json!(null), json!(""), json!(" \n"), json!("null"), json!("\"\""), json!("{}")]
        {
            assert_eq!(read(sent).as_deref(), Ok("{}"));
        }
    }

    #[test]
    fn an_object_is_read_through_each_layer_of_encoding() {
        let object = r#"{"n": 9007199254740993.0}"#;
        let mut sent = json!(object);
        for _ in 0..MAX_ENCODINGS {
            assert_eq!(read(sent.clone()).as_deref(), Ok(object));
            sent = json!(sent.to_string());
        }
        assert!(read(sent).is_err());
    }

    #[test]
    fn what_a_tool_could_read_in_another_way_is_refused() {
        for text in [r#"{"n":1}{"n":2}"#, r#"{"n":1,"n":2}"#, "{'n': 1}", "[]", "None"] {
            assert!(read(json!(text)).is_err(), "{text}");
            assert!(read(json!(json!(text).to_string())).is_err(), "{text}");
        }
        assert_eq!(read(json!([1])).unwrap_err(), "/ must be object, but is the array [1]");
    }
}
