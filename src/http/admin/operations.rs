//! For whoever runs the server: health, metrics and the backup.

use std::io::{self, BufWriter, Write};

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::mpsc;
use utoipa::ToSchema;

use super::metrics;
use crate::domain::access::Operate;
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::openapi::{self, kind};
use crate::http::request::authorized::Authorized;
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::{self, Answer, ok};
use crate::http::server::router::Routes;
use crate::http::server::turns::spawn_for_request;

const BACKUP_PIECE: usize = 256 << 10;

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.get("/health", health, "Check that the server is up", |op| op.gives::<Health>(200));
    routes.get("/metrics", metrics::metrics, "Scrape Prometheus metrics", |op| {
        op.gives_media("application/openmetrics-text")
    });
    routes.get("/backup", backup, "Download a consistent backup", |op| {
        op.gives_media("application/octet-stream")
    });
    routes.get("/openapi.json", openapi::serve, "Get this document", |op| {
        op.gives_json(200, kind::json()).fails(&[503])
    });
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    timestamp: Timestamp,
    version: &'static str,
    #[schema(inline)]
    role: Role,
}

/// A server that is alone is the leader.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(in crate::http) enum Role {
    Leader,
    Standby,
}

#[derive(Serialize, ToSchema)]
pub(in crate::http) struct Probe {
    status: &'static str,
}

pub(in crate::http) const ALIVE: Probe = Probe { status: "ok" };

async fn health(call: Incoming) -> Answer {
    health_as(Role::Leader, call.engine().now())
}

pub(in crate::http) fn health_as(role: Role, timestamp: Timestamp) -> Answer {
    ok(Health { status: "ok", timestamp, version: env!("CARGO_PKG_VERSION"), role })
}

pub(in crate::http) async fn alive(_: Incoming) -> Answer {
    ok(ALIVE)
}

pub(in crate::http) async fn ready(call: Incoming) -> Answer {
    if call.engine().is_ready() { ok(Probe { status: "ready" }) } else { Ok(not_ready()) }
}

pub(in crate::http) fn not_ready() -> HttpResponse {
    respond::json(StatusCode::SERVICE_UNAVAILABLE, &Probe { status: "unavailable" })
}

/// A failure on the way cuts the response off, and the backup then lacks its closing checksum.
async fn backup(call: Authorized<Operate>) -> Answer {
    let (sender, mut pieces) = mpsc::channel(4);
    let (engine, caller) = (call.engine().clone(), call.caller);
    spawn_for_request(async move {
        let out = BufWriter::with_capacity(BACKUP_PIECE, Pieces(sender.clone()));
        if let Err(error) = engine.back_up(caller, out).await
            && !sender.is_closed()
        {
            let _ = sender.send(Err(error.into())).await; // The client may have left.
        }
    });
    let pieces = futures_util::stream::poll_fn(move |context| pieces.poll_recv(context));
    Ok(HttpResponse::Ok().content_type("application/octet-stream").streaming(pieces))
}

struct Pieces(mpsc::Sender<Result<Bytes, ApiError>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
