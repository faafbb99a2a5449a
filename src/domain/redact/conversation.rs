//! The gateway's notes, which no answer shows. They hold real values while a conversation needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Part, Redactor};
use crate::domain::conversation::{DeliveredCall, Note};
use crate::domain::json::Json;
use crate::domain::run::{LiveRun, RunEvent};

impl Redactor {
    /// The events that must follow these, for the notes of a run that has not had them applied.
    pub(super) fn notes(&mut self, run: &LiveRun, events: &[RunEvent]) -> Vec<RunEvent> {
        let (mut changed, mut has_ended) = (BTreeMap::new(), false);
        for event in events {
            match event {
                RunEvent::Noted((number, note)) => drop(changed.insert(*number, note.as_deref())),
                RunEvent::Stopped { status, .. } => has_ended = !status.is_at_cap(),
                _ => {}
            }
        }
        let (mut more, mut has_dropped) = (Vec::new(), false);
        for (number, before) in run.notes.with_content() {
            let after = changed.get(&number).copied().unwrap_or(Some(before));
            if after.is_some() && !has_ended {
                continue;
            }
            let Some(redacted) = self.note(after.unwrap_or(before)) else { continue };
            more.extend(after.map(|_| RunEvent::Noted((number, redacted.map(Arc::new)))));
            has_dropped = true;
        }
        more.extend(has_dropped.then_some(RunEvent::RealValuesDropped));
        more
    }

    /// What is left of the note, if it holds anything to redact.
    fn note(&mut self, note: &Note) -> Option<Option<Note>> {
        match note {
            // Its result may yet come, and must still be logged.
            Note::Call(call) => {
                let args = self.hide(&call.args, Part::Args)?.shown.clone();
                Some(Some(Note::Call(DeliveredCall { args, ..call.clone() })))
            }
            // A provider takes a signed turn whole or not at all.
            Note::Kept(kept) => {
                let mut texts = kept.texts().map(|text| Json::from(serde_json::Value::from(text)));
                texts.any(|text| self.hide(&text, Part::Other).is_some()).then_some(None)
            }
            Note::Session(_) | Note::Turn(_) => None,
        }
    }
}
