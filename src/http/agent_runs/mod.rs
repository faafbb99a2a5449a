//! The agent-runs API. Handlers are here, a file per subject; the JSON shapes are in `wire`.

mod agents;
mod approvals;
mod batch;
mod budgets;
mod calls;
mod history;
mod replays;
mod rollout;
mod runs;
mod stream;
mod suggestions;
mod wire;

pub(super) use agents::{as_json as agent_json, filter as agent_filter};
pub use wire::{AgentView, parse_edit, parse_guard, parse_new_agent, read_bundle};
pub(super) use wire::{ApprovalView, parse_step, read_schema};

use wire::{
    CheckpointView, ReplayView, ResumeView, RunView, SavedView, StartedView, StepReceipt,
    SummaryView, VerdictView, VersionView,
};

use super::openapi::Operation;
use super::request::query::PAGING;
use super::response::respond::Deleted;
use super::server::router::Routes;

pub(super) fn routes(routes: &mut Routes) {
    for add in [agent_routes, driving_routes, budget_routes, history_routes, approval_routes] {
        add(routes);
    }
    super::admin::prices::routes(routes.under("Prices"));
}

fn agent_routes(routes: &mut Routes) {
    let edit = |op: Operation| op.once().takes(&wire::AGENT).gives::<AgentView>(200).fails(&[409]);
    routes.post(
        "/agents",
        agents::save,
        "Create an agent, or replace the config of the one with this name",
        |op| {
            op.once()
                .body(wire::AGENT.schema_requiring(&["name"]))
                .gives::<AgentView>(200)
                .gives::<AgentView>(201)
                .fails(&[409])
        },
    );
    routes.get("/agents", agents::list, "List agents", |op| {
        op.query(&[]).gives_list::<AgentView>("agents")
    });
    routes.get("/agents/{agent}", agents::show, "Get an agent", |op| op.gives::<AgentView>(200));
    routes.put("/agents/{agent}", agents::edit, "Change the fields given", edit);
    routes.patch(
        "/agents/{agent}",
        agents::patch,
        "Change the fields given; an approver may only kill",
        edit,
    );
    routes.post("/agents/{agent}/check", agents::check, "Check a change, and save nothing", |op| {
        op.takes(&wire::AGENT).gives::<agents::Checked>(200)
    });
    routes.delete("/agents/{agent}", agents::delete, "Delete an agent", |op| {
        op.once().gives::<Deleted>(200)
    });
    routes.get("/agents/{agent}/versions", agents::versions, "List an agent's configs", |op| {
        op.query(&PAGING).gives_page::<VersionView>("versions")
    });
    routes.post("/agents/{agent}/restore", rollout::restore, "Restore an earlier config", |op| {
        op.once().takes(&rollout::RESTORE).gives::<AgentView>(200).fails(&[409])
    });
    routes.post("/agents/{agent}/promote", rollout::promote, "Enforce what is in shadow", |op| {
        op.once().takes(&rollout::PROMOTE).gives::<AgentView>(200).fails(&[409])
    });
}

fn driving_routes(routes: &mut Routes) {
    routes.post("/agent-runs", runs::start, "Start a run", |op| {
        op.once()
            .body(wire::new_run_schema())
            .gives::<StartedView>(201)
            .fails(&[402, 404, 409, 423])
    });
    routes.post(
        "/agent-runs/{run}/guard-tool",
        runs::guard,
        "Ask whether a tool call may go ahead",
        |op| op.once().takes(&wire::GUARD).gives::<VerdictView>(200).fails(&[409]),
    );
    routes.post("/agent-runs/{run}/steps", runs::log_step, "Log a step against the budget", |op| {
        op.once().takes(&wire::STEP).gives::<StepReceipt>(200).fails(&[409])
    });
    routes.post(
        "/agent-runs/batch",
        batch::batch,
        "Send many steps, guards and checkpoints",
        |op| op.once().takes(&batch::BATCH).gives_json(200, batch::results_schema()),
    );
    routes.put(
        "/agent-runs/{run}/tool-schemas",
        runs::supply_schemas,
        "Give a run schemas of its own, as further checks",
        |op| op.once().takes(&wire::TOOL_SCHEMAS).gives::<wire::SuppliedView>(200).fails(&[409]),
    );
    routes.post("/agent-runs/{run}/end", runs::end, "End a run", |op| {
        op.once().takes(&wire::ENDING).gives::<SummaryView>(200)
    });
    routes.post("/agent-runs/{run}/halt", runs::halt, "Halt a run", |op| {
        op.once().gives::<SummaryView>(200)
    });
    routes.put("/agent-runs/{run}/checkpoint", runs::save_checkpoint, "Save a checkpoint", |op| {
        op.once().takes(&wire::CHECKPOINT).gives::<SavedView>(200).fails(&[409])
    });
    routes.get("/agent-runs/{run}/checkpoint", history::checkpoint, "Get the checkpoint", |op| {
        op.gives::<CheckpointView>(200)
    });
    routes.get(
        "/agent-runs/{run}/resume",
        history::resume,
        "Get what a worker needs to carry on",
        |op| op.gives::<ResumeView>(200),
    );
}

fn budget_routes(routes: &mut Routes) {
    routes.post(
        "/agent-runs/{run}/reservations",
        budgets::reserve,
        "Hold budget before spending it",
        |op| {
            op.once()
                .body(wire::reservation_schema())
                .gives::<wire::ReservationView>(201)
                .fails(&[402, 409, 423])
        },
    );
    routes.delete(
        "/agent-runs/{run}/reservations/{reservation}",
        budgets::release,
        "Release a hold",
        |op| op.once().gives::<wire::ReleasedView>(200),
    );
    routes.get("/agent-runs/{run}/brakes", budgets::brakes, "Wait for a run to stop", |op| {
        op.query(&budgets::BRAKES).gives::<wire::BrakesView>(200)
    });
    routes.post(
        "/agent-runs/{run}/budget",
        budgets::top_up,
        "Change a run's caps, and resume it",
        |op| op.once().takes(&wire::TOP_UP).gives::<RunView>(200).fails(&[409]),
    );
    routes.get(
        "/agents/{agent}/spend",
        budgets::spend,
        "Get an agent's spend against its budgets",
        |op| op.query(&budgets::SPEND).gives_list::<wire::BucketView>("buckets"),
    );
}

fn history_routes(routes: &mut Routes) {
    routes.get("/agent-runs", history::list, "List runs", |op| {
        op.query(&history::FILTER).query(&PAGING).gives_page::<wire::ListedRunView>("runs")
    });
    routes.get("/tool-calls", calls::list, "Find tool calls, in any run", |op| {
        op.query(&calls::FILTER).query(&PAGING).gives_page::<calls::CallView>("calls")
    });
    routes.get("/agent-runs/{run}", history::inspect, "Get a run with its steps", |op| {
        op.query(&history::INSPECT).gives_json(200, history::trace_schema())
    });
    routes.delete("/agent-runs/{run}", runs::erase, "Erase a stopped run", |op| {
        op.gives::<Deleted>(200).fails(&[409])
    });
    routes.get("/agent-runs/export", history::export, "Export runs, one to a line", |op| {
        op.query(&history::FILTER).gives_media("application/x-ndjson")
    });
    routes.get("/agent-runs/stream", stream::stream, "Watch runs over a WebSocket", |op| {
        op.gives_nothing(101).fails(&[404])
    });
    routes.post("/agent-runs/{run}/replay", replays::replay, "Judge a run's calls again", |op| {
        op.once().takes(&wire::REPLAY).gives::<ReplayView>(201).fails(&[409])
    });
    routes.post(
        "/agents/{agent}/replay",
        replays::replay_agent,
        "Judge all of an agent's calls again",
        |op| op.takes(&wire::AGENT_REPLAY).gives::<wire::AgentReplayView>(200),
    );
    routes.post(
        "/agents/{agent}/suggest",
        suggestions::suggest,
        "Suggest rules from an agent's calls",
        |op| op.takes(&wire::SUGGEST).gives::<wire::SuggestionView>(200),
    );
    routes.get("/agent-runs/{run}/replays", replays::list, "List a run's replays", |op| {
        op.query(&PAGING).gives_page::<ReplayView>("replays")
    });
    routes.get("/agent-replays/{replay}", replays::show, "Get a replay", |op| {
        op.gives::<ReplayView>(200)
    });
}

fn approval_routes(routes: &mut Routes) {
    for [one, approve, deny] in [
        [
            "/agent-approvals/{approval}",
            "/agent-approvals/{approval}/approve",
            "/agent-approvals/{approval}/deny",
        ],
        [
            "/agent-runs/{run}/approvals/{approval}",
            "/agent-runs/{run}/approvals/{approval}/approve",
            "/agent-runs/{run}/approvals/{approval}/deny",
        ],
    ] {
        routes.get(one, approvals::show, "Get an approval, or wait for its outcome", |op| {
            op.query(&approvals::SHOW).gives::<ApprovalView>(200)
        });
        routes.post(approve, approvals::approve, "Approve a call, as it is or edited", |op| {
            op.once().takes(&wire::APPROVE).gives::<ApprovalView>(200).fails(&[409, 423])
        });
        routes.post(deny, approvals::deny, "Deny a call", |op| {
            op.once().takes(&wire::DENY).gives::<ApprovalView>(200).fails(&[409])
        });
    }
    routes.post(
        "/agent-runs/{run}/approvals/{approval}/claim",
        approvals::claim,
        "Take an approved call, once",
        |op| op.once().gives::<approvals::Claimed>(200).fails(&[409, 423]),
    );
    routes.get(
        "/agent-runs/{run}/approvals",
        approvals::list_for_run,
        "List a run's approvals",
        |op| op.query(&approvals::OF_RUN).query(&PAGING).gives_page::<ApprovalView>("approvals"),
    );
    routes.get("/agent-approvals", approvals::inbox, "List the project's approvals", |op| {
        op.query(&approvals::INBOX).query(&PAGING).gives_page::<ApprovalView>("approvals")
    });
    routes.post("/agent-approvals/sweep", approvals::sweep, "Expire overdue approvals", |op| {
        op.gives::<approvals::Swept>(200)
    });
}
