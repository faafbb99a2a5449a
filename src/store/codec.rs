//! The bytes of records and rows. The only module that names the encoding.
//!
//! The encoding is positional: a released type may gain enum variants at the end, and nothing else.

use bincode::config::{Configuration, standard};
use bincode::de::read::{BorrowReader, Reader};
use bincode::de::{BorrowDecode, Decoder, DecoderImpl};
use bincode::enc::write::Writer;
use bincode::error::{DecodeError, EncodeError};
use bincode::serde::BorrowCompat;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;

const CONFIG: Configuration = standard();
const USUAL_BYTES: usize = 512;
const LIMIT: usize = usize::MAX / 2;
/// The decoder counts a number at its full width, and one byte can stand for the widest.
const MOST_COUNTED_PER_BYTE: usize = size_of::<u128>();

pub fn encode_onto(out: &mut Vec<u8>, value: &impl Serialize) {
    bincode::serde::encode_into_writer(value, Output(out), CONFIG)
        .expect("stored types always encode, and a Vec takes every write");
}

/// Leaves room after a large text, so that the fields that follow do not have it copied again.
struct Output<'a>(&'a mut Vec<u8>);

impl Writer for Output<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        if bytes.len() > self.0.capacity() - self.0.len() {
            self.0.reserve(bytes.len() + USUAL_BYTES);
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_BYTES);
    encode_onto(&mut out, value);
    out
}

/// Decodes the value at the front of `bytes`, and moves past it.
pub fn decode_front<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, Error> {
    // The decoder allocates whatever a length asks for, up to a limit that must be a constant.
    // Spending most of that limit first leaves one in proportion to the input.
    let spent = LIMIT.saturating_sub(bytes.len().saturating_mul(MOST_COUNTED_PER_BYTE));
    let mut decoder = DecoderImpl::new(Input(bytes), CONFIG.with_limit::<LIMIT>(), ());
    let decoded =
        decoder.claim_bytes_read(spent).and_then(|()| BorrowCompat::borrow_decode(&mut decoder));
    decoded
        .map(|BorrowCompat(value)| value)
        .map_err(|error| Error::Damaged(format!("a value does not decode: {error}")))
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Error> {
    let value = decode_front(&mut bytes)?;
    match bytes.len() {
        0 => Ok(value),
        extra => Err(Error::Damaged(format!("a value is followed by {extra} stray bytes"))),
    }
}

/// Unlike the library's own reader, it lets its owner see what is left.
struct Input<'a, 'bytes>(&'a mut &'bytes [u8]);

impl Reader for Input<'_, '_> {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> Result<(), DecodeError> {
        self.take_bytes(out.len()).map(|bytes| out.copy_from_slice(bytes))
    }
}

impl<'bytes> BorrowReader<'bytes> for Input<'_, 'bytes> {
    #[inline]
    fn take_bytes(&mut self, length: usize) -> Result<&'bytes [u8], DecodeError> {
        let additional = length.saturating_sub(self.0.len());
        self.0.split_off(..length).ok_or(DecodeError::UnexpectedEnd { additional })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_length_is_refused_before_it_is_allocated() {
        for length in [1 << 30, 1 << 50, u64::MAX] {
            let bytes = encode(&length);
            let as_text = decode::<String>(&bytes).unwrap_err();
            let as_bytes = decode::<serde_bytes::ByteBuf>(&bytes).unwrap_err();
            for error in [as_text, as_bytes] {
                assert!(error.to_string().contains("LimitExceeded"), "{error}");
            }
        }
    }

    #[test]
    fn the_densest_values_stay_within_the_limit() {
        let zeros = vec![0u128; 1_000];
        assert_eq!(decode::<Vec<u128>>(&encode(&zeros)).unwrap(), zeros);
        assert_eq!(decode::<u128>(&[0]).unwrap(), 0);
    }
}
