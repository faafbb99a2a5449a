//! Who changed an agent, when, and what; and the way back to any version.

use maud::{Markup, html};
use serde_json::json;

use super::agent::{AgentPage, path};
use super::changes::{self, listed};
use crate::domain::access::Administer;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::id::KeyId;
use crate::domain::time::Timestamp;
use crate::engine::Window;
use crate::http::dashboard::parts::format::{count, time};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, pager};
use crate::http::dashboard::visit::{Shown, Visit};

const VERSIONS_PER_PAGE: u64 = 10;
/// Of changes, for each version in the list and for one on a page of its own.
const LISTED_BYTES: usize = 64 << 10;
const ALONE_BYTES: usize = 1 << 20;
/// A restore leaves these as they are.
const NOT_RESTORED: [&str; 5] =
    ["kill_switch", "deleted", "has_webhook_secret", "webhook_secret", "webhook_url"];

struct Version {
    number: u64,
    updated_by: KeyId,
    updated_at: Timestamp,
    /// What the next version changed, if that is on the page.
    since: Option<Markup>,
}

pub async fn show(visit: Visit) -> Shown {
    let (page, paging) = (AgentPage::read(&visit).await?, visit.paging(VERSIONS_PER_PAGE)?);
    // One more, to compare the oldest with.
    let window = Window { take: VERSIONS_PER_PAGE + 1, ..paging.window() };
    let versions = visit.engine.agent_versions(visit.caller, &visit.id, window).await?;
    // Only two versions' tools are in memory at a time.
    let mut later = None;
    let compared = versions.gather(move |config: AgentConfig| {
        let Agent { version, updated_by, updated_at, .. } = config.agent;
        let since = later.replace(config.clone()).map(|later| told(&config, &later));
        Version { number: version, updated_by, updated_at, since }
    });
    let versions = compared.await?;
    let keys = versions.items.iter().map(|version| version.updated_by).collect();
    let key_names = visit.engine.key_names(visit.caller.may()?, keys).await?;
    page.show("History", move |visit, agent, _| {
        let author = |key| key_names.get(&key).map_or("", String::as_str);
        let shown = versions.items.iter().enumerate().take(VERSIONS_PER_PAGE as usize);
        html! {
            .card {
                ol.versions {
                    @for (position, version) in shown {
                        li id={ "version-" (version.number) } {
                            p.meta {
                                strong { "Version " (count(version.number)) }
                                span { "by " (text(author(version.updated_by), 60)) }
                                (time(version.updated_at, "full"))
                                @if version.number < agent.version {
                                    a.button.small href={ (path(agent.id)) "/history/" (version.number) } {
                                        @if visit.may::<Administer>() { "Restore…" } @else { "Compare" }
                                    }
                                }
                            }
                            @let earlier = versions.items.get(position + 1);
                            @match earlier.and_then(|earlier| earlier.since.as_ref()) {
                                Some(changes) => (changes),
                                None => p { "Created." },
                            }
                        }
                    }
                }
                (pager(visit, paging, versions.total))
            }
        }
    })
}

fn told(before: &AgentConfig, after: &AgentConfig) -> Markup {
    match &changes::between(before, after)[..] {
        [] => html! { p.hint { "A secret, the agent's own profile, or only layout changed." } },
        changes => listed(changes, LISTED_BYTES, download(&after.agent)),
    }
}

fn download(agent: &Agent) -> Markup {
    let source = format!("/agents/{}/versions", agent.id);
    html! { button.button.small type="button" data-download=(source) { "Download the versions" } }
}

/// What going back to one version would change.
pub async fn version(visit: Visit) -> Shown {
    let (page, number) = (AgentPage::read(&visit).await?, visit.part.parse().unwrap_or(0));
    let earlier = visit.engine.agent_version(visit.caller, &visit.id, number).await?;
    let current = page.0.clone();
    page.show("History", move |visit, agent, _| {
        let mut changes = changes::between(&current, &earlier);
        changes.retain(|change| !NOT_RESTORED.contains(&change.path.as_str()));
        let is_deleted = agent.settings.deleted;
        let body = json!({ "version": number, "if_version": if is_deleted { 0 } else { agent.version } });
        let restore = html! {
            @if visit.may::<Administer>() && (is_deleted || !changes.is_empty()) {
                button.button.primary data-call={ "POST /agents/" (agent.id.to_string()) "/restore" }
                    data-body=(body.to_string()) data-confirm={ "Restore version " (number) "?" }
                    data-consequence="It is enforced at once, and saved as a new version."
                    data-then=(path(agent.id) + "/history") data-done="Restored." { "Restore" }
            }
        };
        let content = html! {
            .padded {
                p.hint {
                    @if changes.is_empty() { "It has the same config as the present version. " }
                    "The kill switch and secrets stay as they are."
                }
                (listed(&changes, ALONE_BYTES, download(agent)))
            }
        };
        card(&format!("What going back to version {} changes", count(number)), restore, content)
    })
}
