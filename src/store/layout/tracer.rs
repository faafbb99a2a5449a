//! Finds out how types are stored, by having them read made-up values.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

/// A type in prefix notation, such as `option list u64`. A struct or an enum is named.
pub type Words = Vec<String>;
/// Each struct's fields and each enum's variants, in order. No words means not yet traced.
pub type Types = BTreeMap<String, Vec<(String, Words)>>;

type Visited<'de, V> = Result<<V as Visitor<'de>>::Value, Error>;
type Names = &'static [&'static str];

#[derive(Default)]
pub struct Tracer {
    pub types: Types,
    /// Structs to give only this many fields, as older data would.
    pub shortened: BTreeMap<String, usize>,
    words: Words,
    enclosing: Vec<String>,
    /// Inside a type that holds itself, any small value will do.
    recursing: bool,
}

impl Tracer {
    pub fn trace<T: DeserializeOwned>(&mut self) -> Words {
        loop {
            if let Err(error) = T::deserialize(&mut *self) {
                panic!("{error}; does each added field have a default?");
            }
            let words = std::mem::take(&mut self.words);
            if !self.lacks(&words, &mut BTreeSet::new()) {
                return words;
            }
        }
    }

    /// Whether some variant that these words lead to is still to be traced.
    fn lacks(&self, words: &Words, seen: &mut BTreeSet<String>) -> bool {
        words.is_empty()
            || words.iter().any(|word| {
                let mut members = self.types.get(word).into_iter().flatten();
                !self.enclosing.contains(word)
                    && seen.insert(word.clone())
                    && members.any(|(_, words)| self.lacks(words, seen))
            })
    }

    fn say(&mut self, word: impl ToString) -> &mut Self {
        self.words.push(word.to_string());
        self
    }

    fn within<T>(
        &mut self,
        name: String,
        members: &[&str],
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let untraced = || members.iter().map(|member| (member.to_string(), Vec::new())).collect();
        self.types.entry(name.clone()).or_insert_with(untraced);
        let was_recursing = self.recursing;
        self.recursing |= self.enclosing.contains(&name);
        self.say(&name).enclosing.push(name);
        let value = read(self);
        self.enclosing.pop();
        self.recursing = was_recursing;
        value
    }

    fn member<T>(&mut self, index: usize, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.words);
        let value = read(self);
        let words = std::mem::replace(&mut self.words, outer);
        if !self.recursing {
            self.types.get_mut(self.enclosing.last().unwrap()).unwrap()[index].1 = words;
        }
        value
    }

    fn fields<'de, V: Visitor<'de>>(
        &mut self,
        name: &str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        let name = format!("struct:{name}");
        let fields = &fields[..self.shortened.get(&name).copied().unwrap_or(fields.len())];
        self.within(name.clone(), fields, |tracer| {
            let items = Items { tracer, indexes: 0..fields.len(), are_fields: true };
            visitor.visit_seq(items).map_err(|error| de::Error::custom(format!("{name}: {error}")))
        })
    }

    fn items(&mut self, count: usize) -> Items<'_> {
        Items { tracer: self, indexes: 0..count, are_fields: false }
    }
}

fn name_of<T>() -> String {
    type_name::<T>().replace("checkrein::", "").replace("domain::", "").replace(' ', "")
}

macro_rules! primitives {
    ($($method:ident: $word:literal $visit:ident($($value:expr)?)),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            self.say($word);
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Tracer {
    type Error = Error;

    // The text is one that a time zone accepts too.
    primitives! {
        deserialize_bool: "bool" visit_bool(true), deserialize_u8: "u8" visit_u8(1),
        deserialize_u16: "u16" visit_u16(1), deserialize_u32: "u32" visit_u32(1),
        deserialize_u64: "u64" visit_u64(1), deserialize_u128: "u128" visit_u128(1),
        deserialize_i8: "i8" visit_i8(1), deserialize_i16: "i16" visit_i16(1),
        deserialize_i32: "i32" visit_i32(1), deserialize_i64: "i64" visit_i64(1),
        deserialize_i128: "i128" visit_i128(1), deserialize_char: "char" visit_char('a'),
        deserialize_f32: "f32" visit_f32(1.0), deserialize_f64: "f64" visit_f64(1.0),
        deserialize_str: "text" visit_borrowed_str("UTC"),
        deserialize_string: "text" visit_borrowed_str("UTC"),
        deserialize_bytes: "bytes" visit_bytes(&[]), deserialize_byte_buf: "bytes" visit_bytes(&[]),
        deserialize_unit: "tuple:0" visit_unit()
    }

    serde::forward_to_deserialize_any!(identifier ignored_any unit_struct);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Visited<'de, V> {
        Err(de::Error::custom("a stored type must say what it expects"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        if self.recursing { visitor.visit_none() } else { visitor.visit_some(self.say("option")) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        let count = usize::from(!self.recursing);
        visitor.visit_seq(self.say("list").items(count))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        let count = usize::from(!self.recursing);
        visitor.visit_map(self.say("list").say("tuple:2").items(count))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(self.say(format!("tuple:{count}")).items(count))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        count: usize,
        visitor: V,
    ) -> Visited<'de, V> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        self.fields(&name_of::<V::Value>(), fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        let name = format!("enum:{}", name_of::<V::Value>());
        self.within(name.clone(), variants, |tracer| {
            let lacking = |(_, words): &(_, _)| tracer.lacks(words, &mut BTreeSet::new());
            let index = tracer.types[&name].iter().position(lacking).filter(|_| !tracer.recursing);
            let index = index.unwrap_or(0);
            let name = format!("{}::{}", name_of::<V::Value>(), variants[index]);
            tracer.member(index, |tracer| visitor.visit_enum(Variant { tracer, index, name }))
        })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Items<'a> {
    tracer: &'a mut Tracer,
    indexes: std::ops::Range<usize>,
    are_fields: bool,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let read = |index| match self.are_fields {
            true => self.tracer.member(index, |tracer| seed.deserialize(tracer)),
            false => seed.deserialize(&mut *self.tracer),
        };
        self.indexes.next().map(read).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.tracer)
    }
}

struct Variant<'a> {
    tracer: &'a mut Tracer,
    index: usize,
    name: String,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        seed.deserialize(self.index.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.tracer.say("tuple:0");
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.tracer)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Visited<'de, V> {
        self.tracer.deserialize_tuple(count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Visited<'de, V> {
        self.tracer.fields(&self.name, fields, visitor)
    }
}
