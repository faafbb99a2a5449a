//! The formats that are enforced, under every draft.

use jsonschema::formats;

use super::Strictness;
use crate::domain::json::Number;

#[derive(Clone, Copy)]
pub enum Format {
    Text(fn(&str) -> bool),
    /// A signed integer of this many bits.
    Integer(u32),
}

/// OpenAPI's, Gemini's and Pydantic's hints, which rule nothing out.
pub const HINTS: [&str; 6] = ["binary", "double", "enum", "float", "password", "path"];

impl Format {
    pub fn named(name: &str, strictness: Strictness) -> Option<Self> {
        if let Some(is_valid) = lenient(name).filter(|_| strictness == Strictness::Lenient) {
            return Some(Self::Text(is_valid));
        }
        Some(Self::Text(match name {
            "int32" => return Some(Self::Integer(32)),
            "int64" => return Some(Self::Integer(64)),
            "byte" => is_base64,
            "date" => formats::is_valid_date,
            "date-time" => formats::is_valid_datetime,
            "duration" => is_duration,
            "email" => formats::is_valid_email,
            "hostname" => formats::is_valid_hostname,
            "idn-email" => formats::is_valid_idn_email,
            "idn-hostname" => |text| text.len() <= 1_024 && formats::is_valid_idn_hostname(text),
            "ipv4" => formats::is_valid_ipv4,
            "ipv6" => formats::is_valid_ipv6,
            "ipvanyaddress" => |text| formats::is_valid_ipv4(text) || formats::is_valid_ipv6(text),
            "iri" => formats::is_valid_iri,
            "iri-reference" => formats::is_valid_iri_reference,
            "json-pointer" => formats::is_valid_json_pointer,
            "regex" => |text| text.len() <= 4_096 && formats::is_valid_regex(text),
            "relative-json-pointer" => formats::is_valid_relative_json_pointer,
            "time" => formats::is_valid_time,
            "uri" | "url" => formats::is_valid_uri,
            "uri-reference" => formats::is_valid_uri_reference,
            "uri-template" => formats::is_valid_uri_template,
            "uuid" => formats::is_valid_uuid,
            "uuid1" => is_uuid::<b'1'>,
            "uuid3" => is_uuid::<b'3'>,
            "uuid4" => is_uuid::<b'4'>,
            "uuid5" => is_uuid::<b'5'>,
            "uuid7" => is_uuid::<b'7'>,
            _ => return None,
        }))
    }
}

/// The wider forms that common parsers take for a format, such as a time with no offset.
fn lenient(name: &str) -> Option<fn(&str) -> bool> {
    Some(match name {
        "date" | "date-time" => |text| match text.split_once(['T', 't', ' ']) {
            Some((date, time)) => formats::is_valid_date(date) && is_any_time(time),
            None => formats::is_valid_date(text),
        },
        "time" => is_any_time,
        // Such as `-P1D`, `1h30m` and `1 day, 02:00:00`.
        "duration" => |text| text.contains(|letter: char| letter.is_ascii_digit()),
        "email" | "idn-email" => |text| {
            text.rsplit_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
        },
        // Spaces and letters of any script, which URL parsers escape themselves.
        "uri" | "url" | "iri" => |text| {
            text.split_once(':')
                .is_some_and(|(scheme, _)| formats::is_valid_uri(&format!("{scheme}:a")))
        },
        "uri-reference" | "iri-reference" | "regex" => |_| true,
        "byte" => {
            |text| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(&b))
        }
        "uuid" | "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid7" => {
            |text| uuid::Uuid::try_parse(text).is_ok()
        }
        _ => return None,
    })
}

/// Its seconds and its offset are optional, and so is the offset's colon.
fn is_any_time(text: &str) -> bool {
    let (clock, offset) = text.split_at(text.find(['Z', 'z', '+', '-']).unwrap_or(text.len()));
    let seconds = if clock.len() == 5 { ":00" } else { "" };
    let offset = match offset.len() {
        0 => "Z".into(),
        3 => format!("{offset}:00"),
        5 if offset.is_ascii() => format!("{}:{}", &offset[..3], &offset[3..]),
        _ => offset.into(),
    };
    formats::is_valid_time(&format!("{}{seconds}{offset}", clock.replace(',', ".")))
}

pub fn fits_bits(number: Number<'_>, bits: u32) -> bool {
    let limit = (1 << (bits - 1)) - u128::from(!number.is_negative());
    number.is_integer() && number.scaled(0).is_some_and(|magnitude| magnitude <= limit)
}

fn is_uuid<const VERSION: u8>(text: &str) -> bool {
    formats::is_valid_uuid(text) && text.as_bytes().get(14) == Some(&VERSION)
}

/// ISO 8601's, which Zod and Pydantic write: unlike RFC 3339's it has fractions of a second.
fn is_duration(text: &str) -> bool {
    let is_digits = |digits: &str| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
    match text.strip_suffix('S').and_then(|rest| rest.rsplit_once(['.', ','])) {
        Some((whole, fraction)) => {
            is_digits(fraction) && formats::is_valid_duration(&format!("{whole}S"))
        }
        None => formats::is_valid_duration(text),
    }
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    text.len().is_multiple_of(4)
        && text.len() - digits.len() <= 2
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}
