//! Headings, badges, bars and the means to move through a list.

use maud::{Markup, Render, html};

use super::format::{count, matches, words};
use super::icons::Icon;
use super::text::text;
use crate::domain::id::AgentId;
use crate::http::dashboard::visit::Visit;
use crate::http::request::query::Paging;

pub fn heading(title: &str, about: &str, actions: Markup) -> Markup {
    html! { header.heading { div { h1 { (title) } p { (about) } } .actions { (actions) } } }
}

/// For a page about one thing. `above` names and links the list that it is in.
pub fn subject_heading(
    above: (&str, &str),
    title: Markup,
    about: Markup,
    actions: Markup,
) -> Markup {
    html! {
        header.heading {
            div {
                a.above href=(above.1) { (above.0) }
                h1 { (title) }
                p.meta { (about) }
            }
            .actions { (actions) }
        }
    }
}

/// Any API's word for a status or a decision, in the colour of what it means.
pub fn badge(status: &str) -> Markup {
    let tone = match status.to_ascii_lowercase().as_str() {
        "running" => "live",
        "completed" | "approved" | "delivered" | "success" | "valid" | "active" | "allow" => "good",
        "pending" | "blocked" | "fallback" | "escalate" | "truncated" | "inactive" => "warn",
        "failed" | "halted" | "denied" | "killed" | "invalid" | "block" | "refused"
        | "provider_error" => "bad",
        _ => "plain",
    };
    toned(tone, &words(status))
}

pub fn notice(tone: &str, icon: Icon, words: impl Render, action: Markup) -> Markup {
    html! { p.notice.(tone) { (icon) span { (words) } (action) } }
}

pub fn toned(tone: &str, label: &str) -> Markup {
    html! { span.badge.(tone) { (label) } }
}

pub fn empty(title: &str, explanation: impl Render) -> Markup {
    html! { .empty { h2 { (title) } div { (explanation) } } }
}

/// What an empty list says: `explanation`, unless it is a filter that emptied it.
pub fn nothing(visit: &Visit, things: &str, explanation: impl Render) -> Markup {
    match visit.is_filtered() {
        true => empty(
            &format!("No {things} match"),
            html! { a href=(visit.path) { "Clear the filters" } },
        ),
        false => empty(&format!("No {things} yet"), explanation),
    }
}

pub fn card(title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } (aside) } (content) } }
}

/// A titled value within a card.
pub fn part(title: &str, content: Markup) -> Markup {
    html! { .part { h3 { (title) } (content) } }
}

/// `link` leads to a list whose total is `value`.
pub fn stat(name: &str, value: &str, note: impl Render, link: Option<&str>) -> Markup {
    html! { .stat { a href=[link] { span { (name) } strong { (value) } } small { (note) } } }
}

/// Links to sibling pages, by name and path.
pub fn tabs<'a>(current: &str, tabs: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! {
        nav.tabs {
            @for (name, path) in tabs {
                a href=(path) aria-current=[(name == current).then_some("page")] { (name) }
            }
        }
    }
}

/// Links that set the parameter `name`, by label and value. The first is its default.
pub fn choices(visit: &Visit, name: &str, all: &[(impl AsRef<str>, &str)]) -> Markup {
    let chosen = visit.value(name).unwrap_or_default();
    html! {
        nav.choices aria-label=(words(name)) {
            @for (label, value) in all {
                @let current = value.eq_ignore_ascii_case(chosen).then_some("true");
                a href=(visit.link_with(name, value)) aria-current=[current] { (label.as_ref()) }
            }
        }
    }
}

pub fn status_choices(visit: &Visit, all: impl IntoIterator<Item = &'static str>) -> Markup {
    let named = all.into_iter().map(|status| (words(status), status));
    choices(visit, "status", &Vec::from_iter([("All".into(), "")].into_iter().chain(named)))
}

pub fn agent_link(visit: &Visit, id: AgentId) -> Markup {
    html! { a href={ "/ui/agents/" (id.to_string()) } { (text(&visit.agent_name(id), 60)) } }
}

/// The end of an id, which is where two of them differ.
pub fn short_id(id: impl ToString) -> String {
    let id = id.to_string();
    id[id.len().saturating_sub(8)..].into()
}

pub fn copyable(value: impl ToString) -> Markup {
    html! { button.copy type="button" data-copy title="Copy" { (value.to_string()) } }
}

/// A bar of shares of a cap, each with its class, laid end to end.
pub fn meter(cap: f64, shares: &[(&str, f64)]) -> Markup {
    let percent = |amount: f64| if cap > 0.0 { (100.0 * amount / cap).min(100.0) } else { 100.0 };
    let used = percent(shares.iter().map(|(_, amount)| amount).sum());
    let bars = shares.iter().scan(0.0, |before, &(class, amount)| {
        let start = std::mem::replace(before, *before + amount);
        Some((class, format!("{:.1}%", percent(start)), format!("{:.1}%", percent(amount))))
    });
    html! {
        svg.meter.full[used >= 100.0].near[used >= 80.0] role="img"
            aria-label=(format!("{used:.0}% used")) {
            @for (class, x, width) in bars {
                rect class=(class) x=(x) width=(width) height="100%" {}
            }
        }
    }
}

/// Links to the pages before and after, by label, where there are any.
pub fn steppers(summary: &str, links: &[(&str, Option<String>)]) -> Markup {
    html! {
        footer.pager {
            span { (summary) }
            @if links.iter().any(|(_, link)| link.is_some()) {
                @for (label, link) in links {
                    a.button.small href=[link] aria-disabled=[link.is_none().then_some("true")] {
                        (label)
                    }
                }
            }
        }
    }
}

pub fn pager(visit: &Visit, paging: Paging, total: u64) -> Markup {
    pager_of(visit, paging, total, if visit.value("q").is_some() { matches } else { count })
}

/// For a list that is a search even without words.
pub fn search_pager(visit: &Visit, paging: Paging, total: u64) -> Markup {
    pager_of(visit, paging, total, matches)
}

fn pager_of(visit: &Visit, paging: Paging, total: u64, show: fn(u64) -> String) -> Markup {
    let (skip, page) = (paging.window().skip, paging.page);
    if skip >= total {
        return html! {};
    }
    let end = total.min(skip + paging.limit);
    let links = [
        ("Newer", (page > 1).then(|| visit.link_with("page", page - 1))),
        ("Older", (end < total).then(|| visit.link_with("page", page + 1))),
    ];
    steppers(&format!("{}–{} of {}", count(skip + 1), count(end), show(total)), &links)
}
