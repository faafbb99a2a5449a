//! What is around every page: its headers, its head and the navigation.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse};
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::pages::search::search_box;
use super::parts::format::count;
use super::parts::icons::Icon;
use super::parts::text::{plain, text};
use super::session::cookies;
use super::visit::Visit;
use crate::domain::access::Administer;
use crate::domain::json::shorten;

/// Nothing inline, nothing from elsewhere, no framing, and no way to turn a string into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn respond(status: StatusCode, page: Markup) -> HttpResponse {
    HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .insert_header((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .insert_header((header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(page.into_string())
}

/// `None` follows the system. The choice is a cookie, so that the first paint is already right.
#[derive(Clone, Copy)]
pub(super) struct Theme(Option<&'static str>);

impl Theme {
    pub fn of(request: &HttpRequest) -> Self {
        let chosen = cookies(request, "checkrein_theme").next();
        Self(["light", "dark"].into_iter().find(|theme| chosen.as_deref() == Some(theme)))
    }
}

pub(super) fn document(title: &str, theme: Theme, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[theme.0] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(title, 80)) " · Checkrein" }
                link rel="icon" href=(assets::path("icon.svg"));
                link rel="stylesheet" href=(assets::path("style.css"));
                script type="module" src=(assets::path("main.js")) {}
            }
            (body)
        }
    }
}

pub(super) fn brand() -> Markup {
    html! {
        a.brand href="/" {
            img src=(assets::path("icon.svg")) alt="" width="22" height="22";
            "Checkrein"
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Overview,
    Runs,
    Approvals,
    Spend,
    Agents,
    Schemas,
    Executions,
    Webhooks,
    Keys,
    Audit,
}

/// Each with its name, its path, and the key that goes there after `g`.
const SECTIONS: [(Section, Icon, &str, &str, &str); 10] = [
    (Section::Overview, Icon::Chart, "Overview", "/", "o"),
    (Section::Runs, Icon::Pulse, "Runs", "/ui/runs", "r"),
    (Section::Approvals, Icon::Inbox, "Approvals", "/ui/approvals", "i"),
    (Section::Spend, Icon::Coin, "Spend", "/ui/spend", "p"),
    (Section::Agents, Icon::Agent, "Agents", "/ui/agents", "a"),
    (Section::Schemas, Icon::Braces, "Schemas", "/ui/schemas", "s"),
    (Section::Executions, Icon::Spark, "Executions", "/ui/executions", "e"),
    (Section::Webhooks, Icon::Send, "Notifications", "/ui/webhooks", "w"),
    (Section::Keys, Icon::Key, "Keys", "/ui/keys", "k"),
    (Section::Audit, Icon::Ledger, "Audit", "/ui/audit", "l"),
];

pub(super) struct Frame {
    pub section: Option<Section>,
    pub title: String,
    /// How many approvals are pending.
    pub pending: u64,
    pub theme: Theme,
    /// The engine's change mark when the page was begun.
    pub mark: u64,
}

impl Frame {
    pub fn around(&self, visit: &Visit, content: Markup) -> Markup {
        let project = visit.engine.project_name(visit.caller.project);
        let body = html! {
            body.app data-mark=(self.mark) data-session=(visit.session_name) {
                a.skip href="#main" { "Skip to the content" }
                header.side {
                    (brand())
                    (project_choice(visit, &project))
                    (search_box(visit))
                    (self.navigation(visit))
                    (account(visit))
                }
                main id="main" { (content) }
                p.notice.bad id="session-lost" role="alert" hidden {
                    (Icon::Alert) span {} a.button.small href="/" { "Go to the overview" }
                }
                (dialogs())
            }
        };
        let title = format!("{} · {}", shorten(&self.title, 50), shorten(&project, 24));
        document(&title, self.theme, body)
    }

    fn navigation(&self, visit: &Visit) -> Markup {
        html! {
            nav id="sections" aria-label="Sections" {
                @for (section, icon, name, path, key) in SECTIONS {
                    @if !matches!(section, Section::Keys | Section::Audit) || visit.may::<Administer>() {
                        @let current = (self.section == Some(section)).then_some("page");
                        a href=(path) data-go=(key) aria-current=[current] {
                            (icon) (name)
                            @if section == Section::Approvals && self.pending > 0 {
                                span.tally { (count(self.pending)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A menu for a person who has a role in several projects.
fn project_choice(visit: &Visit, current: &str) -> Markup {
    html! {
        p.project id="project" {
            span { "Project" }
            @if visit.memberships.len() > 1 {
                select aria-label="Project" autocomplete="off" {
                    @for one in &visit.memberships {
                        @let is_current = one.project == visit.caller.project;
                        option value=(one.project.to_string()) selected[is_current] {
                            (plain(&one.project_name, 60))
                        }
                    }
                }
            } @else {
                strong { (text(current, 60)) }
            }
        }
    }
}

fn account(visit: &Visit) -> Markup {
    html! {
        .account {
            span id="connection" role="status" {}
            .who {
                strong { (text(&visit.key_name, 60)) }
                span { (visit.caller.role.name()) @if !visit.is_person { " key" } }
            }
            button.icon-button id="show-shortcuts" title="Keyboard shortcuts" data-opens="shortcuts" {
                (Icon::Keyboard)
            }
            button.icon-button id="switch-theme" title="Switch between light and dark" {
                (Icon::Contrast)
            }
            button.icon-button id="sign-out" title="Sign out" data-acts { (Icon::Leave) }
        }
    }
}

fn dialogs() -> Markup {
    html! {
        dialog id="confirm" aria-labelledby="question" {
            form method="dialog" {
                h2 id="question" {}
                p {}
                .actions {
                    button.button value="" autofocus { "Cancel" }
                    button.button.danger.solid value="yes" {}
                }
            }
        }
        dialog id="shortcuts" aria-label="Keyboard shortcuts" {
            form method="dialog" {
                h2 { "Keyboard shortcuts" }
                dl.facts {
                    dt { "Next or previous row" } dd { kbd { "j" } " " kbd { "k" } }
                    dt { "Open the row" } dd { kbd { "Enter" } }
                    dt { "Search" } dd { kbd { "s" } }
                    dt { "Filter" } dd { kbd { "/" } }
                    @for (_, _, name, _, key) in SECTIONS {
                        dt { (name) } dd { kbd { "g" } " then " kbd { (key) } }
                    }
                }
                .actions { button.button data-harmless { "Close" } }
            }
        }
        p id="toast" role="alert" {}
        div id="tip" {}
    }
}
