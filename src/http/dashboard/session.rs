//! Who is signed in.
//!
//! A session has two secrets. The *token* is an HttpOnly cookie, and opens pages. The *proof* is
//! kept by the script in its origin's storage, and the API wants both. Browsers send a cookie to
//! every port of a host, and with requests that other sites make; the proof goes to neither.

use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::{COOKIE, HOST, HeaderName, ORIGIN};
use cookie::{Cookie, SameSite};

use crate::domain::access::Caller;
use crate::engine::{Party, SignedIn};
use crate::http::ApiError;
use crate::http::request::incoming::Incoming;

pub(super) const SESSION_COOKIE: &str = "checkrein_session";
const PROOF: HeaderName = HeaderName::from_static("x-checkrein-proof");
/// The name of the session for which the page was made. Tabs share the cookie and the proof.
const NAME: HeaderName = HeaderName::from_static("x-checkrein-session");

/// Finds a request's session.
pub(super) struct Session;

impl Session {
    /// The one that the request's cookie names, if it has not ended.
    pub fn of(call: &Incoming) -> Option<SignedIn> {
        cookies(&call.request, &cookie_name(&call.request, SESSION_COOKIE))
            .find_map(|token| call.engine().session(token.as_bytes()))
            .inspect(|session| call.identify(Party::of(&session.caller)))
    }

    /// The same, if the request also shows that this origin's own script made it.
    pub fn proved(call: &Incoming, proof: &[u8]) -> Result<SignedIn, ApiError> {
        Self::of(call).filter(|session| session.has_proof(proof)).ok_or_else(ended)
    }

    pub fn of_script(call: &Incoming) -> Result<SignedIn, ApiError> {
        let headers = call.request.headers();
        let session = Self::proved(call, headers.get(PROOF).ok_or_else(ended)?.as_bytes())?;
        if headers.get(NAME).is_some_and(|name| *name != Self::name(&session.caller)) {
            let why = "another tab has signed in as someone else or to another project, so this \
                was not done; load this page again";
            return Err(ApiError::new(StatusCode::CONFLICT, "session_changed", why.into()));
        }
        Ok(session)
    }

    /// It is no secret, and stays the same if its holder signs in to the project again.
    pub fn name(caller: &Caller) -> String {
        format!("{}.{}", caller.project, caller.key)
    }
}

/// For a request to the API that has no key. `None` if it does not claim to be the dashboard's.
pub fn caller_of_script(call: &Incoming) -> Option<Result<Caller, ApiError>> {
    proof_of(&call.request).map(|_| Session::of_script(call).map(|session| session.caller))
}

pub fn proof_of(request: &HttpRequest) -> Option<&[u8]> {
    request.headers().get(PROOF).map(|proof| proof.as_bytes())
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
pub(super) fn cookie_name(request: &HttpRequest, stem: &str) -> String {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    match host.and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok()) {
        Some(port) => format!("{stem}_{port}"),
        None => stem.into(),
    }
}

/// The value of a `Set-Cookie` header.
pub(super) fn set_cookie(call: &Incoming, stem: &str, value: &str, lifetime: Duration) -> String {
    // A browser that follows a link sends no origin, and only a person's sign-in comes that way.
    let of_provider = call.services.outbound.oidc.as_ref().map(|own| own.public_url.as_bytes());
    let origin = call.request.headers().get(ORIGIN).map(|own| own.as_bytes()).or(of_provider);
    Cookie::build((cookie_name(&call.request, stem), value))
        .path("/")
        .http_only(true)
        // Not `Strict`, under which a link in a chat message would always open signed out.
        .same_site(SameSite::Lax)
        .secure(origin.is_some_and(|origin| origin.starts_with(b"https:")))
        .max_age(lifetime.try_into().unwrap_or_default())
        .to_string()
}
