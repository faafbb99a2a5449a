//! Tests that the stored types have only grown since `tests/formats/layout` was written.
//!
//! That file has a line for each table, field and variant. `RECORD_LAYOUT=1 cargo test --lib layout`
//! adds what is new, and refuses if anything was reordered, removed or retyped.

mod tracer;

use std::collections::BTreeMap;
use std::path::Path;

pub(super) use self::tracer::{Tracer, Types, Words};
use super::index::Tag;
use super::tables;
use crate::domain::access::{Key, Project};
use crate::domain::agent::SavedAgent;
use crate::domain::approval::Approval;
use crate::domain::execution::ExecutionChange;
use crate::domain::extraction::{SchemaVersion, Webhook};
use crate::domain::id::ExtractionId;
use crate::domain::json::Json;
use crate::domain::record::Record;
use crate::domain::replay::Replay;
use crate::domain::run::{
    CheckpointMark, HoldAnswer, LabelledRun, Reservation, Run, Status, StepAnswer, Verdict,
};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;

macro_rules! roots {
    ($tracer:ident: $($type:ty),*) => {
        vec![$((stringify!($type).replace(' ', ""), $tracer.trace::<$type>())),*]
    };
}

/// Today's types. Those that nothing else holds are the members of a few made-up ones.
pub(super) fn trace(mut tracer: Tracer) -> Types {
    let roots = [
        ("tables", tables::trace(&mut tracer)),
        ("values", roots!(tracer: Record, Step, (Timestamp, ExecutionChange), Tag)),
        (
            "project_answers",
            roots!(tracer: (), ExtractionId, Key, (Project, Key), SchemaVersion, Webhook),
        ),
        ("agent_answers", roots!(tracer: Run, SavedAgent)),
        (
            "run_answers",
            roots!(tracer: (), StepAnswer, Verdict, CheckpointMark, Approval, Json, LabelledRun, Result<Reservation, Status>, Replay, HoldAnswer),
        ),
    ];
    tracer.types.extend(roots.map(|(name, members)| (name.to_string(), members)));
    tracer.types
}

fn print(types: &Types) -> String {
    let lines = types.iter().flat_map(|(name, members)| {
        members.iter().map(move |(member, words)| format!("{name} {member} {}\n", words.join(" ")))
    });
    lines.collect()
}

fn parse(text: &str) -> Types {
    let mut types = Types::new();
    for mut words in text.lines().map(|line| line.split(' ').map(String::from)) {
        let members = types.entry(words.next().unwrap()).or_default();
        members.push((words.next().unwrap(), words.collect()));
    }
    types
}

/// The number of members that each of today's types had then, or what was changed.
fn compare(then: &Types, now: &Types) -> Result<BTreeMap<String, usize>, String> {
    let roots = then.keys().filter(|name| !name.contains(':'));
    let mut pairs: Vec<_> = roots.map(|root| (root, root)).collect();
    let (mut counts, mut next) = (BTreeMap::new(), 0);
    while let Some(&(old, new)) = pairs.get(next) {
        next += 1;
        counts.insert(new.clone(), then[old].len());
        for (index, (member, old_words)) in then[old].iter().enumerate() {
            let moved =
                now[new].iter().position(|(name, _)| name == member).is_some_and(|at| at != index);
            let Some((_, new_words)) = now[new].get(index).filter(|_| !moved) else {
                return Err(format!("{member} of {new} was moved or removed"));
            };
            let kinds = |words| kinds(words, then, now);
            if kinds(old_words) != kinds(new_words) {
                return Err(format!("{member} of {new} was {old_words:?}, and is {new_words:?}"));
            }
            for pair in old_words.iter().zip(new_words) {
                if then.contains_key(pair.0) && !pairs.contains(&pair) {
                    pairs.push(pair);
                }
            }
        }
    }
    Ok(counts)
}

/// The words without the names of structs and enums.
fn kinds<'a>(words: &'a Words, then: &Types, now: &Types) -> Vec<&'a str> {
    let kind = |word: &'a String| match word.split_once(':') {
        Some((kind, _)) if then.contains_key(word) || now.contains_key(word) => kind,
        _ => word,
    };
    words.iter().map(kind).collect()
}

#[test]
fn stored_types_have_only_grown_and_read_data_from_before_they_grew() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/layout");
    let (then, now) = (parse(&std::fs::read_to_string(&path).unwrap()), trace(Tracer::default()));
    let mut as_older_data = Tracer::default();
    as_older_data.shortened = compare(&then, &now).unwrap();
    trace(as_older_data);
    if std::env::var_os("RECORD_LAYOUT").is_some() {
        std::fs::write(path, print(&now)).unwrap();
    }
}

#[test]
fn only_additions_and_new_names_pass() {
    let with = |name: &str, fields: &[&str]| {
        let fields: String =
            fields.iter().map(|field| format!("struct:{name} {field}\n")).collect();
        parse(&format!("tables ROWS list struct:{name}\n{fields}"))
    };
    let then = with("Row", &["a u64", "b u64"]);
    let grown = compare(&then, &with("Line", &["renamed u64", "b u64", "added text"]));
    assert_eq!(grown.unwrap()["struct:Line"], 2);
    for fields in [&["b u64", "a u64"][..], &["a u64"], &["b u64", "c u64"], &["a u64", "b text"]] {
        assert!(compare(&then, &with("Row", fields)).is_err(), "{fields:?}");
    }
}
