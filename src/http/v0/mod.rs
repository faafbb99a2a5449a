//! The `/v0` API of durable executions, as Rebuno's SDKs speak it.

mod admin;
mod approvals;
mod driving;
mod executions;
mod policy_test;
mod signature;
mod signed;
mod wire;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
pub(super) use wire::EventView;
use wire::{AgentView, ApprovalView, DecisionView, ExecutionView, StepView};

use super::ApiError;
use super::admin::operations;
use super::admin::operations::Probe;
use super::error::refusal;
use super::response::respond::Answer;
use super::server::router::Routes;

pub(super) fn routes(routes: &mut Routes) {
    routes.get("/v0/health", operations::alive, "Check that the server is up", |op| {
        op.gives::<Probe>(200)
    });
    routes.get("/v0/ready", operations::ready, "Check that the server takes requests", |op| {
        op.gives::<Probe>(200).gives::<Probe>(503)
    });
    for add in [client_routes, driving_routes, approval_routes, agent_routes] {
        add(routes);
    }
}

fn client_routes(routes: &mut Routes) {
    routes.post("/v0/executions", executions::create, "Create an execution", |op| {
        op.takes(&wire::NEW_EXECUTION).gives::<ExecutionView>(201).fails(&[402, 404, 409])
    });
    routes.get("/v0/executions", executions::list, "List executions", |op| {
        op.query(&executions::LIST).gives::<executions::Listed>(200)
    });
    routes.get("/v0/executions/{execution}", executions::show, "Get an execution", |op| {
        op.gives::<ExecutionView>(200)
    });
    routes.get("/v0/executions/{execution}/steps", executions::steps, "List steps", |op| {
        op.query(&executions::STEPS).gives_array::<StepView>()
    });
    routes.get("/v0/executions/{execution}/steps/{step}", executions::step, "Get a step", |op| {
        op.gives::<StepView>(200)
    });
    routes.get(
        "/v0/executions/{execution}/previous",
        executions::previous,
        "Get the state that it continues from",
        |op| op.gives::<executions::Previous>(200),
    );
    routes.get("/v0/executions/{execution}/events", executions::events, "List events", |op| {
        op.query(&executions::EVENTS).gives_array::<EventView>()
    });
    routes.get(
        "/v0/executions/{execution}/stream",
        executions::stream,
        "Watch the output of steps",
        |op| op.gives_media("text/event-stream"),
    );
    routes.post(
        "/v0/executions/{execution}/cancel",
        executions::cancel,
        "Cancel an execution",
        |op| op.gives_nothing(204).fails(&[409]),
    );
}

fn driving_routes(routes: &mut Routes) {
    routes.post(
        "/v0/executions/{execution}/steps",
        driving::submit,
        "Ask whether a step may go ahead",
        |op| op.takes(&wire::SUBMISSION).gives::<DecisionView>(200),
    );
    routes.post(
        "/v0/executions/{execution}/steps/{step}/complete",
        driving::complete_step,
        "Record a step's result",
        |op| op.takes(&wire::STEP_RESULT).gives::<DecisionView>(200),
    );
    routes.post(
        "/v0/executions/{execution}/steps/{step}/fail",
        driving::fail_step,
        "Record a step's error",
        |op| op.takes(&wire::STEP_ERROR).gives::<DecisionView>(200),
    );
    routes.post(
        "/v0/executions/{execution}/steps/{step}/stream",
        driving::publish,
        "Publish a piece of a step's output",
        |op| op.takes(&wire::DELTA).gives_nothing(204).fails(&[409]),
    );
    routes.post(
        "/v0/executions/{execution}/heartbeat",
        driving::heartbeat,
        "Renew the lease",
        |op| op.gives_nothing(204),
    );
    routes.post(
        "/v0/executions/{execution}/suspend",
        driving::suspend,
        "Give up the lease while subagents work",
        |op| op.gives::<driving::Suspension>(200),
    );
    routes.post(
        "/v0/executions/{execution}/complete",
        driving::complete,
        "Complete an execution",
        |op| op.takes(&wire::COMPLETION).gives_nothing(204),
    );
    routes.post("/v0/executions/{execution}/fail", driving::fail, "Fail an execution", |op| {
        op.takes(&wire::FAILURE).gives_nothing(204)
    });
    routes.put(
        "/v0/agents/{agent}/metadata",
        driving::describe,
        "Describe the signing agent",
        |op| op.takes(&wire::PROFILE).gives_nothing(204),
    );
}

fn approval_routes(routes: &mut Routes) {
    routes.get("/v0/approvals", approvals::list, "List pending approvals", |op| {
        op.gives_array::<ApprovalView>()
    });
    routes.get("/v0/approvals/{approval}", approvals::show, "Get an approval", |op| {
        op.gives::<ApprovalView>(200)
    });
    routes.post("/v0/approvals/{approval}/grant", approvals::grant, "Grant an approval", |op| {
        op.takes(&approvals::REVIEW).gives_nothing(204).fails(&[409])
    });
    routes.post("/v0/approvals/{approval}/deny", approvals::deny, "Deny an approval", |op| {
        op.takes(&approvals::REVIEW).gives_nothing(204).fails(&[409])
    });
}

fn agent_routes(routes: &mut Routes) {
    routes.post("/v0/agents", admin::register, "Register an agent's webhook", |op| {
        op.once().takes(&wire::REGISTRATION).gives::<AgentView>(201)
    });
    routes.get("/v0/agents", admin::list, "List agents", |op| op.gives_array::<AgentView>());
    routes.get("/v0/agents/{agent}", admin::show, "Get an agent", |op| op.gives::<AgentView>(200));
    routes.delete("/v0/agents/{agent}", admin::delete, "Delete an agent", |op| {
        op.once().gives_nothing(204)
    });
    routes.post("/v0/policies/{agent}", admin::set_policy, "Set an agent's policy bundle", |op| {
        op.once().takes(&wire::BUNDLE).gives_nothing(204)
    });
    routes.post(
        "/v0/policies/{agent}/test",
        policy_test::test_policy,
        "Try a bundle on cases or past steps",
        |op| op.takes(&policy_test::REQUEST).gives::<policy_test::Report>(200),
    );
}

pub(super) fn owns(path: &str) -> bool {
    path.starts_with("/v0/")
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Error)]
pub(super) struct ErrorView {
    code: &'static str,
    message: String,
}

/// This API's own envelope. The SDKs pick their exception by its code.
pub(super) fn error_response(error: ApiError) -> HttpResponse {
    let (status, code) = match (error.status, error.code) {
        (status, code @ ("execution_terminal" | "lease_superseded")) => (status, code),
        (status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE), _) => {
            (status, "validation_error")
        }
        (StatusCode::CONFLICT | StatusCode::LOCKED, _) => (StatusCode::CONFLICT, "conflict"),
        (status @ StatusCode::INTERNAL_SERVER_ERROR, _) => (status, "internal_error"),
        other => other,
    };
    refusal(status, &ErrorView { code, message: error.message })
}

/// For a path that Rebuno serves and we do not.
pub(super) fn refusal_of_unbuilt(path: &str) -> Option<ApiError> {
    let feature = match path.strip_prefix("/v0/")?.split('/').take(3).collect::<Vec<_>>()[..] {
        ["executions", _, "fork" | "fork-points"] => "forks",
        ["executions", _, "resources"] => "resources",
        ["api-keys", ..] => "scoped keys (use /keys)",
        _ => return None,
    };
    Some(not_supported(feature))
}

fn not_supported(feature: &str) -> ApiError {
    ApiError::invalid(format!("{feature} are not supported by Checkrein"))
}

fn no_content() -> Answer {
    Ok(HttpResponse::NoContent().finish())
}
