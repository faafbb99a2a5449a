//! Exchanging a key for a session, and ending one.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CACHE_CONTROL, LOCATION, SET_COOKIE};
use maud::html;
use serde_json::json;

use super::frame::{Theme, brand, document, respond};
use super::session::{Opened, Session};
use super::visit::with_query;
use crate::domain::access::Oversee;
use crate::http::authorized::{authenticate, key_in_headers};
use crate::http::incoming::Incoming;
use crate::http::respond::{Answer, encode};

/// Sends a visitor to sign in, and from there back to what they asked for.
pub(super) fn redirect(call: &Incoming) -> HttpResponse {
    let location = match call.request.uri().path_and_query().map_or("/", |asked| asked.as_str()) {
        "/" => "/sign-in".into(),
        asked => with_query("/sign-in", "next", asked),
    };
    HttpResponse::SeeOther().insert_header((LOCATION, location)).finish()
}

/// Where to go after signing in. It is always a page of the dashboard.
fn destination(query: &str) -> String {
    let next = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "next");
    let is_ours = |path: &str| path.starts_with("/ui/") || path.starts_with("/?");
    next.map(|(_, path)| path.into_owned()).filter(|path| is_ours(path)).unwrap_or("/".into())
}

pub(super) async fn page(call: Incoming) -> Answer {
    let body = html! {
        body.door {
            main {
                (brand())
                // The field has no name, so that no browser can put the key in a URL.
                form.card id="sign-in" data-next=(destination(call.request.query_string())) {
                    h1 { "Sign in" }
                    label.field {
                        span { "API key" }
                        input.mono id="key" type="password" autocomplete="current-password"
                            placeholder="rel_…" required autofocus;
                    }
                    p.problem role="alert" {}
                    button.button.primary { "Sign in" }
                    noscript { p.problem { "The dashboard needs JavaScript." } }
                }
                p.hint {
                    "The first admin key is in " code { "admin.key" } " in the data folder, unless "
                    code { "CHECKREIN_ADMIN_KEY" } " set it."
                }
            }
        }
    };
    Ok(respond(StatusCode::OK, document("Sign in", Theme::of(&call.request), body)))
}

/// The key comes in a header, which no other site can make a browser send.
pub(super) async fn sign_in(call: Incoming) -> Answer {
    let caller = authenticate::<Oversee>(&call, key_in_headers(&call.request))?;
    let name = call.engine().key_names(caller, vec![caller.key]).await?.remove(&caller.key);
    if let Some(replaced) = Session::of(&call) {
        replaced.close(&call);
    }
    let Opened { set_cookie, proof } = Session::open(&call, *caller, name.unwrap_or_default());
    Ok(HttpResponse::Ok()
        .insert_header((SET_COOKIE, set_cookie))
        .insert_header((CACHE_CONTROL, "no-store"))
        .content_type("application/json")
        .body(encode(&json!({ "proof": proof }))))
}

pub(super) async fn sign_out(call: Incoming) -> Answer {
    let set_cookie = Session::of_script(&call)?.close(&call);
    Ok(HttpResponse::NoContent().insert_header((SET_COOKIE, set_cookie)).finish())
}
