//! The sign-in page, exchanging a key for a session, changing project and signing out.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CACHE_CONTROL, LOCATION, SET_COOKIE};
use maud::html;
use serde_json::json;

use super::frame::{Theme, brand, document, respond};
use super::parts::text::message;
use super::session::{SESSION_COOKIE, Session, set_cookie};
use super::visit::with_query;
use crate::domain::access::Oversee;
use crate::engine::NewSession;
use crate::http::ApiError;
use crate::http::request::authorized::{authenticate, key_in_headers};
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::{Answer, encode};

/// It travels to the identity provider and back in a URL.
const LONGEST_DESTINATION: usize = 1000;

/// Sends a visitor to sign in, and from there back to what they asked for.
pub(super) fn redirect(call: &Incoming) -> HttpResponse {
    let location = match call.request.uri().path_and_query().map_or("/", |asked| asked.as_str()) {
        "/" => "/sign-in".into(),
        asked => with_query("/sign-in", "next", asked),
    };
    HttpResponse::SeeOther().insert_header((LOCATION, location)).finish()
}

pub(super) fn parameter(call: &Incoming, name: &str) -> Option<String> {
    let mut all = form_urlencoded::parse(call.request.query_string().as_bytes());
    all.find(|(given, _)| given == name).map(|(_, value)| value.into_owned())
}

/// Where to go after signing in. It is always a page of the dashboard.
pub(super) fn destination(call: &Incoming) -> String {
    let is_ours = |path: &String| path.starts_with("/ui/") || path.starts_with("/?");
    let next = parameter(call, "next").filter(|path| path.len() <= LONGEST_DESTINATION);
    next.filter(is_ours).unwrap_or("/".into())
}

pub(super) async fn page(call: Incoming) -> Answer {
    Ok(form(&call, &destination(&call), None))
}

/// `failure` is why a person's sign-in did not work.
pub(super) fn form(call: &Incoming, next: &str, failure: Option<ApiError>) -> HttpResponse {
    let provider = call.services.outbound.oidc.as_ref();
    let body = html! {
        body.door {
            main {
                (brand())
                // The field has no name, so that no browser can put the key in a URL.
                form.card id="sign-in" data-next=(next) {
                    h1 { "Sign in" }
                    @if let Some(provider) = provider {
                        @if let Some(failure) = &failure {
                            p.notice.bad role="alert" { span { (message(&failure.message)) } }
                        }
                        // At the public URL, since that is where its cookie must come back to.
                        @let start = with_query("/sign-in/start", "next", next);
                        a.button.primary href={ (provider.public_url) (start) } autofocus {
                            "Continue with " (provider.host())
                        }
                    }
                    label.field {
                        span { "API key" }
                        input.mono id="key" type="password" autocomplete="current-password"
                            placeholder="rel_…" required autofocus[provider.is_none()];
                    }
                    p.problem role="alert" {}
                    button.button.primary[provider.is_none()] { "Sign in" }
                    noscript { p.problem { "The dashboard needs JavaScript." } }
                }
                @if provider.is_none() {
                    p.hint {
                        "The first admin key is in " code { "admin.key" } " in the data folder, "
                        "unless " code { "CHECKREIN_ADMIN_KEY" } " set it."
                    }
                }
            }
        }
    };
    let status = failure.map_or(StatusCode::OK, |failure| failure.status);
    respond(status, document("Sign in", Theme::of(&call.request), body))
}

/// The key comes in a header, which no other site can make a browser send.
pub(super) async fn sign_in(call: Incoming) -> Answer {
    let replaced = Session::of(&call);
    let caller = authenticate::<Oversee>(&call, key_in_headers(&call.request))?;
    Ok(opened(&call, call.engine().sign_in_with_key(caller, replaced).await?))
}

pub(super) async fn switch_project(call: Incoming) -> Answer {
    let (session, project) = (Session::of_script(&call)?, call.id("project")?);
    Ok(opened(&call, call.engine().switch_project(session, project).await?))
}

fn opened(call: &Incoming, NewSession { token, proof, lifetime }: NewSession) -> HttpResponse {
    HttpResponse::Ok()
        .insert_header((SET_COOKIE, set_cookie(call, SESSION_COOKIE, &token.0, lifetime)))
        .insert_header((CACHE_CONTROL, "no-store"))
        .content_type("application/json")
        .body(encode(&json!({ "proof": proof.0 })))
}

pub(super) async fn sign_out(call: Incoming) -> Answer {
    call.engine().sign_out(Session::of_script(&call)?).await?;
    let removal = set_cookie(&call, SESSION_COOKIE, "", Duration::ZERO);
    Ok(HttpResponse::NoContent().insert_header((SET_COOKIE, removal)).finish())
}
