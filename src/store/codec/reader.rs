//! Bincode's bytes as serde's values. Text is borrowed, so no stored length is ever allocated.

use bincode::de::{BorrowDecode, DecoderImpl, read};
use bincode::error::DecodeError;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

use super::{CONFIG, Problem};

type Visited<'de, V> = Result<<V as Visitor<'de>>::Value, Problem>;
type Names = &'static [&'static str];

/// The bytes that are still to be read.
pub struct Reader<'de>(pub &'de [u8]);

impl<'de> Reader<'de> {
    #[inline]
    pub fn take<T: BorrowDecode<'de, ()>>(&mut self) -> Result<T, Problem> {
        T::borrow_decode(&mut DecoderImpl::new(Input(&mut self.0), CONFIG, ()))
            .map_err(Problem::damaged)
    }

    /// The length of a list. Every stored item takes a byte at least.
    #[inline]
    pub fn length(&mut self) -> Result<usize, Problem> {
        match self.take()? {
            length if length <= self.0.len() => Ok(length),
            _ => Err(Problem::damaged("a list is longer than its bytes")),
        }
    }

    pub fn finish(self) -> Result<(), Problem> {
        match self.0.len() {
            0 => Ok(()),
            extra => Err(Problem::damaged(format_args!("{extra} stray bytes follow it"))),
        }
    }
}

/// Unlike the library's own reader, it lets its owner see what is left.
struct Input<'a, 'de>(&'a mut &'de [u8]);

impl read::Reader for Input<'_, '_> {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> Result<(), DecodeError> {
        read::BorrowReader::take_bytes(self, out.len()).map(|bytes| out.copy_from_slice(bytes))
    }
}

impl<'de> read::BorrowReader<'de> for Input<'_, 'de> {
    #[inline]
    fn take_bytes(&mut self, length: usize) -> Result<&'de [u8], DecodeError> {
        let additional = length.saturating_sub(self.0.len());
        self.0.split_off(..length).ok_or(DecodeError::UnexpectedEnd { additional })
    }
}

macro_rules! primitives {
    ($($method:ident: $visit:ident),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            visitor.$visit(self.take()?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Problem;

    primitives! {
        deserialize_bool: visit_bool, deserialize_char: visit_char,
        deserialize_u8: visit_u8, deserialize_u16: visit_u16, deserialize_u32: visit_u32,
        deserialize_u64: visit_u64, deserialize_u128: visit_u128,
        deserialize_i8: visit_i8, deserialize_i16: visit_i16, deserialize_i32: visit_i32,
        deserialize_i64: visit_i64, deserialize_i128: visit_i128,
        deserialize_f32: visit_f32, deserialize_f64: visit_f64,
        deserialize_str: visit_borrowed_str, deserialize_string: visit_borrowed_str,
        deserialize_bytes: visit_borrowed_bytes, deserialize_byte_buf: visit_borrowed_bytes
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Visited<'de, V> {
        Err(Problem::damaged("a stored type must say what it expects"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        if self.take()? { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left: self.length()?, reader: self })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_map(Items { left: self.length()?, reader: self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, left: usize, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left, reader: self })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Visited<'de, V> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        match self.take()? {
            stored if stored <= fields.len() => self.deserialize_tuple(stored, visitor),
            _ => Err(Problem::newer("field", name)),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        match self.take::<u32>()? {
            index if (index as usize) < variants.len() => {
                visitor.visit_enum(Variant { name, index, reader: self })
            }
            _ => Err(Problem::newer("variant", name)),
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Problem;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(&mut *self.reader)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    name: &'static str,
    index: u32,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Problem;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Problem> {
        seed.deserialize(self.index.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Problem;

    fn unit_variant(self) -> Result<(), Problem> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(self.reader)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Visited<'de, V> {
        de::Deserializer::deserialize_tuple(self.reader, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Visited<'de, V> {
        de::Deserializer::deserialize_struct(self.reader, self.name, fields, visitor)
    }
}
