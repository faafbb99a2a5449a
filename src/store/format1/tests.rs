//! The frozen layout against today's types, in the parts that no golden file happens to hold too.

use std::collections::BTreeSet;
use std::slice::Iter;

use super::{Shape, layout};
use crate::store::layout::{Tracer, Types, trace};

struct Check<'a> {
    types: &'a Types,
    seen: BTreeSet<(&'a str, *const Shape)>,
}

impl<'a> Check<'a> {
    /// `shapes` must be the first members of the type.
    fn members(&mut self, name: &'a str, shapes: &[Shape]) {
        assert!(shapes.len() <= self.types[name].len(), "{name} has lost members");
        for (shape, (member, words)) in shapes.iter().zip(&self.types[name]) {
            assert!(self.fits(*shape, &mut words.iter()), "{member} of {name} is now {words:?}");
        }
    }

    fn fits(&mut self, shape: Shape, words: &mut Iter<'a, String>) -> bool {
        let word = words.next().unwrap().as_str();
        match (shape, word.split(':').next().unwrap()) {
            (Shape::Number, "u16" | "u32" | "u64" | "u128") => true,
            (Shape::Number, "enum") => self.types[word][0].1 == ["tuple:0"],
            (Shape::Bytes(1), "u8" | "bool") | (Shape::Bytes(8), "f64") => true,
            (Shape::Bytes(count), "tuple") => {
                word == format!("tuple:{count}") && words.take(count).all(|word| word == "u8")
            }
            (Shape::Text, "text" | "bytes") => true,
            (Shape::Text, "list") => words.next().unwrap() == "u8",
            (Shape::Maybe(item), "option") | (Shape::List(item), "list") => self.fits(*item, words),
            (Shape::Tuple(items), "tuple") => {
                word == format!("tuple:{}", items.len())
                    && items.iter().all(|item| self.fits(*item, words))
            }
            (Shape::Struct(members), "struct") | (Shape::Enum(members), "enum") => {
                if self.seen.insert((word, members.as_ptr())) {
                    self.members(word, members);
                }
                true
            }
            _ => false,
        }
    }
}

#[test]
fn todays_types_begin_as_format_1_did() {
    let mut check = Check { types: &trace(Tracer::default()), seen: BTreeSet::new() };
    check.members("tables", &layout::TABLES.map(|(_, shape)| shape));
    check.members("values", &[layout::RECORD, layout::STEP, layout::TIMED_EXECUTION_CHANGE]);
    check.members("project_answers", layout::PROJECT_ANSWERS);
    check.members("agent_answers", layout::AGENT_ANSWERS);
    check.members("run_answers", layout::RUN_ANSWERS);
}
