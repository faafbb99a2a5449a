//! Serde's values as bincode's bytes.

use bincode::Encode;
use bincode::error::EncodeError;
use serde::ser::{self, Error, Serialize};

use super::{CONFIG, Problem, USUAL_BYTES};

type Done = Result<(), Problem>;

pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl bincode::enc::write::Writer for Writer<'_> {
    /// Leaves room after a large text, so that the fields that follow do not have it copied again.
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        if bytes.len() > self.0.capacity() - self.0.len() {
            self.0.reserve(bytes.len() + USUAL_BYTES);
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

impl Writer<'_> {
    #[inline]
    fn put(&mut self, value: impl Encode) -> Done {
        bincode::encode_into_writer(value, self, CONFIG).map_err(Problem::custom)
    }

    #[inline]
    fn begin(&mut self, header: impl Encode) -> Result<&mut Self, Problem> {
        self.put(header).map(|()| self)
    }
}

macro_rules! primitives {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Done {
            self.put(value)
        }
    )*};
}

impl ser::Serializer for &mut Writer<'_> {
    type Ok = ();
    type Error = Problem;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    primitives! {
        serialize_bool: bool, serialize_char: char, serialize_str: &str, serialize_bytes: &[u8],
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64,
        serialize_u128: u128, serialize_i128: i128, serialize_f32: f32, serialize_f64: f64
    }

    #[inline]
    fn serialize_none(self) -> Done {
        self.put(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self.begin(true)?)
    }

    fn serialize_unit(self) -> Done {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Done {
        self.put(index)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Done {
        value.serialize(self.begin(index)?)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Self, Problem> {
        self.begin(length.ok_or_else(|| Problem::custom("a list of unknown length"))?)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self, Problem> {
        self.serialize_seq(length)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Problem> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Problem> {
        Ok(self)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.begin(index)
    }

    #[inline]
    fn serialize_struct(self, _: &str, fields: usize) -> Result<Self, Problem> {
        self.begin(fields)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        fields: usize,
    ) -> Result<Self, Problem> {
        self.begin((index, fields))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ty)?)),* $({ $extra:item })?;)*) => {$(
        impl ser::$compound for &mut Writer<'_> {
            type Ok = ();
            type Error = Problem;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                value.serialize(&mut **self)
            })*

            $($extra)?

            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&str) {
        fn skip_field(&mut self, name: &str) -> Done { Err(skipped(name)) }
    };
    SerializeStructVariant: serialize_field(&str) {
        fn skip_field(&mut self, name: &str) -> Done { Err(skipped(name)) }
    };
}

fn skipped(name: &str) -> Problem {
    Problem::custom(format_args!("skipping {name} would move the fields after it"))
}
