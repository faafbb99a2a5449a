//! The charts of spend, decisions and halts, and the same figures by agent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::range::Range;
use super::sum;
use crate::domain::id::AgentId;
use crate::domain::time::Timestamp;
use crate::engine::{Activity, Grain};
use crate::http::ApiError;
use crate::http::dashboard::parts::chart::{Chart, RANKED_COLOURS, Series};
use crate::http::dashboard::parts::format::{count, dollars, roughly, spend, usd};
use crate::http::dashboard::parts::widgets::{agent_link, card};
use crate::http::dashboard::visit::Visit;

const AGENTS_LISTED: usize = 10;

pub struct Trends {
    pub range: Range,
    pub since: Timestamp,
    starts: Vec<Timestamp>,
    /// A figure for each column.
    by_agent: BTreeMap<AgentId, Vec<Activity>>,
}

impl Trends {
    /// Over the range that the visit asks for.
    pub async fn read(visit: &Visit, only: Option<AgentId>) -> Result<Self, ApiError> {
        let range = Range::chosen(visit, "range")?.unwrap_or(Range::DAY);
        let (engine, caller, Range { edge, grain, .. }) =
            (&visit.engine, visit.caller.may()?, range);
        let (now, width) = (engine.now(), grain.span() * range.rows_per_column);
        let since = range.since(now);
        // The first row of the chart's grain begins too early, so finer ones stand in for it.
        let (first, whole) = (grain.floor(since), grain.floor(since).plus(grain.span()));
        let (early, later) = tokio::try_join!(
            engine.activity(caller, edge, since..whole),
            engine.activity(caller, grain, whole..Timestamp::MAX),
        )?;
        let column = |at: Timestamp| (at.since(first).as_secs() / width.as_secs()) as u32;
        let starts = Vec::from_iter((0..=column(now)).map(|at| first.plus(width * at).max(since)));
        let mut by_agent = BTreeMap::new();
        for row in early.into_iter().chain(later) {
            if only.is_none_or(|agent| agent == row.agent) {
                let blank = || vec![Activity::default(); starts.len()];
                // If the clock has been set back, some rows lie ahead.
                let at = column(row.start.min(now)) as usize;
                by_agent.entry(row.agent).or_insert_with(blank)[at].add(row.activity);
            }
        }
        Ok(Self { range, since, starts, by_agent })
    }

    pub fn total(&self) -> Activity {
        sum(self.by_agent.values().flatten(), Activity::add)
    }

    pub fn total_of(&self, agent: AgentId) -> Activity {
        sum(self.by_agent.get(&agent).into_iter().flatten(), Activity::add)
    }

    /// Those that spent most come first.
    fn ranked(&self) -> Vec<(AgentId, Activity)> {
        let mut ranked =
            Vec::from_iter(self.by_agent.iter().map(|(id, all)| (*id, sum(all, Activity::add))));
        ranked.sort_by_key(|(_, total)| Reverse((total.usd, total.tokens, total.runs)));
        ranked
    }

    fn series(
        &self,
        (name, colour): (String, &'static str),
        agents: &[(AgentId, Activity)],
        measure: fn(Activity) -> (f64, String),
    ) -> Series {
        let column = |at: usize| {
            measure(sum(agents.iter().map(|(id, _)| &self.by_agent[id][at]), Activity::add))
        };
        Series { name, colour, values: (0..self.starts.len()).map(column).collect() }
    }

    pub fn charts(&self, visit: &Visit) -> Markup {
        let (ranked, total) = (self.ranked(), self.total());
        let (named, others) = ranked.split_at(ranked.len().min(RANKED_COLOURS.len()));
        let by_agent = |measure| {
            let own = named.chunks(1).zip(RANKED_COLOURS).map(|(agent, colour)| {
                self.series((visit.agent_name(agent[0].0), colour), agent, measure)
            });
            let rest = (!others.is_empty())
                .then(|| self.series(("Others".into(), "plain"), others, measure));
            own.chain(rest).collect()
        };
        let of_all =
            |name: &str, colour, measure| self.series((name.into(), colour), &ranked, measure);
        let chart = |title, total, series| Chart {
            title,
            total,
            starts: &self.starts,
            time_styles: match self.range.grain {
                Grain::Day => ["utc-day", "named-utc-day"],
                _ if self.range.rows_per_column > 1 => ["day", "minute"],
                _ => ["clock", "minute"],
            },
            say: |level| roughly(level as u64),
            floor: 2.0,
            series,
        };
        let spending = Chart {
            say: Chart::in_dollars,
            floor: Chart::LEAST_DOLLARS,
            ..chart(
                "Spend",
                spend(total.usd, total.lacks_prices()),
                by_agent(|one| (dollars(one.usd), usd(one.usd))),
            )
        };
        let decisions = vec![
            of_all("Allowed", "good", |one| whole(one.allowed)),
            of_all("Escalated", "warn", |one| whole(one.escalated)),
            of_all("Blocked", "bad", |one| whole(one.blocked)),
        ];
        html! {
            .charts {
                (spending.draw())
                (chart(
                    "Decisions",
                    count(total.allowed + total.escalated + total.blocked),
                    decisions,
                ).draw())
                (chart("Halts", count(total.halts), by_agent(|one| whole(one.halts))).draw())
            }
        }
    }

    pub fn table(&self, visit: &Visit) -> Markup {
        let ranked = self.ranked();
        let table = html! {
            table {
                thead { tr { th.main { "Agent" } (figure_names()) } }
                tbody {
                    @for (id, total) in ranked.iter().take(AGENTS_LISTED) {
                        tr { td.main { (agent_link(visit, *id)) } (figures(total)) }
                    }
                }
            }
        };
        let all = html! { a href="/ui/agents" { "All agents" } };
        html! { @if !ranked.is_empty() { (card("By agent", all, table)) } }
    }
}

fn whole(number: u64) -> (f64, String) {
    (number as f64, count(number))
}

pub fn figure_names() -> Markup {
    html! {
        th.number { "Runs" }
        @for name in ["Allowed", "Escalated", "Blocked", "Halts", "Tokens"] {
            th.number.wide { (name) }
        }
        th.number { "Spend" }
    }
}

pub fn figures(total: &Activity) -> Markup {
    html! {
        td.number { (roughly(total.runs)) }
        @for figure in [total.allowed, total.escalated, total.blocked, total.halts, total.tokens] {
            td.number.wide.faint[figure == 0] { (roughly(figure)) }
        }
        td.number { (spend(total.usd, total.lacks_prices())) }
    }
}
