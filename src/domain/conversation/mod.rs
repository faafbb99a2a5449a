//! What a run remembers of the LLM calls that the gateway passes on for it.
//!
//! A client sends its whole conversation with every request. These notes tell which part of it is
//! new, which results answer calls that we delivered, and which turns the client was not shown.

mod settings;
mod title;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::settings::{GatewayEdit, GatewayLists, GatewaySettings};
pub use self::title::title;
use super::id::{ApprovalId, Id, KeyId};
use super::json::Json;
use super::json::raw::{Object, Raw};
use super::llm::{Earlier, Kept, Measured, Sureness};
use super::record::{Fingerprint, fingerprint};

/// Of each kind of note in one run. The oldest gives way to a new one.
pub const MOST_NOTES: usize = 2048;

/// Something that leads to a run, such as an answer or a session's name, as one speaker knows it.
pub type Digest = Fingerprint;

/// A digest in a request.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub digest: Digest,
    /// How many users' messages and tool results come before its answer.
    pub after: usize,
    pub sureness: Sureness,
}

impl From<Digest> for Lead {
    /// For an id or a name.
    fn from(digest: Digest) -> Self {
        Self { digest, after: 0, sureness: Sureness::Unique }
    }
}

/// A key and a subject. No digest of one speaker's is another's.
#[derive(Clone, Copy, Debug)]
pub struct Speaker(Fingerprint);

impl Speaker {
    pub fn new(key: KeyId, subject: Option<&str>) -> Self {
        Self(fingerprint(&[&key.ordinal().to_le_bytes(), subject.unwrap_or_default().as_bytes()]))
    }

    pub fn digest(self, key: &Fingerprint) -> Digest {
        fingerprint(&[&self.0, key])
    }

    pub fn lead(self, Earlier { key, after, sureness }: Earlier) -> Lead {
        Lead { digest: self.digest(&key), after, sureness }
    }

    pub fn session(self, name: &str) -> Digest {
        fingerprint(&[&self.0, b"session", name.as_bytes()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The name by which the client asks for this run.
    Session(Digest),
    Turn(TurnNote),
    Call(DeliveredCall),
    Kept(Box<Kept>),
}

/// One request, and what it was answered with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnNote {
    /// The key of its history, all of which has been logged.
    pub request: Fingerprint,
    /// Of its answer, and of the ids in that. Empty until it has one.
    pub digests: Vec<Digest>,
    pub measured: Option<Measured>,
    /// The tokens that the client was told of, until it logs the same turn through an SDK.
    pub unreported_tokens: u64,
    /// As the request named it.
    #[serde(default)]
    pub model: String,
}

/// A tool call that the client was given, until its result is logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveredCall {
    /// What its result names it by.
    pub key: Fingerprint,
    pub tool_name: String,
    pub args: Json,
    pub approval: Option<ApprovalId>,
    /// The number of its turn's note.
    pub turn: u64,
    pub agent_version: u64,
    /// Whether a client has guarded it too, and has yet to log it: by the same name, and by another.
    pub guarded_again: [bool; 2],
    /// Its result is logged, and a client that guarded it may still send that too.
    pub is_logged: bool,
}

/// The arguments as the model may have written them, if Claude Code fills in a default for this tool.
/// A schema's own defaults will not do: a client could declare one that no rule has seen.
pub fn before_host_default(tool_name: &str, args: &Json) -> Option<Json> {
    let is_filled = tool_name == "Edit" && Raw::of(args).get("replace_all").source() == "false";
    is_filled.then(|| Object::without(Raw::of(args), &["replace_all"]).to_json())
}

/// A note by its number, or `None` if it is dropped.
pub type NoteChange = (u64, Option<Arc<Note>>);

const TURNS: usize = 1;
const CALLS: usize = 2;
const KEPT: usize = 3;

impl Note {
    /// Those by which a request finds the run.
    pub fn digests(&self) -> &[Digest] {
        match self {
            Self::Session(name) => std::slice::from_ref(name),
            Self::Turn(turn) => &turn.digests,
            Self::Call(_) | Self::Kept(_) => &[],
        }
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let more = match self {
            Self::Session(_) => 0,
            Self::Turn(turn) => size_of_val(&*turn.digests),
            Self::Call(call) => call.tool_name.len() + call.args.text().len(),
            Self::Kept(kept) => kept.bytes(),
        };
        size_of::<Self>() + 48 + more
    }

    /// The notes that may be large are made only when an answer is delivered.
    pub fn is_part_of_new_answer(&self) -> bool {
        match self {
            Self::Session(_) | Self::Turn(_) => false,
            Self::Call(call) => !call.guarded_again.contains(&true),
            Self::Kept(_) => true,
        }
    }

    fn kind(&self) -> usize {
        match self {
            Self::Session(_) => 0,
            Self::Turn(_) => TURNS,
            Self::Call(_) => CALLS,
            Self::Kept(_) => KEPT,
        }
    }
}

/// A run's notes. Most runs have none, and hold no room for any.
#[derive(Debug, Default)]
pub struct Notes(Option<Box<ByKind>>);

#[derive(Debug, Default)]
struct ByKind {
    all: [BTreeMap<u64, Arc<Note>>; 4],
    bytes: usize,
}

impl Notes {
    pub fn apply(&mut self, (number, note): &NoteChange) {
        let ByKind { all, bytes } = &mut **self.0.get_or_insert_default();
        let old = all.iter_mut().find_map(|of_kind| of_kind.remove(number));
        *bytes -= old.map_or(0, |old| old.weight());
        if let Some(note) = note {
            *bytes += note.weight();
            all[note.kind()].insert(*number, note.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes() == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |own| own.bytes)
    }

    pub fn next_number(&self) -> u64 {
        let lasts = self.0.iter().flat_map(|own| &own.all).filter_map(BTreeMap::last_key_value);
        lasts.map(|(last, _)| last + 1).max().unwrap_or(0)
    }

    fn of_kind(&self, kind: usize) -> impl DoubleEndedIterator<Item = (u64, &Note)> {
        self.0.iter().flat_map(move |own| &own.all[kind]).map(|(number, note)| (*number, &**note))
    }

    /// Newest first.
    pub fn turns(&self) -> impl Iterator<Item = (u64, &TurnNote)> {
        self.of_kind(TURNS).rev().filter_map(|(number, note)| match note {
            Note::Turn(turn) => Some((number, turn)),
            _ => None,
        })
    }

    /// Oldest first.
    pub fn calls(&self) -> impl Iterator<Item = (u64, &DeliveredCall)> {
        self.of_kind(CALLS).filter_map(|(number, note)| match note {
            Note::Call(call) => Some((number, call)),
            _ => None,
        })
    }

    /// Oldest first.
    pub fn kept(&self) -> impl Iterator<Item = &Kept> {
        self.of_kind(KEPT).filter_map(|(_, note)| match note {
            Note::Kept(kept) => Some(&**kept),
            _ => None,
        })
    }

    /// Those that hold what a model wrote.
    pub fn with_content(&self) -> impl Iterator<Item = (u64, &Note)> {
        self.of_kind(CALLS).chain(self.of_kind(KEPT))
    }

    /// Adds notes from the next number on, and drops the oldest that leave no room for them.
    pub fn adding(&self, new: Vec<Note>, most_bytes: usize) -> Vec<NoteChange> {
        let mut bytes = self.bytes() + new.iter().map(Note::weight).sum::<usize>();
        let mut changes = Vec::new();
        for kind in [CALLS, KEPT, TURNS] {
            let mut count = self.0.as_ref().map_or(0, |own| own.all[kind].len())
                + new.iter().filter(|note| note.kind() == kind).count();
            for (number, old) in self.of_kind(kind) {
                if count <= MOST_NOTES && (bytes <= most_bytes || kind == TURNS) {
                    break;
                }
                (count, bytes) = (count - 1, bytes - old.weight());
                changes.push((number, None));
            }
        }
        let numbered = (self.next_number()..).zip(new);
        changes.extend(numbered.map(|(number, note)| (number, Some(Arc::new(note)))));
        changes
    }

    /// The first of `leads` that is of one of its turns, and that turn.
    pub fn turn_of(&self, leads: &[Lead]) -> Option<(Lead, u64, &TurnNote)> {
        leads.iter().find_map(|lead| {
            let (number, turn) =
                self.turns().find(|(_, turn)| turn.digests.contains(&lead.digest))?;
            Some((*lead, number, turn))
        })
    }

    /// The delivered call that a result answers. Ids may repeat, so the turn before it comes first.
    pub fn call_of(&self, key: Fingerprint, turn: Option<u64>) -> Option<(u64, &DeliveredCall)> {
        let open = self.calls().filter(|(_, call)| !call.is_logged && call.key == key);
        open.min_by_key(|(_, call)| (Some(call.turn) != turn, Reverse(call.turn)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_stay_within_their_bounds_and_keep_the_session() {
        let (mut notes, mut random) = (Notes::default(), fastrand::Rng::with_seed(1));
        notes.apply(&(0, Some(Note::Session([1; 16]).into())));
        let most_bytes = 1 << 20;
        for turn in 0..2 * MOST_NOTES as u64 {
            let call = DeliveredCall {
                key: [0; 16],
                tool_name: "x".repeat(random.usize(..4_000)),
                args: Json::empty_object(),
                approval: None,
                turn,
                agent_version: 1,
                guarded_again: [false; 2],
                is_logged: false,
            };
            let new = vec![Note::Turn(TurnNote::default()), Note::Call(call)];
            notes.adding(new, most_bytes).iter().for_each(|change| notes.apply(change));
            assert!(notes.bytes() <= most_bytes);
            assert_eq!(notes.call_of([0; 16], None).unwrap().1.turn, turn);
        }
        let weights = (0..4).flat_map(|kind| notes.of_kind(kind)).map(|(_, note)| note.weight());
        assert_eq!(notes.bytes(), weights.sum::<usize>());
        assert_eq!((notes.of_kind(0).count(), notes.turns().count()), (1, MOST_NOTES));
    }
}
