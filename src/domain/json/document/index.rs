//! Tables that find a member or an element of a wide container in one step.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{FEW_KEYS, Kind, Node};

/// Everything in it is a [`Node::id`].
#[derive(Default)]
pub(super) struct Index {
    elements: HashMap<u32, Box<[u32]>>,
    keys: HashMap<u32, HashTable<u32>>,
    hasher: RandomState,
    pub bytes: usize,
}

impl Index {
    /// None if no container is wide enough to need it.
    pub fn of(root: Node<'_>) -> Option<Box<Self>> {
        let mut index: Option<Box<Self>> = None;
        for wide in root.subtree().filter(|node| node.len() > FEW_KEYS) {
            index.get_or_insert_default().add(wide);
        }
        index
    }

    fn add(&mut self, wide: Node<'_>) {
        self.bytes += 64;
        if wide.kind() == Kind::Array {
            self.bytes += wide.len() * size_of::<u32>();
            self.elements.insert(wide.id(), wide.elements().map(Node::id).collect());
            return;
        }
        let hash = |&index: &u32| self.hasher.hash_one(&*Node { index, ..wide }.name());
        let mut keys = HashTable::with_capacity(wide.len());
        for (key, _) in wide.members() {
            keys.insert_unique(hash(&key.id()), key.id(), hash);
        }
        self.bytes += keys.allocation_size();
        self.keys.insert(wide.id(), keys);
    }

    pub fn element<'a>(&self, array: Node<'a>, position: usize) -> Option<Node<'a>> {
        Some(Node { index: *self.elements.get(&array.id())?.get(position)?, ..array })
    }

    pub fn member<'a>(&self, object: Node<'a>, name: &str) -> Option<Node<'a>> {
        let is_named = |&index: &u32| Node { index, ..object }.is_named(name);
        let key = self.keys.get(&object.id())?.find(self.hasher.hash_one(name), is_named)?;
        Some(Node { index: key + 1, ..object })
    }
}
