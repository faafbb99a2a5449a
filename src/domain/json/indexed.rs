//! JSON that is read once and then consulted many times, such as a tool's result.

use std::fmt;

use super::{Document, Json, Node, Unreadable};

self_cell::self_cell! {
    struct Parsed {
        owner: Json,
        #[covariant]
        dependent: Document,
    }
}

/// On its nodes, [`Node::get`] and [`Node::at`] take the same time whatever the size.
pub struct IndexedJson(Parsed);

impl IndexedJson {
    pub fn read(json: Json) -> Result<Self, Unreadable> {
        Parsed::try_new(json, |json| Document::read(json).map(Document::indexed)).map(Self)
    }

    #[inline]
    pub fn root(&self) -> Node<'_> {
        self.0.borrow_dependent().root()
    }

    pub fn json(&self) -> &Json {
        self.0.borrow_owner()
    }

    /// Its rough size in memory, text included.
    pub fn bytes(&self) -> usize {
        size_of::<(Self, Json, Document)>() + self.0.borrow_dependent().bytes()
    }
}

impl fmt::Debug for IndexedJson {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_and_element_is_found_without_a_search() {
        for count in [0, 1, 16, 17, 5_000] {
            let members: Vec<_> = (0..count).map(|n| format!(r#""\u006b{n}":[{n}]"#)).collect();
            let elements: Vec<_> = (0..count).map(|n| format!("[{n}]")).collect();
            let text = format!("[{{{}}},[{}]]", members.join(","), elements.join(","));
            let json = IndexedJson::read(Json::parse(&text).unwrap()).unwrap();
            let (object, list) = (json.root().at(0).unwrap(), json.root().at(1).unwrap());
            for (n, expected) in elements.iter().enumerate() {
                assert_eq!(object.get(&format!("k{n}")).unwrap().text(), expected);
                assert_eq!(list.at(n).unwrap().text(), expected);
            }
            assert!(object.get("k").is_none() && object.at(0).is_none());
            assert!(list.at(count).is_none() && list.get("0").is_none());
            assert!(object.search_length() <= 16 && list.search_length() <= 16);
            assert!(json.bytes() > text.len() + 20 * count);
        }
    }
}
