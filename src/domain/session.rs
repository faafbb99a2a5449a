//! Dashboard sessions, of keys and of people.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::access::KeyHash;
use super::id::{KeyId, ProjectId};
use super::time::Timestamp;

const MOST_PER_HOLDER: usize = 100;
const MOST_IN_ALL: usize = 10_000;

/// It holds no role: that is looked up for each request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub token: KeyHash,
    pub proof: KeyHash,
    /// A key or a person.
    pub holder: KeyId,
    pub project: ProjectId,
    pub started_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Session {
    pub const LIFETIME_FOR_KEYS: Duration = Duration::from_hours(7 * 24);
}

/// By the hash of their tokens.
#[derive(Default)]
pub struct Sessions(HashMap<KeyHash, Session>);

impl Sessions {
    pub fn get(&self, token: &KeyHash) -> Option<Session> {
        self.0.get(token).copied()
    }

    pub fn insert(&mut self, session: Session) {
        self.0.insert(session.token, session);
    }

    pub fn remove(&mut self, token: &KeyHash) -> Option<Session> {
        self.0.remove(token)
    }

    /// Ends a session, if one must end before `holder` has another. It is always one of whoever
    /// has most, so signing in again and again pushes out no one else.
    pub fn make_room(&mut self, holder: KeyId, now: Timestamp) -> Option<Session> {
        self.0.retain(|_, session| now < session.expires_at);
        let all = || self.0.values();
        let loser = if all().filter(|own| own.holder == holder).count() >= MOST_PER_HOLDER {
            holder
        } else if self.0.len() >= MOST_IN_ALL {
            // The project comes first, since its admin can make any number of keys.
            let project = commonest(all().map(|own| own.project))?;
            commonest(all().filter(|own| own.project == project).map(|own| own.holder))?
        } else {
            return None;
        };
        let oldest = *all().filter(|own| own.holder == loser).min_by_key(|own| own.started_at)?;
        self.remove(&oldest.token)
    }
}

fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0_usize) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::id::Id;

    fn session(number: usize, project: u128, holder: usize) -> Session {
        let token = KeyHash::of(&number.to_le_bytes());
        Session {
            token,
            proof: token,
            holder: KeyId::from_bits(holder as u128),
            project: ProjectId::from_bits(project),
            started_at: Timestamp::from_millis(number as u64),
            expires_at: Timestamp::MAX,
        }
    }

    #[test]
    fn room_is_made_at_the_cost_of_whoever_has_most() {
        let (mut all, now) = (Sessions::default(), Timestamp::default());
        (0..MOST_PER_HOLDER).for_each(|number| all.insert(session(number, 0, 0)));
        assert_eq!(all.make_room(KeyId::from_bits(1), now), None);
        assert_eq!(all.make_room(KeyId::from_bits(0), now), Some(session(0, 0, 0)));

        (MOST_PER_HOLDER..MOST_IN_ALL).for_each(|number| all.insert(session(number, 1, number)));
        all.insert(session(MOST_IN_ALL, 1, 500));
        assert_eq!(all.make_room(KeyId::from_bits(1), now), Some(session(500, 1, 500)));

        assert_eq!(all.make_room(KeyId::from_bits(1), Timestamp::MAX), None);
        assert!(all.0.is_empty());
    }
}
