//! The approvals that hold up executions' steps.

use std::sync::Arc;
use std::time::Duration;

use super::no_content;
use super::signed::path_id;
use super::wire::ApprovalView;
use crate::domain::access::{Decide, Permission, Read, Role, principal};
use crate::domain::approval::Approval;
use crate::domain::id::{ApprovalId, Id};
use crate::domain::run::{Choice, Review};
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, encode_onto, written};
use crate::http::response::sending;

fields! {
    pub(super) const REVIEW: ReviewFields = {
        decided_by: optional(kind::text),
        rationale: optional(kind::text),
    };
}

/// The pending ones, oldest first.
pub(super) async fn list(call: Authorized<Read>) -> Answer {
    let found = call.engine().approvals_of_steps(call.caller).await?;
    let format = array([(); 0], |out, one| encode_onto(out, &ApprovalView::from(one)));
    listing::answer(call.caller, found, format).await
}

async fn find<P: Permission>(call: &Authorized<P>) -> Result<Arc<Approval>, ApiError> {
    let (id, caller): (ApprovalId, _) = (path_id(call, "approval")?, call.caller.read());
    let run = call.engine().run_of_approval(caller, id).await?;
    let approval = call.engine().approval(caller, run, id, Duration::ZERO).await?;
    if approval.step.is_some() { Ok(approval) } else { Err(id.not_found().into()) }
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    let approval = find(&call).await?;
    sending::render(call.engine(), approval.weight(), move || {
        written(&ApprovalView::from(&*approval))
    })
    .await
}

pub(super) async fn grant(call: Authorized<Decide>) -> Answer {
    decide(call, Choice::Approve { edited_args: None }).await
}

pub(super) async fn deny(call: Authorized<Decide>) -> Answer {
    decide(call, Choice::Deny).await
}

async fn decide(mut call: Authorized<Decide>, choice: Choice) -> Answer {
    let parse = |text: &str| {
        let ReviewFields { decided_by, rationale } = REVIEW.read(text)?;
        Ok([decided_by.text()?, rationale.text()?].map(|text| text.filter(|text| !text.is_empty())))
    };
    let ([name, note], _) = call.body("decide", parse).await?;
    let (approval, own) = (find(&call).await?, principal(call.caller.key));
    // Otherwise the engine gives an approver's key its own name.
    let goes_by_id = call.caller.role == Role::Admin || approval.approvers.contains(&own);
    let decided_by = name.or(goes_by_id.then_some(own));
    let review = Review { decided_by, note, first_only: true, ..Review::new(choice) };
    call.engine().decide_approval(call.caller, approval.run, approval.id, review, None).await?;
    no_content()
}
