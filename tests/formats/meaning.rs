//! Comparing what stored bytes meant once with what they mean today, both as JSON.

use indexmap::IndexMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Fields may have been added at the end, and fields and variants renamed. No value may have moved.
pub fn assert_kept(then: &str, now: &str) {
    match (then.as_bytes()[0], now.as_bytes()[0]) {
        (b'{', b'{') => {
            let (then, now) = (members(then), members(now));
            assert!(now.len() >= then.len(), "a field of {then:?} was removed");
            for (index, (name, value)) in then.iter().enumerate() {
                assert!(now.get_index_of(name).is_none_or(|at| at == index), "{name} has moved");
                assert_kept(value.get(), now[index].get());
            }
        }
        (b'[', b'[') => {
            let items = |text| serde_json::from_str::<Vec<&RawValue>>(text).unwrap();
            assert_eq!(items(then).len(), items(now).len(), "{then} is now {now}");
            items(then).iter().zip(items(now)).for_each(|(a, b)| assert_kept(a.get(), b.get()));
        }
        // The store's own test of its layout keeps variants in their order.
        _ if is_variant(then) && is_variant(now) => {}
        _ => assert_eq!(then, now),
    }
}

fn is_variant(json: &str) -> bool {
    let name = json.trim_matches('"');
    name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphabetic)
}

fn members(object: &str) -> Members<'_> {
    serde_json::Deserializer::from_str(object).deserialize_map(InOrder).unwrap()
}

type Members<'a> = IndexMap<String, &'a RawValue, foldhash::fast::RandomState>;

struct InOrder;

impl<'a> Visitor<'a> for InOrder {
    type Value = Members<'a>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[test]
fn only_additions_and_new_names_keep_a_meaning() {
    let then = r#"{"a":1,"b":[{"c":1,"d":1}]}"#;
    assert_kept(then, r#"{"renamed":1,"b":[{"c":1,"d":1,"added":null}]}"#);
    let changed = [
        r#"{"a":2,"b":[{"c":1,"d":1}]}"#,
        r#"{"a":1,"b":[{"d":1,"c":1}]}"#,
        r#"{"a":1,"b":[{"c":1}]}"#,
    ];
    for now in changed {
        assert!(std::panic::catch_unwind(|| assert_kept(then, now)).is_err(), "{now}");
    }
}
