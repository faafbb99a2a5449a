//! The bytes of records and rows: bincode, with each struct's field count before its fields.
//!
//! A stored struct may gain fields at its end, each with `#[serde(default)]`, and a stored enum may
//! gain variants at its end. Names are not stored. Tuples cannot grow, and nothing may be
//! reordered, removed or retyped. A field or variant that this build lacks is [`Error::Newer`].

mod reader;
mod writer;

use std::fmt::Display;

use bincode::config::{Configuration, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::reader::Reader;
use self::writer::Writer;
use super::Error;

const CONFIG: Configuration = standard();
const MAX_ONE_BYTE_NUMBER: u8 = 250;
const USUAL_BYTES: usize = 512;

pub fn encode_onto(out: &mut Vec<u8>, value: &impl Serialize) {
    value.serialize(&mut Writer(out)).expect("stored types always encode");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_BYTES);
    encode_onto(&mut out, value);
    out
}

/// Decodes the value at the front of `bytes`, and moves past it.
pub fn decode_front<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, Error> {
    let mut reader = Reader(bytes);
    let value = T::deserialize(&mut reader)?;
    *bytes = reader.0;
    Ok(value)
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Error> {
    let value = decode_front(&mut bytes)?;
    Reader(bytes).finish()?;
    Ok(value)
}

/// Whether a value that begins with this byte is a time, which is long, and not a struct.
pub(super) fn begins_long_number(first: u8) -> bool {
    first > MAX_ONE_BYTE_NUMBER
}

/// Boxed, so that the result of reading a field stays small.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Problem(Box<Error>);

impl Problem {
    #[cold]
    pub fn damaged(problem: impl Display) -> Self {
        Self(Box::new(Error::Damaged(format!("a value does not decode: {problem}"))))
    }

    #[cold]
    fn newer(part: &str, name: &str) -> Self {
        Self(Box::new(Error::Newer(format!("an unknown {part} of {name}"))))
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        *problem.0
    }
}

impl serde::de::Error for Problem {
    fn custom<T: Display>(problem: T) -> Self {
        Self::damaged(problem)
    }
}

impl serde::ser::Error for Problem {
    fn custom<T: Display>(problem: T) -> Self {
        Self::damaged(problem)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Before {
        name: String,
        kind: KindBefore,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum KindBefore {
        Sized { width: u64 },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct After {
        renamed: String,
        kind: KindAfter,
        #[serde(default)]
        note: Option<String>,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum KindAfter {
        Sized {
            width: u64,
            #[serde(default)]
            height: u64,
        },
        Plain,
    }

    fn before() -> Before {
        Before { name: "a".into(), kind: KindBefore::Sized { width: 300 } }
    }

    fn after(height: u64) -> After {
        After { renamed: "a".into(), kind: KindAfter::Sized { width: 300, height }, note: None }
    }

    #[test]
    fn a_struct_and_a_struct_variant_begin_with_their_field_counts() {
        assert_eq!(encode(&before()), [2, 1, b'a', 0, 1, 251, 44, 1]);
    }

    #[test]
    fn added_fields_take_their_defaults_in_a_stream_of_old_and_new_values() {
        let bytes = [encode(&before()), encode(&after(9)), encode(&before())].concat();
        let mut rest = bytes.as_slice();
        for height in [0, 9, 0] {
            assert_eq!(decode_front::<After>(&mut rest).unwrap(), after(height));
        }
        assert!(rest.is_empty());
    }

    #[test]
    fn an_unknown_field_or_variant_is_newer_data_and_a_missing_field_is_damage() {
        let field = decode::<Before>(&encode(&after(9))).unwrap_err();
        let field_of_variant = decode::<KindBefore>(&encode(&after(9).kind)).unwrap_err();
        let variant = decode::<KindBefore>(&encode(&KindAfter::Plain)).unwrap_err();
        for error in [field, field_of_variant, variant] {
            assert!(matches!(error, Error::Newer(_)), "{error}");
        }
        assert!(matches!(decode::<Before>(&[1, 1, b'a']), Err(Error::Damaged(_))));
    }

    #[test]
    fn a_damaged_length_is_refused_before_it_is_allocated() {
        for length in [1 << 30, 1 << 50, u64::MAX] {
            let bytes = encode(&length);
            let as_text = decode::<String>(&bytes).unwrap_err();
            let as_bytes = decode::<serde_bytes::ByteBuf>(&bytes).unwrap_err();
            let as_list = decode::<Vec<()>>(&bytes).unwrap_err();
            for error in [as_text, as_bytes, as_list] {
                assert!(matches!(error, Error::Damaged(_)), "{error}");
            }
        }
    }

    type Plain = (
        (bool, u8, i8, u16, i32, u64, i64, u128, char),
        (Option<String>, Vec<u32>, BTreeMap<String, u8>, [u8; 3], Result<u16, ()>),
    );

    proptest! {
        /// Index keys are encoded values, and must stay as they are.
        #[test]
        fn a_value_without_structs_is_plain_bincode(value: Plain, float in -1e9..1e9f64) {
            let value = (value, float, float as f32);
            let bytes = encode(&value);
            prop_assert_eq!(&bytes, &bincode::encode_to_vec(&value, CONFIG).unwrap());
            prop_assert_eq!(decode::<(Plain, f64, f32)>(&bytes).unwrap(), value);
        }
    }
}
