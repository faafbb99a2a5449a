//! The style sheet, the script and the icon, which are part of the binary.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};

use crate::domain::Error;
use crate::domain::record::fingerprint;
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::Answer;

macro_rules! assets {
    ($($media:literal: $($name:literal),*;)*) => {
        &[$($(($name, $media, include_str!(concat!("assets/", $name)))),*),*]
    };
}

const ALL: &[(&str, &str, &str)] = assets! {
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "main.js", "agent.js", "api.js", "arming.js", "caps.js", "checking.js", "dom.js",
        "editor.js", "example.js", "fields.js", "forms.js", "json.js", "keyboard.js", "live.js",
        "messages.js", "navigation.js", "problems.js", "replay.js", "suggest.js", "time.js",
        "tools.js";
};

/// Changes whenever an asset does, so that browsers may cache them for ever.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    hex::encode(&fingerprint(&Vec::from_iter(ALL.iter().map(|(.., text)| text.as_bytes())))[..6])
});

pub(super) fn path(name: &str) -> String {
    format!("/ui/assets/{}/{name}", *VERSION)
}

pub(super) async fn serve(call: Incoming) -> Answer {
    let asked = call.segment("file").unwrap_or_default();
    let found = ALL.iter().find(|(name, ..)| *name == asked);
    let (_, media, text) = found.ok_or_else(|| Error::not_found("file", asked))?;
    let is_current = call.segment("version") == Some(&VERSION);
    let caching = if is_current { "max-age=31536000, immutable" } else { "no-store" };
    Ok(HttpResponse::Ok()
        .content_type(*media)
        .insert_header((CACHE_CONTROL, caching))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(*text))
}
