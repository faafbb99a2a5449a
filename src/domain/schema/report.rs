//! Validation errors as Ajv words them, since clients and models know that form.

use std::fmt;

use jsonschema::error::ValidationErrorKind as Kind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Schema;
use super::check::Test;
use super::instance::subject;
use super::meter::Overrun;
use super::rewrite::BRANCH;
use crate::domain::json::{self, Document, Json, Node, Unreadable, first_repeat, shorten};

pub const MAX_ERRORS: usize = 20;

/// Characters of a name or pattern, and bytes of allowed values, that one error repeats.
pub const MAX_QUOTED: usize = 400;
const MAX_LISTED: usize = 2_000;
/// Characters of a value of the wrong type that an error repeats.
const MAX_SENT: usize = 80;

/// In Ajv's terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ValidationError {
    pub path: String,
    pub message: String,
    pub keyword: String,
    pub params: Json,
    /// The value of the wrong type, for guidance. Ajv has no such field, so it is not stored.
    #[serde(skip)]
    sent: Option<Box<str>>,
}

/// An error equals its stored copy.
impl PartialEq for ValidationError {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.message, &self.keyword, &self.params)
            == (&other.path, &other.message, &other.keyword, &other.params)
    }
}

impl ValidationError {
    /// Makes an error of type say what `value` is.
    pub fn about(mut self, value: Node<'_>) -> Self {
        let kind = match value.kind() {
            _ if self.keyword != "type" => return self,
            json::Kind::Null => "",
            json::Kind::Boolean => "the boolean ",
            json::Kind::Number => "the number ",
            json::Kind::String => "the string ",
            json::Kind::Array => "the array ",
            json::Kind::Object => "the object ",
        };
        let text = shorten(value.text(), MAX_SENT).replace(['\n', '\r'], " ");
        self.sent = Some(format!("{kind}{text}").into());
        self
    }

    /// One about the value as a whole.
    pub fn at_root(keyword: &str, message: impl Into<String>, params: Value) -> Self {
        Complaint::new(keyword, message, params).at("/".to_owned())
    }
}

/// With the parameter that the message leaves out, so that it can be acted on alone.
impl fmt::Display for ValidationError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.path, self.message)?;
        if let Some(sent) = &self.sent {
            return write!(out, ", but is {sent}");
        }
        let name = match self.keyword.as_str() {
            "additionalProperties" => "additionalProperty",
            "unevaluatedProperties" => "unevaluatedProperty",
            "propertyNames" => "propertyName",
            "enum" => "allowedValues",
            "const" => "allowedValue",
            _ => return Ok(()),
        };
        let params = Document::read(&self.params).ok();
        match params.as_ref().and_then(|params| params.root().get(name)) {
            Some(detail) => write!(out, ": {}", shorten(detail.text(), MAX_QUOTED)),
            None => Ok(()),
        }
    }
}

impl From<Unreadable> for ValidationError {
    fn from(problem: Unreadable) -> Self {
        let message = problem.to_string();
        match problem {
            Unreadable::DuplicateKey { object, key } => {
                Complaint::new("duplicateKey", message, json!({ "key": key })).at(object)
            }
            Unreadable::TooDeep | Unreadable::TooLarge | Unreadable::Redacted => {
                Self::at_root("limit", message, json!({}))
            }
        }
    }
}

/// An error without a place.
#[derive(Clone)]
pub struct Complaint {
    keyword: String,
    message: String,
    params: Json,
}

impl Complaint {
    pub fn new(keyword: &str, message: impl Into<String>, params: Value) -> Self {
        Self { keyword: keyword.to_owned(), message: message.into(), params: params.into() }
    }

    pub fn bytes(&self) -> usize {
        self.keyword.capacity() + self.message.capacity() + self.params.text().len()
    }

    /// For parameters with users' numbers in them, which a `Value` would round.
    fn quoting(keyword: &str, message: impl Into<String>, members: &str) -> Self {
        let params = (members.len() <= 2 * MAX_LISTED).then(|| format!("{{{members}}}"));
        let params = params.and_then(|text| Json::parse(&text).ok());
        let params = params.unwrap_or_else(Json::empty_object);
        Self { keyword: keyword.to_owned(), message: message.into(), params }
    }

    pub fn count(keyword: &str, than: &str, limit: u64, things: &str) -> Self {
        let message = format!("must NOT have {than} than {limit} {things}");
        Self::new(keyword, message, json!({ "limit": limit }))
    }

    /// For `pattern` and `format`.
    pub fn mismatch(keyword: &str, name: &str) -> Self {
        let name = shorten(name, MAX_QUOTED);
        Self::new(keyword, format!("must match {keyword} \"{name}\""), json!({ keyword: name }))
    }

    pub fn out_of_range(keyword: &str, comparison: &str, limit: Node<'_>) -> Self {
        let message = format!("must be {comparison} {}", shorten(limit.text(), MAX_QUOTED));
        let params = format!(r#""comparison":"{comparison}","limit":{}"#, limit.text());
        Self::quoting(keyword, message, &params)
    }

    pub fn not_multiple(of: Node<'_>) -> Self {
        let message = format!("must be multiple of {}", shorten(of.text(), MAX_QUOTED));
        Self::quoting("multipleOf", message, &format!(r#""multipleOf":{}"#, of.text()))
    }

    pub fn not_constant(value: Node<'_>) -> Self {
        let params = format!(r#""allowedValue":{}"#, value.text());
        Self::quoting("const", "must be equal to constant", &params)
    }

    pub fn not_listed(values: Node<'_>) -> Self {
        let mut bytes = 0;
        let listed = values.elements().map(Node::text).take_while(|text| {
            bytes += text.len() + 1;
            bytes <= MAX_LISTED
        });
        let params = format!(r#""allowedValues":[{}]"#, listed.collect::<Vec<_>>().join(","));
        Self::quoting("enum", "must be equal to one of the allowed values", &params)
    }

    pub fn repeated_items(j: usize, i: usize) -> Self {
        let message = format!("must NOT have duplicate items (items ## {j} and {i} are identical)");
        Self::new("uniqueItems", message, json!({ "i": i, "j": j }))
    }

    fn at(self, path: String) -> ValidationError {
        let Self { keyword, message, params } = self;
        ValidationError { path, message, keyword, params, sent: None }
    }
}

pub fn overrun(document: &Document<'_>, overrun: Overrun) -> ValidationError {
    let complaint = match overrun.pattern {
        Some(pattern) => {
            let mut complaint = Complaint::mismatch("pattern", &pattern);
            complaint.message += ", which ran out of steps on this text";
            complaint
        }
        None => Complaint::new(
            "limit",
            "must be smaller or less deeply nested to be checked",
            json!({}),
        ),
    };
    complaint.at(document.node(overrun.node).unwrap_or(document.root()).pointer())
}

type Error<'a> = jsonschema::ValidationError<'a>;

pub struct Report<'a> {
    schema: &'a Schema,
    document: &'a Document<'a>,
    errors: Vec<ValidationError>,
}

impl<'a> Report<'a> {
    pub fn new(schema: &'a Schema, document: &'a Document<'a>) -> Self {
        Self { schema, document, errors: Vec::new() }
    }

    pub fn finish(mut self) -> Vec<ValidationError> {
        if self.errors.is_empty() {
            self.errors.push(ValidationError::at_root(
                "schema",
                "must match the schema",
                json!({}),
            ));
        }
        self.errors
    }

    /// Causes come before the error that they add up to.
    pub fn add(&mut self, error: &Error<'_>) {
        if self.errors.len() == MAX_ERRORS {
            return;
        }
        match error.kind() {
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                context.iter().flatten().for_each(|cause| self.add(cause));
            }
            Kind::PropertyNames { error: cause } => self.add(cause),
            _ => {}
        }
        if let Some(node) = subject(error, self.document) {
            let room = MAX_ERRORS - self.errors.len();
            let (complaints, path) = (self.complaints(error, node), node.pointer());
            self.errors.extend(
                complaints.into_iter().take(room).map(|one| one.at(path.clone()).about(node)),
            );
        }
    }

    fn complaints(&self, error: &Error<'_>, node: Node<'_>) -> Vec<Complaint> {
        let each = |names: &[String], keyword, adjective| {
            let complain = |name: &String| {
                let params = json!({ format!("{adjective}Property"): shorten(name, MAX_QUOTED) });
                Complaint::new(keyword, format!("must NOT have {adjective} properties"), params)
            };
            names.iter().take(MAX_ERRORS).map(complain).collect()
        };
        match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                each(unexpected, "additionalProperties", "additional")
            }
            Kind::UnevaluatedProperties { unexpected } => {
                each(unexpected, "unevaluatedProperties", "unevaluated")
            }
            _ => self.complaint(error, node).into_iter().collect(),
        }
    }

    fn complaint(&self, error: &Error<'_>, node: Node<'_>) -> Option<Complaint> {
        let (parent, _) = error.schema_path().as_str().rsplit_once('/').unwrap_or_default();
        let schema = self.schema.rewritten.pointer(parent).unwrap_or(&Value::Null);
        let keyword = error.kind().keyword();
        let plain = |keyword, message| Complaint::new(keyword, message, json!({}));
        Some(match error.kind() {
            Kind::Custom { message: position, .. } => {
                let check = self.schema.checks.get(position.parse::<usize>().ok()?)?;
                match check.test {
                    Test::UniqueItems => {
                        first_repeat(node).map(|(j, i)| Complaint::repeated_items(j, i))?
                    }
                    _ => check.complaint.clone(),
                }
            }
            Kind::Type { .. } => {
                let types = &schema["type"];
                let message = format!("must be {}", types.to_string().replace(['"', '[', ']'], ""));
                Complaint::new(keyword, message, json!({ "type": types }))
            }
            Kind::Required { property } => {
                let name = shorten(property.as_str()?, MAX_QUOTED);
                let message = format!("must have required property '{name}'");
                Complaint::new(keyword, message, json!({ "missingProperty": name }))
            }
            Kind::MinLength { limit } => Complaint::count(keyword, "fewer", *limit, "characters"),
            Kind::MaxLength { limit } => Complaint::count(keyword, "more", *limit, "characters"),
            Kind::MinItems { limit } => Complaint::count(keyword, "fewer", *limit, "items"),
            Kind::MaxItems { limit } => Complaint::count(keyword, "more", *limit, "items"),
            Kind::MinProperties { limit } => {
                Complaint::count(keyword, "fewer", *limit, "properties")
            }
            Kind::MaxProperties { limit } => {
                Complaint::count(keyword, "more", *limit, "properties")
            }
            Kind::UnevaluatedItems { unexpected } => {
                let limit = node.len().saturating_sub(unexpected.len());
                Complaint::count(keyword, "more", limit as u64, "items")
            }
            Kind::Contains | Kind::MinContains { .. } | Kind::MaxContains { .. } => {
                contains(schema)
            }
            Kind::PropertyNames { error: cause } => {
                let name = subject(cause, self.document)?.name();
                let params = json!({ "propertyName": shorten(&name, MAX_QUOTED) });
                Complaint::new("propertyNames", "property name must be valid", params)
            }
            Kind::AnyOf { .. } => match schema[BRANCH].as_str() {
                Some(branch) => {
                    let message = format!("must match \"{branch}\" schema");
                    Complaint::new("if", message, json!({ "failingKeyword": branch }))
                }
                None => plain(keyword, "must match a schema in anyOf"),
            },
            Kind::OneOfNotValid { context } | Kind::OneOfMultipleValid { context } => {
                let passing = (0..context.len()).filter(|&branch| context[branch].is_empty());
                let passing =
                    Some(passing.take(2).collect::<Vec<_>>()).filter(|two| two.len() == 2);
                let message = "must match exactly one schema in oneOf";
                Complaint::new("oneOf", message, json!({ "passingSchemas": passing }))
            }
            Kind::Not { .. } => plain(keyword, "must NOT be valid"),
            Kind::FalseSchema => plain("false schema", "boolean schema is false"),
            _ => plain(keyword, "must match the schema"),
        })
    }
}

fn contains(schema: &Value) -> Complaint {
    let min = schema["minContains"].as_u64().unwrap_or(1);
    let (most, params) = match schema["maxContains"].as_u64() {
        Some(max) => {
            (format!(" and no more than {max}"), json!({ "minContains": min, "maxContains": max }))
        }
        None => (String::new(), json!({ "minContains": min })),
    };
    Complaint::new("contains", format!("must contain at least {min}{most} valid item(s)"), params)
}
