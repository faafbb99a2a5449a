//! Who is signed in.
//!
//! A session has two secrets. The *token* is an HttpOnly cookie, and opens pages. The *proof* is
//! kept by the script in its origin's storage, and the API wants both. Browsers send a cookie to
//! every port of a host, and with requests that other sites make; the proof goes to neither.

use std::collections::HashMap;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::header::{COOKIE, HOST, HeaderName, ORIGIN};
use cookie::{Cookie, SameSite};
use parking_lot::RwLock;

use crate::domain::access::{Caller, KeyHash, new_secret};
use crate::domain::time::Timestamp;
use crate::engine::Party;
use crate::http::ApiError;
use crate::http::incoming::Incoming;

const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// Signing in once more than this ends the key's oldest session.
const MOST_PER_KEY: usize = 100;
const PROOF: HeaderName = HeaderName::from_static("x-checkrein-proof");

/// By the hash of their tokens. They are only in memory, so a restart ends them all.
#[derive(Default)]
pub struct Sessions(RwLock<HashMap<KeyHash, Session>>);

#[derive(Clone)]
pub(super) struct Session {
    pub caller: Caller,
    pub key_name: String,
    token: KeyHash,
    proof: KeyHash,
    expires_at: Timestamp,
}

pub(super) struct Opened {
    pub set_cookie: String,
    pub proof: String,
}

impl Session {
    pub fn open(call: &Incoming, caller: Caller, key_name: String) -> Opened {
        let ((token_text, token), (proof_text, proof)) = (new_secret(), new_secret());
        let expires_at = call.engine().now().plus(LIFETIME);
        let mut all = call.services.sessions.0.write();
        all.retain(|_, session| session.is_current(call));
        let of_key = || all.values().filter(|session| session.caller.key == caller.key);
        if of_key().count() >= MOST_PER_KEY
            && let Some(oldest) = of_key().min_by_key(|other| other.expires_at).map(|s| s.token)
        {
            all.remove(&oldest);
        }
        all.insert(token, Self { caller, key_name, token, proof, expires_at });
        Opened {
            set_cookie: set_cookie(&call.request, &token_text.0, LIFETIME),
            proof: proof_text.0,
        }
    }

    /// The one that the request's cookie names, if it has not ended.
    pub fn of(call: &Incoming) -> Option<Self> {
        let (name, all) = (cookie_name(&call.request), call.services.sessions.0.read());
        cookies(&call.request, &name)
            .filter_map(|token| all.get(&KeyHash::of(token.as_bytes())))
            .find(|session| session.is_current(call))
            .inspect(|session| call.identify(Party::of(&session.caller)))
            .cloned()
    }

    /// The same, if the request also shows that this origin's own script made it.
    pub fn proved(call: &Incoming, proof: &[u8]) -> Result<Self, ApiError> {
        Self::of(call).filter(|session| session.proof == KeyHash::of(proof)).ok_or_else(ended)
    }

    pub fn of_script(call: &Incoming) -> Result<Self, ApiError> {
        Self::proved(call, call.request.headers().get(PROOF).ok_or_else(ended)?.as_bytes())
    }

    fn is_current(&self, call: &Incoming) -> bool {
        call.engine().now() < self.expires_at && call.engine().is_still_valid(&self.caller)
    }

    /// Gives the header that takes its cookie away.
    pub fn close(self, call: &Incoming) -> String {
        call.services.sessions.0.write().remove(&self.token);
        set_cookie(&call.request, "", Duration::ZERO)
    }
}

/// For a request to the API that has no key. `None` if it does not claim to be the dashboard's.
pub fn caller_of_script(call: &Incoming) -> Option<Result<Caller, ApiError>> {
    let claims = call.request.headers().contains_key(PROOF);
    claims.then(|| Session::of_script(call).map(|session| session.caller))
}

fn ended() -> ApiError {
    ApiError::unauthorized("Signed out", "this session has ended; sign in again")
}

/// The values of the request's cookies that are called `name`.
pub(super) fn cookies(request: &HttpRequest, name: &str) -> impl Iterator<Item = String> {
    // Another program on this host may have set a cookie that is not even text.
    let lines = request.headers().get_all(COOKIE);
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let all = lines.flat_map(|line| Cookie::split_parse(line).flatten());
    all.filter(move |cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

/// It has the port in it, so that two servers on one host do not sign each other out.
fn cookie_name(request: &HttpRequest) -> String {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    match host.and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok()) {
        Some(port) => format!("checkrein_session_{port}"),
        None => "checkrein_session".into(),
    }
}

fn set_cookie(request: &HttpRequest, token: &str, lifetime: Duration) -> String {
    let origin = request.headers().get(ORIGIN);
    Cookie::build((cookie_name(request), token))
        .path("/")
        .http_only(true)
        // Not `Strict`, under which a link in a chat message would always open signed out.
        .same_site(SameSite::Lax)
        .secure(origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:")))
        .max_age(lifetime.try_into().unwrap_or_default())
        .to_string()
}
