//! The dashboard: pages rendered here, and a script that acts through the JSON API.
//!
//! No page changes anything, so there is no second copy of any command or of any role's limits.

mod assets;
mod frame;
mod live;
mod pages;
mod parts;
mod session;
mod sign_in;
mod single_sign_on;
mod visit;

pub(super) use session::{caller_of_script, proof_of};

use self::pages::{
    agent, agents, approval, approvals, audit, calls, channels, editor, executions, history, keys,
    overview, run, run_tabs, runs, schemas, search, settings, shadow, spend, suggestions, webhooks,
};
use self::visit::{Shown, Visit};
use super::request::incoming::Incoming;
use super::server::router::Routes;
use crate::domain::id::ApprovalId;
use crate::outbound::oidc;

/// These are no part of the API, and so not in its description.
pub(super) fn routes(routes: &mut Routes) {
    routes.get("/sign-in", sign_in::page, "", |op| op);
    routes.post("/sign-in", sign_in::sign_in, "", |op| op);
    routes.get("/sign-in/start", single_sign_on::start, "", |op| op);
    routes.get(oidc::Provider::CALLBACK, single_sign_on::callback, "", |op| op);
    routes.post("/sign-in/projects/{project}", sign_in::switch_project, "", |op| op);
    routes.post("/sign-out", sign_in::sign_out, "", |op| op);
    routes.get("/ui/assets/{version}/{file}", assets::serve, "", |op| op);
    routes.get("/ui/live", live::watch, "", |op| op);

    page(routes, "/", overview::show);
    page(routes, "/ui", overview::show);
    page(routes, "/ui/", overview::show);
    page(routes, "/ui/search", search::show);
    page(routes, "/ui/calls", calls::list);
    page(routes, "/ui/runs", runs::list);
    page(routes, "/ui/all-runs", runs::list_all);
    page(routes, "/ui/durable-executions", runs::list_durable);
    page(routes, "/ui/runs/{id}", run::timeline);
    page(routes, "/ui/runs/{id}/steps/{part}", run_tabs::step);
    page(routes, "/ui/runs/{id}/checkpoint", run_tabs::checkpoint);
    page(routes, "/ui/runs/{id}/events", run_tabs::events);
    page(routes, "/ui/runs/{id}/payloads", run_tabs::payloads);
    page(routes, "/ui/approvals", approvals::list);
    page(routes, "/ui/approvals/{id}", approval::show);
    page(routes, "/ui/spend", spend::show);
    page(routes, "/ui/agents", agents::list);
    page(routes, "/ui/new-agent", agents::new);
    page(routes, "/ui/agents/{id}", agent::show);
    page(routes, "/ui/agents/{id}/tool", editor::tool);
    page(routes, "/ui/agents/{id}/policies", editor::policies);
    page(routes, "/ui/agents/{id}/suggest", suggestions::show);
    page(routes, "/ui/agents/{id}/shadow", shadow::show);
    page(routes, "/ui/agents/{id}/bundle", editor::bundle);
    page(routes, "/ui/agents/{id}/settings", settings::show);
    page(routes, "/ui/agents/{id}/history", history::show);
    page(routes, "/ui/agents/{id}/history/{part}", history::version);
    page(routes, "/ui/schemas", schemas::list);
    page(routes, "/ui/schemas/{id}", schemas::show);
    page(routes, "/ui/executions", executions::list);
    page(routes, "/ui/executions/{id}", executions::show);
    page(routes, "/ui/keys", keys::list);
    page(routes, "/ui/audit", audit::list);
    page(routes, "/ui/webhooks", webhooks::list);
    page(routes, "/ui/channels", channels::list);
    page(routes, "/ui/new-channel", channels::new);
    page(routes, "/ui/channels/{id}", channels::show);
    page(routes, "/ui/{*rest}", visit::nowhere);
}

fn page<Showing: Future<Output = Shown> + 'static>(
    routes: &mut Routes,
    path: &'static str,
    show: fn(Visit) -> Showing,
) {
    routes.get(path, move |call: Incoming| visit::serve(call, show), "", |op| op);
}

pub(super) fn approval_path(id: ApprovalId) -> String {
    format!("/ui/approvals/{id}")
}
