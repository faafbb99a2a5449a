//! What was spent over a period, by agent, subject or model.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::{ROWS, sum};
use crate::domain::time::Timestamp;
use crate::domain::usage_report::{GroupBy, UsageGroup, UsageQuery, Used};
use crate::domain::zone::Zone;
use crate::engine::Grain;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::chart::{Chart, RANKED_COLOURS, Series};
use crate::http::dashboard::parts::format::{count, counted, dollars, roughly, spend, usd, words};
use crate::http::dashboard::parts::forms::{agent_choice, day, filters, search};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{
    agent_link, choices, heading, nothing, pager, stat, toned,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

const DAY: Duration = Duration::from_hours(24);
const USUAL_DAYS: u32 = 30;
/// A longer period has several days in each column.
const MOST_COLUMNS: u64 = 120;
const GROUPS: [GroupBy; 3] = [GroupBy::Agent, GroupBy::Subject, GroupBy::Model];

/// An agent's, a subject's or a model's spend.
#[derive(Default)]
struct Spender {
    group: UsageGroup,
    total: Used,
    /// By the start of each day.
    days: Vec<(Timestamp, Used)>,
}

pub async fn show(visit: Visit) -> Shown {
    let (now, paging) = (visit.engine.now(), visit.paging(ROWS)?);
    let by = visit.param("by").one_of(&GROUPS, GroupBy::name)?.unwrap_or(GroupBy::Agent);
    let until = visit.param("until").time()?.unwrap_or(Grain::Day.floor(now).plus(DAY));
    let since = visit.param("since").time()?.unwrap_or(until.minus(DAY * USUAL_DAYS));
    let query = UsageQuery {
        period: since..until,
        group_by: vec![by, GroupBy::Day],
        zone: Zone::UTC,
        agent: visit.agent_filter().await?,
        subject: visit.param("subject").value.map(Into::into),
        model: visit.param("model").value,
    };
    let rows = visit.engine.usage(visit.caller.may()?, query.clone()).await?.all().await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Spend, "Spend", move |visit| {
        let ranked = rank(rows);
        let total = sum(ranked.iter().map(|one| &one.total), Used::add);
        let controls = html! {
            (agent_choice(visit, &agents))
            (search(visit, "subject", "Subject"))
            (search(visit, "model", "Model"))
            (day(visit, "since", "From"))
            (day(visit, "until", "Before"))
            button.button data-harmless { "Filter" }
        };
        let groups = [("By agent", ""), ("By subject", "subject"), ("By model", "model")];
        let window = paging.window();
        html! {
            (heading("Spend", &period_in_words(&query), export(&query)))
            .toolbar { (choices(visit, "by", &groups)) (filters(visit, &["by"], controls)) }
            @if ranked.is_empty() {
                .card { (nothing(visit, "steps", "Steps that use tokens or money appear here.")) }
            } @else {
                (figures(total))
                (chart(visit, &query, &ranked, total))
                .card {
                    table {
                        thead { tr {
                            th.main { (words(by.name())) }
                            th.number.wide { "Steps" } th.number { "Tokens" } th.number { "Spend" }
                        } }
                        tbody {
                            @for one in ranked.iter().skip(window.skip as usize).take(ROWS as usize) {
                                (row(visit, by, one))
                            }
                        }
                    }
                    (pager(visit, paging, ranked.len() as u64))
                }
            }
        }
    })
}

/// The dearest first.
fn rank(rows: Vec<(UsageGroup, Used)>) -> Vec<Spender> {
    let mut all = BTreeMap::<UsageGroup, Spender>::new();
    for (mut group, used) in rows {
        let midnight = group.day.take().unwrap_or_default().and_time(Default::default());
        let start = Timestamp::from_millis(midnight.and_utc().timestamp_millis().cast_unsigned());
        let own = all.entry(group).or_default();
        own.total.add(used);
        own.days.push((start, used));
    }
    let mut ranked = Vec::from_iter(all.into_iter().map(|(group, own)| Spender { group, ..own }));
    ranked.sort_by_key(|one| Reverse((one.total.usd, one.total.tokens)));
    ranked
}

fn period_in_words(query: &UsageQuery) -> String {
    let date = |at| Zone::UTC.local_time(at).date();
    let last = query.period.end.minus(Duration::from_millis(1));
    format!("From {} to {}, in UTC.", date(query.period.start), date(last))
}

fn export(query: &UsageQuery) -> Markup {
    let group_by = Vec::from_iter(query.group_by.iter().map(|part| part.name())).join(",");
    let pairs = [
        ("group_by", Some(group_by)),
        ("since", Some(query.period.start.to_string())),
        ("until", Some(query.period.end.to_string())),
        ("agent_id", query.agent.map(|id| id.to_string())),
        ("subject", query.subject.as_deref().map(Into::into)),
        ("model", query.model.clone()),
    ];
    let mut text = form_urlencoded::Serializer::new(String::new());
    text.extend_pairs(pairs.into_iter().filter_map(|(name, value)| Some((name, value?))));
    html! {
        button.button type="button" data-download={ "/usage?format=csv&" (text.finish()) }
            data-file="spend.csv" { "Export CSV" }
    }
}

fn cost(used: Used) -> String {
    spend(used.usd, used.unpriced_steps > 0)
}

fn figures(total: Used) -> Markup {
    let estimated = format!("from {} cut short", counted(total.estimated_steps, "step"));
    html! {
        .stats {
            (stat("Spend", &cost(total), format!("in {}", counted(total.steps, "step")), None))
            (stat("Tokens", &roughly(total.tokens), "input and output", None))
            (stat("Estimated", &usd(total.estimated_usd), estimated, None))
            (stat("Unpriced steps", &count(total.unpriced_steps), "their cost is left out", None))
        }
    }
}

fn name(visit: &Visit, by: GroupBy, group: &UsageGroup) -> String {
    let own = group.subject.as_deref().or(group.model.as_deref()).map(String::from);
    own.or(group.agent.map(|id| visit.agent_name(id))).unwrap_or(format!("No {}", by.name()))
}

fn chart(visit: &Visit, query: &UsageQuery, ranked: &[Spender], total: Used) -> Markup {
    let first = Grain::Day.floor(query.period.start);
    let days = query.period.end.since(first).as_secs().div_ceil(DAY.as_secs()).max(1);
    let width = days.div_ceil(MOST_COLUMNS) * DAY.as_secs();
    let columns = (days * DAY.as_secs()).div_ceil(width);
    let starts = Vec::from_iter((0..columns).map(|at| first.plus(Duration::from_secs(at * width))));
    let series = |name, colour, spenders: &[Spender]| {
        let mut sums = vec![Used::default(); starts.len()];
        for (day, used) in spenders.iter().flat_map(|one| &one.days) {
            let column = (day.since(first).as_secs() / width).min(columns - 1);
            sums[column as usize].add(*used);
        }
        let values = sums.into_iter().map(|used| (dollars(used.usd), cost(used))).collect();
        Series { name, colour, values }
    };
    let (named, others) = ranked.split_at(ranked.len().min(RANKED_COLOURS.len()));
    let own = named.chunks(1).zip(RANKED_COLOURS);
    let own =
        own.map(|(one, colour)| series(name(visit, query.group_by[0], &one[0].group), colour, one));
    let title = match width / DAY.as_secs() {
        1 => "By day".into(),
        days => format!("By {days} days"),
    };
    Chart {
        title: &title,
        total: cost(total),
        starts: &starts,
        time_styles: ["utc-day", "named-utc-day"],
        say: Chart::in_dollars,
        floor: Chart::LEAST_DOLLARS,
        series: own.chain([series("Others".into(), "plain", others)]).collect(),
    }
    .draw()
}

fn row(visit: &Visit, by: GroupBy, Spender { group, total, .. }: &Spender) -> Markup {
    let own = group.subject.as_deref().or(group.model.as_deref());
    html! {
        tr {
            td.main { .wrap {
                @match (group.agent, own) {
                    (Some(id), _) => (agent_link(visit, id)),
                    (_, Some(own)) => a href=(visit.link_with(by.name(), own)) { (text(own, 80)) },
                    _ => span.faint { (name(visit, by, group)) },
                }
                @if total.unpriced_steps > 0 {
                    " " (toned("warn", &format!("{} unpriced", count(total.unpriced_steps))))
                }
                @if total.estimated_steps > 0 {
                    " " (toned("plain", &format!("{} estimated", usd(total.estimated_usd))))
                }
            } }
            td.number.wide { (count(total.steps)) }
            td.number { (roughly(total.tokens)) }
            td.number { (cost(*total)) }
        }
    }
}
