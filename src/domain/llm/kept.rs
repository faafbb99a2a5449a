//! Turns that the client did not see as the model wrote them.
//!
//! Providers sign reasoning over all that came before it, and want a result for every call. So in
//! each later request, the client's copy of such a turn gives way to the one that the model knows.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::edit::{array, edit, reread, set};
use super::fields::get;
use super::{Api, Request, Wire};
use crate::domain::record::Fingerprint;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub(super) api: Api,
    /// The keys of what the client got, the exact one first.
    pub(super) keys: Vec<Fingerprint>,
    /// Whether what the client got had reasoning in it.
    pub(super) has_reasoning: bool,
    /// Each try, with the results that led to the next.
    pub(super) entries: Vec<String>,
    /// The results of the last try's refused calls, each with its place among that try's calls.
    pub(super) results: Vec<(u64, String)>,
    /// Tells the model of arguments that a person changed. It follows the results.
    pub(super) edits: Option<String>,
    /// What the client was told, if it got no call. The client then adds no results of its own.
    pub(super) note: Option<String>,
    /// The provider's id for the last try. The client may know the turn by the first's.
    pub(super) id: Option<String>,
}

impl Kept {
    /// Its rough size, in memory and in a request.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.keys) + self.texts().map(str::len).sum::<usize>()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let results = self.results.iter().map(|(_, result)| result);
        self.entries.iter().chain(results).chain(&self.edits).chain(&self.note).map(String::as_str)
    }
}

/// A kept turn, and the entries of a request that it takes the place of.
pub(super) struct Restored {
    pub entries: Range<usize>,
    pub kept: Kept,
}

/// The kept turns that a request holds or continues, in the order of its conversation.
pub(super) fn find<'a>(request: &Request, all: impl Iterator<Item = &'a Kept>) -> Vec<Restored> {
    let all = Vec::from_iter(all.filter(|kept| kept.api == request.api));
    if all.is_empty() {
        return Vec::new();
    }
    let answers = &request.conversation.answers;
    // A key that two answers have tells neither.
    let mut places: HashMap<Fingerprint, Option<usize>> = HashMap::default();
    for (at, answer) in answers.iter().enumerate() {
        for key in &answer.keys {
            let place = places.entry(*key).or_insert(Some(at));
            *place = place.filter(|place| *place == at);
        }
    }
    // An exact match beats a loose one, and a later turn an earlier one.
    let mut chosen: Vec<Option<(bool, &Kept)>> = vec![None; answers.len()];
    for &kept in &all {
        let mut keys = kept.keys.iter().enumerate();
        if let Some((rank, at)) = keys.find_map(|(rank, key)| Some((rank, (*places.get(key)?)?)))
            && chosen[at].is_none_or(|(was_exact, _)| rank == 0 || !was_exact)
        {
            chosen[at] = Some((rank == 0, kept));
        }
    }
    // The provider has the entries of a stored turn already.
    let stored =
        request.previous.and_then(|id| all.into_iter().rfind(|kept| kept.keys.contains(&id)));
    let stored = stored
        .map(|kept| Restored { entries: 0..0, kept: Kept { entries: Vec::new(), ..kept.clone() } });
    let held = answers.iter().zip(chosen).filter_map(|(answer, chosen)| {
        let mut kept = chosen?.1.clone();
        if kept.has_reasoning && !answer.has_reasoning {
            let wire = request.api.wire();
            kept.entries.iter_mut().for_each(|entry| *entry = wire.without_reasoning(entry));
        }
        Some(Restored { entries: answer.entries.clone(), kept })
    });
    stored.into_iter().chain(held).collect()
}

/// A request's entries from `from` on, as the provider must see them.
pub(super) fn restore<'a>(
    request: &'a Request,
    restored: &'a [Restored],
    from: usize,
) -> Vec<Cow<'a, str>> {
    let (wire, own) = (request.api.wire(), &request.conversation);
    let (mut entries, mut next) = (Vec::new(), from);
    for Restored { entries: replaced, kept } in restored {
        if replaced.start < next {
            continue;
        }
        entries.extend((next..replaced.start).map(|at| own.entry(at)));
        entries.extend(kept.entries.iter().map(|entry| Cow::from(&**entry)));
        next = replaced.end;
        if kept.results.is_empty() && kept.edits.is_none() {
            continue;
        }
        let has_results = kept.note.is_none()
            && next < own.entries.len()
            && own.answers.iter().all(|answer| answer.entries.start != next);
        match has_results.then(|| merged(wire, &own.entry(next), kept)).flatten() {
            Some(merged) => {
                entries.push(merged.into());
                next += 1;
            }
            None => {
                let results = kept.results.iter().map(|(_, result)| result.clone());
                entries.extend(results_entries(wire, results.collect()).into_iter().map(Cow::from));
            }
        }
        entries.extend(kept.note.as_ref().map(|note| wire.assistant_entry(note).into()));
    }
    entries.extend((next..own.entries.len()).map(|at| own.entry(at)));
    entries
}

/// The client's entry of results with ours among them, where an API wants them all in one.
fn merged(wire: &dyn Wire, entry: &str, kept: &Kept) -> Option<String> {
    let (member, entry) = (wire.results_member()?, reread(entry));
    let own = get(entry, member).filter(|parts| parts.is_array())?;
    let mut parts = Vec::from_iter(own.elements().map(|part| Cow::from(part.text())));
    for (place, result) in &kept.results {
        parts.insert((*place as usize).min(parts.len()), result.into());
    }
    parts.extend(kept.edits.as_ref().map(|edits| wire.text_part(edits).into()));
    Some(edit(entry, &[set(member, array(parts))]))
}

pub(super) fn results_entries(wire: &dyn Wire, results: Vec<String>) -> Vec<String> {
    match wire.results_member() {
        Some(member) if !results.is_empty() => {
            vec![format!(r#"{{"role":"user","{member}":{}}}"#, array(results))]
        }
        _ => results,
    }
}
