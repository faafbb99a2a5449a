//! The search box, and its page: the newest few matches of each kind.

use maud::{Markup, html};

use super::{approvals, calls, executions, rows, runs};
use crate::domain::search::Query;
use crate::engine::{
    ApprovalFilter, CallFilter, ExecutionFilter, ExtractionFilter, Page, RunFilter, Window,
};
use crate::http::ApiError;
use crate::http::dashboard::parts::format::matches;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, empty, heading};
use crate::http::dashboard::visit::{Shown, Visit, screen, with_query};

pub const PATH: &str = "/ui/search";

const NEWEST: Window = Window { skip: 0, take: 5 };
const ADVICE: &str = "Search matches whole words and ids, in any letter case: in the arguments \
    of calls, and in goals, summaries and prompts.";

struct Matches {
    name: &'static str,
    /// The list that has them all.
    link: String,
    table: fn(&[Markup]) -> Markup,
    page: Page<Markup>,
}

/// It is on every page.
pub fn search_box(visit: &Visit) -> Markup {
    html! {
        form id="search" role="search" method="get" action=(PATH) {
            input type="search" name="q" value=[visit.value("q").filter(|_| visit.path == PATH)]
                placeholder="Search" aria-label="Search everything" autocomplete="off";
        }
    }
}

pub async fn show(visit: Visit) -> Shown {
    let found = match visit.param("q").words()? {
        Some(query) => Some(find(&visit, query).await?),
        None => None,
    };
    screen(None, "Search", move |visit| {
        let asked = text(visit.value("q").unwrap_or_default(), 200);
        html! {
            (heading("Search", "Runs, calls, approvals and executions, newest first.", html! {}))
            @for Matches { name, link, table, page } in found.iter().flatten() {
                @let all = html! { a href=(link) { (matches(page.total)) " in all" } };
                (card(name, all, table(&page.items)))
            }
            @if found.is_none() {
                .card { (empty("Type a word or an id", ADVICE)) }
            } @else if found.as_ref().is_some_and(Vec::is_empty) {
                .card { (empty("Nothing matches", html! { p { "“" (asked) "”" } p { (ADVICE) } })) }
            }
        }
    })
}

/// Only the kinds that have a match.
async fn find(visit: &Visit, query: Query) -> Result<Vec<Matches>, ApiError> {
    let (engine, caller, words) = (&visit.engine, visit.caller, || Some(query.clone()));
    // Side by side, so that they wait for the same round of the fold.
    let (found_runs, found_calls, found_approvals, found_durable, found_extractions) = tokio::try_join!(
        async {
            let filter = RunFilter { words: words(), ..Default::default() };
            rows(visit, engine.runs(caller, filter, NEWEST).await?.titled().marked(), runs::row)
                .await
        },
        async {
            let filter = CallFilter { words: words(), ..Default::default() };
            rows(visit, engine.tool_calls(caller, filter, NEWEST).await?, calls::row).await
        },
        async {
            let filter = ApprovalFilter { words: words(), ..Default::default() };
            rows(visit, engine.approvals(caller, filter, NEWEST).await?, approvals::row).await
        },
        async {
            let filter = ExecutionFilter { words: words(), ..Default::default() };
            let (found, _) = engine.executions(caller, filter, NEWEST.take).await?;
            rows(visit, found.marked(), runs::row).await
        },
        async {
            let filter = ExtractionFilter { words: words(), ..Default::default() };
            let found = engine.transcripts(caller.may()?, filter, NEWEST).await?;
            rows(visit, found, executions::row).await
        },
    )?;
    let asked = visit.value("q").unwrap_or_default();
    let of = |(name, path), table, page| Matches {
        name,
        link: with_query(path, "q", asked),
        table,
        page,
    };
    let all = [
        of(runs::AGENT_RUNS, runs::table, found_runs),
        of(calls::CALLS, calls::table, found_calls),
        of(("Approvals", "/ui/approvals"), approvals::table, found_approvals),
        of(runs::DURABLE, runs::table, found_durable),
        of(("Executions", "/ui/executions"), executions::table, found_extractions),
    ];
    Ok(all.into_iter().filter(|matches| matches.page.total > 0).collect())
}
