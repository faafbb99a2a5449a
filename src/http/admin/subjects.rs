//! Erasing a customer or user.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::access::Administer;
use crate::domain::time::Timestamp;
use crate::engine::ErasedSubject;
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, ok};
use crate::http::server::router::Routes;

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.delete("/subjects/{subject}", erase, "Erase all that is kept about a subject", |op| {
        op.gives::<ErasedView>(200).fails(&[409])
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = ErasedSubject)]
struct ErasedView {
    /// Whether anything was kept about it.
    deleted: bool,
    /// Durable executions too.
    runs: u64,
    /// Of `/execute`.
    executions: u64,
    keys: u64,
    /// By then, the wipe that takes its bytes out of the data folder has begun.
    wipe_begins_by: Timestamp,
}

async fn erase(call: Authorized<Administer>) -> Answer {
    let subject = call.name().into();
    let ErasedSubject { runs, extractions: executions, keys, wipe_begins_by } =
        call.engine().erase_subject(call.caller, subject).await?;
    ok(ErasedView { deleted: runs + executions + keys > 0, runs, executions, keys, wipe_begins_by })
}
