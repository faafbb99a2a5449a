//! Sign-ins that have begun and not finished.
//!
//! The server keeps nothing for one until the browser comes back, so strangers can begin any
//! number. All that it needs is in `state`, which is signed together with a cookie of the browser.
//! The key is new at each start, so what was used before a restart cannot be used after it.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

use crate::domain::access::new_secret;
use crate::domain::agent::Secret;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::time::Timestamp;
use crate::outbound::signing::mac;

pub const LIFETIME: Duration = Duration::from_mins(10);
/// Past this the oldest is forgotten, and only the provider refuses its code a second time.
const MOST_USED: usize = 100_000;

pub(super) struct Attempts {
    key: Secret,
    used: Mutex<BTreeSet<(Timestamp, Fingerprint)>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Attempt {
    pub state: String,
    pub nonce: String,
    /// For PKCE.
    pub verifier: String,
}

/// An attempt whose browser has come back. It stays used only if it is kept, so that those who get
/// no session leave nothing behind.
pub struct Returned<'a> {
    pub(super) attempt: Attempt,
    /// The page that was asked for.
    pub next: String,
    attempts: &'a Attempts,
    entry: Option<(Timestamp, Fingerprint)>,
}

impl Returned<'_> {
    pub fn keep_used(&mut self) {
        self.entry = None;
    }
}

impl Drop for Returned<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.entry {
            self.attempts.used.lock().remove(&entry);
        }
    }
}

impl Attempts {
    pub fn new() -> Self {
        Self { key: new_secret().0, used: Mutex::default() }
    }

    fn mac(&self, purpose: &str, browser: &str, body: &str) -> Hmac<Sha256> {
        let browser = fingerprint(&[purpose.as_bytes(), browser.as_bytes()]);
        mac(self.key.0.as_bytes()).chain_update(browser).chain_update(body)
    }

    fn attempt(&self, browser: &str, body: &str) -> Attempt {
        let derive =
            |purpose| BASE64.encode(self.mac(purpose, browser, body).finalize().into_bytes());
        let state = format!("{body}.{}", derive("state"));
        Attempt { state, nonce: derive("nonce"), verifier: derive("verifier") }
    }

    pub fn begin(&self, browser: &str, next: &str, now: Timestamp) -> Attempt {
        let (expires, random) = (now.plus(LIFETIME).millis(), fastrand::u128(..));
        self.attempt(browser, &BASE64.encode(format!("{expires} {random} {next}")))
    }

    /// `browsers` are the values of the cookie. Gives why not, for the person.
    pub fn resume(
        &self,
        browsers: &[String],
        state: &str,
        now: Timestamp,
    ) -> Result<Returned<'_>, &'static str> {
        let read = || {
            let (body, signature) = state.split_once('.')?;
            let signature = BASE64.decode(signature).ok()?;
            let signed =
                |own: &&String| self.mac("state", own, body).verify_slice(&signature).is_ok();
            let browser = browsers.iter().find(signed)?;
            let text = String::from_utf8(BASE64.decode(body).ok()?).ok()?;
            let (expires, rest) = text.split_once(' ')?;
            let entry =
                (Timestamp::from_millis(expires.parse().ok()?), fingerprint(&[body.as_bytes()]));
            Some((self.attempt(browser, body), rest.split_once(' ')?.1.to_owned(), entry))
        };
        let (attempt, next, entry) = read()
            .ok_or("this sign-in was not begun in this browser, or has lapsed; begin it again")?;
        if entry.0 <= now {
            return Err("this sign-in has expired; begin it again");
        }
        let mut used = self.used.lock();
        if used.contains(&entry) {
            return Err("this sign-in has already been used; begin another");
        }
        while used.first().is_some_and(|(expires, _)| *expires <= now) || used.len() >= MOST_USED {
            used.pop_first();
        }
        used.insert(entry);
        Ok(Returned { attempt, next, attempts: self, entry: Some(entry) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_works_once_in_its_own_browser_and_in_time() {
        let (attempts, now, mine) = (Attempts::new(), Timestamp::default(), ["mine".to_owned()]);
        let begun = attempts.begin("mine", "/ui/runs?q=a b", now);
        let refusal = |browsers: &[String], state: &str, now| {
            attempts.resume(browsers, state, now).err().unwrap_or_default()
        };
        assert!(refusal(&["theirs".into()], &begun.state, now).contains("this browser"));
        assert!(refusal(&[], &begun.state, now).contains("this browser"));
        assert!(refusal(&mine, &begun.state, now.plus(LIFETIME)).contains("expired"));
        assert!(Attempts::new().resume(&mine, &begun.state, now).is_err());
        for at in 0..begun.state.len() {
            let mut changed = begun.state.clone();
            changed.replace_range(at..=at, if &begun.state[at..=at] == "A" { "B" } else { "A" });
            assert!(refusal(&mine, &changed, now).contains("this browser"), "{changed}");
        }
        let mut returned = attempts.resume(&mine, &begun.state, now).unwrap();
        assert_eq!((&returned.attempt, returned.next.as_str()), (&begun, "/ui/runs?q=a b"));
        returned.keep_used();
        drop(returned);
        assert!(refusal(&mine, &begun.state, now).contains("already been used"));
    }

    #[test]
    fn attempts_that_get_no_session_leave_nothing_behind() {
        let (attempts, now) = (Attempts::new(), Timestamp::default());
        let first = attempts.begin("mine", "/", now);
        for _ in 0..100 {
            let state = attempts.begin("theirs", "/", now).state;
            assert!(attempts.resume(&["theirs".into()], &state, now).is_ok());
        }
        assert!(attempts.used.lock().is_empty());
        assert!(attempts.resume(&["mine".into()], &first.state, now).is_ok());
    }
}
