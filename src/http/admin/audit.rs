//! `/audit`.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::access::Administer;
use crate::domain::audit::{Action, AuditEntry};
use crate::domain::id::{AgentId, KeyId, RunId};
use crate::domain::json::Rope;
use crate::domain::time::Timestamp;
use crate::engine::{AuditFilter, Engine};
use crate::http::ApiError;
use crate::http::agent_runs::agent_filter;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{PAGING, Param, paged_params, params};
use crate::http::response::csv::Csv;
use crate::http::response::listing::{self, Format, array};
use crate::http::response::respond::{Answer, List, encode_onto};
use crate::http::server::router::Routes;

const JSON_LINES: &str = "application/x-ndjson";
const FORMATS: [&str; 3] = ["json", "jsonl", "csv"];

fields! {
    const FILTER: FilterParams = {
        action: optional(|| kind::one_of(Action::ALL, Action::name)),
        by: optional(|| kind::described(kind::text(), "An address, a key's name, or the id of either.")),
        agent_id: optional(kind::agent),
        target: optional(|| kind::described(kind::text(), "The id of what was changed, or of its run.")),
        since: optional(kind::time),
        until: optional(kind::time),
        format: optional(|| {
            let meaning = "`jsonl` and `csv` give every entry that matches, oldest first.";
            kind::described(kind::one_of(&FORMATS, |name| name), meaning)
        }),
    };
}

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.get("/audit", list, "List or export who changed what", |op| {
        let op = op.query(&FILTER).query(&PAGING).gives_page::<EntryView>("entries");
        op.gives_media(JSON_LINES).gives_media("text/csv")
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = AuditEntry)]
struct EntryView<'a> {
    at: Timestamp,
    action: &'static str,
    /// A person's verified address, or else their name or the key's.
    by: &'a str,
    by_id: KeyId,
    /// `person` or `key`.
    by_kind: &'static str,
    target: &'a str,
    agent: Option<String>,
    agent_id: Option<AgentId>,
    run_id: Option<RunId>,
    detail: Option<&'a str>,
}

impl<'a> EntryView<'a> {
    const HEADINGS: [&'static str; 10] = [
        "at", "action", "by", "by_id", "by_kind", "target", "agent", "agent_id", "run_id", "detail",
    ];

    fn new(AuditEntry { at, act, author }: &'a AuditEntry, engine: &Engine) -> Self {
        Self {
            at: *at,
            action: act.action.name(),
            by: author.label(),
            by_id: act.by,
            by_kind: if author.is_person { "person" } else { "key" },
            target: &act.target,
            agent: act.agent.map(|agent| engine.agent_name(agent)),
            agent_id: act.agent,
            run_id: act.run,
            detail: act.detail.as_deref(),
        }
    }

    fn cells(&self) -> [String; 10] {
        let fields = serde_json::to_value(self).unwrap_or_default();
        Self::HEADINGS.map(|name| fields[name].as_str().unwrap_or_default().into())
    }
}

struct Lines(Engine);

impl Format<AuditEntry> for Lines {
    const CONTENT_TYPE: &'static str = JSON_LINES;

    fn item(&mut self, out: &mut Rope, entry: AuditEntry) {
        encode_onto(out, &EntryView::new(&entry, &self.0));
        out.push(b"\n");
    }
}

async fn list(call: Authorized<Administer>) -> Answer {
    let (given, paging) = paged_params(&call.request, &FILTER, 50)?;
    let (engine, reader) = (call.engine().clone(), call.caller.read());
    let format = given.format.one_of(&FORMATS, |name| name)?.unwrap_or("json");
    if format != "json" {
        // An export has no pages, so it refuses their parameters.
        let filter = read_filter(&call, params(&call.request, &FILTER)?).await?;
        let all = engine.export_audit_log(call.caller, filter).await?;
        if format == "jsonl" {
            return listing::answer(reader, all, Lines(engine)).await;
        }
        let cells = move |entry: &AuditEntry| EntryView::new(entry, &engine).cells();
        return listing::answer(reader, all, Csv::new(EntryView::HEADINGS, cells)).await;
    }
    let filter = read_filter(&call, given).await?;
    let page = engine.audit_log(call.caller, filter, paging.window()).await?;
    let envelope = List::of("entries", [(); 0]).paged(paging, page.total);
    let format =
        array(envelope, move |out, entry| encode_onto(out, &EntryView::new(entry, &engine)));
    listing::answer(reader, page, format).await
}

async fn read_filter(
    call: &Authorized<Administer>,
    given: FilterParams<Param>,
) -> Result<AuditFilter, ApiError> {
    Ok(AuditFilter {
        action: given.action.one_of(Action::ALL, Action::name)?,
        by: given.by.value,
        agent: agent_filter(call, given.agent_id).await?,
        target: given.target.value,
        since: given.since.time()?,
        until: given.until.time()?,
    })
}
