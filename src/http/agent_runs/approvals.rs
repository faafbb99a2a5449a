//! Approvals, under their run and in the project's inbox.

use serde::Serialize;
use utoipa::ToSchema;

use super::agents;
use super::wire::{ApprovalView, parse_approve, parse_deny};
use crate::domain::access::{Decide, Drive, Permission, Read};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::run::Review;
use crate::engine::ApprovalFilter;
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{Unnamed, kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{LARGEST_PAGE, Paging, WORDS, paged_params, params};
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, encode_onto, ok, written};
use crate::http::response::sending;

const STATUS: Unnamed = optional(|| kind::one_of(&ApprovalStatus::ALL, ApprovalStatus::name));

fields! {
    pub(super) const OF_RUN: OfRunParams = {
        status: STATUS,
    };
    pub(super) const INBOX: InboxParams = {
        q: WORDS,
        status: STATUS,
        agent_id: optional(kind::agent),
    };
    pub(super) const SHOW: ShowParams = {
        wait: optional(|| kind::described(kind::amount(), "Seconds to wait while it is pending.")),
    };
}

#[derive(Serialize, ToSchema)]
pub(super) struct Claimed {
    validated_args: Json,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Swept {
    expired: u64,
}

/// The approval in the path, and its run whether or not the path names it.
async fn locate<P: Permission>(call: &Authorized<P>) -> Result<(RunId, ApprovalId), ApiError> {
    let id = call.id("approval")?;
    match call.segment("run") {
        Some(run) => Ok((run.parse()?, id)),
        None => Ok((call.engine().run_of_approval(call.caller.read(), id).await?, id)),
    }
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    let wait = params(&call.request, &SHOW)?.wait.wait()?;
    let (run, id) = locate(&call).await?;
    let approval = call.engine().approval(call.caller, run, id, wait).await?;
    call.check_key_again()?;
    sending::render(call.engine(), approval.weight(), move || {
        written(&ApprovalView::from(&*approval))
    })
    .await
}

pub(super) async fn approve(call: Authorized<Decide>) -> Answer {
    decide(call, "approve", parse_approve).await
}

pub(super) async fn deny(call: Authorized<Decide>) -> Answer {
    decide(call, "deny", parse_deny).await
}

async fn decide(
    mut call: Authorized<Decide>,
    verb: &str,
    parse: fn(&str) -> Result<Review, ApiError>,
) -> Answer {
    let (run, id) = locate(&call).await?;
    let (review, once) = call.body(format!("{verb} {id}"), parse).await?;
    let decided = call.engine().decide_approval(call.caller, run, id, review, once).await?;
    sending::render(call.engine(), decided.weight(), move || written(&ApprovalView::from(&decided)))
        .await
}

pub(super) async fn claim(mut call: Authorized<Drive>) -> Answer {
    let (run, id) = locate(&call).await?;
    let once = call.no_body(format!("claim {id}")).await?;
    let validated_args = call.engine().claim(call.caller, run, id, once).await?;
    ok(Claimed { validated_args })
}

pub(super) async fn list_for_run(call: Authorized<Read>) -> Answer {
    let (given, paging) = paged_params(&call.request, &OF_RUN, LARGEST_PAGE)?;
    let status = given.status.one_of(&ApprovalStatus::ALL, ApprovalStatus::name)?;
    let filter = ApprovalFilter { run: Some(call.id("run")?), status, ..ApprovalFilter::default() };
    list(call, filter, paging).await
}

pub(super) async fn inbox(call: Authorized<Read>) -> Answer {
    let (given, paging) = paged_params(&call.request, &INBOX, 50)?;
    let status = given.status.one_of(&ApprovalStatus::ALL, ApprovalStatus::name)?;
    let agent = agents::filter(&call, given.agent_id).await?;
    let filter =
        ApprovalFilter { words: given.q.words()?, agent, status, ..ApprovalFilter::default() };
    list(call, filter, paging).await
}

async fn list(call: Authorized<Read>, filter: ApprovalFilter, paging: Paging) -> Answer {
    let is_search = filter.words.is_some();
    let found = call.engine().approvals(call.caller, filter, paging.window()).await?;
    let envelope = List::of("approvals", [(); 0]).paged_by_search(paging, found.total, is_search);
    let format = array(envelope, |out, one| encode_onto(out, &ApprovalView::from(one)));
    listing::answer(call.caller, found, format).await
}

pub(super) async fn sweep(mut call: Authorized<Decide>) -> Answer {
    call.no_body("sweep").await?;
    ok(Swept { expired: call.engine().sweep_approvals(call.caller).await? })
}
