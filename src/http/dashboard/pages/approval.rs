//! One approval: the call, why it stopped, what led to it, and the decision.

use maud::{Markup, html};

use super::{agent, runs};
use crate::domain::access::Decide;
use crate::domain::approval::{
    Approval, ApprovalStatus, Approver, ClosedReason, Credential, Decider, Requirement, Resolution,
};
use crate::domain::id::ApprovalId;
use crate::engine::{ApprovalFilter, Window};
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, time};
use crate::http::dashboard::parts::forms::{Field, problem};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{exact, hides_something, is_cut};
use crate::http::dashboard::parts::steps::{Steps, compared};
use crate::http::dashboard::parts::text::{message, misleads, plain, prose, text};
use crate::http::dashboard::parts::widgets::{agent_link, badge, card, part, subject_heading};
use crate::http::dashboard::visit::{Shown, Visit, screen};

const STEPS_BEFORE: u64 = 6;

pub async fn show(visit: Visit) -> Shown {
    let (engine, caller, id) = (&visit.engine, visit.caller, visit.id()?);
    let run = engine.run_of_approval(caller, id).await?;
    let approval = engine.approval(caller, run, id, Default::default()).await?;
    let trace = engine.titled_trace(caller, run).await?;
    let steps = Steps::before(&visit, &trace, approval.step_index, STEPS_BEFORE).await?;
    let is_key = |by: &&Decider| !matches!(by.credential, Credential::Person { .. });
    let key = approval.decider().filter(is_key).map(|by| by.key);
    let key_name =
        engine.key_names(caller.may()?, key.into_iter().collect()).await?.into_values().next();
    let pending = ApprovalFilter { status: Some(ApprovalStatus::Pending), ..Default::default() };
    let next = match approval.is_pending() {
        true => None,
        false => {
            let latest = engine.approvals(caller, pending, Window { skip: 0, take: 1 }).await?;
            latest.gather(|next| next.id).await?.items.pop()
        }
    };
    screen(Section::Approvals, approval.tool_name.clone(), move |visit| {
        let title = html! { span.mono.whole { (text(&approval.tool_name, 1000)) } };
        let about = html! {
            (badge(approval.status().name()))
            (agent_link(visit, approval.agent))
            span { "Asked " (ago(approval.created_at)) }
            @if let Some(due) = approval.next_due() { span { "Expires " (ago(due)) } }
        };
        let whole_run = html! { a href=(runs::path(run)) { "Open the run" } };
        let lead_up = html! {
            .padded {
                (part("Run", html! {
                    p { (runs::status(&trace.run.run)) " " (runs::title(&trace.run)) }
                }))
            }
            (steps.list())
        };
        html! {
            (subject_heading(("Approvals", "/ui/approvals"), title, about, html! {}))
            .notices {
                @if approval.is_pending() || approval.is_unclaimed() {
                    (agent::kill_notice(visit, approval.agent))
                }
            }
            .review {
                (call(&approval))
                aside {
                    @if approval.is_unclaimed() && trace.run.run.status.is_at_cap() {
                        p.notice id="at-cap" {
                            (Icon::Alert)
                            span {
                                "Its run has reached a cap. The call can be decided, but starts \
                                    only once " a href=(runs::path(run)) { "the run" } " is topped up."
                            }
                        }
                    }
                    (signatures(&approval))
                    @if !approval.is_pending() {
                        (outcome(&approval, key_name.as_deref(), next))
                    } @else if has_signed(visit, &approval) {
                        (denial_form(visit, &approval))
                    } @else if visit.may::<Decide>() {
                        (would_not_count(visit, &approval))
                        (decision_form(visit, &approval))
                    } @else {
                        p.notice {
                            "Your role can only look. Deciding takes an approver or an admin."
                        }
                    }
                }
                (card("What led to it", whole_run, lead_up))
            }
        }
    })
}

/// A key that acts for others may go on to state another name.
fn has_signed(visit: &Visit, approval: &Approval) -> bool {
    let mut signers = approval.signatures().map(|(_, by)| by);
    signers.any(|by| by.key == visit.caller.key && by.credential != Credential::Relayed)
}

/// The form stays, since a rule that has changed since the call may list them now.
fn would_not_count(visit: &Visit, approval: &Approval) -> Markup {
    let caller = visit.caller.may().ok().filter(|_| !visit.caller.acts_for_others);
    let by = caller.and_then(|caller| visit.engine.decider(caller, None).ok());
    html! {
        @if let Some(Err(why)) = by.map(|by| approval.check_signature(&by)) {
            p.notice id="would-not-count" { (Icon::Alert) span { (message(&why.to_string())) "." } }
        }
    }
}

/// None, if one of its rules takes anyone.
fn names_to_state(approval: &Approval) -> Vec<String> {
    let required = approval.requirements();
    if required.list.iter().any(|own| own.quorum.approvers.is_empty()) {
        return Vec::new();
    }
    let listed = required.approvers();
    listed
        .iter()
        .filter_map(|entry| Approver::read(entry).name_to_state())
        .map(String::from)
        .collect()
}

/// Nothing, where any one approver will do.
fn signatures(approval: &Approval) -> Markup {
    let required = approval.requirements().list;
    html! {
        @if required.iter().any(|own| !own.quorum.is_any_one()) {
            section.card.padded id="signatures" {
                h2 { "Who must agree" }
                dl.facts {
                    @for Requirement { rule, quorum } in &required {
                        @let given = quorum.needed() - approval.still_needed(quorum);
                        dt { (text(rule, 80)) }
                        dd {
                            (message(&quorum.to_string()))
                            " (" (given) " of " (quorum.needed()) " given)"
                        }
                    }
                    @for (at, by) in approval.signatures() {
                        dt { "Signed by" }
                        dd {
                            (text(by.label(), 200)) ", " (ago(at))
                            @if let Some(note) = &by.note { p { (prose(note, 2000)) } }
                        }
                    }
                    @if let Some(who) = approval.waiting_for() {
                        dt { "Waiting for" } dd { (message(&who)) }
                    }
                }
            }
        }
    }
}

/// A form is not touched by live updates, so this stays that of the arguments first shown.
fn revision(approval: &Approval) -> Markup {
    html! { input type="hidden" name="revision" value=(approval.progress.revision) data-json; }
}

fn denial_form(visit: &Visit, approval: &Approval) -> Markup {
    let own = approval.signatures().map(|(_, by)| by).find(|by| by.key == visit.caller.key);
    html! {
        form.card.padded id="signed" method="dialog" data-keep {
            h2 { "You have approved" }
            p { "Until the others have, you can still deny it." }
            @if let Some(name) = own.and_then(|by| by.name.as_ref()) {
                input type="hidden" name="decided_by" value=(name);
            }
            (revision(approval))
            (problem())
            .actions {
                button.button.danger data-call=(format!("POST /agent-approvals/{}/deny", approval.id)) {
                    (Icon::Blocked) "Deny"
                }
            }
        }
    }
}

fn call(approval: &Approval) -> Markup {
    let source = format!("/agent-approvals/{}", approval.id);
    let edited = approval.is_edited().then(|| approval.current_args());
    html! {
        section.card.padded id="call" {
            (part("Why it stopped", html! {
                p { code.rule { (text(&approval.rule, 200)) } (message(&approval.reason)) }
                @if let Some(said) = &approval.message { p { (prose(said, 2000)) } }
            }))
            (compared(&approval.compared))
            @if approval.progress.may_have_run {
                p.notice.bad {
                    (Icon::Alert)
                    span { "This call may already have run: the server was restored from a backup." }
                }
            }
            @if edited.is_some() && approval.is_pending() {
                p.notice {
                    (Icon::Alert)
                    span {
                        "An approver has edited this call. If that was after you opened it, "
                        a href=(approval_path(approval.id)) { "open it again" } " to decide."
                    }
                }
            }
            @if misleads(&approval.tool_name)
                || edited.into_iter().chain([&approval.args]).any(|args| hides_something(args.text())) {
                p.notice.bad {
                    (Icon::Alert)
                    span {
                        "This call holds hidden or direction-changing characters. They are spelt \
                            out and marked."
                    }
                }
            }
            @if let Some(edited) = edited {
                @let is_approved = approval.status() == ApprovalStatus::Approved;
                (part(
                    if is_approved { "Approved arguments" } else { "Arguments, as edited" },
                    exact(edited.text(), &source),
                ))
            }
            (part(
                if edited.is_some() { "As proposed" } else { "Arguments" },
                exact(approval.args.text(), &source),
            ))
        }
    }
}

fn decision_form(visit: &Visit, approval: &Approval) -> Markup {
    let call = |verb| format!("POST /agent-approvals/{}/{verb}", approval.id);
    let hint = "The edit must still pass the tool's schema and its blocking rules. It starts the \
        count of approvals again, with yours as the first.";
    let names = names_to_state(approval);
    let args = Field {
        name: "args",
        label: "Arguments",
        hint,
        json: Some(approval.current_args().text()),
    };
    let is_partly_shown = is_cut(approval.current_args().text());
    html! {
        // A browser that refilled the fields on a reload would bring back an edit unseen.
        form.card.padded id="decision" method="dialog" autocomplete="off" data-keep {
            // Enter in a field presses a form's first button, and must decide nothing.
            button disabled hidden {}
            h2 { "Your decision" }
            (revision(approval))
            @if approval.step.is_none() {
                details.edit data-if-changed data-never-null {
                    summary { "Edit the arguments" }
                    (args.code())
                }
            }
            label.field {
                span { "Note" }
                textarea name="note" rows="2" placeholder="Optional. The agent can read it." {}
            }
            label.field {
                span { "Decided by" }
                @if !visit.caller.acts_for_others {
                    input value=(visit.key_name) readonly;
                } @else if names.is_empty() {
                    input name="decided_by" value=(visit.key_name);
                } @else {
                    select name="decided_by" required {
                        option value="" { "Choose your name" }
                        @for name in &names {
                            option value=(name) { (plain(name, 60)) }
                        }
                    }
                }
            }
            @if is_partly_shown {
                label.field.flag {
                    input type="checkbox" required;
                    span { "I have read the whole call" }
                    small { "This page shows only its start. Download it to see the rest." }
                }
            }
            (problem())
            .actions.even {
                button.button.danger data-call=(call("deny")) data-omit="args"
                    formnovalidate[is_partly_shown] {
                    (Icon::Blocked) "Deny"
                }
                button.button.primary data-call=(call("approve")) {
                    (Icon::Check) span { "Approve" span.if-edited { " as edited" } }
                }
            }
        }
    }
}

fn outcome(approval: &Approval, key_name: Option<&str>, next: Option<ApprovalId>) -> Markup {
    html! {
        section.card.padded id="outcome" {
            h2 { "Decision" }
            dl.facts {
                dt { "Outcome" } dd { (badge(approval.status().name())) }
                @if let Some((at, how)) = &approval.progress.resolution {
                    dt { "When" } dd { (time(*at, "full")) }
                    @if let Resolution::Expired(reason) = how {
                        dt { "Why" }
                        dd { (match reason {
                            ClosedReason::Timeout => "No one decided in time.",
                            ClosedReason::RunHalted => "Its run was halted.",
                            ClosedReason::RunFailed => "Its run failed.",
                        }) }
                    }
                }
                @if let Some(by) = approval.decider() {
                    @if let Some(name) = &by.name { dt { "By" } dd { (text(name, 200)) } }
                    @if let Some(name) = key_name { dt { "With key" } dd { (text(name, 200)) } }
                    @if let Some(note) = &by.note { dt { "Note" } dd { (prose(note, 2000)) } }
                }
                @if approval.status() == ApprovalStatus::Approved && approval.step.is_none() {
                    dt { "The call" }
                    dd { (match (approval.progress.logged, approval.progress.claimed_at) {
                        (true, _) => "Has run.",
                        (false, Some(_)) => "Taken by the agent, which has not reported back.",
                        (false, None) => "Not yet taken by the agent.",
                    }) }
                }
            }
            @if let Some(next) = next {
                a.button.primary href=(approval_path(next)) { "Next waiting call" }
            }
        }
    }
}
