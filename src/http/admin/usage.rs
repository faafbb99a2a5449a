//! `GET /usage`: what was spent, as JSON or CSV.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::access::Oversee;
use crate::domain::id::AgentId;
use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::domain::usage_report::{GroupBy, UsageGroup, UsageQuery, Used};
use crate::domain::zone::Zone;
use crate::engine::Engine;
use crate::http::ApiError;
use crate::http::agent_runs::agent_filter;
use crate::http::fields::{choices, fields};
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{Param, params};
use crate::http::response::csv::Csv;
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, encode_onto};
use crate::http::server::router::Routes;

fields! {
    const FILTER: FilterParams = {
        group_by: optional(|| kind::described(kind::text(), "Any of `agent`, `subject`, `model` and `day`, with commas between.")),
        since: optional(kind::time),
        until: optional(kind::time),
        timezone: optional(|| kind::described(kind::text(), "The IANA zone in which days begin. UTC by default.")),
        agent_id: optional(kind::text),
        subject: optional(kind::text),
        model: optional(kind::text),
        format: optional(|| kind::one_of(&["json", "csv"], |name| name)),
    };
}

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.get("/usage", report, "Report what was spent", |op| {
        op.query(&FILTER).gives_list::<RowView>("rows").gives_media("text/csv")
    });
}

/// `day`, `agent`, `subject` and `model` are null unless they are grouped by.
#[derive(Serialize, ToSchema)]
#[schema(as = UsageRow)]
struct RowView {
    day: Option<String>,
    agent: Option<String>,
    agent_id: Option<AgentId>,
    subject: Option<String>,
    model: Option<String>,
    steps: u64,
    tokens: u64,
    usd: Money,
    /// Steps whose cost is missing from `usd`, since their model has no price.
    unpriced_steps: u64,
    /// Steps that were cut short, so that their usage is worked out and not measured.
    estimated_steps: u64,
    /// Their part of `usd`.
    estimated_usd: Money,
}

impl RowView {
    const HEADINGS: [&str; 11] = [
        "day",
        "agent",
        "agent_id",
        "subject",
        "model",
        "steps",
        "tokens",
        "usd",
        "unpriced_steps",
        "estimated_steps",
        "estimated_usd",
    ];

    fn new((group, used): &(UsageGroup, Used), engine: &Engine) -> Self {
        let &Used { steps, tokens, usd, unpriced_steps, estimated_steps, estimated_usd } = used;
        Self {
            day: group.day.map(|day| day.to_string()),
            agent: group.agent.map(|id| engine.agent_name(id)),
            agent_id: group.agent,
            subject: group.subject.as_deref().map(Into::into),
            model: group.model.clone(),
            steps,
            tokens,
            usd,
            unpriced_steps,
            estimated_steps,
            estimated_usd,
        }
    }

    fn cells(self) -> [String; 11] {
        [
            self.day.unwrap_or_default(),
            self.agent.unwrap_or_default(),
            self.agent_id.map(|id| id.to_string()).unwrap_or_default(),
            self.subject.unwrap_or_default(),
            self.model.unwrap_or_default(),
            self.steps.to_string(),
            self.tokens.to_string(),
            self.usd.to_string(),
            self.unpriced_steps.to_string(),
            self.estimated_steps.to_string(),
            self.estimated_usd.to_string(),
        ]
    }
}

async fn report(call: Authorized<Oversee>) -> Answer {
    let given = params(&call.request, &FILTER)?;
    let is_csv = given.format.one_of(&["json", "csv"], |name| name)? == Some("csv");
    let query = UsageQuery {
        period: given.since.time()?.unwrap_or_default()
            ..given.until.time()?.unwrap_or(Timestamp::MAX),
        group_by: read_groups(&given.group_by)?,
        zone: given
            .timezone
            .expect("an IANA zone such as Europe/Paris", Zone::named)?
            .unwrap_or(Zone::UTC),
        agent: agent_filter(&call, given.agent_id).await?,
        subject: given.subject.value.map(Into::into),
        model: given.model.value,
    };
    let (engine, reader) = (call.engine().clone(), call.caller.read());
    let rows = engine.usage(call.caller, query).await?;
    if is_csv {
        let cells = move |row: &_| RowView::new(row, &engine).cells();
        return listing::answer(reader, rows, Csv::new(RowView::HEADINGS, cells)).await;
    }
    let write = move |out: &mut _, row: &_| encode_onto(out, &RowView::new(row, &engine));
    listing::answer(reader, rows, array(List::of("rows", [(); 0]), write)).await
}

fn read_groups(param: &Param) -> Result<Vec<GroupBy>, ApiError> {
    let named = |name: &str| {
        GroupBy::ALL.into_iter().find(|own| own.name().eq_ignore_ascii_case(name.trim()))
    };
    let expected = format!("a list of {}", choices(&GroupBy::ALL, GroupBy::name));
    Ok(param.expect(expected, |text| text.split(',').map(named).collect())?.unwrap_or_default())
}
