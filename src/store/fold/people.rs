//! Folding people, their sessions and the audit log.

use super::Round;
use crate::domain::access::KeyHash;
use crate::domain::access::RUN_KEY;
use crate::domain::audit::Action;
use crate::domain::audit::{Act, AuditEntry};
use crate::domain::id::KeyId;
use crate::domain::people::{Identity, Person};
use crate::domain::session::Session;
use crate::store::index::note_time;
use crate::store::people::tags_of;
use crate::store::tables::{AUDIT, AUDIT_TIMES, KEYS, Key, PEOPLE, Rows, SESSIONS};
use crate::store::{Error, codec};

fn session_key(token: &KeyHash) -> Key {
    Key(codec::encode(token))
}

impl Round<'_> {
    pub(super) fn save_person(&mut self, person: &Person) -> Result<(), Error> {
        self.position.ordinals.observe(person.identity.id);
        self.writer.put(PEOPLE, &Key::of(person.identity.id), person)
    }

    pub(super) fn start_session(&mut self, session: &Session) -> Result<(), Error> {
        let key = session_key(&session.token);
        self.writer.put(SESSIONS, &key, session)?;
        self.forget_at(session.expires_at, SESSIONS, &key)
    }

    pub(super) fn end_session(&mut self, token: &KeyHash) -> Result<(), Error> {
        self.writer.delete(SESSIONS, &session_key(token))
    }

    /// A backup cannot know who signed out after it was taken.
    pub(super) fn end_all_sessions(&mut self) -> Result<(), Error> {
        self.writer.delete_all(SESSIONS, Key::EMPTY)
    }

    pub(super) fn audit(&mut self, act: Act) -> Result<(), Error> {
        // Its record takes the subject's name off its keys.
        if act.action == Action::SubjectErased {
            self.owe_wipe();
        }
        let last = self.writer.scan(AUDIT, Key::EMPTY.prefix())?.next_back().transpose()?;
        let ordinal = last.map_or(0, |(key, _)| key.last_number() + 1);
        let entry = AuditEntry { at: self.now, author: self.author(act.by)?, act };
        self.tags.change(&self.writer, ordinal, &[], &tags_of(&entry))?;
        note_time(&mut self.writer, AUDIT_TIMES, ordinal, entry.at)?;
        self.writer.put(AUDIT, &Key::number(ordinal), &entry)
    }

    fn author(&self, id: KeyId) -> Result<Identity, Error> {
        if let Some(person) = self.writer.get(PEOPLE, &Key::of(id))? {
            return Ok(Identity { groups: Vec::new(), ..person.identity });
        }
        // A key for one run is deleted with no trace.
        let key = self.writer.get(KEYS, &Key::of(id))?;
        Ok(Identity::bare(id, key.as_ref().map_or(RUN_KEY, |key| key.lasting_name()).into()))
    }
}
