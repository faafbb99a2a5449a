//! Which headers pass. Our key never goes to a provider, and a provider's never comes back.

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::{HttpRequest, HttpResponse};
use memchr::memmem;
use reqwest::header::HeaderMap;

use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::llm::{DROPPED_HEADERS, KEY_HEADERS, Route};
use crate::domain::spending::Subject;
use crate::engine::Whose;
use crate::http::ApiError;
use crate::http::fields::LONGEST_NAME;
use crate::http::request::incoming::Incoming;
use crate::outbound::providers::Forwarder;

pub(in crate::http) const RUN: HeaderName = HeaderName::from_static("x-checkrein-run");
/// A caller that sends our key in one of these may send a credential of its own in the usual place.
const OUR_KEY_HEADERS: [&str; 2] = ["x-checkrein-key", "x-reliant-key"];
const CLIENTS_SESSIONS: [&str; 2] = ["x-claude-code-session-id", "session-id"];
const LONGEST_CONTEXT: usize = 4096;

/// Whether a header describes one connection. `Upgrade` does too, but a tunnel passes it on.
pub(in crate::http) fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "expect")
}

/// Those that describe one connection or one encoding of the body, or that are ours.
fn ends_here(name: &str) -> bool {
    name.starts_with("x-checkrein-")
        || name.starts_with("proxy-")
        || is_hop_by_hop(name)
        || matches!(
            name,
            "upgrade"
                | "host"
                | "http2-settings"
                | "content-length"
                | "content-encoding"
                | "content-md5"
                | "content-digest"
                | "accept-encoding"
                | "cookie"
                | "set-cookie"
                | "alt-svc"
                | "strict-transport-security"
                | "x-reliant-key"
        )
}

pub(super) fn wants_websocket(request: &HttpRequest) -> bool {
    let upgrade = request.headers().get(header::UPGRADE);
    upgrade.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(in crate::http) fn head_bytes(request: &HttpRequest) -> usize {
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    request.path().len() + request.query_string().len() + headers.sum::<usize>()
}

fn without_scheme(value: &[u8]) -> &[u8] {
    match value.split_at_checked(7) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value,
    }
}

/// What a request has in the places where our key may be.
pub(in crate::http) fn keys_offered(request: &HttpRequest) -> Vec<Vec<u8>> {
    let headers = request.headers();
    if let Some(key) = OUR_KEY_HEADERS.into_iter().find_map(|name| headers.get(name)) {
        return vec![key.as_bytes().into()];
    }
    let in_headers = KEY_HEADERS.into_iter().filter_map(|name| headers.get(name));
    let in_query = form_urlencoded::parse(request.query_string().as_bytes());
    let in_query = in_query.filter(|(name, _)| name == "key").map(|(_, key)| key.as_bytes().into());
    in_headers.map(|value| without_scheme(value.as_bytes()).to_vec()).chain(in_query).collect()
}

/// A client may fill two of the usual places, one of them with something else.
pub(super) fn our_key(call: &Incoming) -> Option<Vec<u8>> {
    let mut given = keys_offered(&call.request);
    if given.len() > 1 {
        given.sort_by_key(|key| call.engine().authenticate(key).is_none());
    }
    given.into_iter().next()
}

pub(in crate::http) fn text<'a>(
    request: &'a HttpRequest,
    name: &str,
    longest: usize,
) -> Result<Option<&'a str>, ApiError> {
    let mut values = request.headers().get_all(name);
    let Some(value) = values.next() else { return Ok(None) };
    let text = str::from_utf8(value.as_bytes()).ok().filter(|_| values.all(|other| other == value));
    let wrong = || ApiError::invalid(format!("`{name}` must be one text of 1 to {longest} bytes"));
    text.filter(|text| (1..=longest).contains(&text.len())).map(Some).ok_or_else(wrong)
}

/// The subject and the run that a request's headers name.
pub(in crate::http) fn naming(request: &HttpRequest) -> Result<(Option<Subject>, Whose), ApiError> {
    let named = |name| text(request, name, LONGEST_NAME);
    let subject = named("x-checkrein-subject")?.map(Subject::from);
    if let Some(run) = named("x-checkrein-run")? {
        return Ok((subject, Whose::Run(run.parse()?)));
    } else if let Some(session) = named("x-checkrein-session")? {
        return Ok((subject, Whose::Session(session.into())));
    }
    let own = CLIENTS_SESSIONS.into_iter().find_map(|name| named(name).transpose()).transpose()?;
    Ok((subject, own.map_or(Whose::Unsaid, |id| Whose::ClientSession(id.into()))))
}

/// What rules read as `context`, for each call of the turn.
pub(super) fn context(request: &HttpRequest) -> Result<Option<Json>, ApiError> {
    let read = |text| {
        let object = Json::parse(text).ok().filter(|json| json.borrowed().is_object());
        object
            .ok_or_else(|| ApiError::invalid("`x-checkrein-context` must be a JSON object".into()))
    };
    text(request, "x-checkrein-context", LONGEST_CONTEXT)?.map(read).transpose()
}

/// Also gives whether the caller has brought a credential of its own.
pub(super) fn to_provider(call: &Incoming, our_key: &[u8], route: &mut Route) -> (HeaderMap, bool) {
    let given = call.request.headers();
    let may_bring = OUR_KEY_HEADERS.into_iter().any(|name| given.contains_key(name));
    let is_own = |value: &[u8]| {
        let key = without_scheme(value);
        may_bring && !key.is_empty() && call.engine().authenticate(key).is_none()
    };
    let of_connection = given.get_all(header::CONNECTION).filter_map(|value| value.to_str().ok());
    let of_connection =
        Vec::from_iter(of_connection.flat_map(|list| list.split(',')).map(str::trim));
    let (mut passed, mut has_credential) = (HeaderMap::with_capacity(given.len() + 2), false);
    for (name, value) in given {
        let (name, value) = (name.as_str(), value.as_bytes());
        let is_credential = KEY_HEADERS.contains(&name);
        let is_dropped = ends_here(name)
            || DROPPED_HEADERS.contains(&name)
            || of_connection.iter().any(|own| own.eq_ignore_ascii_case(name))
            || (is_credential && !is_own(value))
            || memmem::find(value, our_key).is_some();
        if let (false, Ok(name), Ok(value)) =
            (is_dropped, name.parse::<reqwest::header::HeaderName>(), value.try_into())
        {
            has_credential |= is_credential;
            passed.append(name, value);
        }
    }
    if let Some(key) = route.key.take().filter(|key| is_own(key.as_bytes())) {
        let query = std::mem::take(&mut route.query);
        route.query =
            form_urlencoded::Serializer::for_suffix(query, 0).append_pair("key", &key).finish();
        has_credential = true;
    }
    let fixed = reqwest::header::HeaderValue::from_static;
    passed.insert(reqwest::header::ACCEPT_ENCODING, fixed("identity"));
    // Under another type, a provider could read the body otherwise than we did.
    passed.insert(reqwest::header::CONTENT_TYPE, fixed("application/json"));
    (passed, has_credential)
}

/// The answer's status and headers, with no body yet.
pub(super) fn to_client(
    answer: &reqwest::Response,
    forwarder: &Forwarder,
    run: Option<RunId>,
) -> HttpResponse<()> {
    let status = StatusCode::from_u16(answer.status().as_u16()).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut head = HttpResponse::with_body(status, ());
    for (name, value) in answer.headers() {
        let (name, value) = (name.as_str(), value.as_bytes());
        let is_dropped =
            ends_here(name) || KEY_HEADERS.contains(&name) || forwarder.quotes_key(value);
        if let (false, Ok(name), Ok(value)) =
            (is_dropped, name.parse::<HeaderName>(), value.try_into())
        {
            head.headers_mut().append(name, value);
        }
    }
    if let Some(Ok(run)) = run.map(|run| HeaderValue::try_from(run.to_string())) {
        head.headers_mut().insert(RUN, run);
    }
    head
}
