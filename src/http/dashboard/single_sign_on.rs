//! A person's way to their identity provider, and back with a session.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CACHE_CONTROL, HeaderValue, LOCATION, SET_COOKIE};
use maud::html;

use super::frame::{Theme, document, respond};
use super::session::{SESSION_COOKIE, Session, cookie_name, cookies, set_cookie};
use super::sign_in::{destination, form, parameter};
use crate::domain::Error;
use crate::domain::access::new_secret;
use crate::domain::json::shorten;
use crate::engine::NewSession;
use crate::http::ApiError;
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::Answer;
use crate::outbound::oidc::{ATTEMPT_LIFETIME, Failure, Provider, Returned};

/// Ties a sign-in to the browser that began it. All of its tabs share one.
const BROWSER_COOKIE: &str = "checkrein_sign_in";

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(why) => Self::unauthorized("Not signed in", &why),
            Failure::Unavailable(why) => Self::new(StatusCode::BAD_GATEWAY, "provider_error", why),
        }
    }
}

fn provider(call: &Incoming) -> Result<&Provider, Error> {
    let provider = call.services.outbound.oidc.as_deref();
    provider.ok_or_else(|| Error::not_found("page", call.request.path()))
}

fn browsers(call: &Incoming) -> Vec<String> {
    cookies(&call.request, &cookie_name(&call.request, BROWSER_COOKIE)).take(8).collect()
}

pub(super) async fn start(call: Incoming) -> Answer {
    let fresh = new_secret().0.0;
    let looks_ours = |own: &String| {
        own.len() == fresh.len()
            && own.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let (browser, next) =
        (browsers(&call).into_iter().find(looks_ours).unwrap_or(fresh), destination(&call));
    Ok(match provider(&call)?.begin(&browser, &next).await {
        Ok(url) => HttpResponse::SeeOther()
            .insert_header((LOCATION, url))
            .insert_header((CACHE_CONTROL, "no-store"))
            .insert_header((
                SET_COOKIE,
                set_cookie(&call, BROWSER_COOKIE, &browser, ATTEMPT_LIFETIME),
            ))
            .finish(),
        Err(failure) => form(&call, &next, Some(failure.into())),
    })
}

pub(super) async fn callback(call: Incoming) -> Answer {
    let (provider, state) = (provider(&call)?, parameter(&call, "state").unwrap_or_default());
    let mut returned = match provider.resume(&browsers(&call), &state) {
        Ok(returned) => returned,
        Err(failure) => return Ok(form(&call, "/", Some(failure.into()))),
    };
    let NewSession { token, proof, lifetime } = match sign_in(&call, provider, &returned).await {
        Ok(session) => session,
        Err(error) => {
            tracing::debug!(why = ?error.message, "a sign-in was refused");
            return Ok(form(&call, &returned.next, Some(error)));
        }
    };
    returned.keep_used();
    // The script keeps the proof and goes on. No other origin can read this page.
    let body = html! { body id="signed-in" data-proof=(proof.0) data-next=(returned.next) {} };
    let mut page = respond(StatusCode::OK, document("Signing in", Theme::of(&call.request), body));
    let cookie = HeaderValue::try_from(set_cookie(&call, SESSION_COOKIE, &token.0, lifetime));
    page.headers_mut().insert(SET_COOKIE, cookie.expect("our cookies are ASCII"));
    Ok(page)
}

async fn sign_in(
    call: &Incoming,
    provider: &Provider,
    returned: &Returned<'_>,
) -> Result<NewSession, ApiError> {
    let Some(code) = parameter(call, "code") else {
        let error = parameter(call, "error").unwrap_or("no code".into());
        let why = format!("the identity provider did not sign you in: `{}`", shorten(&error, 60));
        return Err(Failure::Refused(why).into());
    };
    let claims = provider.claims(returned, &code).await?;
    Ok(call.engine().sign_in_person(claims, Session::of(call)).await?)
}
